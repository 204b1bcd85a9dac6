//! The choice of inputs for `./target -set_cover_merge=1`, which is the one that `kraken merge` makes.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;
use kraken_policy::feature::Feature;
use kraken_policy::set_cover::{Candidate, select};
use kraken_targets::forkserver::measurement::{EdgeNumbering, Measurement};
use kraken_targets::replay::Replayer;

/// The inputs to add to a corpus, and what they bring to it.
#[derive(Debug, Default)]
pub(super) struct Cover<'a> {
    pub inputs: Vec<&'a [u8]>,
    pub new_features: u64,
    pub new_edges: u64,
}

/// Measures `inputs`, of which the corpus has the first `kept`, and chooses among the others. Those that are `pinned`
/// are always chosen. There is no result if it `is_interrupted`.
pub(super) fn choose<'a>(
    replayer: Replayer,
    inputs: &'a [Vec<u8>],
    kept: usize,
    pinned: &HashSet<Vec<u8>>,
    is_interrupted: impl Fn() -> bool,
) -> Result<Option<Cover<'a>>> {
    let mut runner = replayer.serve()?;
    let mut numbering = EdgeNumbering::default();
    let mut candidates = Vec::new();
    for (index, input) in inputs.iter().enumerate() {
        if is_interrupted() {
            return Ok(None);
        }
        let measurement = runner.run(input, None)?.map(|counters| Measurement::new(counters, None));
        let mut candidate =
            Candidate { len: input.len(), features: numbering.features(measurement.unwrap_or_default()) };
        if pinned.contains(input) {
            candidate.pin(index);
        }
        candidates.push(candidate);
    }
    let chosen = select(&candidates, kept);
    let features_of = |&index: &usize| candidates[index].features.iter().copied();
    let before: BTreeSet<Feature> =
        candidates[..kept].iter().flat_map(|kept| &kept.features).copied().collect();
    let after: BTreeSet<Feature> = chosen.iter().flat_map(features_of).chain(before.clone()).collect();
    let edges =
        |set: &BTreeSet<Feature>| BTreeSet::from_iter(set.iter().filter_map(|feature| feature.edge())).len();
    Ok(Some(Cover {
        inputs: chosen.iter().map(|&index| &inputs[index][..]).collect(),
        new_features: (after.len() - before.len()) as u64,
        new_edges: (edges(&after) - edges(&before)) as u64,
    }))
}
