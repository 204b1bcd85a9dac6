//! Limits the time of the inputs that are slow beside the quickest. One round on such an input can take seconds.

use std::io;

use kraken_os::shm::SharedCells;
use kraken_policy::bandit::{ArmStats, Share, is_within_share};
use kraken_policy::slow::slow_above;

use crate::arm_stats::SharedArmStats;

/// Half of this share of the time goes to slow inputs, however little they find.
const EXPLORATION: f64 = 0.1;
/// Slow inputs start as if they had had this many executions in vain, so that the quick ones go first.
const HANDICAP: f64 = 4.0;
/// The scheduler may offer nothing else, so no more than this many picks in a row are refused.
const MAX_REFUSALS: u32 = 1000;

const QUICK: usize = 0;
const SLOW: usize = 1;

/// A bandit that divides the time between quick and slow inputs, by what their children find.
#[derive(Debug)]
pub struct SlowParents {
    stats: SharedArmStats,
    /// The least cost of any picked input, in shared memory too.
    quickest: SharedCells,
    refusals: u32,
}

impl SlowParents {
    /// Creates the bandit. Its statistics outlast a fuzz process.
    pub fn new() -> io::Result<Self> {
        let quickest = SharedCells::new(1)?;
        quickest.set(0, u32::MAX);
        Ok(Self { stats: SharedArmStats::new(2)?, quickest, refusals: 0 })
    }

    /// Whether an input that takes `cost` ticks is slow.
    fn is_slow(&self, cost: u64) -> bool {
        cost > slow_above(self.quickest.get(0).into())
    }

    /// Whether a picked input that takes `cost` ticks should have its round now.
    pub fn admit(&mut self, cost: u64) -> bool {
        self.quickest.set(0, self.quickest.get(0).min(cost.try_into().unwrap_or(u32::MAX)));
        if self.is_slow(cost) {
            let mut arms: Vec<_> =
                self.stats.faded(2).into_iter().map(|stats| (Share::Earned, stats)).collect();
            arms[SLOW].1.cost += HANDICAP * cost as f64;
            if !is_within_share(&arms, SLOW, EXPLORATION) && self.refusals < MAX_REFUSALS {
                self.refusals += 1;
                return false;
            }
            // The round may end its process, and would then cost nothing.
            self.stats.add(SLOW, ArmStats { cost: cost as f64, ..ArmStats::default() });
        }
        self.refusals = 0;
        true
    }

    /// Records that the round of an input that takes `cost` ticks took `ticks`, and `found` so many inputs.
    pub fn record(&self, cost: u64, ticks: u64, found: usize) {
        let arm = if self.is_slow(cost) { SLOW } else { QUICK };
        self.stats.add(arm, ArmStats { pulls: 1.0, cost: ticks as f64, reward: found as f64 });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Offers a quick and a slow input in turn, and returns the share of the time that the slow one gets.
    fn slow_share(quick_cost: u64, quick_finds: usize, slow_finds: usize) -> f64 {
        const SLOW_COST: u64 = 300_000_000;
        let mut parents = SlowParents::new().unwrap();
        let mut ticks = [0, 0];
        for round in 0..100_000 {
            let (cost, found) =
                [(quick_cost, quick_finds * usize::from(round % 200 == 0)), (SLOW_COST, slow_finds)]
                    [round % 2];
            if parents.admit(cost) {
                parents.record(cost, cost.max(3_000_000), found);
                ticks[round % 2] += cost.max(3_000_000);
            }
        }
        ticks[1] as f64 / (ticks[0] + ticks[1]) as f64
    }

    #[test]
    fn slow_inputs_get_time_by_what_they_find_unless_all_are_slow() {
        assert!(slow_share(1000, 1, 0) < 0.1);
        assert!(slow_share(1000, 0, 1) > 0.8);
        assert_eq!(slow_share(300_000_000, 1, 0), 0.5);
    }
}
