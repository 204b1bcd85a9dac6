//! One worker's number, and what to make of the end of each worker that has had it.

use std::process::ExitStatus;
use std::time::{Duration, Instant};

use super::events::LauncherEvent;
use super::process::WorkerProcess;
use crate::launcher::failure::{Cause, Failure};
use crate::launcher::shm::worker::{Phase, WorkerCommand};
use crate::launcher::supervisor::{FAILED_START, FATAL, REPLACE_ME};

/// After each worker that gets nowhere the seat stays empty this much longer, since the machine may be short of
/// something for a while.
const BACKOFF: Duration = Duration::from_millis(100);
/// After this many in a row the campaign ends. If other workers are fuzzing, the seat is only tried seldom.
const MAX_FAILED_STARTS: u32 = 10;
const SELDOM: Duration = Duration::from_secs(60);

/// How the rest of a campaign is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum CampaignProgress {
    /// No input has been run.
    Unproven,
    Idle,
    Fuzzing,
}

#[derive(Debug, Default)]
pub(super) struct RespawnState {
    pub worker: Option<WorkerProcess>,
    failed_starts: u32,
    reopens: Option<Instant>,
}

impl RespawnState {
    pub(super) fn is_open(&self) -> bool {
        self.worker.is_none() && self.reopens.is_none_or(|time| Instant::now() >= time)
    }

    /// Counts a worker that got nowhere. The text ends with the reason.
    pub(super) fn on_failed_start<I>(
        &mut self,
        text: String,
        health: CampaignProgress,
    ) -> Option<LauncherEvent<I>> {
        self.failed_starts += 1;
        let is_hopeless = self.failed_starts >= MAX_FAILED_STARTS;
        self.reopens = Some(Instant::now() + if is_hopeless { SELDOM } else { BACKOFF * self.failed_starts });
        match health {
            CampaignProgress::Fuzzing => (self.failed_starts == MAX_FAILED_STARTS).then(|| {
                let reason = text.trim().lines().last().unwrap_or_default();
                LauncherEvent::Warning(format!(
                    "a worker does not start, and is tried again each minute: {reason}"
                ))
            }),
            _ => (is_hopeless || health == CampaignProgress::Unproven).then_some(LauncherEvent::Fatal(text)),
        }
    }

    /// What to report of `worker`, whose supervisor has ended with `status`.
    pub(super) fn on_exit<I>(
        &mut self,
        worker: &WorkerProcess,
        status: ExitStatus,
        health: CampaignProgress,
    ) -> Vec<LauncherEvent<I>> {
        let (cause, phase, output) = (Cause::from(status), worker.shm.phase(), worker.output.tail());
        let (mut text, executions) = (String::from_utf8_lossy(&output).into_owned(), worker.shm.executions());
        if cause == Cause::Exit(FATAL) {
            return vec![LauncherEvent::Fatal(text)];
        }
        let mut reports = Vec::new();
        if worker.order() == WorkerCommand::Abort || status.success() && phase != Phase::Starting {
            return reports;
        }
        // It has not recorded this itself, so it may have been the target that killed it.
        if matches!(phase, Phase::Executing | Phase::Checking) || cause.may_be_external() && executions > 0 {
            reports.push(LauncherEvent::Failure(Failure {
                output,
                is_doubtful: true,
                ..worker.shm.failure(cause)
            }));
        }
        // A seed is not run again, so a worker that has ended over one has made progress.
        let has_progressed = executions > u64::from(worker.is_fuzzing());
        if has_progressed {
            self.failed_starts = 0;
        }
        if cause != Cause::Exit(FAILED_START) {
            text += &format!("\nthe target ended as it started ({cause})");
        }
        if worker.order() == WorkerCommand::Run && (!has_progressed || cause == Cause::Exit(FAILED_START)) {
            let is_mishap = cause.may_be_external() || cause == Cause::Exit(REPLACE_ME);
            reports.extend(self.on_failed_start(
                text,
                if is_mishap && health == CampaignProgress::Unproven {
                    CampaignProgress::Idle
                } else {
                    health
                },
            ));
        }
        reports
    }
}
