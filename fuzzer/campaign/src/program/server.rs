//! The client's end of a program's fork server, `fuzzer/runtime/shim/server.c`.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, ExitStatus, Stdio};

use anyhow::{Context, Result, bail};
use libafl_kraken::process::Kept;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{SigSet, Signal};

use super::VARIABLE;
use super::input::InputFile;
use crate::survey::PATIENCE;
use crate::target::{Reports, Target};

/// The answers other than a child's wait status: a persistent child has run an input, or the server is up.
const DONE: i32 = -1;
const READY: i32 = -2;

/// Who clears up after a server.
#[derive(Debug, Clone, Copy)]
pub(super) enum Parent<'a> {
    /// This process's supervisor.
    Worker,
    /// A keeper, which also removes this folder if this process is killed.
    Keeper(Option<&'a Path>),
}

#[derive(Debug)]
enum Process {
    Own(Child),
    Kept(Kept),
}

/// Dropping it ends the server, and with that its child.
#[derive(Debug)]
pub(super) struct Server {
    process: Process,
    orders: PipeWriter,
    answers: PipeReader,
}

impl Server {
    /// Starts `target`, and waits until it is ready to fork. Its standard error goes to `errors`.
    pub(super) fn start(
        target: &Target,
        input: &InputFile,
        arena: &File,
        errors: Stdio,
        parent: Parent,
    ) -> Result<Self> {
        let ((their_orders, orders), (answers, their_answers)) = (io::pipe()?, io::pipe()?);
        let descriptors = [arena.as_raw_fd(), their_orders.as_raw_fd(), their_answers.as_raw_fd()];
        let mut command = target.command(Reports::Raw, Some(&input.path));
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
            Parent::Keeper(scratch) => Kept::spawn(command, scratch).map(Process::Kept),
        };
        let process = process.with_context(|| format!("cannot start {name}"))?;
        drop((their_orders, their_answers));
        let mut server = Self { process, orders, answers };
        let mut waiting = [PollFd::new(server.answers.as_fd(), PollFlags::POLLIN)];
        let has_answered = poll(&mut waiting, PollTimeout::try_from(PATIENCE)?)? > 0;
        if !has_answered || !matches!(server.answer(), Ok(READY)) {
            bail!("{name} did not get as far as main or __AFL_INIT ({})", server.end()?);
        }
        Ok(server)
    }

    fn answer(&mut self) -> io::Result<i32> {
        let mut bytes = [0; 4];
        self.answers.read_exact(&mut bytes).map(|()| i32::from_ne_bytes(bytes))
    }

    fn end(&mut self) -> io::Result<ExitStatus> {
        match &mut self.process {
            Process::Own(child) => child.kill().and_then(|()| child.wait()),
            Process::Kept(kept) => kept.end(),
        }
    }

    /// Runs the input in the file. Returns the signal that ended the program, or its server, if one did.
    pub(super) fn run(&mut self, trace: bool) -> io::Result<Option<i32>> {
        match self.orders.write_all(&[trace.into()]).and_then(|()| self.answer()) {
            Ok(DONE) => Ok(None),
            Ok(status) => Ok(ExitStatus::from_raw(status).signal()),
            Err(error) => self.end()?.signal().map(Some).ok_or(error),
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.end();
    }
}
