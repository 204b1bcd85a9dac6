//! The observer of inline 8-bit edge counters.

use std::hash::{Hash, Hasher};

use kraken_os::clock::working_ticks;
use kraken_policy::feature::{Domain, Feature, stack_level};
use libafl::corpus::Corpus;
use libafl::executors::ExitKind;
use libafl::observers::{MapObserver, Observer};
use libafl::{Error, HasMetadata};
use libafl_bolts::HasLen;
use serde::{Deserialize, Serialize};

use super::RawMap;
use super::metadata::Coverage;
use super::scan::{BLOCK, TouchedBlocks};
use super::seen::SeenFeatures;
use crate::scores::ScoreTable;

/// How the cost of an execution is measured.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum CostMetric {
    /// The cost is the time taken, in ticks.
    Clock,
    /// The cost is the number of edge hits, scaled to resemble ticks. This is rougher, but deterministic.
    Hits,
}

/// A hit count map observer for inline 8-bit edge counters, like LibAFL's `HitcountsMapObserver`.
///
/// After each execution it reads, classifies and clears the counters in one vectorised pass.
///
/// As a [`MapObserver`] it shows the last execution, with each hit count's bucket as one bit. Each module's
/// edges begin at a multiple of 32. The observer's name is `edges`.
///
/// The observer also holds the coverage seen so far, and does not serialise that. So LibAFL's event managers
/// need `EventConfig::AlwaysUnique`, under which each client runs the inputs that it imports.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[doc(alias("HitcountsMapObserver", "StdMapObserver", "edge coverage"))]
pub struct EdgeObserver {
    /// Each module's counters with the number of their first block, sorted by that number.
    #[serde(skip)]
    counters: Vec<(usize, RawMap)>,
    /// The features seen so far, with which each execution is compared.
    #[serde(skip)]
    #[doc(hidden)]
    pub seen: SeenFeatures,
    /// The classified counters of the last execution.
    touched: TouchedBlocks,
    /// The level of the last execution's stack.
    stack_level: u8,
    /// The scores of the last execution, in no order.
    #[serde(skip)]
    scores: Vec<Feature>,
    len: usize,
    /// Whether the last execution had a feature that is not in `seen`.
    pub(crate) is_novel: bool,
    #[doc(hidden)]
    pub cost_metric: CostMetric,
    /// The time at which the last execution began, in ticks.
    started: u64,
    /// What the last execution cost.
    #[doc(hidden)]
    pub cost: u64,
}

impl EdgeObserver {
    /// Observes the counters of every module.
    pub fn new(counters: Vec<RawMap>) -> Self {
        let mut observer = Self {
            counters: Vec::new(),
            seen: SeenFeatures::default(),
            touched: TouchedBlocks::default(),
            stack_level: 0,
            scores: Vec::new(),
            len: 0,
            is_novel: false,
            cost_metric: CostMetric::Clock,
            started: 0,
            cost: 0,
        };
        counters.into_iter().for_each(|map| observer.attach(observer.len, map));
        observer
    }

    /// Marks the coverage of the inputs in `corpus` as seen. Call it after LibAFL has restored a state.
    pub fn recall<I>(&mut self, corpus: &impl Corpus<I>) -> Result<(), Error> {
        for id in corpus.ids() {
            if let Some(coverage) = corpus.get(id)?.borrow().metadata_map().get::<Coverage>() {
                self.seen.merge(&coverage.novel);
                self.seen.merge(&coverage.features);
            }
        }
        Ok(())
    }

    /// Adds `map` to the observed counters. Its edges are numbered from `first`, which is a multiple of 32.
    #[doc(hidden)]
    pub fn attach(&mut self, first: usize, map: RawMap) {
        self.counters.push((first / BLOCK, map));
        self.counters.sort_by_key(|&(first, _)| first);
        self.len = self.len.max(first + map.len.next_multiple_of(BLOCK));
        self.seen.grow_to(self.len / BLOCK);
        self.touched = TouchedBlocks::with_capacity(self.len / BLOCK);
    }

    /// The number of the edge that has this `offset` in all maps end to end, unless they are shorter.
    #[doc(hidden)]
    pub fn edge_at(&self, mut offset: usize) -> Option<usize> {
        self.counters.iter().find_map(|(first, map)| match offset.checked_sub(map.len) {
            Some(rest) => {
                offset = rest;
                None
            }
            None => Some(first * BLOCK + offset),
        })
    }

    /// Records how many bytes of stack the execution has used, and takes its scores out of `table`. The executor calls
    /// it before `post_exec`.
    #[inline]
    #[doc(hidden)]
    pub fn take_measures(&mut self, stack_depth: usize, table: &ScoreTable) {
        self.stack_level = stack_level(stack_depth);
        table.drain_into(&mut self.scores);
    }

    /// The last execution's features, in order.
    pub(crate) fn features(&self) -> impl Iterator<Item = Feature> + '_ {
        let mut scores = self.scores.clone();
        scores.sort_unstable();
        self.touched
            .iter()
            .flat_map(|(position, block)| {
                // Each word holds the classified counts of eight edges, so each bit of it is one feature.
                let words = (position * BLOCK..).step_by(8).zip(block.as_chunks::<8>().0);
                words.flat_map(|(first_edge, bytes)| {
                    let mut bits = u64::from_le_bytes(*bytes);
                    std::iter::from_fn(move || {
                        let bit = (bits != 0).then(|| bits.trailing_zeros())?;
                        bits &= bits - 1;
                        Some(Feature::of_edge(first_edge + bit as usize / 8, bit % 8))
                    })
                })
            })
            .chain((self.stack_level > 0).then(|| Feature::new(Domain::StackDepth, self.stack_level.into())))
            .chain(scores)
    }

    /// Whether the last execution had `feature`.
    pub(crate) fn has(&self, feature: Feature) -> bool {
        feature.edge().is_some_and(|edge| self.touched.get(edge) == feature.bucket_bit())
            || feature.stack_level() == Some(self.stack_level)
            || feature.score().is_some() && self.scores.contains(&feature)
    }

    /// A hash of the set of edges that the last execution reached. Its high bits are the best mixed.
    pub(crate) fn path_hash(&self) -> u64 {
        const LOW_BITS: u64 = u64::from_ne_bytes([0x7f; 8]);
        const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
        self.touched.iter().fold(0, |hash: u64, (position, block)| {
            // This gathers one bit for each edge of the block, in the high half of each byte.
            let reached = block.as_chunks::<8>().0.iter().fold(0, |reached, bytes| {
                let word = u64::from_ne_bytes(*bytes);
                reached >> 1 | (((word & LOW_BITS) + LOW_BITS) | word) & !LOW_BITS
            });
            let mixed = (hash.rotate_left(29) ^ position as u64).wrapping_mul(MULTIPLIER) ^ reached;
            (mixed ^ mixed >> 32).wrapping_mul(MULTIPLIER)
        })
    }

    fn hit_cost(&self) -> u64 {
        const PER_HIT: u64 = 8;
        const PER_EXECUTION: u64 = 200;
        let hits =
            self.touched.iter().map(|(_, block)| block.iter().map(|&hits| u64::from(hits)).sum::<u64>());
        PER_EXECUTION + PER_HIT * hits.sum::<u64>()
    }
}

impl<I, S> Observer<I, S> for EdgeObserver {
    #[inline]
    fn pre_exec(&mut self, _state: &mut S, _input: &I) -> Result<(), Error> {
        self.started = working_ticks();
        Ok(())
    }

    #[inline]
    fn post_exec(&mut self, _state: &mut S, _input: &I, _exit_kind: &ExitKind) -> Result<(), Error> {
        self.touched.clear();
        self.is_novel = self.stack_level > self.seen.stack_level()
            || self
                .scores
                .iter()
                .filter_map(|feature| feature.score())
                .any(|score| self.seen.compare(score).is_gt());
        let seen = self.seen.blocks();
        for (first, map) in &mut self.counters {
            self.is_novel |= self.touched.drain(map.bytes_mut(), *first, &seen);
        }
        self.cost = match self.cost_metric {
            CostMetric::Clock => working_ticks().saturating_sub(self.started).max(1),
            CostMetric::Hits => self.hit_cost(),
        };
        Ok(())
    }
}

impl MapObserver for EdgeObserver {
    type Entry = u8;

    fn get(&self, edge: usize) -> u8 {
        self.touched.get(edge)
    }

    fn set(&mut self, edge: usize, value: u8) {
        self.touched.set(edge, value);
    }

    fn usable_count(&self) -> usize {
        self.len
    }

    fn count_bytes(&self) -> u64 {
        self.touched.iter().flat_map(|(_, block)| block).filter(|&&bucket| bucket != 0).count() as u64
    }

    fn initial(&self) -> u8 {
        0
    }

    /// Also clears any hits that the target has counted since the last execution ended.
    fn reset_map(&mut self) -> Result<(), Error> {
        self.counters.iter_mut().for_each(|(_, map)| map.bytes_mut().fill(0));
        self.touched.clear();
        self.scores.clear();
        Ok(())
    }

    fn to_vec(&self) -> Vec<u8> {
        let mut blocks = vec![[0; BLOCK]; self.len / BLOCK];
        self.touched.iter().for_each(|(position, block)| blocks[position] = *block);
        blocks.into_flattened()
    }

    fn how_many_set(&self, edges: &[usize]) -> usize {
        edges.iter().filter(|&&edge| self.touched.get(edge) != 0).count()
    }
}

/// Executions with the same features have the same hash.
impl Hash for EdgeObserver {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.touched.iter().for_each(|entry| entry.hash(hasher));
    }
}

named!(EdgeObserver, "edges");

impl HasLen for EdgeObserver {
    fn len(&self) -> usize {
        self.len
    }
}

impl AsRef<Self> for EdgeObserver {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl AsMut<Self> for EdgeObserver {
    fn as_mut(&mut self) -> &mut Self {
        self
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn path_hash(hits: &[(usize, u8)]) -> u64 {
        let mut observer =
            EdgeObserver { touched: TouchedBlocks::with_capacity(3), ..EdgeObserver::new(Vec::new()) };
        hits.iter().for_each(|&(edge, bucket)| observer.set(edge, bucket));
        observer.path_hash()
    }

    #[test]
    fn a_paths_hash_depends_on_each_edge_and_on_no_count() {
        assert_eq!(path_hash(&[(3, 1), (70, 128)]), path_hash(&[(3, 64), (70, 2)]));
        let pairs =
            (0..3 * BLOCK).flat_map(|first| (first..3 * BLOCK).map(move |second| [(first, 1), (second, 1)]));
        let hashes: Vec<u64> = pairs.map(|hits| path_hash(&hits) >> 32).collect();
        assert_eq!(HashSet::<&u64>::from_iter(&hashes).len(), hashes.len());
    }
}
