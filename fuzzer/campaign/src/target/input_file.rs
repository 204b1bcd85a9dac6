//! The file from which a program reads its input.

use std::fs::{self, File};
use std::io::{self, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::SystemTime;

use anyhow::{Context, Result};
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::{Target, path_to};

#[derive(Debug)]
pub(crate) struct InputFile {
    pub path: PathBuf,
    /// A program's standard input shares its position.
    pub file: File,
    /// If it is on disk.
    inode: Option<u64>,
    /// The folder that it has to itself, if any.
    folder: Option<OwnFolder>,
}

/// A folder in which a program may leave files beside its input, and then refuse to overwrite them.
#[derive(Debug)]
struct OwnFolder {
    path: PathBuf,
    modified: Option<SystemTime>,
    /// How many more times it is listed whatever its time says, since that time is too coarse to show every change.
    listings_left: u32,
}

impl OwnFolder {
    const LISTINGS: u32 = 1000;

    /// Removes everything but `input`.
    fn remove_leftovers(&mut self, input: &Path) {
        let modified = fs::metadata(&self.path).and_then(|folder| folder.modified()).ok();
        if std::mem::replace(&mut self.modified, modified) == modified && self.listings_left == 0 {
            return;
        }
        self.listings_left = self.listings_left.saturating_sub(1);
        for entry in fs::read_dir(&self.path).into_iter().flatten().flatten() {
            if Some(&*entry.file_name()) != input.file_name() {
                _ = fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()));
                self.listings_left = Self::LISTINGS;
            }
        }
    }
}

impl InputFile {
    /// Creates an empty file for `target`: at its fixed path, or else in `folder`, or else in memory.
    pub(crate) fn create(target: &Target, folder: Option<&Path>) -> Result<Self> {
        let in_folder = folder.map(|folder| folder.join(format!("input{}", target.suffix)));
        let Some(path) = target.input_file.as_ref().map(PathBuf::from).or(in_folder) else {
            return Self::in_memory();
        };
        let path = std::path::absolute(path)?;
        let file = Self::on_disk(&path).with_context(|| format!("cannot write {}", path.display()))?;
        let own =
            |path: &Path| OwnFolder { path: path.into(), modified: None, listings_left: OwnFolder::LISTINGS };
        Ok(Self { folder: folder.filter(|_| target.input_file.is_none()).map(own), ..file })
    }

    pub(crate) fn in_memory() -> Result<Self> {
        let file = File::from(memfd_create(c"kraken", MFdFlags::MFD_CLOEXEC)?);
        Ok(Self { path: path_to(file.as_raw_fd()), file, inode: None, folder: None })
    }

    fn on_disk(path: &Path) -> io::Result<Self> {
        // What the program has left in its place may be read-only.
        _ = fs::remove_file(path);
        let file = File::options().read(true).write(true).create_new(true).open(path)?;
        Ok(Self { inode: Some(file.metadata()?.ino()), file, path: path.into(), folder: None })
    }

    /// The standard input for `target`.
    pub(crate) fn stdin(&self, target: &Target) -> io::Result<Stdio> {
        Ok(if target.names_input() { Stdio::null() } else { self.file.try_clone()?.into() })
    }

    pub(crate) fn fill(&mut self, input: &[u8]) -> Result<()> {
        self.folder.iter_mut().for_each(|folder| folder.remove_leftovers(&self.path));
        self.overwrite(input).with_context(|| format!("cannot write {}", self.path.display()))
    }

    fn overwrite(&mut self, input: &[u8]) -> io::Result<()> {
        let old_len = match self.inode.map(|inode| (inode, fs::symlink_metadata(&self.path))) {
            None => self.file.rewind().and_then(|()| self.file.metadata())?.len(),
            Some((inode, Ok(found))) if found.ino() == inode => found.len(),
            // Compressors and the like remove or replace what they have read.
            Some(_) => {
                *self = Self { folder: self.folder.take(), ..Self::on_disk(&self.path)? };
                0
            }
        };
        self.file.write_all_at(input, 0)?;
        if old_len > input.len() as u64 { self.file.set_len(input.len() as u64) } else { Ok(()) }
    }
}
