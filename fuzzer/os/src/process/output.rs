//! Holds the end of what a process prints, without a reader that must keep up with it.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::process::Stdio;

use nix::fcntl::{FallocateFlags, FcntlArg, OFlag, fallocate, fcntl};

use crate::shm::new_file;

/// Enough for a sanitizer's longest report with addresses only.
const KEPT: u64 = 64 << 10;

/// A file in memory, to be the standard output and error of a process.
#[derive(Debug)]
pub struct CapturedOutput {
    file: File,
    kept: u64,
}

impl CapturedOutput {
    pub fn create() -> io::Result<Self> {
        Self::keeping(KEPT)
    }

    /// An empty file, whose tail is its last `kept` bytes.
    pub fn keeping(kept: u64) -> io::Result<Self> {
        let file = new_file(0)?;
        fcntl(&file, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
        Ok(Self { file, kept })
    }

    pub fn of_this_process() -> io::Result<Self> {
        Ok(Self { file: io::stderr().as_fd().try_clone_to_owned()?.into(), kept: KEPT })
    }

    /// The file, for a command.
    pub fn stream(&self) -> io::Result<Stdio> {
        self.file.try_clone().map(Stdio::from)
    }

    /// How many bytes have been printed.
    pub fn printed(&self) -> u64 {
        self.file.metadata().map_or(0, |metadata| metadata.len())
    }

    /// The last of them.
    pub fn tail(&self) -> Vec<u8> {
        let len = self.printed();
        let mut tail = vec![0; len.min(self.kept) as usize];
        let read = self.file.read_at(&mut tail, len.saturating_sub(self.kept)).unwrap_or(0);
        tail.truncate(read);
        tail
    }

    /// Frees all but the tail.
    pub fn shed(&self) {
        if let Some(excess) = self.printed().checked_sub(2 * self.kept) {
            let flags = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
            _ = fallocate(&self.file, flags, 0, (excess + self.kept) as i64);
        }
    }

    pub fn clear(&self) -> io::Result<()> {
        self.file.set_len(0)
    }
}
