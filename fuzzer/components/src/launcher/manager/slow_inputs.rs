//! Notices executions that are slow but come to an end, at no cost to the worker.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::events::LauncherEvent;
use crate::launcher::shm::worker::{Phase, WorkerShm};

const SLOW: Duration = Duration::from_secs(1);

/// The execution that was running at the last look.
#[derive(Debug, Default)]
pub(super) struct SlowInputDetector {
    execution: Option<u64>,
    length: Duration,
    restarts: u64,
    /// Taken once it has proved slow.
    input: Option<Vec<u8>>,
}

impl SlowInputDetector {
    /// Reports a slow execution that has ended well in the time `passed` since the last look.
    pub(super) fn look<I>(&mut self, shm: &WorkerShm, passed: Duration) -> Option<LauncherEvent<I>> {
        let execution = (shm.phase() == Phase::Executing).then(|| shm.executions());
        self.length += passed;
        if execution.is_some() && execution == self.execution {
            if self.length >= SLOW {
                self.input.get_or_insert_with(|| shm.input());
            }
            return None;
        }
        let restarts = shm.header().restarts.load(Relaxed);
        let last = std::mem::replace(self, Self { execution, restarts, ..Self::default() });
        Some(LauncherEvent::Slow { input: last.input?, time: last.length })
            .filter(|_| last.restarts == restarts)
    }
}
