//! Passes inputs and regions between the workers and what lies outside the campaign.

use std::time::{Duration, Instant};

use libafl::inputs::Input;
use libafl_bolts::HasLen;

use super::Launcher;
use crate::launcher::messages::Import;
use crate::limits::{MAX_INPUT_LEN, MAX_WORKERS};
use crate::scheduler::region_table::RegionTable;

/// The length of an epoch, which is the unit of time in the table of regions.
const EPOCH: Duration = Duration::from_millis(250);

impl<I: Input + HasLen> Launcher<I> {
    /// Queues an input from outside the campaign for one worker to
    /// [run](crate::launcher::worker::ManagerConnection::run_imports). If the input has new coverage, it is
    /// reported as this `import`. Returns whether the queue had room.
    pub fn offer(&mut self, import: Import, input: &[u8]) -> bool {
        self.has_queued_imports = true;
        let header = postcard::to_allocvec(&import).expect("it is only numbers");
        let entry = [&header, &input[..input.len().min(MAX_INPUT_LEN)]].concat();
        let is_queued = self.campaign_shm.import_queue().put(&entry);
        self.offers += u64::from(is_queued);
        is_queued
    }

    /// Whether every input that was offered has been run. The next poll gives what came of them. It stays false once one
    /// has been lost with its worker.
    pub fn has_run_all_offers(&self) -> bool {
        self.totals().offers_run >= self.offers
    }

    /// The number of queued bytes that no worker has taken yet.
    pub fn backlog(&self) -> usize {
        self.campaign_shm.import_queue().backlog()
    }

    /// Takes inputs that the workers' [`NewPathFeedback`](crate::launcher::worker::NewPathFeedback) has queued, until
    /// they come to about `bytes`.
    pub fn take_new_paths(&self, bytes: usize) -> Vec<Vec<u8>> {
        let mut inputs = Vec::new();
        for worker in self.workers() {
            let queue = worker.shm.new_paths();
            queue.reset_if_damaged();
            let mut left = (bytes / self.workers().count()).min(queue.backlog());
            while left > 0
                && let Some(input) = queue.take()
            {
                left = left.saturating_sub(input.len().max(1));
                inputs.push(input);
            }
        }
        inputs
    }

    /// Opens the table of the regions that each worker is fuzzing. All other machines together count as one
    /// more worker there, and this is that worker's view.
    fn region_table(&self) -> RegionTable {
        self.campaign_shm.region_table(MAX_WORKERS)
    }

    /// Returns the regions, numbered below `regions`, that a worker has fuzzed in the last `time`. They are
    /// sorted.
    pub fn busy_regions(&self, regions: usize, time: Duration) -> Vec<u32> {
        self.region_table().posted_by_others(regions, time.div_duration_f32(EPOCH) as u32).collect()
    }

    /// Sets the regions that other machines are fuzzing, so that the workers here avoid them. They must be
    /// sorted.
    pub fn set_foreign_regions(&mut self, regions: &[u32]) {
        self.foreign_regions = regions.iter().copied().collect();
    }

    /// Once an epoch, ages the table of regions, and frees the memory of an import queue that has been emptied.
    pub(super) fn begin_epoch_if_due(&mut self, now: Instant) {
        if now - self.epoch_start >= EPOCH {
            self.epoch_start = now;
            self.region_table().age();
            self.region_table().post(&self.foreign_regions);
            if !self.campaign_shm.has_imports() && std::mem::take(&mut self.has_queued_imports) {
                self.campaign_shm.release_import_queue();
            }
        }
    }
}
