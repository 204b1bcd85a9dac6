//! What a worker has learned about its target: the pheromones, and the statistics of its bandits.
//!
//! The first worker keeps this in the campaign's memory, so the manager can carry it from one run to the next. Every
//! other worker starts from a copy.

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use kraken_os::shm::{PAGE, Segment, SharedCells};

use crate::limits::MAX_NEW_INPUTS;

// These are the offsets of the parts. The first page has one cell, which says that a copy has been filled.
const LABELS: usize = PAGE;
const STAGES: usize = LABELS + PAGE;
const OPERATORS: usize = STAGES + PAGE;
const DEPTHS: usize = OPERATORS + PAGE;
const PHEROMONES: usize = DEPTHS + PAGE;

/// One worker's pheromones and statistics.
#[derive(Debug, Clone)]
pub struct Learned(pub(super) Segment);

impl Learned {
    pub(super) const LEN: usize = PHEROMONES + 4 * MAX_NEW_INPUTS;

    /// Creates an empty one, which this process shares with the children that it forks.
    pub fn private() -> io::Result<Self> {
        Segment::anonymous(Self::LEN).map(Self)
    }

    /// The statistics of the labels. All workers use the first one's.
    pub fn labels(&self) -> SharedCells {
        self.0.cells(LABELS..STAGES)
    }

    /// The statistics of the stages' bandit.
    pub fn stages(&self) -> SharedCells {
        self.0.cells(STAGES..OPERATORS)
    }

    /// The statistics of the bandits that choose the mutations, and the depth of a stack.
    pub fn mutations(&self) -> [SharedCells; 2] {
        [OPERATORS..DEPTHS, DEPTHS..PHEROMONES].map(|range| self.0.cells(range))
    }

    /// Each input's pheromone by its serial number, or 0 if it has had no round.
    pub fn pheromones(&self) -> SharedCells {
        self.0.cells(PHEROMONES..Self::LEN)
    }

    /// Copies the statistics of `first`, and its pheromones of so many `inputs`. Only the first call does anything.
    pub(crate) fn start_from(&self, first: &Self, inputs: usize) {
        if self.0.cells(0..LABELS).claim(0, 1) {
            let copied = STAGES..PHEROMONES + 4 * inputs.min(MAX_NEW_INPUTS);
            let [to, from] = [self, first].map(|learned| learned.0.cells(copied.clone()));
            std::iter::zip(to.all(), from.all()).for_each(|(to, from)| to.store(from.load(Relaxed), Relaxed));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worker_copies_the_first_ones_knowledge_only_once() {
        let [first, second] = [(); 2].map(|()| Learned::private().unwrap());
        let tables = |learned: &Learned| {
            let [operators, depths] = learned.mutations();
            [learned.stages(), operators, depths, learned.pheromones()]
        };
        (1..).zip(tables(&first)).for_each(|(value, table)| table.set(9, value));
        second.start_from(&first, 10);
        first.stages().set(9, 77);
        second.start_from(&first, 10);
        assert_eq!(tables(&second).map(|table| table.get(9)), [1, 2, 3, 4]);
    }
}
