//! Picks few inputs that have all the features of many.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::feature::{Domain, Feature, FeatureCounts};

/// An input, as far as the choice goes.
#[derive(Debug, Clone, Default)]
pub struct Candidate {
    /// Its length in bytes.
    pub len: usize,
    /// Its features, each once.
    pub features: Vec<Feature>,
}

impl Candidate {
    /// Records that an added feedback wants this candidate, which has that `index`. It is then always chosen.
    pub fn pin(&mut self, index: usize) {
        self.features.push(Feature::new(Domain::AddedFeedback, index));
    }
}

/// The indices of candidates that, with the first `kept`, have every feature. None of them can be left out.
///
/// The least such set is NP-hard to find, so this takes whichever adds most, and the shorter of two that add as much.
pub fn select(candidates: &[Candidate], kept: usize) -> Vec<usize> {
    let features = |index: usize| candidates[index].features.iter().copied();
    let mut holders = FeatureCounts::default();
    (0..kept).flat_map(features).for_each(|feature| holders[feature] += 1);
    let rank = |index: usize, gain: usize| (gain, Reverse((candidates[index].len, index)));
    let mut queue: BinaryHeap<_> =
        (kept..candidates.len()).map(|index| rank(index, features(index).len())).collect();
    let mut chosen = Vec::new();
    // A gain only falls, so one that is still as it was queued is the greatest.
    while let Some((queued @ 1.., Reverse((_, index)))) = queue.pop() {
        let gain = features(index).filter(|&feature| holders[feature] == 0).count();
        if gain < queued {
            queue.push(rank(index, gain));
        } else {
            features(index).for_each(|feature| holders[feature] += 1);
            chosen.push(index);
        }
    }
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
