//! One worker's number, and what to make of the end of each worker that has had it.

use std::process::ExitStatus;
use std::time::{Duration, Instant};

use super::events::Report;
use super::process::Crew;
use crate::launcher::failure::{Cause, Failure};
use crate::launcher::shm::worker::{Order, Phase};
use crate::launcher::supervisor::{FALSE_START, FATAL, SPOILT};

/// After each worker that gets nowhere the seat stays empty this much longer, since the machine may be short of
/// something for a while.
const BACKOFF: Duration = Duration::from_millis(100);
/// After this many in a row the campaign ends. If other workers are fuzzing, the seat is only tried seldom.
const MAX_FALSE_STARTS: u32 = 10;
const SELDOM: Duration = Duration::from_secs(60);

/// How the rest of a campaign is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Health {
    /// No input has been run.
    Unproven,
    Idle,
    Fuzzing,
}

#[derive(Debug, Default)]
pub(super) struct Seat {
    pub worker: Option<Crew>,
    false_starts: u32,
    reopens: Option<Instant>,
}

impl Seat {
    pub(super) fn is_open(&self) -> bool {
        self.worker.is_none() && self.reopens.is_none_or(|time| Instant::now() >= time)
    }

    /// Counts a worker that got nowhere. The text ends with the reason.
    pub(super) fn false_start<I>(&mut self, text: String, health: Health) -> Option<Report<I>> {
        self.false_starts += 1;
        let is_hopeless = self.false_starts >= MAX_FALSE_STARTS;
        self.reopens = Some(Instant::now() + if is_hopeless { SELDOM } else { BACKOFF * self.false_starts });
        match health {
            Health::Fuzzing => (self.false_starts == MAX_FALSE_STARTS).then(|| {
                let reason = text.trim().lines().last().unwrap_or_default();
                Report::Warning(format!("a worker does not start, and is tried again each minute: {reason}"))
            }),
            _ => (is_hopeless || health == Health::Unproven).then_some(Report::Fatal(text)),
        }
    }

    /// What to report of `worker`, whose supervisor has ended with `status`.
    pub(super) fn vacate<I>(&mut self, worker: &Crew, status: ExitStatus, health: Health) -> Vec<Report<I>> {
        let (cause, phase, output) = (Cause::from(status), worker.slot.phase(), worker.output.tail());
        let (mut text, executions) =
            (String::from_utf8_lossy(&output).into_owned(), worker.slot.executions());
        if cause == Cause::Exit(FATAL) {
            return vec![Report::Fatal(text)];
        }
        let mut reports = Vec::new();
        if worker.order() == Order::Abort || status.success() && phase != Phase::Starting {
            return reports;
        }
        // It has not recorded this itself, so it may have been the target that killed it.
        if matches!(phase, Phase::Executing | Phase::Checking) || cause.may_be_external() && executions > 0 {
            reports.push(Report::Failure(Failure {
                output,
                is_doubtful: true,
                ..worker.slot.failure(cause)
            }));
        }
        // A seed is not run again, so a worker that has ended over one has made progress.
        let has_progressed = executions > u64::from(worker.is_fuzzing());
        if has_progressed {
            self.false_starts = 0;
        }
        if cause != Cause::Exit(FALSE_START) {
            text += &format!("\nthe target ended as it started ({cause})");
        }
        if worker.order() == Order::Run && (!has_progressed || cause == Cause::Exit(FALSE_START)) {
            let is_mishap = cause.may_be_external() || cause == Cause::Exit(SPOILT);
            reports.extend(self.false_start(
                text,
                if is_mishap && health == Health::Unproven { Health::Idle } else { health },
            ));
        }
        reports
    }
}
