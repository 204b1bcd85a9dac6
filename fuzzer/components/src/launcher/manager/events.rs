//! What a launcher has to tell.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use kraken_policy::parallelism::Decision;

use crate::launcher::failure::Failure;
use crate::launcher::messages::{InputOrigin, Label};
use crate::launcher::shm::worker::WorkerShm;
use crate::limits::MAX_STAGES;

/// Something that happened in a campaign.
#[derive(Debug)]
pub enum LauncherEvent<I> {
    /// An input joined the corpus, in the place of any earlier one with the same `serial`.
    Input {
        /// Its number in this run.
        serial: u32,
        /// The input.
        input: I,
        /// Where it came from.
        origin: InputOrigin,
        /// The edges that it added to the campaign's.
        edges: u64,
        /// The features that it added. A replacement adds none.
        features: u64,
        /// Whether an added feedback wants it.
        is_pinned: bool,
    },
    /// An input that was kept only for its scores is no longer needed.
    Retired {
        /// Its number in this run.
        serial: u32,
    },
    /// An input ran for a second or more, and did not fail.
    Slow {
        /// The bytes that the target was given.
        input: Vec<u8>,
        /// How long it took.
        time: Duration,
    },
    /// This input was cut short. Only a few of those are reported.
    Cut(Vec<u8>),
    /// The target failed, and its worker was restarted.
    Failure(Failure),
    /// The policy changed the number of workers.
    Resized {
        /// The number before.
        from: usize,
        /// The new number, and why.
        decision: Decision,
    },
    /// Something went wrong that the campaign can do without.
    Warning(String),
    /// A worker cannot go on, and another would do no better. The text ends with the reason.
    Fatal(String),
}

/// Counts since the launcher started.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Totals {
    /// Executions by all workers.
    pub executions: u64,
    /// Those that were new to the campaign, seeds aside.
    pub new: u64,
    /// Those that were new to their worker only, seeds aside.
    pub collisions: u64,
    /// Edges reached.
    pub edges: u64,
    /// Features reached.
    pub features: u64,
    /// Regions entered.
    pub regions: u64,
    /// All the edges of the libraries that the target has loaded late.
    pub late_edges: u64,
    /// All the regions of those libraries.
    pub late_regions: u64,
    /// [Ticks](kraken_os::clock::ticks) spent on selecting inputs.
    pub selection_ticks: u64,
    /// [Ticks](kraken_os::clock::ticks) spent on choosing the number of workers.
    pub annealing_ticks: u64,
    /// [Ticks](kraken_os::clock::ticks) that have passed, times the number of workers that were running.
    pub worker_ticks: u64,
    /// Looks at workers, taken at even intervals.
    pub looks: u64,
    /// Those at which the worker was not running the target.
    pub looks_outside: u64,
    /// The workers' time on inputs that were cut short, and in the slow lane.
    pub slow_time: Duration,
    /// Their time on executions that failed.
    pub failure_time: Duration,
    /// Their time on restarts.
    pub restart_time: Duration,
    /// Executions that were cut short.
    pub cuts: u64,
    /// Inputs that were not run, because others like them were costly.
    pub avoided: u64,
    /// Inputs that were [offered](super::Launcher::offer), and have been run.
    pub offers_run: u64,
    /// What each stage has done, in the order of [`Launcher::stage_names`](super::Launcher::stage_names).
    pub stages: [StageTotals; MAX_STAGES],
    /// What has been done under each label.
    pub labels: [StageTotals; Label::COUNT],
}

/// What one stage or one label has cost and found.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct StageTotals {
    /// Its executions.
    pub executions: u64,
    /// Its [ticks](kraken_os::clock::ticks).
    pub ticks: u64,
    /// Its inputs that were new to the campaign.
    pub inputs: u64,
    /// The edges that they added.
    pub edges: u64,
}

impl Totals {
    pub(super) fn count_in(&mut self, shm: &WorkerShm) {
        let header = shm.header();
        for (total, own) in [
            (&mut self.executions, shm.executions()),
            (&mut self.selection_ticks, shm.read(|counters| &counters.selection_ticks)),
            (&mut self.avoided, shm.read(|counters| &counters.avoided)),
            (&mut self.offers_run, shm.read(|counters| &counters.offers_run)),
        ] {
            *total = total.saturating_add(own);
        }
        self.looks += header.looks.load(Relaxed);
        self.looks_outside += header.looks_outside.load(Relaxed);
        self.slow_time += Duration::from_nanos(header.slow_nanos.load(Relaxed));
        self.failure_time += Duration::from_nanos(header.failure_nanos.load(Relaxed));
        self.restart_time += Duration::from_nanos(header.restart_nanos.load(Relaxed));
        self.cuts += header.cuts.load(Relaxed);
        if shm.is_intact() {
            let stages = self.stages.iter_mut().zip(&shm.counters().stages);
            for (total, own) in stages.chain(self.labels.iter_mut().zip(&shm.counters().labels)) {
                total.executions = total.executions.saturating_add(own.executions.load(Relaxed));
                total.ticks = total.ticks.saturating_add(own.ticks.load(Relaxed));
            }
        }
    }
}
