//! Reads, places and removes files with the care that other users, and targets, make necessary.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::fcntl::{Flock, FlockArg};
use rustix::process::geteuid;

/// Reads the file, pipe or device at `path`, and refuses one that has more than `limit_mb` MiB.
pub fn read_within(limit_mb: u64, path: &Path) -> io::Result<Vec<u8>> {
    let file = File::open(path)?;
    let limit = limit_mb << 20;
    let mut content = Vec::new();
    if file.metadata()?.len() > limit || file.take(limit + 1).read_to_end(&mut content)? as u64 > limit {
        return Err(io::Error::new(
            ErrorKind::FileTooLarge,
            format!("it is over the limit of {limit_mb} MiB"),
        ));
    }
    Ok(content)
}

/// Returns a folder among the temporary files that belongs to this user alone, and makes it if need be.
pub fn user_temporary_folder() -> io::Result<PathBuf> {
    let user = geteuid().as_raw();
    let path = std::path::absolute(std::env::temp_dir())?.join(format!("kraken-{user}"));
    let created = DirBuilder::new().mode(0o700).create(&path);
    let reason = match (fs::symlink_metadata(&path), created) {
        (Ok(found), _) if found.is_dir() && found.uid() == user && found.mode() & 0o022 == 0 => {
            return Ok(path);
        }
        (Ok(_), _) => "it is not this user's alone".into(),
        (Err(_), Err(error)) | (Err(error), Ok(())) => error.to_string(),
    };
    Err(io::Error::other(format!("cannot use {} ({reason}): set TMPDIR to another folder", path.display())))
}

/// Waits until no other process is using a file in the folder of `path`, and keeps them from that while the result lives.
pub fn lock_folder_of(path: &Path) -> Option<Flock<File>> {
    Flock::lock(File::open(path.parent()?).ok()?, FlockArg::LockExclusive).ok()
}

/// Removes what a target has left at `path`, even if it has taken the permissions off its folders. No link is followed.
pub fn remove_tree(path: &Path) {
    if fs::remove_file(path).or_else(|_| fs::remove_dir_all(path)).is_ok() {
        return;
    }
    let mut folders = vec![path.to_owned()];
    while let Some(folder) = folders.pop() {
        if fs::symlink_metadata(&folder).is_ok_and(|found| found.is_dir()) {
            _ = fs::set_permissions(&folder, Permissions::from_mode(0o700));
            folders.extend(fs::read_dir(&folder).into_iter().flatten().flatten().map(|entry| entry.path()));
        }
    }
    _ = fs::remove_dir_all(path);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_or_a_stream_over_the_limit_is_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(1 << 20).unwrap();
        assert_eq!(read_within(1, file.path()).unwrap().len(), 1 << 20);
        file.as_file().set_len(1 << 40).unwrap();
        for path in [file.path(), "/dev/zero".as_ref()] {
            assert_eq!(read_within(1, path).unwrap_err().to_string(), "it is over the limit of 1 MiB");
        }
    }

    #[test]
    fn a_tree_is_removed_without_what_its_links_lead_to() {
        let root = tempfile::tempdir().unwrap();
        let (tree, other) = (root.path().join("tree"), root.path().join("other"));
        fs::create_dir_all(tree.join("closed/inner")).unwrap();
        fs::create_dir_all(other.join("kept")).unwrap();
        std::os::unix::fs::symlink(&other, tree.join("closed/link")).unwrap();
        fs::set_permissions(tree.join("closed"), Permissions::from_mode(0o000)).unwrap();
        remove_tree(&tree);
        assert!(!tree.exists() && other.join("kept").exists());
    }
}
