//! Keeps the end of what a process prints. Unlike a pipe, it needs no reader that keeps up with the process.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::process::Stdio;

use memchr::{memmem, memrchr};
use nix::fcntl::{FallocateFlags, FcntlArg, OFlag, fallocate, fcntl};

use crate::shm::new_file;

/// This is enough for a sanitizer's longest report with addresses only.
const DEFAULT_TAIL_LEN: u64 = 64 << 10;
/// The beginning of a fatal message is looked for this far from the end.
const LONGEST_MESSAGE: u64 = 4 << 20;
/// So much is kept of that beginning, before and after its mark.
const OPENING_LEN: usize = 512;
/// What Rust, Go and C++ print before a fatal message, which the target may have made of any length.
const MESSAGE_MARKS: [&str; 3] = [" panicked at ", "panic: ", "terminate called after "];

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
        self.last(self.tail_len)
    }

    /// Returns the tail of a process that has failed. If that has begun within a fatal message, the message's beginning
    /// comes first.
    pub fn report(&self) -> Vec<u8> {
        shortened(&self.last(LONGEST_MESSAGE.max(self.tail_len)), self.tail_len as usize)
    }

    fn last(&self, count: u64) -> Vec<u8> {
        let len = self.printed();
        let mut bytes = vec![0; len.min(count) as usize];
        let read = self.file.read_at(&mut bytes, len.saturating_sub(count)).unwrap_or(0);
        bytes.truncate(read);
        bytes
    }

    /// Gives the memory that no report needs back to the system. Call it often while the process runs.
    pub fn free_old_output(&self) {
        if let Some(excess) = self.printed().checked_sub(LONGEST_MESSAGE + 2 * self.tail_len) {
            let flags = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
            _ = fallocate(&self.file, flags, 0, (excess + self.tail_len) as i64);
        }
    }

    /// Empties the file.
    pub fn clear(&self) -> io::Result<()> {
        self.file.set_len(0)
    }
}

/// The last `tail_len` bytes of `output`, after the beginning of its last fatal message if that lies before them.
fn shortened(output: &[u8], tail_len: usize) -> Vec<u8> {
    let cut = output.len().saturating_sub(tail_len);
    let Some(mark) = MESSAGE_MARKS.iter().filter_map(|mark| memmem::rfind(output, mark.as_bytes())).max()
    else {
        return output[cut..].into();
    };
    let line = memrchr(b'\n', &output[..mark]).map_or(0, |newline| newline + 1);
    let (start, end) = (line.max(mark.saturating_sub(OPENING_LEN)), mark + OPENING_LEN);
    if end >= cut {
        return output[start.min(cut)..].into();
    }
    let gap = format!("\n[Kraken has left out {} bytes]\n", cut - end);
    [&output[start..end], gap.as_bytes(), &output[cut..]].concat()
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_long_message_keeps_its_beginning() {
        let filler = |len| "x".repeat(len);
        let opening = format!("a panic: {}", filler(OPENING_LEN - "panic: ".len()));
        for (output, expected) in [
            ("short".into(), "short".into()),
            (format!("noise\n{}", filler(2000)), filler(20)),
            (format!("panic: old{}\npanic: the last one", filler(2000)), "\npanic: the last one".into()),
            (format!("noise\n{opening}{}", filler(20)), format!("{opening}{}", filler(20))),
            (
                format!("noise\n{opening}{}", filler(27)),
                format!("{opening}\n[Kraken has left out 7 bytes]\n{}", filler(20)),
            ),
        ] {
            assert_eq!(String::from_utf8(shortened(output.as_bytes(), 20)).unwrap(), expected);
        }
    }

    #[test]
    fn freeing_keeps_what_a_report_needs() {
        let output = CapturedOutput::create().unwrap();
        let filler = vec![b'x'; LONGEST_MESSAGE as usize - 100];
        (&output.file).write_all(&[&filler[..], b"\npanic: ", &filler].concat()).unwrap();
        output.free_old_output();
        assert!(output.report().starts_with(b"panic: xxx"));
        assert_eq!(output.last(output.printed())[0], 0);
    }
}
