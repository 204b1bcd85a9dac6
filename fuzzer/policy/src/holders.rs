//! Keeps track of the inputs that hold a best [score](crate::feature::Score), and keeps their number down.
//!
//! An input is retired once others have beaten all its scores. If there are too many holders, the oldest is retired too,
//! and its scores must still be beaten.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, VecDeque};

use crate::feature::Feature;

/// There may be one holder for this many other inputs, or else the second number.
const INPUTS_PER_HOLDER: usize = 10;
const MIN_HOLDERS: usize = 1024;

#[derive(Debug, Clone, Copy)]
struct Holder {
    /// The number of slots in which it has the best score.
    slots: usize,
    /// Whether it was kept for nothing but scores.
    has_only_scores: bool,
}

/// The holders among the inputs of a corpus, which the caller has numbered.
#[derive(Debug, Default)]
pub struct Holders {
    /// The input that has the best score in each slot. It may have been retired.
    by_slot: HashMap<usize, usize>,
    holders: HashMap<usize, Holder>,
    /// The holders, oldest first.
    by_age: VecDeque<usize>,
    /// The number of inputs that were kept for more than scores.
    others: usize,
}

impl Holders {
    /// Adds `input`, which was the first to have the `novel` features. Returns the inputs that the corpus no longer needs.
    pub fn add(&mut self, input: usize, novel: impl Iterator<Item = Feature>) -> Vec<usize> {
        let mut beaten = Vec::new();
        let mut slots = 0;
        let mut has_only_scores = true;
        for feature in novel {
            match feature.score() {
                Some(score) => {
                    beaten.extend(self.by_slot.insert(score.slot, input));
                    slots += 1;
                }
                None => has_only_scores = false,
            }
        }
        self.others += usize::from(!has_only_scores);
        if slots == 0 {
            return Vec::new();
        }
        beaten.retain(|earlier| {
            self.holders.get_mut(earlier).is_some_and(|holder| {
                holder.slots = holder.slots.saturating_sub(1);
                holder.slots == 0
            })
        });
        beaten.retain(|&earlier| self.retire(earlier));
        self.holders.insert(input, Holder { slots, has_only_scores });
        self.by_age.push_back(input);
        if self.by_age.len() > MIN_HOLDERS.max(self.others / INPUTS_PER_HOLDER) {
            let oldest = self.by_age[0];
            beaten.extend(self.retire(oldest).then_some(oldest));
        }
        beaten
    }

    /// Forgets a holder, and returns whether it was kept for nothing but scores.
    fn retire(&mut self, input: usize) -> bool {
        let Some(holder) = self.holders.remove(&input) else { return false };
        self.by_age.retain(|&other| other != input);
        holder.has_only_scores
    }

    /// Picks a holder by a `random` number from 0 to 1. The latest are the likeliest, since their scores are
    /// still rising.
    pub fn pick(&self, random: f64) -> Option<usize> {
        self.by_age.iter().nth_back((random.powi(3) * self.by_age.len() as f64) as usize).copied()
    }
}

/// Finds the inputs that have the best scores of a whole corpus, in whatever order it is shown them.
#[derive(Debug, Default)]
pub struct BestScores(BTreeMap<usize, Entry>);

/// One input's score in one slot. The greater of two is the better.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    feature: Feature,
    len: Reverse<usize>,
    input: Reverse<usize>,
}

impl BestScores {
    /// Takes in the `features` of `input`, which has `len` bytes.
    pub fn add(&mut self, input: usize, len: usize, features: &[Feature]) {
        for (&feature, score) in features.iter().filter_map(|feature| Some((feature, feature.score()?))) {
            let entry = Entry { feature, len: Reverse(len), input: Reverse(input) };
            self.0.entry(score.slot).and_modify(|best| *best = entry.max(*best)).or_insert(entry);
        }
    }

    /// Whether no input has had a score.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the holders that a corpus of so many `others` has room for. Those with the fewest best scores are left out.
    pub fn holders(&self, others: usize) -> Vec<usize> {
        let mut features: BTreeMap<usize, Vec<Feature>> = BTreeMap::new();
        self.0.values().for_each(|best| features.entry(best.input.0).or_default().push(best.feature));
        let mut inputs = Vec::from_iter(features);
        inputs.sort_by_key(|(_, features)| features.len());
        let mut holders = Holders { others, ..Holders::default() };
        inputs.into_iter().for_each(|(input, features)| _ = holders.add(input, features.into_iter()));
        holders.by_age.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn score(place: usize, level: u16) -> Feature {
        Feature::of_score(place, level)
    }

    #[test]
    fn a_holder_is_retired_once_it_has_nothing_left() {
        let edge = Feature::of_edge(0, 0);
        let steps: [(&[Feature], &[usize]); 5] = [
            (&[score(1, 1), score(2, 1)], &[]),
            (&[edge, score(1, 2)], &[]),
            (&[score(2, 2)], &[0]),
            (&[score(1, 3)], &[]),
            (&[score(1, 4), score(2, 3)], &[3, 2]),
        ];
        let mut holders = Holders::default();
        for (input, (novel, retired)) in steps.into_iter().enumerate() {
            assert_eq!(holders.add(input, novel.iter().copied()), retired);
        }
        assert_eq!([0.0, 0.99].map(|random| holders.pick(random)), [Some(4); 2]);
        assert_eq!(Holders::default().pick(0.0), None);
    }

    #[test]
    fn past_the_limit_the_oldest_holder_is_retired() {
        for (others, limit) in [(0, 1024), (10_500, 1050)] {
            let mut holders = Holders::default();
            (0..others)
                .for_each(|edge| _ = holders.add(9000 + edge, [Feature::of_edge(edge, 0)].into_iter()));
            let retired = (0..1100).flat_map(|input| holders.add(input, [score(input, 1)].into_iter()));
            assert_eq!(Vec::from_iter(retired), Vec::from_iter(0..1100 - limit));
        }
    }

    #[test]
    fn the_best_score_of_a_corpus_goes_to_its_shortest_input() {
        let mut best = BestScores::default();
        best.add(0, 9, &[score(1, 5), score(2, 1)]);
        best.add(1, 3, &[score(1, 5)]);
        best.add(2, 99, &[score(1, 4), score(2, 2)]);
        assert_eq!(best.holders(0), [1, 2]);
    }
}
