//! Runs one input in a fresh process.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
pub use libafl_kraken::launcher::Cause;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::settings::{Checks, Limits};
use crate::target::{Kind, Reports, Target};
use crate::{program, report};

/// When this is set to [`Checks`] in JSON, a harness runs the file that [`INPUT_VARIABLE`] names, and exits.
pub const VARIABLE: &str = "KRAKEN_REPLAY";
/// See [`VARIABLE`].
pub const INPUT_VARIABLE: &str = "KRAKEN_REPLAY_INPUT";
/// The line that a harness then prints just before it runs the input.
pub const RUNNING: &str = "Running the input";
/// The line that it prints if it goes on to look for leaks.
pub const CHECKING: &str = "Looking for leaks";

/// The time that a harness gets for starting up, and any target for its report.
const PATIENCE: Duration = Duration::from_secs(30);
/// A program does not say when it has started up, so it gets this much more than the timeout.
const PROGRAM_START: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(2);
/// How much of the output is kept, from its end.
const KEPT: u64 = 1 << 20;

/// A target, and the conditions to run it under.
#[derive(Debug, Clone)]
pub struct Replayer {
    /// What to run.
    pub target: Target,
    /// What one execution may use.
    pub limits: Limits,
    /// See [`Checks`].
    pub checks: Checks,
    /// See [`Reports`].
    pub reports: Reports,
}

/// The end of a replay.
#[derive(Debug)]
pub struct Replay {
    /// How the target failed, if it did.
    pub cause: Option<Cause>,
    /// What it printed.
    pub output: String,
}

impl Replay {
    /// The kind of the failure, as findings are named.
    pub fn kind(&self) -> Option<String> {
        self.cause.map(|cause| report::kind(cause, &self.output))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    Starting,
    Running,
    /// It has been asked for its stack.
    Stopping,
    /// The sanitizer is at work, and symbolising is slow.
    Reporting,
}

impl Replayer {
    /// Runs the target on `input`. Gives `None` if `cancelled` turns true before it ends.
    pub fn run(&self, input: &[u8], cancelled: &dyn Fn() -> bool) -> Result<Option<Replay>> {
        let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
        let mut log = Log::new(tempfile::tempfile_in(&scratch)?);
        // A copy, since a program may change or remove the file that it is given.
        let path = std::path::absolute(scratch.path().join(format!("input{}", self.target.suffix)))?;
        fs::write(&path, input)?;
        let mut child = self.start(&path, &log.file)?;

        let (mut stage, mut deadline) = match self.target.kind {
            Kind::Harness => (Stage::Starting, Instant::now() + PATIENCE),
            Kind::Program => (Stage::Running, Instant::now() + PROGRAM_START + self.limits.timeout),
        };
        let mut stopped_for = None;
        let status = loop {
            if let Some(status) = child.try_wait()? {
                break status;
            }
            if cancelled() {
                child.kill().and_then(|()| child.wait())?;
                return Ok(None);
            }
            let (now, has_grown) = (Instant::now(), log.refresh()?);
            let is_over_memory = self.limits.memory_exceeded_by(child.id());
            let passed = if is_over_memory { Cause::OutOfMemory } else { Cause::Timeout };
            match stage {
                // What looked like a report was only a warning.
                Stage::Reporting if is_over_memory || now >= deadline => {
                    stopped_for.get_or_insert(passed);
                    child.kill()?
                }
                Stage::Stopping if now >= deadline => child.kill()?,
                Stage::Reporting => {}
                _ if has_grown
                    && (report::last_report(&log.tail).is_some() || log.tail.contains(CHECKING)) =>
                {
                    (stage, deadline) = (Stage::Reporting, now + PATIENCE)
                }
                Stage::Starting | Stage::Running if is_over_memory || now >= deadline => {
                    stopped_for = Some(passed);
                    kill(Pid::from_raw(child.id() as i32), Signal::SIGABRT)?;
                    (stage, deadline) = (Stage::Stopping, now + Duration::from_secs(1));
                }
                Stage::Starting if has_grown && log.tail.contains(RUNNING) => {
                    (stage, deadline) = (Stage::Running, now + self.limits.timeout)
                }
                _ => {}
            }
            std::thread::sleep(POLL);
        };
        let has_failed = match self.target.kind {
            Kind::Harness => !status.success(),
            Kind::Program => status.code().is_none(),
        };
        log.refresh()?;
        Ok(Some(Replay { cause: stopped_for.or(has_failed.then(|| status.into())), output: log.tail }))
    }

    fn start(&self, input: &Path, log: &File) -> Result<Child> {
        let mut command =
            self.target.command(self.reports, Some(input).filter(|_| self.target.kind == Kind::Program));
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log.try_clone()?);
        match self.target.kind {
            Kind::Harness => {
                command.env(VARIABLE, serde_json::to_string(&self.checks)?).env(INPUT_VARIABLE, input)
            }
            Kind::Program if self.target.names_input() => command.env(program::VARIABLE, ""),
            Kind::Program => command.env(program::VARIABLE, "").stdin(File::open(input)?),
        };
        // SAFETY: the closure makes one system call, which is allowed between fork and exec.
        unsafe { command.pre_exec(|| Ok(set_pdeathsig(Signal::SIGKILL)?)) };
        command.spawn().with_context(|| format!("cannot start {}", self.target.file.display()))
    }
}

/// The target's output, and its end as last read.
struct Log {
    file: File,
    len: u64,
    tail: String,
}

impl Log {
    fn new(file: File) -> Self {
        Self { file, len: 0, tail: String::new() }
    }

    /// Reads the end again if the file has grown, and says whether it had.
    fn refresh(&mut self) -> io::Result<bool> {
        let len = self.file.metadata()?.len();
        if std::mem::replace(&mut self.len, len) == len {
            return Ok(false);
        }
        let mut bytes = vec![0; len.min(KEPT) as usize];
        let read = self.file.read_at(&mut bytes, len.saturating_sub(KEPT))?;
        self.tail = String::from_utf8_lossy(&bytes[..read]).into();
        Ok(true)
    }
}
