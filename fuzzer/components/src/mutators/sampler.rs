//! Constant-time draws from the bandit's distribution.

use std::io;

use kraken_policy::bandit::{ArmStats, pull_shares};

use crate::arm_stats::SharedArmStats;

const SLOTS: usize = 1024;
/// The share of time that is spread evenly, whatever has paid so far.
const EXPLORATION: f64 = 0.2;

/// A roulette wheel on which each arm has slots in proportion to how often it should be pulled.
#[derive(Debug)]
pub(super) struct Wheel {
    slots: [u8; SLOTS],
    /// What has happened since the tally was last brought up to date.
    recent: Vec<ArmStats>,
    tally: SharedArmStats,
}

impl Wheel {
    pub(super) fn new(arms: usize) -> io::Result<Self> {
        let mut wheel = Self {
            slots: [0; SLOTS],
            recent: vec![ArmStats::default(); arms],
            tally: SharedArmStats::new(arms)?,
        };
        wheel.rebalance();
        Ok(wheel)
    }

    #[inline]
    pub(super) fn spin(&self, random: u64) -> usize {
        self.slots[random as usize % SLOTS].into()
    }

    #[inline]
    pub(super) fn record(&mut self, arm: usize, record: ArmStats) {
        self.recent[arm] = self.recent[arm] + record;
    }

    pub(super) fn rebalance(&mut self) {
        for (arm, record) in self.recent.iter_mut().enumerate() {
            self.tally.add(arm, std::mem::take(record));
        }
        let shares = pull_shares(&self.tally.faded(self.recent.len()), EXPLORATION);
        // Every arm keeps a slot, however dear it has been.
        let (mut filled, mut covered) = (0, 0.0);
        for (arm, share) in shares.iter().enumerate() {
            covered += share;
            let end = (arm + 1 + (covered * (SLOTS - shares.len()) as f64).round() as usize).min(SLOTS);
            self.slots[filled..end].fill(arm as u8);
            filled = end;
        }
    }
}
