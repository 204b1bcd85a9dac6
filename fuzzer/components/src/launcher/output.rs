//! Holds the end of what a worker prints, without a reader that must keep up with it.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;

use nix::fcntl::{FallocateFlags, FcntlArg, OFlag, fallocate, fcntl};

use crate::shared::new_file;

/// Enough for a sanitizer's longest report.
const KEPT: u64 = 64 << 10;

/// A file in memory that is a worker's standard output and error.
#[derive(Debug)]
pub(super) struct Output(pub File);

impl Output {
    pub(super) fn create() -> io::Result<Self> {
        let file = new_file(0)?;
        fcntl(&file, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
        Ok(Self(file))
    }

    pub(super) fn of_this_process() -> io::Result<Self> {
        Ok(Self(io::stderr().as_fd().try_clone_to_owned()?.into()))
    }

    fn len(&self) -> u64 {
        self.0.metadata().map_or(0, |metadata| metadata.len())
    }

    pub(super) fn tail(&self) -> Vec<u8> {
        let len = self.len();
        let mut tail = vec![0; len.min(KEPT) as usize];
        let read = self.0.read_at(&mut tail, len.saturating_sub(KEPT)).unwrap_or(0);
        tail.truncate(read);
        tail
    }

    /// Frees all but the tail.
    pub(super) fn shed(&self) {
        if let Some(excess) = self.len().checked_sub(2 * KEPT) {
            let flags = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
            _ = fallocate(&self.0, flags, 0, (excess + KEPT) as i64);
        }
    }

    pub(super) fn clear(&self) -> io::Result<()> {
        self.0.set_len(0)
    }
}
