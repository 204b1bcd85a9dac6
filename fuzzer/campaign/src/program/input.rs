//! The file from which one worker's program reads its input.

use std::fs::{self, File};
use std::io::{self, Seek};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

#[derive(Debug)]
pub(super) struct InputFile {
    pub path: PathBuf,
    /// A program's standard input shares its position.
    pub file: File,
    inode: u64,
    is_named: bool,
}

impl InputFile {
    /// An empty file. It `is_named` if the program opens it itself.
    pub(super) fn create(path: PathBuf, is_named: bool) -> io::Result<Self> {
        // What the program has left in its place may be read-only.
        _ = fs::remove_file(&path);
        let file = File::options().read(true).write(true).create_new(true).open(&path)?;
        Ok(Self { inode: file.metadata()?.ino(), file, path, is_named })
    }

    pub(super) fn fill(&mut self, input: &[u8]) -> io::Result<()> {
        let found = if self.is_named { fs::symlink_metadata(&self.path) } else { self.file.metadata() };
        // Compressors and the like remove or replace what they have read.
        let old_len = match found {
            Ok(found) if found.ino() == self.inode => found.len(),
            _ => {
                *self = Self::create(self.path.clone(), self.is_named)?;
                0
            }
        };
        self.file.write_all_at(input, 0)?;
        if old_len > input.len() as u64 {
            self.file.set_len(input.len() as u64)?;
        }
        if self.is_named { Ok(()) } else { self.file.rewind() }
    }
}
