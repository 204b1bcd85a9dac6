//! Runs a command once, below a process that clears up after it.

use std::io::{self, PipeReader, Read};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpid, setpgid};

use super::exit;
use super::tree::{ProcessTree, State, bind_to, state_of};

/// A running command below a *keeper*, which ends all that it has started: when it ends, when this is dropped, or
/// when this process is killed. Between the two is a process that takes the signals for the command's parent.
#[derive(Debug)]
pub struct ContainedProcess {
    keeper: Child,
    process: Pid,
    /// The command's number, negated, and then its status.
    notes: PipeReader,
    status: Option<ExitStatus>,
}

impl ContainedProcess {
    /// Starts `command`. Should this process be killed, the keeper removes the folder `scratch`.
    pub fn spawn(mut command: Command, scratch: Option<&Path>) -> io::Result<Self> {
        let ((mut notes, pen), owner, scratch) = (io::pipe()?, getpid(), scratch.map(PathBuf::from));
        let descriptor = pen.as_raw_fd();
        // SAFETY: beside system calls the closure needs only `malloc`, which the C library and the
        // sanitizers keep usable across a fork.
        unsafe {
            command.process_group(0).pre_exec(move || {
                bind_to(owner)?;
                for scratch in [scratch.as_deref(), None] {
                    let tree = ProcessTree::found()?;
                    if let Some(child) = tree.fork()? {
                        keep(tree, child, descriptor, scratch);
                    }
                    setpgid(getpid(), getpid())?;
                }
                note(descriptor, -getpid().as_raw());
                Ok(())
            })
        };
        let mut keeper = command.spawn()?;
        drop(pen);
        let Ok(negated @ ..0) = read_note(&mut notes) else {
            return Err(io::Error::other(format!("it was ended as it started ({})", keeper.wait()?)));
        };
        let process = Pid::from_raw(-negated);
        Ok(Self { keeper, process, notes, status: None })
    }

    /// The command's process id.
    pub fn id(&self) -> u32 {
        self.process.as_raw() as u32
    }

    /// Signals the command, if it is still running.
    pub fn signal(&mut self, signal: Signal) {
        if let Ok(None) = self.try_wait() {
            _ = kill(self.process, signal);
        }
    }

    /// The command's status, once it has ended with all that it started.
    pub fn try_wait(&mut self) -> io::Result<Option<ExitStatus>> {
        if self.status.is_none() {
            let own = self.keeper.try_wait()?;
            self.status = own.map(|own| read_note(&mut self.notes).map_or(own, ExitStatus::from_raw));
        }
        Ok(self.status)
    }

    /// Kills the command if need be, and waits for its status.
    pub fn end(&mut self) -> io::Result<ExitStatus> {
        self.signal(Signal::SIGKILL);
        loop {
            match self.try_wait()? {
                Some(status) => return Ok(status),
                None => std::thread::sleep(Duration::from_millis(1)),
            }
        }
    }
}

impl Drop for ContainedProcess {
    fn drop(&mut self) {
        _ = self.end();
    }
}

fn read_note(notes: &mut PipeReader) -> io::Result<i32> {
    let mut bytes = [0; 4];
    notes.read_exact(&mut bytes).map(|()| i32::from_ne_bytes(bytes))
}

fn note(pen: RawFd, number: i32) {
    // SAFETY: the number has that many bytes. The plain system call keeps a sanitizer from judging them.
    unsafe { libc::syscall(libc::SYS_write, pen, &raw const number, size_of::<i32>()) };
}

/// Both generations do this. The first status to be noted is the command's, unless its parent was killed.
fn keep(mut tree: ProcessTree, child: Pid, pen: RawFd, scratch: Option<&Path>) -> ! {
    close_all_but(pen);
    while !tree.is_orphaned() {
        if let Some(status) = tree.await_exit(child, Duration::from_secs(1)) {
            note(pen, status.into_raw());
            break;
        }
        if state_of(child) == State::Stopped {
            _ = kill(child, Signal::SIGCONT);
        }
    }
    tree.dissolve();
    if let Some(scratch) = scratch.filter(|_| tree.is_orphaned()) {
        _ = std::fs::remove_dir_all(scratch);
    }
    exit(0)
}

/// The keeper runs no other program, so it would hold its owner's locks, and the pipe that `spawn` waits on.
fn close_all_but(kept: RawFd) {
    let most = getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft.min(1 << 20) as RawFd);
    for (first, last) in [(0, kept - 1), (kept + 1, most)] {
        // SAFETY: this process will not use those descriptors again. The first call is new in Linux 5.9.
        unsafe {
            if libc::syscall(libc::SYS_close_range, first, last, 0) != 0 {
                (first..=last).for_each(|descriptor| _ = libc::close(descriptor));
            }
        }
    }
}
