//! Makes files appear whole or not at all.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::unistd::linkat;

use crate::process::procfs::path_of_descriptor;

/// Writes each file as a temporary file first, and gives it its name once it is whole.
#[derive(Debug, Clone)]
pub struct AtomicWriter {
    /// The folder for the temporary files. A file that goes to another file system is made in its own folder.
    pub folder: PathBuf,
    /// The files' permissions, before the umask.
    pub mode: u32,
}

impl AtomicWriter {
    /// Writes `content` to `path`, in the place of any file there.
    pub fn write(&self, path: &Path, content: &[u8]) -> Result<()> {
        let write = |writer: &Self| {
            writer
                .write_through_unnamed_file(path, content)
                .or_else(|_| writer.write_through_named_file(path, content))
        };
        let written = match write(self) {
            Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
                write(&Self { folder: path.with_file_name(""), mode: self.mode })
            }
            written => written,
        };
        written.with_context(|| format!("cannot write {}", path.display()))
    }

    /// Like [`Self::write`], but it replaces nothing. If `path` has another content, `-2`, `-3` and so on are added to
    /// the name. Returns the path that has `content`.
    pub fn write_beside(&self, path: &Path, content: &[u8]) -> Result<PathBuf> {
        let has_content = |path: &Path| {
            path.symlink_metadata().is_ok_and(|found| found.len() == content.len() as u64)
                && std::fs::read(path).is_ok_and(|there| there == content)
        };
        let path = Self::free_name(path, |_| false, has_content);
        if !path.exists() {
            self.write(&path, content)?;
        }
        Ok(path)
    }

    /// The first of `path`, `path-2` and so on that `has_content`, or that neither exists nor `is_taken` in another way.
    pub fn free_name(
        path: &Path,
        is_taken: impl Fn(&Path) -> bool,
        has_content: impl Fn(&Path) -> bool,
    ) -> PathBuf {
        let numbered = |number: u64| {
            let mut numbered = path.to_owned();
            numbered.as_mut_os_string().push(format!("-{number}"));
            numbered
        };
        let is_usable =
            |path: &PathBuf| path.symlink_metadata().is_err() && !is_taken(path) || has_content(path);
        [path.into()].into_iter().chain((2..).map(numbered)).find(is_usable).unwrap_or_default()
    }

    /// Uses `O_TMPFILE`, which leaves nothing behind if this process is killed. Not every file system supports it.
    fn write_through_unnamed_file(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        let mut file =
            File::options().write(true).mode(self.mode).custom_flags(libc::O_TMPFILE).open(&self.folder)?;
        file.write_all(content)?;
        let descriptor_path = path_of_descriptor(file.as_fd());
        let link =
            |name: &Path| Ok(linkat(AT_FDCWD, &descriptor_path, AT_FDCWD, name, AtFlags::AT_SYMLINK_FOLLOW)?);
        // Only a rename can replace a file.
        link(path).or_else(|_| Ok(tempfile::Builder::new().make_in(&self.folder, link)?.persist(path)?))
    }

    fn write_through_named_file(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        let permissions = Permissions::from_mode(self.mode);
        let mut file = tempfile::Builder::new().permissions(permissions).tempfile_in(&self.folder)?;
        file.as_file_mut().write_all(content)?;
        Ok(file.persist(path).map(drop)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_content_is_written_once_and_replaces_no_other() {
        let root = tempfile::tempdir().unwrap();
        let writer = AtomicWriter { folder: root.path().into(), mode: 0o600 };
        for (content, name) in [("a", "x"), ("b", "x-2"), ("a", "x"), ("c", "x-3"), ("b", "x-2")] {
            let path = writer.write_beside(&root.path().join("x"), content.as_bytes()).unwrap();
            assert_eq!(
                (std::fs::read_to_string(&path).unwrap(), path),
                (content.into(), root.path().join(name))
            );
        }
    }
}
