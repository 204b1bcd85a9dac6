//! Runs a command once, below processes that clean up after it.

use std::io::{self, PipeReader, Read};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpid, setpgid};

use super::current::exit;
use super::tree::{ChildState, ProcessTree, bind_to, state_of};
use crate::files::remove_tree;

/// A running command that cannot leave any process behind.
///
/// The command runs below a *reaper*, a process that kills all that the command has started. The reaper does so when
/// the command ends, when this value is dropped, or when this process is killed. There are two reapers, one below the
/// other, so that one remains if the command kills its parent.
#[derive(Debug)]
pub struct ContainedProcess {
    outer_reaper: Child,
    process: Pid,
    /// The pipe carries two numbers: the command's negated process id, and then its wait status.
    pipe: PipeReader,
    status: Option<ExitStatus>,
    /// Its steps own what the process needs for as long as it runs, such as the lock on its scratch area.
    _command: Command,
}

impl ContainedProcess {
    /// Starts `command`. If this process is killed, the reaper removes the folder `scratch`.
    ///
    /// The steps that `add_last_steps` adds to the command are taken below the reapers, and so do not affect them.
    pub fn spawn(
        mut command: Command,
        scratch: Option<&Path>,
        add_last_steps: impl FnOnce(&mut Command) -> io::Result<()>,
    ) -> io::Result<Self> {
        let (mut pipe, writer) = io::pipe()?;
        let writer_descriptor = writer.as_raw_fd();
        let owner = getpid();
        let scratch = scratch.map(PathBuf::from);
        // SAFETY: beside system calls the closure needs only `malloc`, which the C library and the
        // sanitizers keep usable across a fork.
        unsafe {
            command.process_group(0).pre_exec(move || {
                bind_to(owner)?;
                // Each pass leaves a reaper behind, and goes on in its child.
                for scratch in [scratch.as_deref(), None] {
                    let tree = ProcessTree::become_root()?;
                    if let Some(child) = tree.fork()? {
                        run_reaper(tree, child, writer_descriptor, scratch);
                    }
                    setpgid(getpid(), getpid())?;
                }
                Ok(())
            })
        };
        add_last_steps(&mut command)?;
        // SAFETY: the closure makes only system calls.
        unsafe {
            command.pre_exec(move || {
                write_number(writer_descriptor, -getpid().as_raw());
                Ok(())
            })
        };
        let mut outer_reaper = command.spawn()?;
        drop(writer);
        let Ok(negated @ ..0) = read_number(&mut pipe) else {
            return Err(io::Error::other(format!("it was ended as it started ({})", outer_reaper.wait()?)));
        };
        Ok(Self { outer_reaper, process: Pid::from_raw(-negated), pipe, status: None, _command: command })
    }

    /// Returns the command's process id.
    pub fn id(&self) -> Pid {
        self.process
    }

    /// Signals the command, if it is still running.
    pub fn signal(&mut self, signal: Signal) {
        if let Ok(None) = self.try_wait() {
            _ = kill(self.process, signal);
        }
    }

    /// Returns the command's status, once it and all that it has started have ended.
    pub fn try_wait(&mut self) -> io::Result<Option<ExitStatus>> {
        if self.status.is_none()
            && let Some(reaper_status) = self.outer_reaper.try_wait()?
        {
            self.status = Some(read_number(&mut self.pipe).map_or(reaper_status, ExitStatus::from_raw));
        }
        Ok(self.status)
    }

    /// Kills the command if it is still running, and waits for its status.
    pub fn kill_and_wait(&mut self) -> io::Result<ExitStatus> {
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
        _ = self.kill_and_wait();
    }
}

fn read_number(pipe: &mut PipeReader) -> io::Result<i32> {
    let mut bytes = [0; 4];
    pipe.read_exact(&mut bytes).map(|()| i32::from_ne_bytes(bytes))
}

fn write_number(pipe: RawFd, number: i32) {
    // SAFETY: the number has that many bytes. The plain system call keeps a sanitizer from checking them.
    unsafe { libc::syscall(libc::SYS_write, pipe, &raw const number, size_of::<i32>()) };
}

/// Waits for `child`, writes its status to `pipe`, and kills all that is left.
///
/// Both reapers run this. So the first status in the pipe is the command's, unless the inner reaper was killed.
fn run_reaper(mut tree: ProcessTree, child: Pid, pipe: RawFd, scratch: Option<&Path>) -> ! {
    // A reaper never calls exec, so it would hold its owner's locks, and the pipe that `Command::spawn` waits on.
    close_all_but(pipe);
    while !tree.is_orphaned() {
        if let Some(status) = tree.await_exit(child, Duration::from_secs(1)) {
            write_number(pipe, status.into_raw());
            break;
        }
        if state_of(child) == ChildState::Stopped {
            _ = kill(child, Signal::SIGCONT);
        }
    }
    tree.kill_all_descendants();
    if let Some(scratch) = scratch.filter(|_| tree.is_orphaned()) {
        remove_tree(scratch);
    }
    exit(0)
}

pub(crate) fn close_all_but(kept: RawFd) {
    let highest = getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft.min(1 << 20) as RawFd);
    for (first, last) in [(0, kept - 1), (kept + 1, highest)] {
        // SAFETY: this process will not use those descriptors again. The first call needs Linux 5.9.
        unsafe {
            if libc::syscall(libc::SYS_close_range, first, last, 0) != 0 {
                (first..=last).for_each(|descriptor| _ = libc::close(descriptor));
            }
        }
    }
}
