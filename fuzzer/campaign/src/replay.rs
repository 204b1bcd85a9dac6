//! Runs one input in a fresh process, with a symbolised report.

use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
pub use libafl_kraken::launcher::Cause;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::report;
use crate::sanitizers::{Reports, configure};
use crate::settings::Limits;

/// The line that a target prints just before it runs an input begins like this.
pub const RUNNING: &str = "Running: ";

/// The time that a target gets for starting up, and again for its report.
const PATIENCE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(5);
/// How much of the output is kept, from its end.
const KEPT: u64 = 1 << 20;

/// The end of a replay.
#[derive(Debug)]
pub struct Replay {
    /// How the target failed, if it did.
    pub cause: Option<Cause>,
    /// What it printed.
    pub output: String,
}

impl Replay {
    /// Runs `target` on the file `input`. Gives `None` if `cancelled` turns true before it ends.
    pub fn run(
        target: &Path,
        input: &Path,
        limits: Limits,
        cancelled: &dyn Fn() -> bool,
    ) -> Result<Option<Self>> {
        let log = tempfile::NamedTempFile::new().context("cannot make a temporary file")?;
        let (mut reader, writer) = (log.reopen()?, log.into_file());
        let mut command = Command::new(target);
        configure(&mut command, Reports::Symbolised).arg(std::path::absolute(input)?);
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
        // SAFETY: the closure makes one system call, which is allowed between fork and exec.
        unsafe { command.pre_exec(|| Ok(set_pdeathsig(Signal::SIGKILL)?)) };
        let mut child = command.spawn().with_context(|| format!("cannot start {}", target.display()))?;

        let (mut stage, mut deadline, mut stopped_for) = (Stage::Starting, Instant::now() + PATIENCE, None);
        let status = loop {
            if let Some(status) = child.try_wait()? {
                break status;
            }
            if cancelled() {
                child.kill().and_then(|()| child.wait())?;
                return Ok(None);
            }
            let (now, output) = (Instant::now(), tail(&mut reader)?);
            let is_over_memory = limits.memory_exceeded_by(child.id());
            match stage {
                Stage::Stopping | Stage::Reporting if now >= deadline => child.kill()?,
                Stage::Reporting => {}
                _ if report::last_report(&output).is_some() => {
                    (stage, deadline) = (Stage::Reporting, now + PATIENCE)
                }
                Stage::Starting | Stage::Running if is_over_memory || now >= deadline => {
                    stopped_for = Some(if is_over_memory { Cause::OutOfMemory } else { Cause::Timeout });
                    kill(Pid::from_raw(child.id() as i32), Signal::SIGABRT)?;
                    (stage, deadline) = (Stage::Stopping, now + Duration::from_secs(1));
                }
                Stage::Starting if output.contains(RUNNING) => {
                    (stage, deadline) = (Stage::Running, now + limits.timeout)
                }
                _ => {}
            }
            std::thread::sleep(POLL);
        };
        let cause = stopped_for.or((!status.success()).then(|| status.into()));
        Ok(Some(Self { cause, output: tail(&mut reader)? }))
    }

    /// The kind of the failure, as findings are named.
    pub fn kind(&self) -> Option<String> {
        self.cause.map(|cause| report::kind(cause, report::last_report(&self.output)))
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

fn tail(file: &mut std::fs::File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(KEPT)))?;
    file.take(KEPT).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}
