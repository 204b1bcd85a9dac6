//! What a supervisor tells its fuzz process about costly inputs: the rules by which to avoid them, and the input whose
//! turn it is in the slow lane.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use kraken_policy::avoidance::{ByteTest, MAX_TESTS, Rule};

/// The most rules. Each has one bit in a `u64`.
pub(crate) const MAX_RULES: usize = 64;

/// The states of the slow lane's slot. The supervisor moves it on from the first, and the fuzz process from the others.
pub(crate) const LANE_EMPTY: u32 = 0;
pub(crate) const LANE_READY: u32 = 1;
pub(crate) const LANE_RUNNING: u32 = 2;

/// A rule in shared memory. It changes only while there is no fuzz process.
#[repr(C)]
pub(crate) struct SharedRule {
    tests: [AtomicU32; MAX_TESTS],
    /// Until these ticks, inputs that match the rule are not run.
    pub avoided_until: AtomicU64,
}

impl SharedRule {
    pub(crate) fn get(&self) -> Rule {
        Rule(self.tests.each_ref().map(|test| {
            let [first, second, low, high] = test.load(Relaxed).to_le_bytes();
            ByteTest { offset: u16::from_le_bytes([first, second]), low, high }
        }))
    }

    pub(crate) fn set(&self, Rule(tests): Rule) {
        for (cell, ByteTest { offset, low, high }) in self.tests.iter().zip(tests) {
            let [first, second] = offset.to_le_bytes();
            cell.store(u32::from_le_bytes([first, second, low, high]), Relaxed);
        }
    }
}
