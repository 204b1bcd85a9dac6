//! What the coordinator knows of one build, across all the starts of its manager.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use kraken_policy::project::schedule::Run;
use kraken_targets::build_of;
use kraken_targets::discovery::Build;
use kraken_workdir::{BuildPart, State, Status, WorkDir};
use nix::sys::signal::Signal;

use super::manager_process::ManagerProcess;
use crate::protocol::{Order, Progress};

/// A build's turn begins at its first input, or else after this many seconds, so that a slow start holds up no other.
const START_PATIENCE: f64 = 3.0;
/// A build is given up once its manager has ended unasked so many times in a row.
const MAX_UNASKED_ENDS: u32 = 3;

/// A manager that is to end is killed once it has stayed stopped for this long, as under a debugger.
const MAX_STOPPED_TIME: Duration = Duration::from_secs(3);

/// One start of a manager.
#[derive(Debug)]
pub(super) struct Live {
    pub process: ManagerProcess,
    /// The cores that it has been told of.
    pub cores: usize,
    pub progress: Progress,
    /// Whether it has been told to end.
    pub is_ending: bool,
    /// Since when it has stayed stopped, though it is to end.
    stopped_since: Option<Instant>,
    /// The error that it has reported.
    pub error: Option<String>,
    /// The seconds for which it has had a core, up to the end of its seeds.
    pub start_seconds: f64,
    /// The lines that it has printed.
    pub notes: HashSet<String>,
}

impl Live {
    pub(super) fn new(process: ManagerProcess, cores: usize) -> Self {
        let progress = Progress::default();
        Self {
            process,
            cores,
            progress,
            is_ending: false,
            stopped_since: None,
            error: None,
            start_seconds: 0.0,
            notes: HashSet::new(),
        }
    }

    /// Tells it to end. Unless it is `interrupted`, it finishes its triage first.
    pub(super) fn stop(&mut self, interrupted: bool) {
        self.is_ending = true;
        self.process.order(Order::Stop);
        if interrupted || !self.progress.has_started {
            self.process.interrupt();
        }
    }

    /// Continues it if it is to end and has been stopped, and kills it if that does not help. Call it often.
    pub(super) fn keep_ending(&mut self) {
        let is_stopped = self.is_ending && self.process.is_stopped();
        self.stopped_since = is_stopped.then(|| self.stopped_since.unwrap_or_else(Instant::now));
        if let Some(since) = self.stopped_since {
            self.process.signal(if since.elapsed() < MAX_STOPPED_TIME {
                Signal::SIGCONT
            } else {
                Signal::SIGKILL
            });
        }
    }
}

/// Why a build is not fuzzed.
#[derive(Debug)]
pub(super) struct Failure {
    pub reason: String,
    /// Whether the user must correct it, as with a file that is no target.
    pub is_usage: bool,
    /// The build's file as it was then, and when that was last looked at.
    stamp: String,
    looked: Instant,
}

/// One build of one target.
#[derive(Debug)]
pub(super) struct Member {
    /// The number of its target.
    pub target: usize,
    pub build: Build,
    /// Its name for the user.
    pub title: String,
    pub is_main: bool,
    pub folder: PathBuf,
    pub live: Option<Live>,
    /// Its latest status.
    pub status: Status,
    /// Its executions before this run.
    pub earlier_executions: u64,
    /// The executions that it may have in this run.
    pub runs: Option<u64>,
    pub failure: Option<Failure>,
    /// Why its last sync failed.
    pub unsent: Option<String>,
    /// How often it has been started in this run.
    pub starts: u64,
    /// Whether it has got through its seeds and its corpus in this run.
    pub has_been_seeded: bool,
    /// The most cores that it has a use for.
    pub ceiling: usize,
    /// The lines that its earlier managers have printed, which are not shown again.
    pub notes: HashSet<String>,
    /// The seconds that a start takes, as far as that is known.
    start_seconds: f64,
    unasked_ends: u32,
}

/// A text that changes whenever `build` is built again.
pub(super) fn stamp(build: &Build) -> String {
    build.path.metadata().map(|file| build_of(&file)).unwrap_or_default()
}

impl Member {
    pub(super) fn new(
        target: usize,
        build: Build,
        title: String,
        is_main: bool,
        folder: PathBuf,
        runs: Option<u64>,
    ) -> Self {
        let status = WorkDir::open(&folder).and_then(|folder| folder.status()).unwrap_or_default();
        Self {
            target,
            build,
            title,
            is_main,
            folder,
            live: None,
            earlier_executions: status.executions,
            status,
            runs,
            failure: None,
            unsent: None,
            starts: 0,
            has_been_seeded: false,
            ceiling: usize::MAX,
            notes: HashSet::new(),
            start_seconds: 0.0,
            unasked_ends: 0,
        }
    }

    /// Its executions in this run.
    pub(super) fn executions(&self) -> u64 {
        self.status.executions.saturating_sub(self.earlier_executions)
    }

    pub(super) fn runs_left(&self) -> Option<u64> {
        self.runs.map(|runs| runs.saturating_sub(self.executions()))
    }

    /// Whether it has more to do in this run.
    pub(super) fn has_work(&self) -> bool {
        self.failure.is_none() && self.runs_left() != Some(0)
    }

    /// Its manager, if that takes orders.
    pub(super) fn active(&self) -> Option<&Live> {
        self.live.as_ref().filter(|live| !live.is_ending)
    }

    pub(super) fn is_running(&self) -> bool {
        self.active().is_some_and(|live| live.cores > 0)
    }

    /// Whether its turn has yet to begin.
    pub(super) fn is_starting(&self) -> bool {
        self.active().is_some_and(|live| !live.progress.has_started && live.start_seconds < START_PATIENCE)
    }

    /// The seconds that it would need to get back to where it was.
    pub(super) fn restart_seconds(&self) -> f64 {
        if self.active().is_some() { 0.0 } else { self.start_seconds }
    }

    /// The length of its next turn in `run`.
    pub(super) fn next_turn(&self, run: Run) -> f64 {
        if self.starts == 0 { run.first_turn() } else { run.later_turn(self.restart_seconds()) }
    }

    /// Counts so many `seconds` towards its start, if it is at that.
    pub(super) fn pass(&mut self, seconds: f64) {
        if let Some(live) = self.live.as_mut().filter(|live| live.cores > 0 && !live.progress.is_seeded) {
            live.start_seconds += seconds;
            self.start_seconds = self.start_seconds.max(live.start_seconds);
        }
    }

    pub(super) fn on_progress(&mut self, progress: Progress) {
        let Some(live) = &mut self.live else { return };
        live.progress = progress;
        if progress.is_seeded {
            self.has_been_seeded = true;
            self.start_seconds = live.start_seconds;
            self.unasked_ends = 0;
        }
    }

    /// Counts an end that nobody has asked for, and returns whether there have been too many.
    pub(super) fn count_unasked_end(&mut self) -> bool {
        self.unasked_ends += 1;
        self.unasked_ends >= MAX_UNASKED_ENDS
    }

    pub(super) fn fail(&mut self, reason: String, is_usage: bool) {
        self.failure = Some(Failure { reason, is_usage, stamp: stamp(&self.build), looked: Instant::now() });
    }

    /// Forgets its failure if its file has changed since, and returns whether it has.
    pub(super) fn retry_if_rebuilt(&mut self) -> bool {
        const INTERVAL: Duration = Duration::from_secs(5);
        let is_rebuilt = |failure: &mut Failure| {
            let is_due = failure.looked.elapsed() >= INTERVAL;
            failure.looked = if is_due { Instant::now() } else { failure.looked };
            is_due && failure.stamp != stamp(&self.build)
        };
        self.failure.take_if(is_rebuilt).inspect(|_| self.unasked_ends = 0).is_some()
    }

    /// Its part of the status of a run that `is_running` or has ended.
    pub(super) fn part(&self, is_running: bool) -> BuildPart<'_> {
        let state = match &self.failure {
            Some(_) => State::Failed,
            None if !is_running => State::Stopped,
            None if self.is_running() => State::Running,
            None => State::Waiting,
        };
        let error = self.failure.as_ref().map(|failure| &failure.reason);
        BuildPart { name: &self.build.name, state, error, status: &self.status }
    }
}
