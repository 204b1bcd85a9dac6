//! Measures how long a worker has been at one thing, less the time in which it could not run.

use std::time::Duration;

use kraken_os::process::procfs;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::launcher::shm::worker::{Phase, WorkerShm};

#[derive(Debug, Default)]
pub(super) struct Stall {
    /// The phase, the executions and the imports at the last look.
    progress: Option<(Phase, u64, u64)>,
    length: Duration,
    /// The process's total wait for a CPU when it was first seen to make no progress.
    queued: Option<Duration>,
    stopped_for: Duration,
}

impl Stall {
    /// Whether `life` with its fork `server` and `runner`, last looked at `passed` ago, has been in `phase` without progress for `limit`.
    pub(super) fn exceeds(
        &mut self,
        limit: Duration,
        [life, server, runner]: [Pid; 3],
        shm: &WorkerShm,
        phase: Phase,
        passed: Duration,
    ) -> bool {
        let progress = Some((phase, shm.executions(), shm.read(|counters| &counters.imports)));
        if progress != self.progress {
            *self = Self { progress, ..Self::default() };
            return false;
        }
        // Whoever stopped it may not mean to continue it. One that stops itself again is hanging.
        let chain = [life, server, runner].into_iter();
        if self.stopped_for < limit && chain.clone().any(procfs::is_stopped) {
            self.stopped_for += passed;
            if self.stopped_for >= limit {
                chain.for_each(|process| _ = kill(process, Signal::SIGCONT));
            }
            return false;
        }
        let queued = procfs::time_queued(runner);
        self.length += passed;
        self.length.saturating_sub(queued.saturating_sub(*self.queued.get_or_insert(queued))) >= limit
    }
}
