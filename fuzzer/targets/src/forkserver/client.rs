//! The client's end of a program's fork server, `fuzzer/runtime/shim/server.c`.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use kraken_os::process::ContainedProcess;
use kraken_os::process::command::{inherit_descriptors, unblock_signals_and_die_with_parent};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::Pid;

use crate::input_file::InputFile;
use crate::{ReportStyle, Start, Target};

/// This variable holds the descriptors of a fork server. If it is empty, the program is being replayed.
pub(crate) const VARIABLE: &str = "KRAKEN_SERVER";

/// The answers other than a child's wait status: a persistent child has run an input, or the server is up.
const DONE: i32 = -1;
const READY: i32 = -2;

/// How an input is to be run.
#[derive(Debug, Clone, Copy)]
pub(super) struct Order {
    /// Whether its comparisons are logged.
    pub is_traced: bool,
    /// Whether it may run in a process that has been rewound, and have that rewound again.
    pub rewinds: bool,
}

/// How an input has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// Its process waits for the next in `__AFL_LOOP`, or in a harness's loop.
    Looped,
    /// Its process has exited with this status.
    Exit(i32),
    /// This signal has ended its process, or the server.
    Signal(i32),
    /// It has passed a limit or lost its server. That must not be used again.
    OverLimit,
}

impl Outcome {
    /// Whether it is no failure for a program.
    pub(super) fn has_passed(self) -> bool {
        matches!(self, Self::Looped | Self::Exit(_))
    }
}

/// The process that ends whatever a server leaves behind.
#[derive(Debug, Clone, Copy)]
pub enum Parent<'a> {
    /// This process's supervisor.
    Worker,
    /// A reaper, which also removes this folder if this process is killed.
    Reaper(Option<&'a Path>),
}

#[derive(Debug)]
enum Process {
    Own(Child),
    Contained(Box<ContainedProcess>),
}

/// Dropping it ends the server, and with that its child.
#[derive(Debug)]
pub struct Server {
    process: Process,
    orders: PipeWriter,
    answers: PipeReader,
}

impl Server {
    /// Starts `target`, and waits until it is ready to fork. Its standard error goes to `errors`.
    pub fn start(
        target: &Target,
        input: &mut InputFile,
        shm: &File,
        errors: Stdio,
        parent: Parent,
    ) -> Result<Self> {
        let (their_orders, orders) = io::pipe()?;
        let (answers, their_answers) = io::pipe()?;
        let descriptors = [shm.as_raw_fd(), their_orders.as_raw_fd(), their_answers.as_raw_fd()];
        let mut start = Start::new(target, ReportStyle::Raw, Some(input))?;
        let command = start.command();
        command.env(VARIABLE, descriptors.map(|descriptor| descriptor.to_string()).join(" "));
        // Without this, each child would look up the same symbols again.
        command.env("LD_BIND_NOW", "1");
        command.stdin(input.stdin(target)?).stdout(Stdio::null()).stderr(errors);
        inherit_descriptors(command, descriptors);
        unblock_signals_and_die_with_parent(command);
        let name = target.file.display();
        let process = match parent {
            Parent::Worker => start.into_command().and_then(|mut command| command.spawn()).map(Process::Own),
            Parent::Reaper(inputs) => start.spawn(inputs).map(Box::new).map(Process::Contained),
        };
        let process = process.with_context(|| format!("cannot start {name}"))?;
        drop((their_orders, their_answers));
        let mut server = Self { process, orders, answers };
        if !server.answers_within(target.start_timeout())? || !matches!(server.answer(), Ok(READY)) {
            bail!("{name} did not get as far as main or __AFL_INIT ({})", server.end()?);
        }
        input.follow(server.id()).with_context(|| format!("cannot write {}", input.path.display()))?;
        Ok(server)
    }

    pub(crate) fn id(&self) -> Pid {
        match &self.process {
            Process::Own(child) => Pid::from_raw(child.id() as i32),
            Process::Contained(process) => process.id(),
        }
    }

    /// Whether an answer has come, after waiting for at most `time`.
    pub(crate) fn answers_within(&self, time: Duration) -> io::Result<bool> {
        let mut waiting = [PollFd::new(self.answers.as_fd(), PollFlags::POLLIN)];
        // `poll` counts whole milliseconds. Rounding down would make a caller spin for the rest.
        let millis = time.as_nanos().div_ceil(1_000_000);
        match poll(&mut waiting, PollTimeout::try_from(millis).unwrap_or(PollTimeout::MAX)) {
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
            Process::Contained(process) => process.kill_and_wait(),
        }
    }

    /// Has the input in the file run. If the server has ended, [`Self::outcome`] says so.
    pub(super) fn order(&mut self, Order { is_traced, rewinds }: Order) {
        _ = self.orders.write_all(&[u8::from(is_traced) | u8::from(rewinds) << 1]);
    }

    /// Waits for the input to end.
    pub(super) fn outcome(&mut self) -> io::Result<Outcome> {
        match self.answer().map(|answer| (answer, ExitStatus::from_raw(answer))) {
            Ok((DONE, _)) => Ok(Outcome::Looped),
            Ok((_, status)) => {
                Ok(status.signal().map_or(Outcome::Exit(status.code().unwrap_or(0)), Outcome::Signal))
            }
            Err(error) => self.end()?.signal().map(Outcome::Signal).ok_or(error),
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.end();
    }
}
