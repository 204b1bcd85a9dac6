//! A shared table of the regions that each worker has fuzzed lately. The scheduler uses it to steer workers
//! apart.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use kraken_os::shm::SharedCells;

use crate::coverage::IdSet;

/// A *stamp* says which worker was in a region, and in which *epoch*, a period that the manager counts. These
/// low bits hold the worker's number plus 1, and the other bits hold the epoch.
const WORKER_BITS: u32 = 12;
/// A stamp this many epochs old has expired.
const RECENT_EPOCHS: u32 = 3;

/// One worker's view of the table of regions that all workers share.
///
/// Cell 0 holds the current epoch. Each region then has two cells, for the stamps of two different workers.
/// Two are enough to tell any worker whether another one was there, however many workers there are.
#[derive(Debug, Clone)]
pub struct RegionTable {
    cells: SharedCells,
    worker: u32,
}

impl RegionTable {
    /// The number of cells in a table for this many `regions`.
    pub const fn cells_for(regions: usize) -> usize {
        1 + 2 * regions
    }

    /// Opens the table in `cells` for worker number `worker`.
    pub fn new(cells: SharedCells, worker: usize) -> Self {
        Self { cells, worker: worker as u32 + 1 }
    }

    /// Starts a new epoch. Stamps from three epochs ago expire.
    pub fn age(&self) {
        self.cells.set(0, self.cells.get(0).wrapping_add(1));
    }

    /// Records that this worker has picked or found an input with these regions.
    pub(crate) fn post(&self, regions: &IdSet) {
        let now = self.cells.get(0) << WORKER_BITS;
        let fresh = now | self.worker;
        for cells in self.stamps(regions) {
            let stamps @ [first, second] = load(cells);
            // Most regions are common to all inputs. Not rewriting a current stamp keeps its cache line
            // shared between the CPUs.
            if (first == fresh) | (second == fresh) {
                continue;
            }
            let ours = stamps.iter().position(|&stamp| worker_of(stamp) == self.worker);
            let slot = ours.unwrap_or_else(|| usize::from(age_of(second, now) > age_of(first, now)));
            if age_of(stamps[slot], now) != 0 {
                cells[slot].store(fresh, Relaxed);
            }
        }
    }

    /// Counts the `regions` that no other worker has stamped recently.
    pub(super) fn count_own(&self, regions: &IdSet) -> usize {
        let now = self.cells.get(0) << WORKER_BITS;
        let is_other_worker = |&stamp: &u32| self.is_other_worker(stamp, now, RECENT_EPOCHS);
        self.stamps(regions).filter(|cells| !load(cells).iter().any(is_other_worker)).count()
    }

    /// Returns the regions, numbered below `regions`, that another worker has stamped in the last `epochs`
    /// epochs.
    pub(crate) fn posted_by_others(&self, regions: usize, epochs: u32) -> impl Iterator<Item = u32> {
        let now = self.cells.get(0) << WORKER_BITS;
        let is_other_worker = move |&stamp: &u32| self.is_other_worker(stamp, now, epochs);
        let pairs = self.pairs().iter().take(regions).zip(0..);
        pairs.filter(move |(cells, _)| load(cells).iter().any(is_other_worker)).map(|(_, region)| region)
    }

    fn is_other_worker(&self, stamp: u32, now: u32, epochs: u32) -> bool {
        worker_of(stamp) != self.worker && age_of(stamp, now) < epochs
    }

    fn pairs(&self) -> &[[AtomicU32; 2]] {
        self.cells.all().get(1..).unwrap_or_default().as_chunks().0
    }

    fn stamps(&self, regions: &IdSet) -> impl Iterator<Item = &[AtomicU32; 2]> {
        let pairs = self.pairs();
        regions.iter().map_while(|region| pairs.get(region as usize))
    }
}

fn load(cells: &[AtomicU32; 2]) -> [u32; 2] {
    cells.each_ref().map(|cell| cell.load(Relaxed))
}

fn worker_of(stamp: u32) -> u32 {
    stamp % (1 << WORKER_BITS)
}

fn age_of(stamp: u32, now: u32) -> u32 {
    if stamp == 0 { u32::MAX } else { now.wrapping_sub(stamp - worker_of(stamp)) >> WORKER_BITS }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_region_is_ours_until_another_posts_it_and_again_after_that_expires() {
        let cells = SharedCells::new(RegionTable::cells_for(4)).unwrap();
        let [us, other, third] = [0, 1, 2].map(|worker| RegionTable::new(cells.clone(), worker));
        let all = IdSet::from_iter(0..4);
        us.post(&all);
        assert_eq!((us.count_own(&all), other.count_own(&all)), (4, 0));
        other.post(&IdSet::from_iter([1, 2]));
        third.post(&IdSet::from_iter([2, 3]));
        for _ in 0..RECENT_EPOCHS {
            us.post(&all);
            assert_eq!(us.count_own(&all), 1);
            us.age();
        }
        assert_eq!(us.count_own(&all), 4);
    }

    #[test]
    fn regions_from_other_machines_count_as_another_workers_and_are_not_passed_back() {
        let cells = SharedCells::new(RegionTable::cells_for(4)).unwrap();
        let [us, fleet] =
            [0, crate::limits::MAX_WORKERS].map(|worker| RegionTable::new(cells.clone(), worker));
        us.post(&IdSet::from_iter([0, 1]));
        fleet.age();
        fleet.post(&IdSet::from_iter([1, 2]));
        assert_eq!(us.count_own(&IdSet::from_iter(0..4)), 2);
        assert_eq!(fleet.posted_by_others(4, 2).collect::<Vec<_>>(), [0, 1]);
        assert_eq!(fleet.posted_by_others(4, 1).count(), 0);
    }
}
