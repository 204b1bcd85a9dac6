//! The table in which an execution leaves its scores.
//!
//! The hooks in `fuzzer/runtime/shim/scores.c` write it, so both files must have the same layout.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU16, AtomicU32};

use kraken_policy::feature::Feature;

const CELLS: usize = 16384;

/// The scores of the executions since the table was last drained.
#[derive(Debug)]
#[repr(C)]
pub struct ScoreTable {
    /// The first `count` of `used` are the indices of the cells that are not 0.
    count: AtomicU32,
    used: [AtomicU16; CELLS],
    /// A hash table of features, with the highest one for each slot.
    cells: [AtomicU32; CELLS],
}

// The hooks assert the same size.
const _: () = assert!(size_of::<ScoreTable>() == 98_308);

impl ScoreTable {
    /// The table of the shim in this process.
    #[inline]
    pub fn of_this_process() -> &'static Self {
        unsafe extern "C" {
            static kraken_scores: NonNull<ScoreTable>;
        }
        // SAFETY: the shim sets the pointer before `main`, to memory that lasts and holds only integers.
        unsafe { kraken_scores.as_ref() }
    }

    /// Empties the table into `scores`, which it clears first.
    #[inline]
    pub fn drain_into(&self, scores: &mut Vec<Feature>) {
        scores.clear();
        let count = self.count.load(Relaxed) as usize;
        if count > 0 {
            let take = |index: &AtomicU16| {
                let cell = &self.cells[usize::from(index.load(Relaxed)) % CELLS];
                let feature = Feature::from(cell.load(Relaxed));
                cell.store(0, Relaxed);
                feature.score().map(|_| feature)
            };
            scores.extend(self.used.iter().take(count).filter_map(take));
            self.count.store(0, Relaxed);
        }
    }
}
