//! The statistics of a bandit's arms, in shared memory so that they outlast a fuzz process.

use std::io;

use kraken_os::shm::SharedCells;
use kraken_policy::bandit::ArmStats;

/// The statistics are scaled down whenever the total reward exceeds this, so that old results count for less.
const MAX_REWARD: f64 = 1000.0;
/// The number of fields in an [`ArmStats`]. Each field takes two cells.
const FIELDS: usize = 3;

/// A table of what each arm has cost and found lately. Clones share one table. Arms for which it has no room are never
/// counted.
#[derive(Debug, Clone)]
pub(crate) struct SharedArmStats(pub SharedCells);

impl SharedArmStats {
    /// A table with room for this many `arms`.
    pub(crate) fn new(arms: usize) -> io::Result<Self> {
        SharedCells::new(2 * FIELDS * arms).map(Self)
    }

    pub(crate) fn add(&self, arm: usize, stats: ArmStats) {
        // The manager may be filling the table while its worker starts, so nothing is written needlessly.
        if stats != ArmStats::default() {
            self.put(arm, self.get(arm) + stats);
        }
    }

    /// Fades the statistics of the first `arms` arms, and returns them.
    pub(crate) fn faded(&self, arms: usize) -> Vec<ArmStats> {
        let mut all: Vec<ArmStats> = (0..arms).map(|arm| self.get(arm)).collect();
        let reward: f64 = all.iter().map(|stats| stats.reward).sum();
        if reward > MAX_REWARD {
            for (arm, stats) in all.iter_mut().enumerate() {
                *stats = stats.faded(MAX_REWARD / reward);
                self.put(arm, *stats);
            }
        }
        all
    }

    pub(crate) fn get(&self, arm: usize) -> ArmStats {
        let [pulls, cost, reward] = [0, 1, 2].map(|field| self.0.get_double(FIELDS * arm + field));
        // Fading by 1 changes nothing, except that it resets values that the target has corrupted.
        ArmStats { pulls, cost, reward }.faded(1.0)
    }

    pub(crate) fn put(&self, arm: usize, stats: ArmStats) {
        for (field, value) in [stats.pulls, stats.cost, stats.reward].into_iter().enumerate() {
            self.0.set_double(FIELDS * arm + field, value);
        }
    }
}
