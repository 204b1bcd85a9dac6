//! The bandit's records, kept where a crash does not take them.

use std::io;

use kraken_os::shm::SharedCells;
use kraken_policy::bandit::ArmStats;

/// Old evidence fades so that about this much reward is remembered.
const MEMORY: f64 = 1000.0;
const FIELDS: usize = 3;

/// What each of some strategies has lately cost and found. A clone is the same tally.
#[derive(Debug, Clone)]
pub(crate) struct Tally {
    cells: SharedCells,
    strategies: usize,
}

impl Tally {
    pub(crate) fn new(strategies: usize) -> io::Result<Self> {
        Ok(Self { cells: SharedCells::new(2 * FIELDS * strategies)?, strategies })
    }

    pub(crate) fn add(&self, strategy: usize, record: ArmStats) {
        self.put(strategy, self.get(strategy) + record);
    }

    /// All records, after fading them.
    pub(crate) fn records(&self) -> Vec<ArmStats> {
        let mut records: Vec<ArmStats> = (0..self.strategies).map(|strategy| self.get(strategy)).collect();
        let reward: f64 = records.iter().map(|record| record.reward).sum();
        if reward > MEMORY {
            for (strategy, record) in records.iter_mut().enumerate() {
                *record = record.faded(MEMORY / reward);
                self.put(strategy, *record);
            }
        }
        records
    }

    fn get(&self, strategy: usize) -> ArmStats {
        let [pulls, cost, reward] = [0, 1, 2].map(|field| self.cells.get_double(FIELDS * strategy + field));
        ArmStats { pulls, cost, reward }.faded(1.0)
    }

    fn put(&self, strategy: usize, record: ArmStats) {
        for (field, value) in [record.pulls, record.cost, record.reward].into_iter().enumerate() {
            self.cells.set_double(FIELDS * strategy + field, value);
        }
    }
}
