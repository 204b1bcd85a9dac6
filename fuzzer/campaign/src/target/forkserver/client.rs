//! The client's end of a program's fork server, `fuzzer/runtime/shim/server.c`.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use kraken_os::process::ContainedProcess;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{SigSet, Signal};

use super::VARIABLE;
use crate::target::input_file::InputFile;
use crate::target::{ReportStyle, START_TIMEOUT, Target};

/// The answers other than a child's wait status: a persistent child has run an input, or the server is up.
const DONE: i32 = -1;
const READY: i32 = -2;

/// Who clears up after a server.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Parent<'a> {
    /// This process's supervisor.
    Worker,
    /// A keeper, which also removes this folder if this process is killed.
    Keeper(Option<&'a Path>),
}

#[derive(Debug)]
enum Process {
    Own(Child),
    ContainedProcess(ContainedProcess),
}

/// Dropping it ends the server, and with that its child.
#[derive(Debug)]
pub(crate) struct Server {
    process: Process,
    orders: PipeWriter,
    answers: PipeReader,
}

impl Server {
    /// Starts `target`, and waits until it is ready to fork. Its standard error goes to `errors`.
    pub(crate) fn start(
        target: &Target,
        input: &InputFile,
        shm: &File,
        errors: Stdio,
        parent: Parent,
    ) -> Result<Self> {
        let ((their_orders, orders), (answers, their_answers)) = (io::pipe()?, io::pipe()?);
        let descriptors = [shm.as_raw_fd(), their_orders.as_raw_fd(), their_answers.as_raw_fd()];
        let mut command = target.command(ReportStyle::Raw, Some(&input.path));
        command.env(VARIABLE, descriptors.map(|descriptor| descriptor.to_string()).join(" "));
        // Or each child would look up the same symbols again.
        command.env("LD_BIND_NOW", "1");
        command.stdin(input.stdin(target)?).stdout(Stdio::null()).stderr(errors);
        // SAFETY: the closure makes only system calls, on descriptors that stay open until the spawn returns.
        unsafe {
            command.pre_exec(move || {
                for descriptor in descriptors {
                    fcntl(BorrowedFd::borrow_raw(descriptor), FcntlArg::F_SETFD(FdFlag::empty()))?;
                }
                SigSet::empty().thread_set_mask()?;
                Ok(set_pdeathsig(Signal::SIGKILL)?)
            })
        };
        let name = target.file.display();
        let process = match parent {
            Parent::Worker => command.spawn().map(Process::Own),
            Parent::Keeper(scratch) => {
                ContainedProcess::spawn(command, scratch).map(Process::ContainedProcess)
            }
        };
        let process = process.with_context(|| format!("cannot start {name}"))?;
        drop((their_orders, their_answers));
        let mut server = Self { process, orders, answers };
        if !server.answers_within(START_TIMEOUT)? || !matches!(server.answer(), Ok(READY)) {
            bail!("{name} did not get as far as main or __AFL_INIT ({})", server.end()?);
        }
        Ok(server)
    }

    /// Whether an answer has come, after waiting for at most `time`.
    pub(crate) fn answers_within(&self, time: Duration) -> io::Result<bool> {
        let mut waiting = [PollFd::new(self.answers.as_fd(), PollFlags::POLLIN)];
        match poll(&mut waiting, PollTimeout::try_from(time).unwrap_or(PollTimeout::MAX)) {
            Err(Errno::EINTR) => self.answers_within(time),
            ready => Ok(ready? > 0),
        }
    }

    fn answer(&mut self) -> io::Result<i32> {
        let mut bytes = [0; 4];
        self.answers.read_exact(&mut bytes).map(|()| i32::from_ne_bytes(bytes))
    }

    fn end(&mut self) -> io::Result<ExitStatus> {
        match &mut self.process {
            Process::Own(child) => child.kill().and_then(|()| child.wait()),
            Process::ContainedProcess(kept) => kept.end(),
        }
    }

    /// Has the input in the file run. If the server has ended, [`Self::outcome`] says so.
    pub(crate) fn order(&mut self, trace: bool) {
        _ = self.orders.write_all(&[trace.into()]);
    }

    /// Waits for the input to end. Returns the status of its process if that has ended, or of a server that a
    /// signal has ended.
    pub(crate) fn outcome(&mut self) -> io::Result<Option<ExitStatus>> {
        match self.answer() {
            Ok(DONE) => Ok(None),
            Ok(status) => Ok(Some(ExitStatus::from_raw(status))),
            Err(error) => Some(self.end()?).filter(|status| status.signal().is_some()).map(Some).ok_or(error),
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.end();
    }
}
