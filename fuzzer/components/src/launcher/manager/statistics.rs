//! What a launcher can tell of its campaign at any time.

use std::sync::atomic::Ordering::Relaxed;

use kraken_os::shm::SharedCells;
use libafl::inputs::Input;
use libafl_bolts::HasLen;

use super::events::Totals;
use super::process::{WorkerProcess, WorkerStatus};
use super::{Launcher, user_stats};
use crate::launcher::shm::learned::Learned;
use crate::launcher::shm::worker::WorkerCommand;

impl<I: Input + HasLen> Launcher<I> {
    /// Whether every seed has been run.
    pub fn is_seeded(&self) -> bool {
        self.seeded
    }

    /// Returns how many seeds have been run, counting from the first without a gap. It may exceed their number.
    pub fn seeds_run(&self) -> u64 {
        let unfinished =
            self.workers().filter_map(WorkerProcess::last_seed).chain([self.first_abandoned_seed]);
        let taken = self.campaign_shm.header().next_seed.load(Relaxed);
        if self.seeded { u64::MAX } else { unfinished.fold(taken, u64::min) }
    }

    /// What the first worker has learned. What is written here before the seeds have been run reaches every worker.
    pub fn learned(&self) -> Learned {
        self.campaign_shm.learned()
    }

    /// The cells in which the stages record which inputs they have processed.
    pub fn claims(&self) -> SharedCells {
        self.campaign_shm.claims()
    }

    /// The cells that the workers share for the harness's own use.
    pub fn harness_cells(&self) -> SharedCells {
        self.campaign_shm.harness_cells()
    }

    /// The counts so far.
    pub fn totals(&self) -> Totals {
        let mut totals = self.broker.handler().totals;
        self.workers().for_each(|worker| totals.count_in(&worker.shm));
        [totals.late_edges, totals.late_regions] =
            self.campaign_shm.header().late_lens.each_ref().map(|len| len.load(Relaxed));
        totals
    }

    /// The names of the workers' stages, once a worker has finished the seeds. Several stages may have one name.
    pub fn stage_names(&self) -> Vec<String> {
        self.broker.handler().stage_names.clone()
    }

    /// The `UserStats` that the workers' components have fired, by their names.
    pub fn user_stats(&self) -> std::collections::BTreeMap<String, user_stats::UserStat> {
        self.broker.handler().user_stats.combined(self.wanted)
    }

    /// The share of the reached edges that are not flaky. It is `None` until an input has been run twice.
    pub fn stability(&self) -> Option<f64> {
        let global = self.broker.handler();
        self.campaign_shm.stability().share(&global.seen, global.totals.edges)
    }

    /// The workers that are neither retired nor stopping, oldest first.
    pub fn active_workers(&self) -> Vec<WorkerStatus> {
        let is_listed = |worker: &&WorkerProcess| {
            worker.command == WorkerCommand::Run || self.is_paused && worker.command == WorkerCommand::Park
        };
        self.workers().filter(is_listed).take(self.wanted).map(WorkerProcess::status).collect()
    }
}
