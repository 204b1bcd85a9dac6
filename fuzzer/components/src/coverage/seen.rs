//! The features that a worker, or the whole campaign, has seen.

use std::cell::{Cell, Ref, RefCell};
use std::cmp::Ordering;
use std::rc::Rc;

use kraken_policy::feature::{Feature, Score};

use super::ids::FeatureSet;
use super::scan::{BLOCK, Block};

/// The coverage so far, with one bit for each bucket of each edge. It is the inverse of AFL's virgin map.
/// Clones share one set.
#[derive(Debug, Clone, Default)]
pub struct SeenFeatures(Rc<Seen>);

#[derive(Debug, Default)]
struct Seen {
    blocks: RefCell<Vec<Block>>,
    stack_level: Cell<u8>,
    /// The best level in each slot of scores.
    best_levels: RefCell<Vec<u16>>,
}

impl SeenFeatures {
    /// Exchanges the contents of two sets. Their clones follow.
    pub(crate) fn swap(&self, other: &Self) {
        other.grow_to(self.blocks().len());
        self.0.blocks.swap(&other.0.blocks);
        self.0.stack_level.swap(&other.0.stack_level);
        self.0.best_levels.swap(&other.0.best_levels);
    }

    pub(super) fn grow_to(&self, blocks: usize) {
        let mut all = self.0.blocks.borrow_mut();
        let len = all.len().max(blocks);
        all.resize(len, [0; BLOCK]);
    }

    #[inline]
    pub(super) fn blocks(&self) -> Ref<'_, Vec<Block>> {
        self.0.blocks.borrow()
    }

    /// The level of the deepest stack so far.
    #[inline]
    pub(super) fn stack_level(&self) -> u8 {
        self.0.stack_level.get()
    }

    /// Compares `score` with the best one in its slot.
    #[inline]
    pub(super) fn compare(&self, score: Score) -> Ordering {
        score.level.cmp(self.0.best_levels.borrow().get(score.slot).unwrap_or(&0))
    }

    /// Records `score`, and returns whether it is better than all before it.
    fn add_score(&self, score: Score) -> bool {
        let is_best = self.compare(score).is_gt();
        if is_best {
            let mut levels = self.0.best_levels.borrow_mut();
            let len = levels.len().max(score.slot + 1);
            levels.resize(len, 0);
            levels[score.slot] = score.level;
        }
        is_best
    }

    pub(super) fn buckets_of(&self, edge: usize) -> u8 {
        self.blocks().as_flattened().get(edge).copied().unwrap_or(0)
    }

    pub(crate) fn has(&self, feature: Feature) -> bool {
        feature.edge().is_some_and(|edge| self.buckets_of(edge) & feature.bucket_bit() != 0)
            || feature.stack_level().is_some_and(|level| level <= self.stack_level())
            || feature.score().is_some_and(|score| self.compare(score).is_le())
    }

    /// Adds `features`. Returns those that were new, and the number of new edges among them.
    pub(crate) fn merge(&self, features: &FeatureSet) -> (FeatureSet, u32) {
        let mut blocks = self.0.blocks.borrow_mut();
        let mut new_edges = 0;
        let is_new = |&feature: &Feature| {
            if let Some(score) = feature.score() {
                return self.add_score(score);
            }
            let Some(edge) = feature.edge() else {
                let deeper = feature.stack_level().filter(|&level| level > self.stack_level());
                return deeper.map(|level| self.0.stack_level.set(level)).is_some();
            };
            let bit = feature.bucket_bit();
            if edge / BLOCK >= blocks.len() {
                blocks.resize(edge / BLOCK + 1, [0; BLOCK]);
            }
            let seen = &mut blocks.as_flattened_mut()[edge];
            new_edges += u32::from(*seen == 0);
            std::mem::replace(seen, *seen | bit) & bit == 0
        };
        (features.iter().filter(is_new).collect(), new_edges)
    }
}
