//! The tables of an A/B run.

use super::design::effect;
use super::start::{Age, Start};
use crate::report::table;
use crate::results::Trial;
use crate::statistics::Estimate;

/// A finished block of pairs.
pub struct Block<'a> {
    pub start: &'a Start,
    pub pairs: Vec<[Trial; 2]>,
}

/// One column: the blocks that it takes, and what it counts in a trial.
struct Measure {
    title: &'static str,
    takes: fn(&Start) -> bool,
    count: fn(&Trial) -> u64,
}

const MEASURES: [Measure; 6] = [
    Measure { title: "branches", takes: |start| start.age != Age::Old, count: Trial::branches },
    Measure { title: "from one seed", takes: |start| start.age == Age::One, count: Trial::branches },
    Measure { title: "from real seeds", takes: |start| start.age == Age::Real, count: Trial::branches },
    Measure { title: "new, from old corpora", takes: |start| start.age == Age::Old, count: Trial::branches },
    Measure {
        title: "known bugs",
        takes: |start| start.library.is_rust(),
        count: |trial| trial.bugs.len() as u64,
    },
    Measure { title: "executions", takes: |_| true, count: |trial| trial.executions },
];

impl Measure {
    /// One is added to each count, since it may be 0.
    fn effect(&self, change: usize, block: &Block) -> f64 {
        let counts = |pair: &[Trial; 2]| pair.each_ref().map(|trial| (self.count)(trial) as f64 + 1.0);
        effect(change, &Vec::from_iter(block.pairs.iter().map(counts)))
    }

    fn cell(&self, change: usize, blocks: &[Block]) -> String {
        let taken = blocks.iter().filter(|block| (self.takes)(block.start));
        Estimate::in_words(&Vec::from_iter(taken.map(|block| self.effect(change, block))))
    }
}

/// Returns the effects of the `changes` over all `blocks`, and then on the branches of each of the `starts`.
pub fn write(changes: &[&str], starts: &[Start], blocks: &[Block]) -> String {
    let measures = Vec::from_iter(MEASURES.iter().filter(|measure| starts.iter().any(measure.takes)));
    let titles = Vec::from_iter(["change"].into_iter().chain(measures.iter().map(|measure| measure.title)));
    let of_change = |(change, &name): (usize, &&str)| {
        [name.into()].into_iter().chain(measures.iter().map(|measure| measure.cell(change, blocks))).collect()
    };
    let of_start = |start: &Start| {
        let own = Vec::from_iter(blocks.iter().filter(|block| std::ptr::eq(block.start, start)));
        let ratio = |change| {
            let sum: f64 = own.iter().map(|block| MEASURES[0].effect(change, block)).sum();
            format!("{:.3}", (sum / own.len() as f64).exp())
        };
        let name = format!("{}, {}", start.library.name, start.age.name());
        (!own.is_empty()).then(|| [name].into_iter().chain((0..changes.len()).map(ratio)).collect())
    };
    format!(
        "{} pairs in {} blocks. Each figure is a geometric mean of ratios, with its 95% interval.\n{}{}",
        blocks.iter().map(|block| block.pairs.len()).sum::<usize>(),
        blocks.len(),
        table(&titles, changes.iter().enumerate().map(of_change).collect()),
        table(&[&["branches"], changes].concat(), starts.iter().filter_map(of_start).collect()),
    )
}
