//! Lists a store in a file system. `object_store` would follow links, and give up at the first odd name.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::interface::{Depth, Listed, version_of};

/// Adds the files of the folder `prefix` below `root` to `all`. Then it enters that folder's subfolders, down to
/// `levels` deep, or else adds their names.
fn walk(root: &Path, prefix: &str, levels: usize, all: &mut Vec<Listed>) -> io::Result<()> {
    let entries = match fs::read_dir(root.join(prefix)) {
        // Nothing has been written there yet, or a merge has just removed it.
        Err(error) if error.kind() == ErrorKind::NotFound && root.is_dir() => return Ok(()),
        entries => entries?,
    };
    let mut folders = Vec::new();
    for entry in entries {
        let entry = entry?;
        let name = format!("{prefix}{}", entry.file_name().to_string_lossy());
        // `object_store` writes a file under such a name first.
        let is_temporary = name.rsplit_once('#').is_some_and(|(_, number)| number.parse::<u32>().is_ok());
        match entry.metadata() {
            Ok(file) if file.is_dir() => folders.push(name),
            Ok(file) if !is_temporary => {
                let version = version_of((file.ino(), file.len(), file.mtime(), file.mtime_nsec()));
                all.push(Listed { name, version, modified: file.mtime(), is_folder: false });
            }
            _ => {}
        }
    }
    for name in folders {
        // A folder that may not be entered is listed as an object, so that the user gets a warning about it.
        match (levels > 0).then(|| walk(root, &format!("{name}/"), levels - 1, all)) {
            Some(Err(error)) if error.kind() != ErrorKind::PermissionDenied => return Err(error),
            Some(Ok(())) => {}
            walked => all.push(Listed { name, version: 0, modified: 0, is_folder: walked.is_none() }),
        }
    }
    Ok(())
}

/// Lists the names below `root` that begin with `prefix`.
pub(super) fn list(root: &Path, prefix: &str, depth: Depth) -> io::Result<Vec<Listed>> {
    let folder = &prefix[..prefix.rfind('/').map_or(0, |slash| slash + 1)];
    let mut all = Vec::new();
    walk(root, folder, usize::from(depth == Depth::Deep), &mut all)?;
    all.retain(|entry| entry.name.starts_with(prefix));
    Ok(all)
}
