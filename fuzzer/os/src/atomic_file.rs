//! Makes files appear whole or not at all.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::unistd::linkat;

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

    /// Uses `O_TMPFILE`, which leaves nothing behind if this process is killed. Not every file system supports it.
    fn write_through_unnamed_file(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        let mut file =
            File::options().write(true).mode(self.mode).custom_flags(libc::O_TMPFILE).open(&self.folder)?;
        file.write_all(content)?;
        let descriptor_path = format!("/proc/self/fd/{}", file.as_raw_fd());
        let link = |name: &Path| {
            Ok(linkat(AT_FDCWD, Path::new(&descriptor_path), AT_FDCWD, name, AtFlags::AT_SYMLINK_FOLLOW)?)
        };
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
