//! Chooses a few things that together reach most edges.

use fixedbitset::FixedBitSet;

/// A set of one program's edges.
pub(crate) type Edges = FixedBitSet;

/// Takes the index with the best score again and again, up to `most` times, and returns those in their order.
///
/// `score` gets an index, the number of its `sets`' edges that are neither `known` nor taken yet, and the indices that have been taken.
/// A score below 1 ends the choice. Of two equal ones the earlier wins.
pub(crate) fn choose(
    sets: &[&Edges],
    known: &Edges,
    most: usize,
    score: impl Fn(usize, usize, &[usize]) -> f64,
) -> Vec<usize> {
    let (mut known, mut chosen) = (known.clone(), Vec::new());
    while chosen.len() < most {
        let left = (0..sets.len()).rev().filter(|index| !chosen.contains(index));
        let scored = left.map(|index| (index, score(index, sets[index].difference_count(&known), &chosen)));
        let Some((best, 1.0..)) = scored.max_by(|a, b| a.1.total_cmp(&b.1)) else { break };
        known.union_with(sets[best]);
        chosen.push(best);
    }
    chosen
}

/// Like [`choose`] for targets, each of which takes a share of a campaign's time. So each must add a real part of the whole.
pub(crate) fn choose_targets(
    sets: &[&Edges],
    known: &Edges,
    most: usize,
    weight: impl Fn(usize) -> f64,
) -> Vec<usize> {
    let least = least_gain(sets, known);
    choose(sets, known, most, |index, gain, _| gain as f64 * weight(index) / least)
}

/// The edges that a target must add, if the candidates have these `sets`.
pub(crate) fn least_gain(sets: &[&Edges], known: &Edges) -> f64 {
    const MIN_SHARE: f64 = 0.05;
    const MIN_EDGES: f64 = 3.0;
    let mut all = Edges::new();
    sets.iter().for_each(|set| all.union_with(set));
    (all.difference_count(known) as f64 * MIN_SHARE).max(MIN_EDGES)
}

#[test]
fn each_choice_must_add_enough_to_the_earlier_ones() {
    let sets = [0..100, 0..100, 90..150, 150..152, 200..300].map(Edges::from_iter);
    let sets = Vec::from_iter(&sets);
    let known = Edges::from_iter(200..300);
    assert_eq!(choose(&sets, &known, 9, |_, gain, _| gain as f64), [0, 2, 3]);
    assert_eq!(choose(&sets, &Edges::new(), 2, |_, gain, _| gain as f64), [0, 4]);
    assert_eq!(choose_targets(&sets, &known, 9, |index| if index == 0 { 0.9 } else { 1.0 }), [1, 2]);
}
