//! Picks a bandit's arms at random, in constant time.

use std::io;

use kraken_policy::bandit::{ArmStats, pull_shares};

use crate::arm_stats::SharedArmStats;

const SLOTS: usize = 1024;
/// The share of the time that is split evenly among the arms, whatever they have found.
const EXPLORATION: f64 = 0.2;

/// A lookup table in which each arm fills slots in proportion to how often it should be pulled.
#[derive(Debug)]
pub(super) struct ArmSampler {
    slots: [u8; SLOTS],
    /// The statistics that have yet to be added to `shared`.
    recent: Vec<ArmStats>,
    pub shared: SharedArmStats,
}

impl ArmSampler {
    pub(super) fn new(arms: usize) -> io::Result<Self> {
        let mut sampler = Self {
            slots: [0; SLOTS],
            recent: vec![ArmStats::default(); arms],
            shared: SharedArmStats::new(arms)?,
        };
        sampler.rebalance();
        Ok(sampler)
    }

    /// Returns the arm that the number `random` selects.
    #[inline]
    pub(super) fn sample(&self, random: u64) -> usize {
        self.slots[random as usize % SLOTS].into()
    }

    #[inline]
    pub(super) fn record(&mut self, arm: usize, stats: ArmStats) {
        self.recent[arm] = self.recent[arm] + stats;
    }

    /// Fills the slots again from the statistics so far.
    pub(super) fn rebalance(&mut self) {
        for (arm, stats) in self.recent.iter_mut().enumerate() {
            self.shared.add(arm, std::mem::take(stats));
        }
        let shares = pull_shares(&self.shared.faded(self.recent.len()), EXPLORATION);
        // Every arm keeps at least one slot, however costly it has been.
        let mut filled = 0;
        let mut covered = 0.0;
        for (arm, share) in shares.iter().enumerate() {
            covered += share;
            let end = (arm + 1 + (covered * (SLOTS - shares.len()) as f64).round() as usize).min(SLOTS);
            self.slots[filled..end].fill(arm as u8);
            filled = end;
        }
    }
}
