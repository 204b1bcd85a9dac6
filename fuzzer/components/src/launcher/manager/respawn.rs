//! Decides whether and when to respawn a worker that has exited, and what to report of it.

use std::time::{Duration, Instant};

use super::events::LauncherEvent;
use crate::launcher::failure::{Cause, Failure};
use crate::launcher::shm::worker::{Phase, WorkerCommand};
use crate::launcher::supervisor::decisions::{FAILED_START, FATAL, NEEDS_EXEC, REPLACE_ME};

/// Each failed start delays the next try by this much more, since the machine may be short of something for a while.
const BACKOFF: Duration = Duration::from_millis(100);
/// This many failed starts in a row end the campaign, unless other workers are fuzzing.
const MAX_FAILED_STARTS: u32 = 10;
/// If other workers are fuzzing, the time between further tries.
const LONG_BACKOFF: Duration = Duration::from_secs(60);

/// How the rest of a campaign is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum CampaignProgress {
    /// No input has been run.
    NothingRun,
    /// Inputs have been run, but no worker is running any now.
    Idle,
    Fuzzing,
}

/// What the manager knows of a worker whose supervisor has exited.
#[derive(Debug, Clone)]
pub(super) struct ExitedWorker {
    /// How the supervisor ended, with the worker's latest input and its output.
    pub failure: Failure,
    pub phase: Phase,
    /// The manager's last command to it.
    pub command: WorkerCommand,
    pub executions: u64,
    /// Whether it had finished the seeds.
    pub was_fuzzing: bool,
}

/// The failed starts of the workers that have had one number.
#[derive(Debug, Default)]
pub(super) struct RespawnState {
    failed_starts: u32,
    next_try: Option<Instant>,
}

impl RespawnState {
    pub(super) fn may_start(&self, now: Instant) -> bool {
        self.next_try.is_none_or(|time| now >= time)
    }

    /// Counts a worker that has made no progress. The last line of `text` gives the reason.
    pub(super) fn on_failed_start<I>(
        &mut self,
        text: String,
        progress: CampaignProgress,
        now: Instant,
    ) -> Option<LauncherEvent<I>> {
        self.failed_starts += 1;
        let is_hopeless = self.failed_starts >= MAX_FAILED_STARTS;
        self.next_try = Some(now + if is_hopeless { LONG_BACKOFF } else { BACKOFF * self.failed_starts });
        match progress {
            CampaignProgress::Fuzzing => (self.failed_starts == MAX_FAILED_STARTS).then(|| {
                let reason = text.trim().lines().last().unwrap_or_default();
                LauncherEvent::Warning(format!(
                    "a worker does not start, and is tried again each minute: {reason}"
                ))
            }),
            CampaignProgress::Idle => is_hopeless.then_some(LauncherEvent::Fatal(text)),
            CampaignProgress::NothingRun => Some(LauncherEvent::Fatal(text)),
        }
    }

    /// Returns what to report of a worker that has exited.
    pub(super) fn on_exit<I>(
        &mut self,
        worker: ExitedWorker,
        progress: CampaignProgress,
        now: Instant,
    ) -> Vec<LauncherEvent<I>> {
        let ExitedWorker { failure, phase, command, executions, was_fuzzing } = worker;
        let cause = failure.cause;
        let mut text = String::from_utf8_lossy(&failure.output).into_owned();
        if cause == Cause::Exit(FATAL) {
            return vec![LauncherEvent::Fatal(text)];
        }
        let mut events = Vec::new();
        if command == WorkerCommand::Abort
            || matches!(cause, Cause::Exit(0 | NEEDS_EXEC)) && phase != Phase::Starting
        {
            return events;
        }
        // The supervisor has not recorded this failure, so the target may have killed it.
        if matches!(phase, Phase::Executing | Phase::Checking) || cause.may_be_external() && executions > 0 {
            events.push(LauncherEvent::Failure(Failure { is_doubtful: true, ..failure }));
        }
        // A seed is not run again, so a worker that has ended while it ran one has made progress.
        let has_progressed = executions > u64::from(was_fuzzing);
        if has_progressed {
            self.failed_starts = 0;
        }
        if cause != Cause::Exit(FAILED_START) {
            text += &format!("\nthe target ended as it started ({cause})");
        }
        if command == WorkerCommand::Run && (!has_progressed || cause == Cause::Exit(FAILED_START)) {
            // A signal from outside says nothing about the target, so the first worker too gets further tries.
            let is_accident = cause.may_be_external() || cause == Cause::Exit(REPLACE_ME);
            let is_first = progress == CampaignProgress::NothingRun;
            let progress = if is_accident && is_first { CampaignProgress::Idle } else { progress };
            events.extend(self.on_failed_start(text, progress, now));
        }
        events
    }
}

#[cfg(test)]
mod tests {
    use CampaignProgress::{Fuzzing, Idle, NothingRun};

    use super::*;
    use crate::launcher::failure::Sequence;

    const KILLED: Cause = Cause::Signal(libc::SIGKILL);

    fn exited(cause: Cause, phase: Phase, executions: u64) -> ExitedWorker {
        let failure = Failure {
            cause,
            input: Vec::new(),
            earlier: Sequence::default(),
            output: b"why".into(),
            is_doubtful: false,
            label: Default::default(),
        };
        ExitedWorker { failure, phase, command: WorkerCommand::Run, executions, was_fuzzing: false }
    }

    fn names(events: impl IntoIterator<Item = LauncherEvent<()>>) -> String {
        let name = |event| match event {
            LauncherEvent::Fatal(_) => "fatal",
            LauncherEvent::Warning(_) => "warning",
            LauncherEvent::Failure(Failure { is_doubtful: true, .. }) => "suspect",
            _ => "other",
        };
        events.into_iter().map(name).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn an_exit_is_reported_and_delays_the_next_start_by_its_cause() {
        let crash = Cause::Signal(libc::SIGSEGV);
        let aborted = ExitedWorker { command: WorkerCommand::Abort, ..exited(KILLED, Phase::Executing, 9) };
        let after_seeds = ExitedWorker { was_fuzzing: true, ..exited(KILLED, Phase::Executing, 1) };
        // The last two columns are the events, and whether the next worker may start at once.
        let table = [
            (exited(Cause::Exit(0), Phase::Finished, 9), Fuzzing, "", true),
            (exited(Cause::Exit(NEEDS_EXEC), Phase::Executing, 9), Fuzzing, "", true),
            (aborted, Fuzzing, "", true),
            (exited(Cause::Exit(FATAL), Phase::FatalError, 9), Fuzzing, "fatal", true),
            (exited(Cause::Exit(REPLACE_ME), Phase::Sending, 9), Fuzzing, "", true),
            (exited(KILLED, Phase::Between, 9), Fuzzing, "suspect", true),
            (exited(KILLED, Phase::Executing, 1), Idle, "suspect", true),
            (after_seeds, Idle, "suspect", false),
            (exited(crash, Phase::Starting, 0), NothingRun, "fatal", false),
            (exited(Cause::Exit(0), Phase::Starting, 0), NothingRun, "fatal", false),
            (exited(crash, Phase::Starting, 0), Fuzzing, "", false),
            (exited(KILLED, Phase::Starting, 0), NothingRun, "", false),
            (exited(Cause::Exit(FAILED_START), Phase::GaveUp, 9), Idle, "", false),
        ];
        let now = Instant::now();
        for (worker, progress, events, may_start) in table {
            let mut state = RespawnState::default();
            assert_eq!(names(state.on_exit(worker.clone(), progress, now)), events, "{worker:?}");
            assert_eq!(state.may_start(now), may_start, "{worker:?}");
        }
    }

    #[test]
    fn ten_failed_starts_end_a_campaign_unless_others_are_fuzzing() {
        let now = Instant::now();
        for (progress, tenth, eleventh) in [(Idle, "fatal", "fatal"), (Fuzzing, "warning", "")] {
            let mut state = RespawnState::default();
            for count in 1..10 {
                assert_eq!(names(state.on_failed_start("why".into(), progress, now)), "");
                assert_eq!(state.next_try, Some(now + BACKOFF * count));
            }
            assert_eq!(names(state.on_failed_start("why".into(), progress, now)), tenth);
            assert_eq!(state.next_try, Some(now + LONG_BACKOFF));
            assert_eq!(names(state.on_failed_start("why".into(), progress, now)), eleventh);
        }
    }

    #[test]
    fn progress_resets_the_count_of_failed_starts() {
        let mut state = RespawnState { failed_starts: 9, next_try: None };
        state.on_exit::<()>(exited(KILLED, Phase::Between, 9), Idle, Instant::now());
        assert_eq!(names(state.on_failed_start("why".into(), Idle, Instant::now())), "");
    }
}
