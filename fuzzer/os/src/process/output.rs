//! Keeps the end of what a process prints. Unlike a pipe, it needs no reader that keeps up with the process.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::process::Stdio;

use nix::fcntl::{FallocateFlags, FcntlArg, OFlag, fallocate, fcntl};

use crate::shm::new_file;

/// This is enough for a sanitizer's longest report with addresses only.
const DEFAULT_TAIL_LEN: u64 = 64 << 10;

/// A file in memory, to be the standard output and error of a process.
#[derive(Debug)]
pub struct CapturedOutput {
    file: File,
    tail_len: u64,
}

impl CapturedOutput {
    /// Creates an empty file with a tail that holds a crash report.
    pub fn create() -> io::Result<Self> {
        Self::with_tail_len(DEFAULT_TAIL_LEN)
    }

    /// Creates an empty file, whose tail is its last `tail_len` bytes.
    pub fn with_tail_len(tail_len: u64) -> io::Result<Self> {
        let file = new_file(0)?;
        fcntl(&file, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
        Ok(Self { file, tail_len })
    }

    /// Opens this process's standard error, which its parent must have made with this type.
    pub fn of_this_process() -> io::Result<Self> {
        Ok(Self { file: io::stderr().as_fd().try_clone_to_owned()?.into(), tail_len: DEFAULT_TAIL_LEN })
    }

    /// Returns the file as a stream for a command.
    pub fn stream(&self) -> io::Result<Stdio> {
        self.file.try_clone().map(Stdio::from)
    }

    /// Returns how many bytes have been printed.
    pub fn printed(&self) -> u64 {
        self.file.metadata().map_or(0, |metadata| metadata.len())
    }

    /// Returns the last bytes that have been printed.
    pub fn tail(&self) -> Vec<u8> {
        let len = self.printed();
        let mut tail = vec![0; len.min(self.tail_len) as usize];
        let read = self.file.read_at(&mut tail, len.saturating_sub(self.tail_len)).unwrap_or(0);
        tail.truncate(read);
        tail
    }

    /// Gives the memory before the tail back to the system. Call it often while the process runs.
    pub fn free_all_but_tail(&self) {
        if let Some(excess) = self.printed().checked_sub(2 * self.tail_len) {
            let flags = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
            _ = fallocate(&self.file, flags, 0, (excess + self.tail_len) as i64);
        }
    }

    /// Empties the file.
    pub fn clear(&self) -> io::Result<()> {
        self.file.set_len(0)
    }
}
