//! Runs a few inputs several times, to learn whether coverage depends on the input, and on nothing else.

use std::collections::BTreeSet;

use anyhow::Result;
use kraken_policy::feature::{Feature, count_edges};
use kraken_targets::forkserver::measurement::EdgeNumbering;
use kraken_targets::replay::Replayer;

use crate::measure::CoverageMeter;
use crate::progress::StartProgress;

/// The most inputs whose coverage is compared.
const MAX_COMPARED_INPUTS: usize = 64;
/// How often each of those inputs is run.
const REPEATS: usize = 4;

/// The features of each run of each input that passes.
#[derive(Debug)]
pub struct RepeatedRuns(Vec<Vec<BTreeSet<Feature>>>);

impl RepeatedRuns {
    /// Runs the first of `inputs`, one after the other.
    pub fn of(replayer: &Replayer, inputs: &[Vec<u8>], start_progress: StartProgress) -> Result<Self> {
        let inputs = &inputs[..inputs.len().min(MAX_COMPARED_INPUTS)];
        let (mut numbering, mut runs) = (EdgeNumbering::default(), vec![Vec::new(); inputs.len()]);
        let meter = CoverageMeter { replayer, processes: 1, traces: false, start_progress };
        // The first round also runs the code that a process runs only once.
        meter.measure(&[inputs; 1 + REPEATS].concat(), |index, measurement| {
            if index >= inputs.len() {
                runs[index % inputs.len()].push(BTreeSet::from_iter(numbering.features(measurement)));
            }
        })?;
        runs.retain(|runs| !runs.is_empty());
        Ok(Self(runs))
    }

    /// Whether one input always has a feature that another never has.
    pub fn input_affects_coverage(&self) -> bool {
        let tells_inputs_apart = |one: &[BTreeSet<Feature>], feature: &Feature| {
            one.iter().all(|run| run.contains(feature))
                && self.0.iter().any(|other| other.iter().all(|run| !run.contains(feature)))
        };
        self.0.iter().any(|one| one[0].iter().any(|feature| tells_inputs_apart(one, feature)))
    }

    /// The share of edges on which all runs of each input agree. A slow target's campaign takes long to show it.
    pub fn stability(&self) -> f64 {
        let flaky =
            self.0.iter().flat_map(|runs| runs.iter().flat_map(|run| run.symmetric_difference(&runs[0])));
        1.0 - count_edges(flaky) as f64 / count_edges(self.0.iter().flatten().flatten()).max(1) as f64
    }
}
