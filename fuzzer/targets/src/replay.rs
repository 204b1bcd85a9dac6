//! Runs one input in a fresh process, alone or after others.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use anyhow::{Context, Result};
use kraken_os::confinement::refusals::{Refusal, RefusalLog};
use kraken_os::process::{CapturedOutput, ContainedProcess, OomKills, sample_stacks};
use kraken_os::text::shell_word;
use kraken_os::watch::{Limits, Watched, Watcher};
use libafl_kraken::launcher::failure::{Cause, Sequence};
use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::checks::Checks;
use crate::input_file::InputFile;
use crate::secrets::Secrets;
use crate::{FailureKind, Kind, ReportStyle, Start, Target, crash_report, forkserver};

/// When this is set to [`Checks`] in JSON, a harness runs the [`Sequence`] on its standard input, and exits.
pub const VARIABLE: &str = "KRAKEN_REPLAY";
/// Its exit status if no input fails. A harness may itself exit with 0, which is a failure.
pub const PASSED: i32 = 213;
/// The line that it prints just before the last input, as a program does too.
pub const RUNNING: &str = "Running the input";
/// The line that it prints if it goes on to look for leaks.
pub const CHECKING: &str = "Looking for leaks";

/// The time that a target gets for starting up, and for its report.
const START_OR_REPORT_TIME: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(2);
/// The time that a target gets to print its stack after SIGABRT.
const TRACE_TIME: Duration = Duration::from_secs(1);
const SAMPLING_TIME: Duration = Duration::from_millis(100);
/// How much of the output is kept, from its end.
const KEPT: u64 = 1 << 20;

/// A target, and the conditions to run it under: one input in a fresh process, or many with [`Self::serve`].
#[derive(Debug, Clone)]
pub struct Replayer {
    /// What to run.
    pub target: Target,
    /// What one execution may use.
    pub limits: Limits,
    /// See [`Checks`].
    pub checks: Checks,
    /// See [`ReportStyle`].
    pub reports: ReportStyle,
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
    pub fn kind(&self) -> Option<FailureKind> {
        self.cause.map(|cause| crash_report::kind(cause, &self.output))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum ReplayPhase {
    Starting,
    Running,
    /// It has been asked for its stack.
    Stopping,
    /// The sanitizer is at work, and symbolising is slow.
    Reporting,
}

impl ReplayPhase {
    /// Returns the phase of a process that was in this one, and whose output now ends with `text`.
    fn after(self, text: &str) -> Self {
        if self == Self::Starting && !text.contains(RUNNING) {
            return self;
        }
        let latest = text.rsplit(RUNNING).next().unwrap_or_default();
        match self {
            _ if crash_report::last_report(latest).is_some() || latest.contains(CHECKING) => Self::Reporting,
            Self::Starting => Self::Running,
            _ => self,
        }
    }
}

/// Copies of a replay's inputs, since a program may change or remove the file that it is given.
struct Files {
    /// What the target is given: a program's last input, or the sequence of a harness's.
    given: InputFile,
    /// The path of the sequence, for a program that has earlier inputs.
    sequence: Option<PathBuf>,
    folder: Option<TempDir>,
}

impl Files {
    /// Makes the files. They stay in memory if they can, unless the target `is_debugged`.
    fn create(target: &Target, earlier: &[&[u8]], input: &[u8], is_debugged: bool) -> Result<Self> {
        let is_program = target.kind == Kind::Program;
        let needs_paths = is_debugged || is_program && (target.names_input() || !earlier.is_empty());
        let folder =
            needs_paths.then(tempfile::tempdir).transpose().context("cannot make a temporary folder")?;
        let mut given = InputFile::create(target, folder.as_ref().map(TempDir::path))?;
        target.check_arguments(input)?;
        let (file, arguments) = target.parts_of(input);
        let all =
            || Sequence::from_iter(earlier.iter().copied().chain([if is_program { file } else { input }])).0;
        given.fill(&if is_program { file.into() } else { all() })?;
        given.arguments = arguments.into();
        let sequence = folder.as_ref().filter(|_| is_program && !earlier.is_empty());
        let sequence = sequence.map(|folder| folder.path().join(".sequence"));
        sequence
            .iter()
            .try_for_each(|path| fs::write(path, all()))
            .context("cannot write the earlier inputs")?;
        Ok(Self { given, sequence, folder })
    }

    fn folder(&self) -> Option<&Path> {
        self.folder.as_ref().map(TempDir::path)
    }
}

impl Replayer {
    /// Makes a replayer for a `target` of which only the start is of interest.
    pub(crate) fn for_start(target: &Target) -> Self {
        Self {
            target: target.clone(),
            limits: Limits::time_only(TRACE_TIME),
            checks: Checks::default(),
            reports: ReportStyle::Raw,
        }
    }

    /// Makes a replayer that runs another `build` in the same way.
    #[must_use]
    pub fn for_build(&self, build: &Target) -> Self {
        let Target { file, kind, facts, build, pinned, .. } = build.clone();
        Self { target: Target { file, kind, facts, build, pinned, ..self.target.clone() }, ..self.clone() }
    }

    /// Makes a replayer whose target gets the `path` of a file or a folder in `variable`, and may write there.
    pub fn writing_to(&self, variable: &str, path: &Path) -> Result<Self> {
        let (mut replayer, path) = (self.clone(), path.canonicalize()?);
        let text = path.to_str().with_context(|| format!("{} is not UTF-8", path.display()))?;
        replayer.target.variables.push((variable.into(), text.into()));
        replayer.target.permissions.writable.push(path.into());
        Ok(replayer)
    }

    /// Runs the target on `input`. Gives `None` if `cancelled` turns true before it ends.
    pub fn run(&self, input: &[u8], cancelled: &dyn Fn() -> bool) -> Result<Option<Replay>> {
        self.run_after(&[], input, cancelled)
    }

    /// Like [`Self::run`], in a process that has run `earlier` first. A program does so only in `__AFL_LOOP`.
    pub fn run_after(
        &self,
        earlier: &[&[u8]],
        input: &[u8],
        cancelled: &dyn Fn() -> bool,
    ) -> Result<Option<Replay>> {
        self.run_logged(earlier, input, None, cancelled)
    }

    /// Runs the inputs again under a tracer. If the confinement refuses a write, this says so in a sentence.
    pub fn refusal(&self, earlier: &[&[u8]], input: &[u8], cancelled: &dyn Fn() -> bool) -> Option<String> {
        let log = self.target.permissions.means.confines().then(RefusalLog::create)?.ok()?;
        // A symboliser would be traced too, and take seconds.
        Self { reports: ReportStyle::Raw, ..self.clone() }
            .run_logged(earlier, input, Some(&log), cancelled)
            .ok()?;
        let Refusal { path, needed } = log.last()?;
        Some(Secrets::of(&self.target).mask(&format!(
            "the target was refused a write to {}. If it needs that, give --allow-write {}",
            shell_word(&path),
            shell_word(&needed)
        )))
    }

    fn run_logged(
        &self,
        earlier: &[&[u8]],
        input: &[u8],
        log: Option<&RefusalLog>,
        cancelled: &dyn Fn() -> bool,
    ) -> Result<Option<Replay>> {
        let _lock = self.target.lock_input_file();
        let files = Files::create(&self.target, earlier, input, false)?;
        let output = CapturedOutput::with_tail_len(KEPT)?;
        let mut start = self.start(&files)?;
        start
            .command()
            .stdin(files.given.stdin(&self.target)?)
            .stdout(output.stream()?)
            .stderr(output.stream()?);
        let process = match log {
            Some(log) => start.spawn_traced(files.folder(), log),
            None => start.spawn(files.folder()),
        };
        let process = process.with_context(|| format!("cannot start {}", self.target.file.display()))?;
        let Some((cause, phase)) = self.watch(process, &output, cancelled)? else { return Ok(None) };
        // The earlier inputs may simply be slow.
        let is_unfinished =
            cause == Some(Cause::Timeout) && phase == ReplayPhase::Starting && !earlier.is_empty();
        let output = String::from_utf8_lossy(&output.report()).into();
        Ok(Some(Replay { cause: cause.filter(|_| !is_unfinished), output }))
    }

    /// Runs the inputs under `debugger`, whose last arguments are to be the target's command line.
    pub fn debug(&self, debugger: Command, earlier: &[&[u8]], input: &[u8]) -> Result<()> {
        let files = Files::create(&self.target, earlier, input, true)?;
        let mut debugger = self.start(&files)?.under(debugger).into_command()?;
        debugger.envs((!self.target.names_input()).then_some(("KRAKEN_STDIN", &files.given.path)));
        debugger
            .status()
            .map(drop)
            .with_context(|| format!("cannot run {}", debugger.get_program().display()))
    }

    /// Prepares to run `files`, but for the target's streams.
    fn start(&self, files: &Files) -> Result<Start> {
        if self.target.kind == Kind::Harness {
            let mut start = Start::new(&self.target, self.reports, None)?;
            start.command().env(VARIABLE, serde_json::to_string(&self.checks)?);
            return Ok(start);
        }
        let mut start = Start::new(&self.target, self.reports, Some(&files.given))?;
        start.command().env(forkserver::client::VARIABLE, "");
        if let Some(sequence) = &files.sequence {
            start.command().env("KRAKEN_SEQUENCE", sequence).env("KRAKEN_INPUT", &files.given.path);
        }
        Ok(start)
    }

    /// How `process` failed, and the phase that it had got to by itself.
    fn watch(
        &self,
        mut process: ContainedProcess,
        output: &CapturedOutput,
        cancelled: &dyn Fn() -> bool,
    ) -> Result<Option<(Option<Cause>, ReplayPhase)>> {
        let mut phase = ReplayPhase::Starting;
        let mut watcher = Watcher::new(self.limits);
        watcher.restart(self.limits_in(phase));
        let mut oom_kills = OomKills::from_now();
        let mut printed = 0;
        // The first limit that the process has passed, and the phase in which it did.
        let mut stopped = None;
        let status = loop {
            if let Some(status) = process.try_wait()? {
                break status;
            }
            if cancelled() {
                return Ok(None);
            }
            let has_grown = std::mem::replace(&mut printed, output.printed()) != printed;
            let mut next =
                if has_grown { phase.after(&String::from_utf8_lossy(&output.tail())) } else { phase };
            if next == phase
                && let Some(exceeded) = watcher.check(Watched::process(process.id()))
            {
                stopped.get_or_insert((Cause::from(exceeded), phase));
                match phase {
                    ReplayPhase::Starting | ReplayPhase::Running => {
                        sample_stacks(process.id(), output, SAMPLING_TIME);
                        process.signal(Signal::SIGABRT);
                        next = ReplayPhase::Stopping;
                    }
                    // No stack has come, or what looked like a report was only a warning.
                    ReplayPhase::Stopping | ReplayPhase::Reporting => process.signal(Signal::SIGKILL),
                }
            }
            if std::mem::replace(&mut phase, next) != phase {
                watcher.restart(self.limits_in(phase));
            }
            output.free_old_output();
            std::thread::sleep(POLL);
        };
        let own = || (self.has_failed(status).then(|| Cause::of(status, &mut oom_kills)), phase);
        Ok(Some(stopped.map_or_else(own, |(cause, phase)| (Some(cause), phase))))
    }

    fn limits_in(&self, phase: ReplayPhase) -> Limits {
        match phase {
            ReplayPhase::Starting if let Some(timeout) = self.target.facts.language.start_time => {
                Limits { timeout, ..self.limits }
            }
            ReplayPhase::Starting | ReplayPhase::Reporting => {
                Limits { timeout: START_OR_REPORT_TIME, ..self.limits }
            }
            ReplayPhase::Running => self.limits,
            ReplayPhase::Stopping => Limits::time_only(TRACE_TIME),
        }
    }

    fn has_failed(&self, status: ExitStatus) -> bool {
        match self.target.kind {
            Kind::Harness => status.code() != Some(PASSED),
            Kind::Program => status.signal().is_some(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_output_shows_the_phase() {
        let report = "==7==ERROR: AddressSanitizer: heap-use-after-free on address 0x1\n";
        let table = [
            (ReplayPhase::Starting, "loading\n".to_owned(), ReplayPhase::Starting),
            (ReplayPhase::Starting, format!("{CHECKING}\n"), ReplayPhase::Starting),
            (ReplayPhase::Starting, format!("{CHECKING}\n{RUNNING}\n"), ReplayPhase::Running),
            (ReplayPhase::Starting, format!("{RUNNING}\n{report}"), ReplayPhase::Reporting),
            (ReplayPhase::Running, format!("{RUNNING}\n{CHECKING}\n"), ReplayPhase::Reporting),
            (ReplayPhase::Running, "so much that the first line is gone\n".to_owned(), ReplayPhase::Running),
            (ReplayPhase::Stopping, format!("{RUNNING}\n"), ReplayPhase::Stopping),
            (ReplayPhase::Stopping, report.to_owned(), ReplayPhase::Reporting),
        ];
        for (before, text, expected) in table {
            assert_eq!(before.after(&text), expected, "{before:?} {text}");
        }
    }
}
