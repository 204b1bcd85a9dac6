//! Copies a project's sources, so that the objects of one sanitizer's build are not taken for another's.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kraken_os::files::remove_tree;
use kraken_workdir::Workspace;
use log::warn;
use walkdir::{DirEntry, WalkDir};

const MAX_BYTES: u64 = 10 << 30;
const MAX_FILES: usize = 1 << 20;

/// The folders that a build may write to, and all that is in them.
#[derive(Debug)]
pub struct Sources {
    roots: Vec<PathBuf>,
    entries: Vec<DirEntry>,
}

/// Where the absolute `path` is in the copy at `destination`.
pub fn place_in(destination: &Path, path: &Path) -> PathBuf {
    destination.join(path.strip_prefix("/").unwrap_or(path))
}

impl Sources {
    /// Lists `folders`, without work folders, caches such as cargo's `target`, and those that are `left_out`. All paths must be canonical.
    pub fn list(mut folders: Vec<PathBuf>, left_out: &[PathBuf]) -> Result<Self> {
        folders.sort();
        folders.dedup_by(|inner, outer| inner.starts_with(outer));
        let is_wanted = |entry: &DirEntry| {
            let is_left_out = || {
                left_out.iter().any(|path| path == entry.path())
                    || Workspace::open(entry.path()).is_ok()
                    || entry.path().join("CACHEDIR.TAG").exists()
            };
            entry.depth() == 0 || !entry.file_type().is_dir() || !is_left_out()
        };
        let mut entries = Vec::new();
        let mut bytes = 0;
        for entry in
            folders.iter().flat_map(|folder| WalkDir::new(folder).into_iter().filter_entry(is_wanted))
        {
            let entry = entry.context("cannot copy the sources")?;
            bytes += entry.metadata().map_or(0, |file| file.len());
            entries.push(entry);
            ensure!(
                bytes <= MAX_BYTES && entries.len() <= MAX_FILES,
                "each build gets a copy of the current folder and of $SRC, which have over {} GiB or {MAX_FILES} files. \
                 Use folders that have only the project, or build once for each sanitizer with -o out/NAME",
                MAX_BYTES >> 30
            );
        }
        if let Some(object) =
            entries.iter().find(|entry| entry.path().extension().is_some_and(|ending| ending == "o"))
        {
            warn!(
                "the sources hold objects such as {}. If the script reuses those, they lack its sanitizer: remove them first",
                object.path().display()
            );
        }
        Ok(Self { roots: folders, entries })
    }

    /// Like [`Self::copy_to`], and first removes all of an earlier copy but the folder `spared`.
    pub fn replace_copy(&self, destination: &Path, spared: &Path) -> Result<()> {
        let on_way = spared.ancestors().skip(1).take_while(|folder| folder.starts_with(destination));
        let around = on_way.flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path());
        around.filter(|path| !spared.starts_with(path)).for_each(|path| remove_tree(&path));
        self.copy_to(destination)
    }

    /// Copies them to the same paths below `destination`. Their neighbours are linked there, for paths such as `../lib`.
    pub fn copy_to(&self, destination: &Path) -> Result<()> {
        for entry in &self.entries {
            let to = place_in(destination, entry.path());
            copy(entry, &to)
                .with_context(|| format!("cannot copy {} to {}", entry.path().display(), to.display()))?;
        }
        link_neighbours(&self.roots, destination);
        Ok(())
    }
}

/// Links all that lies beside the way to the `roots`, whose copies are below `destination`, to its place there.
pub fn link_neighbours(roots: &[PathBuf], destination: &Path) {
    let above = roots.iter().flat_map(|root| root.ancestors().skip(1));
    for neighbour in above.flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path()) {
        // The folders on the way to a copy are there already.
        _ = symlink(&neighbour, place_in(destination, &neighbour));
    }
}

/// Copies one entry. A file keeps its time, or `make` would try to regenerate such files as `configure`.
fn copy(entry: &DirEntry, to: &Path) -> Result<()> {
    let kind = entry.file_type();
    if kind.is_dir() {
        fs::create_dir_all(to)?;
    } else if kind.is_symlink() {
        symlink(fs::read_link(entry.path())?, to)?;
    } else if kind.is_file() {
        fs::copy(entry.path(), to)?;
        File::open(to)?.set_modified(entry.metadata()?.modified()?)?;
    }
    Ok(())
}
