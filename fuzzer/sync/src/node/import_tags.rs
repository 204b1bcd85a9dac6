//! Remembers which batch an import came from.
//!
//! Each import goes to the campaign with a number, its tag. The campaign reports the tags of the imports that it has
//! kept, and the node recommends their batches to its peers.

use std::collections::VecDeque;

use kraken_policy::sync_reads::Batch;

/// The tag of an import whose batch is not worth recommending.
pub(super) const NO_TAG: u32 = u32::MAX;
/// A batch that helps only after this many later ones have been queued is too old to recommend.
const REMEMBERED: usize = 1 << 14;

/// The latest batches, by their tags.
#[derive(Debug, Default)]
pub(super) struct ImportTags<N> {
    /// The tag of the first of `batches`. The others follow in order.
    first: u32,
    batches: VecDeque<Batch<N>>,
}

impl<N: Copy> ImportTags<N> {
    /// Returns a new tag for `batch`.
    pub(super) fn add(&mut self, batch: Batch<N>) -> u32 {
        let tag = self.first.wrapping_add(self.batches.len() as u32);
        self.batches.push_back(batch);
        if self.batches.len() > REMEMBERED {
            self.batches.pop_front();
            self.first = self.first.wrapping_add(1);
        }
        tag
    }

    /// Returns the batch that has `tag`, unless it has been forgotten.
    pub(super) fn batch(&self, tag: u32) -> Option<Batch<N>> {
        self.batches.get(tag.wrapping_sub(self.first) as usize).copied().filter(|_| tag != NO_TAG)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_latest_batches_are_remembered() {
        let mut tags = ImportTags::default();
        let given: Vec<u32> = (0..=REMEMBERED as u32).map(|number| tags.add(('a', number))).collect();
        assert_eq!(tags.batch(given[0]), None);
        assert_eq!(tags.batch(given[1]), Some(('a', 1)));
        assert_eq!(tags.batch(given[REMEMBERED]), Some(('a', REMEMBERED as u32)));
        assert_eq!(tags.batch(NO_TAG), None);
    }
}
