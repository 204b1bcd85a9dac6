//! Corpus minimisation by greedy set cover: picks a few inputs that have all the features of many.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::feature::{Domain, Feature, FeatureCounts};

/// An input that may be selected.
#[derive(Debug, Clone, Default)]
pub struct Candidate {
    /// The input's length in bytes.
    pub len: usize,
    /// The input's features, without duplicates.
    pub features: Vec<Feature>,
}

impl Candidate {
    /// Records that this candidate, which has that `index`, is wanted for more than its features. It is then always chosen.
    pub fn pin(&mut self, index: usize) {
        let pin = Feature::new(Domain::AddedFeedback, index);
        self.features.extend((self.features.last() != Some(&pin)).then_some(pin));
    }
}

/// Returns the indices of candidates that, together with the first `kept` candidates, have every feature.
/// None of the returned candidates is redundant.
///
/// Finding the smallest such set is NP-hard. So this repeatedly takes the candidate that adds the most
/// features, and the shorter of two that add equally many.
pub fn select(candidates: &[Candidate], kept: usize) -> Vec<usize> {
    let features = |index: usize| candidates[index].features.iter().copied();
    let mut holders = FeatureCounts::default();
    (0..kept).flat_map(features).for_each(|feature| holders[feature] += 1);
    let rank = |index: usize, gain: usize| (gain, Reverse((candidates[index].len, index)));
    let mut queue: BinaryHeap<_> =
        (kept..candidates.len()).map(|index| rank(index, features(index).len())).collect();
    let mut chosen = Vec::new();
    // A candidate's gain can only fall. So if the first one in the queue still has the gain with which it was
    // queued, no other has more.
    while let Some((queued @ 1.., Reverse((_, index)))) = queue.pop() {
        let gain = features(index).filter(|&feature| holders[feature] == 0).count();
        if gain < queued {
            queue.push(rank(index, gain));
        } else {
            features(index).for_each(|feature| holders[feature] += 1);
            chosen.push(index);
        }
    }
    // Later choices may have made earlier ones redundant. Those are dropped, the longest first.
    chosen.sort_by_key(|&index| Reverse(candidates[index].len));
    chosen.retain(|&index| {
        let is_needed = features(index).any(|feature| holders[feature] == 1);
        features(index).for_each(|feature| holders[feature] -= u32::from(!is_needed));
        is_needed
    });
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(inputs: &[(usize, &[u32])], kept: usize) -> Vec<usize> {
        let candidates: Vec<_> = inputs
            .iter()
            .map(|&(len, features)| Candidate {
                len,
                features: features.iter().copied().map(Feature::from).collect(),
            })
            .collect();
        let mut chosen = select(&candidates, kept);
        chosen.sort_unstable();
        chosen
    }

    #[test]
    fn the_fewest_inputs_are_chosen_and_then_the_shortest() {
        assert_eq!(chosen(&[(1, &[0]), (1, &[1]), (9, &[0, 1]), (5, &[0, 1]), (0, &[])], 0), [3]);
        // The greedy first choice turns out to be needless.
        assert_eq!(chosen(&[(1, &[1, 2, 3, 4]), (1, &[0, 1, 2]), (1, &[3, 4, 5])], 0), [1, 2]);
        assert_eq!(chosen(&[(9, &[0, 1]), (1, &[0]), (1, &[2])], 1), [2]);
    }

    #[test]
    fn a_pinned_candidate_is_chosen_though_others_have_its_edges() {
        let mut candidates = [9, 1, 5].map(|len| Candidate { len, features: vec![Feature::of_edge(0, 0)] });
        assert_eq!(select(&candidates, 0), [1]);
        candidates[0].pin(0);
        candidates[2].pin(2);
        assert_eq!(select(&candidates, 0), [0, 2]);
    }
}
