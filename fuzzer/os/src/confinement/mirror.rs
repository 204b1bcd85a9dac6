//! A private working folder for a process that can have no overlay. It has a link to each entry of the real one.

use std::ffi::OsString;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::Confinement;
use super::scratch::Layer;

/// With more entries than this in the folders on its way, the links would take too long at each restart. The process then
/// stays in the real folder, where it cannot write.
const MAX_LINKS: usize = 4000;

/// The process's `$TMPDIR`, if its scratch area is the folder `scratch`.
pub(super) fn temporary_folder(scratch: &Path) -> PathBuf {
    Layer::at(scratch, 0).files()
}

/// Makes a mirror of the folder `here` below `root`, and changes into it. The folders above it are mirrored too, for
/// paths such as `../data`.
pub(super) fn work_in(root: &Path, here: &Path) -> io::Result<()> {
    let place_of = |path: &Path| root.join(path.strip_prefix("/").unwrap_or(path));
    let entries = here.ancestors().flat_map(fs::read_dir).flatten().flatten();
    let entries: Vec<OsString> = entries.map(|entry| entry.path().into()).take(MAX_LINKS + 1).collect();
    if entries.len() > MAX_LINKS {
        return Ok(());
    }
    fs::create_dir_all(place_of(here))?;
    for entry in entries.iter().map(Path::new).filter(|entry| !here.starts_with(entry)) {
        symlink(entry, place_of(entry))?;
    }
    std::env::set_current_dir(place_of(here))
}

/// Sets up the folder `scratch` as this process's scratch area, and returns the folders in it that the process may change.
pub(super) fn enter(confinement: &Confinement, scratch: &Path) -> io::Result<Vec<PathBuf>> {
    let create = |number| {
        Layer::create(scratch, number, &Layer::at(scratch, number).files()).map(|layer| layer.files())
    };
    let (temporary, mirror) = (create(0)?, create(1)?);
    if let Some(here) = fs::canonicalize(".").ok().filter(|here| !confinement.is_writable(here)) {
        work_in(&mirror, &here)?;
    }
    Ok(vec![temporary, mirror])
}
