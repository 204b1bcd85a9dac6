//! What one input reached, as a [`CoverageRunner`](super::CoverageRunner) saw it, and its features.

use std::collections::HashMap;
use std::path::PathBuf;

use kraken_policy::feature::Feature;
use libafl_kraken::comparisons::{ComparisonLog, Operands};
use libafl_kraken::coverage::scan::classify;

use super::Counters;

/// Names one array of counters.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CounterMap {
    /// The file of the program or library that has the array.
    pub module: PathBuf,
    /// The number of counters in the array.
    pub len: usize,
}

/// An edge that an input took.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Hit {
    /// The index of the edge's counter in its map.
    pub edge: u32,
    /// The bucket of its hit count, from 0 to 7.
    pub bucket: u8,
}

/// What one input did.
#[derive(Debug, Default)]
pub struct Measurement {
    /// The edges that it took in each map.
    pub maps: Vec<(CounterMap, Vec<Hit>)>,
    /// Its comparisons, each after the number of its site, if they were logged.
    pub comparisons: Vec<(u32, Operands)>,
    /// The scores of its annotations.
    pub scores: Vec<Feature>,
}

impl Measurement {
    /// Copies what an execution has left in `counters` and `log`.
    pub fn new(counters: Vec<Counters>, log: Option<&ComparisonLog>) -> Self {
        let map = |Counters { module, hits }| {
            (CounterMap { module: module.into(), len: hits.len() }, hits_in(hits))
        };
        let comparisons = log.into_iter().flat_map(ComparisonLog::iter).collect();
        Self { maps: counters.into_iter().map(map).collect(), comparisons, scores: Vec::new() }
    }
}

fn hits_in(counters: &[u8]) -> Vec<Hit> {
    /// Most counters are 0, so they are skipped this many at a time.
    const CHUNK: usize = 64;
    let chunks = counters.chunks(CHUNK).zip((0..).step_by(CHUNK)).filter(|(chunk, _)| **chunk != [0; CHUNK]);
    let taken = chunks.flat_map(|(chunk, first)| (first..).zip(chunk)).filter(|(_, count)| **count != 0);
    taken.map(|(edge, &count)| Hit { edge, bucket: classify(count).trailing_zeros() as u8 }).collect()
}

/// Gives each edge of any map one number, whichever libraries a process has loaded, and in whatever order.
#[derive(Debug, Default)]
pub struct EdgeNumbering {
    first_edges: HashMap<CounterMap, usize>,
    edges: usize,
}

impl EdgeNumbering {
    /// The features of `measurement`.
    pub fn features(&mut self, measurement: Measurement) -> Vec<Feature> {
        let mut features = Vec::new();
        for (map, hits) in measurement.maps {
            let end = self.edges + map.len;
            let first =
                *self.first_edges.entry(map).or_insert_with(|| std::mem::replace(&mut self.edges, end));
            features.extend(
                hits.iter().map(|hit| Feature::of_edge(first + hit.edge as usize, hit.bucket.into())),
            );
        }
        features
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edge_keeps_its_number_when_libraries_load_in_another_order() {
        let program = Counters { module: "program".as_ref(), hits: &[0, 1, 0] };
        let library = Counters { module: "library".as_ref(), hits: &[9, 0] };
        let mut numbering = EdgeNumbering::default();
        let mut features = |counters| numbering.features(Measurement::new(counters, None));
        let (in_program, in_library) = (Feature::of_edge(1, 0), Feature::of_edge(3, 4));
        assert_eq!(features(vec![program, library]), [in_program, in_library]);
        assert_eq!(features(vec![library, program]), [in_library, in_program]);
    }
}
