//! Features: the facts about an execution for which an input is worth keeping.
//!
//! Every feature belongs to a [`Domain`], which is one kind of feedback. Each domain has a range of numbers to
//! itself, so features of all kinds can be stored in one set.

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};

/// A feature's number has its index within its domain in these low bits, and the domain in the rest.
const INDEX_BITS: u32 = 27;
/// The number of buckets into which an edge's hit count is sorted.
const BUCKETS: u32 = 8;
/// The index of a score has its level in these low bits, and its slot in the rest.
const LEVEL_BITS: u32 = 10;

/// A kind of feedback. Add a new one at the end, since the order of the variants gives the features their
/// numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::FromRepr)]
pub enum Domain {
    /// An edge was taken, and its hit count was in one bucket.
    Edges,
    /// A LibAFL feedback that the user added found an input interesting. Such a feedback does not say why, so
    /// each of these inputs has a feature of its own.
    AddedFeedback,
    /// The stack was as deep as one [level](stack_level). Only a level above all earlier ones is new.
    StackDepth,
    /// The target's source has marked a value with a macro of `kraken.h`. These features are [`Score`]s, and
    /// `fuzzer/runtime/shim/scores.c` has the domain's number.
    Annotations,
}

/// How well an execution did at one place in the target. Only a level above all earlier ones in its slot is new.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Score {
    /// Stands for the place. It is a hash.
    pub slot: usize,
    /// Higher is better. No execution has level 0.
    pub level: u16,
}

/// Returns the level of a stack that is `bytes` deep. It is 0 for the depths that ordinary calls reach, and then rises
/// four times with each doubling.
#[inline]
pub fn stack_level(bytes: usize) -> u8 {
    const MIN_BITS: u32 = 14;
    if bytes < 1 << MIN_BITS {
        return 0;
    }
    let bits = bytes.ilog2();
    (1 + 4 * (bits - MIN_BITS) + (bytes >> (bits - 2)) as u32 % 4) as u8
}

/// One feature. Features sort by their domains, and then by their indices.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::From, derive_more::Into)]
pub struct Feature(u32);

impl Feature {
    /// The most edges that [`Domain::Edges`] has room for.
    pub const MAX_EDGES: usize = (1 << INDEX_BITS) / BUCKETS as usize;

    /// The feature of `domain` that has this `index`. An index wraps around at 2²⁷.
    #[inline]
    pub fn new(domain: Domain, index: usize) -> Self {
        Self((domain as u32) << INDEX_BITS | (index as u32 % (1 << INDEX_BITS)))
    }

    /// The feature of `edge` with its hit count in `bucket`, which is from 0 to 7.
    #[inline]
    pub fn of_edge(edge: usize, bucket: u32) -> Self {
        Self::new(Domain::Edges, edge * BUCKETS as usize + bucket as usize)
    }

    /// The feature's domain. There is none if the feature was read from damaged memory.
    #[inline]
    pub fn domain(self) -> Option<Domain> {
        Domain::from_repr((self.0 >> INDEX_BITS) as usize)
    }

    #[inline]
    fn index(self) -> usize {
        (self.0 % (1 << INDEX_BITS)) as usize
    }

    /// The feature's edge, if the feature is of [`Domain::Edges`].
    #[inline]
    pub fn edge(self) -> Option<usize> {
        (self.domain() == Some(Domain::Edges)).then(|| self.index() / BUCKETS as usize)
    }

    /// The feature's level, if the feature is of [`Domain::StackDepth`].
    #[inline]
    pub fn stack_level(self) -> Option<u8> {
        u8::try_from(self.index()).ok().filter(|_| self.domain() == Some(Domain::StackDepth))
    }

    /// The feature's score, if it is of [`Domain::Annotations`].
    #[inline]
    pub fn score(self) -> Option<Score> {
        (self.domain() == Some(Domain::Annotations)).then(|| Score {
            slot: self.index() >> LEVEL_BITS,
            level: (self.index() % (1 << LEVEL_BITS)) as u16,
        })
    }

    /// The feature that has this `level` in a `slot`, which is below 2¹⁷.
    pub fn of_score(slot: usize, level: u16) -> Self {
        Self::new(Domain::Annotations, slot << LEVEL_BITS | usize::from(level))
    }

    /// The hit count bucket of an edge's feature, as one bit. A classified map of edges holds these bits.
    #[inline]
    pub fn bucket_bit(self) -> u8 {
        1 << (self.0 % BUCKETS)
    }
}

/// The number of edges that `features` have among them.
pub fn count_edges<'a>(features: impl IntoIterator<Item = &'a Feature>) -> usize {
    BTreeSet::from_iter(features.into_iter().filter_map(|feature| feature.edge())).len()
}

/// A count for every feature, all 0 at first. It takes memory only up to the highest index in use in each domain.
#[derive(Debug, Default)]
pub(crate) struct FeatureCounts([Vec<u32>; 1 << (u32::BITS - INDEX_BITS)]);

impl Index<Feature> for FeatureCounts {
    type Output = u32;

    fn index(&self, feature: Feature) -> &u32 {
        self.0[(feature.0 >> INDEX_BITS) as usize].get(feature.index()).unwrap_or(&0)
    }
}

impl IndexMut<Feature> for FeatureCounts {
    fn index_mut(&mut self, feature: Feature) -> &mut u32 {
        let counts = &mut self.0[(feature.0 >> INDEX_BITS) as usize];
        if feature.index() >= counts.len() {
            counts.resize(feature.index() + 1, 0);
        }
        &mut counts[feature.index()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_feature_knows_its_domain_and_its_edge() {
        let last = Feature::MAX_EDGES - 1;
        let cases = [
            (Feature::of_edge(0, 0), Some(Domain::Edges), Some(0)),
            (Feature::of_edge(5, 7), Some(Domain::Edges), Some(5)),
            (Feature::of_edge(last, 7), Some(Domain::Edges), Some(last)),
            (Feature::new(Domain::AddedFeedback, 0), Some(Domain::AddedFeedback), None),
            (Feature::from(u32::MAX), None, None),
        ];
        for (feature, domain, edge) in cases {
            assert_eq!((feature.domain(), feature.edge()), (domain, edge), "{feature:?}");
        }
        assert!(cases.is_sorted_by_key(|(feature, ..)| *feature));
        assert_eq!(Feature::of_edge(5, 3).bucket_bit(), 8);
    }

    #[test]
    fn only_an_annotation_has_a_score() {
        for (feature, expected) in [
            (Feature::of_score(5, 1023), Some(Score { slot: 5, level: 1023 })),
            (Feature::new(Domain::StackDepth, 5), None),
            (Feature::from(u32::MAX), None),
        ] {
            assert_eq!(feature.score(), expected);
        }
    }

    #[test]
    fn a_deep_stack_has_four_levels_for_each_doubling() {
        let levels = [0, 15, 16, 19, 20, 31, 32, 8192].map(|kib| stack_level(kib << 10));
        assert_eq!(levels, [0, 0, 1, 1, 2, 4, 5, 37]);
    }

    #[test]
    fn the_same_index_in_two_domains_is_counted_apart() {
        let mut counts = FeatureCounts::default();
        counts[Feature::new(Domain::AddedFeedback, 9)] += 2;
        assert_eq!(counts[Feature::new(Domain::AddedFeedback, 9)], 2);
        assert_eq!(counts[Feature::new(Domain::Edges, 9)], 0);
    }
}
