//! Notices executions that are slow but come to an end, at no cost to the worker.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::slot::{Phase, Slot};

const SLOW: Duration = Duration::from_secs(1);

/// The execution that was running at the last look.
#[derive(Debug, Default)]
pub(super) struct Stopwatch {
    execution: Option<(u64, Instant)>,
    restarts: u64,
    /// Taken once it has proved slow.
    input: Option<Vec<u8>>,
}

impl Stopwatch {
    /// The input and the time of a slow execution that has ended well since the last look.
    pub(super) fn look(&mut self, slot: &Slot, now: Instant) -> Option<(Vec<u8>, Duration)> {
        let running = (slot.phase() == Phase::Executing).then(|| slot.header().executions.load(Relaxed));
        if let Some((_, since)) = self.execution.filter(|&(number, _)| Some(number) == running) {
            if now - since >= SLOW {
                self.input.get_or_insert_with(|| slot.input());
            }
            return None;
        }
        let restarts = slot.header().restarts.load(Relaxed);
        let last = std::mem::replace(self, Self { execution: running.zip(Some(now)), restarts, input: None });
        Some((last.input?, now - last.execution?.1)).filter(|_| last.restarts == restarts)
    }
}
