//! Chooses the fewest inputs that have the coverage of all, unless the build reaches too little to be trusted with that.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use kraken_os::text::one_line;
use kraken_policy::feature::count_edges;
use kraken_policy::holders::BestScores;
use kraken_policy::known_coverage::{KnownReach, Reach};
use kraken_policy::set_cover::{Candidate, select};
use kraken_targets::conditions::Conditions;
use kraken_targets::forkserver::measurement::EdgeNumbering;
use kraken_targets::info::TargetInfo;
use kraken_targets::replay::Replayer;
use kraken_workdir::Status;

use crate::added_feedback::wanted_by_added_feedback;
use crate::measure::CoverageMeter;
use crate::progress::StartProgress;

/// Chooses inputs by what they reach on one build.
#[derive(Debug)]
pub struct Merger {
    /// The build and its limits.
    pub replayer: Replayer,
    /// What it is made of.
    pub info: TargetInfo,
    /// Its id in a store.
    pub id: String,
    /// The statuses that [`Self::check`] compares with, each after the name of its build.
    pub known: Vec<(String, Status)>,
    /// How many copies of the target run at once.
    pub processes: usize,
    /// Shows how many inputs have been run.
    pub start_progress: StartProgress,
}

/// A choice among inputs, by their indices.
#[derive(Debug)]
pub struct Cover {
    /// The inputs that are needed, beside those that stay in any case.
    pub chosen: Vec<usize>,
    /// The inputs that fail, and so have no coverage.
    pub failing: BTreeSet<usize>,
    /// The number of edges that the inputs reach, with or without those that are not needed.
    pub edges: usize,
}

impl Merger {
    /// Chooses among `inputs`, of which the first `kept` stay in any case.
    pub fn cover(&self, inputs: &[Vec<u8>], kept: usize) -> Result<Cover> {
        let Self { ref replayer, processes, start_progress, .. } = *self;
        inputs
            .iter()
            .try_for_each(|input| replayer.target.check_arguments(input))
            .context("nothing was changed")?;
        let meter = CoverageMeter { replayer, processes, traces: false, start_progress };
        let mut candidates = vec![Candidate::default(); inputs.len()];
        let mut numbering = EdgeNumbering::default();
        let mut failing: BTreeSet<usize> = (0..inputs.len()).collect();
        let mut best_scores = BestScores::default();
        meter.measure(inputs, |index, measurement| {
            best_scores.add(index, inputs[index].len(), &measurement.scores);
            candidates[index] =
                Candidate { len: inputs[index].len(), features: numbering.features(measurement) };
            failing.remove(&index);
        })?;
        if !best_scores.is_empty() {
            let others = kept + select(&candidates, kept).len();
            best_scores.holders(others).into_iter().for_each(|index| candidates[index].pin(index));
        }
        if self.info.has_own_engine {
            let mut passing = Vec::from_iter((0..inputs.len()).filter(|index| !failing.contains(index)));
            // A feedback wants the first input that shows it something new, so the short ones go first.
            passing.sort_by_key(|&index| (index >= kept, inputs[index].len()));
            let shown = passing.iter().map(|&index| &inputs[index][..]).collect();
            let wanted = wanted_by_added_feedback(replayer, shown)?;
            passing.retain(|&index| wanted.contains(&inputs[index]));
            passing.into_iter().for_each(|index| candidates[index].pin(index));
        }
        let edges = count_edges(candidates.iter().flat_map(|candidate| &candidate.features));
        Ok(Cover { chosen: select(&candidates, kept), failing, edges })
    }

    /// Fails if the build, which has reached so many `edges`, lacks a campaign's variable or is far below it. A campaign on a
    /// target of another name counts only if inputs are `being_deleted`, since its corpus may simply be of little use here.
    pub fn check(&self, edges: usize, being_deleted: bool) -> Result<()> {
        let target = &self.replayer.target;
        let is_same = |(name, _): &&(String, Status)| *name == target.build || *name == self.id;
        let is_related =
            |(_, status): &&(String, Status)| being_deleted || target.path().ends_with(status.name());
        let present = Conditions::of(&self.replayer).own_variables();
        for (_, status) in self.known.iter().filter(is_same).filter(|_| being_deleted) {
            // A value may be a machine's own, so one that differs counts only if edges are missing too.
            let is_lacking = |(name, then): &(&String, &String)| {
                present.get(*name).is_none_or(|now| now != *then && (edges as u64) < status.edges)
            };
            if let Some((name, _)) = status.variables.iter().find(is_lacking) {
                bail!(
                    "a campaign gave the target the variable {}, so nothing was changed. Set it as it was with \
                     --env, or give --force if it does not matter",
                    one_line(name)
                );
            }
        }
        let same = self.known.iter().filter(is_same).max_by_key(|(_, status)| status.edges);
        let other = || self.known.iter().filter(is_related).max_by_key(|(_, status)| status.edges);
        let Some((_, status)) = same.or_else(other) else { return Ok(()) };
        let known = KnownReach {
            reach: Reach { edges: status.edges, total_edges: status.total_edges },
            stability: status.stability.unwrap_or(1.0),
            is_same_build: same.is_some(),
        };
        if known.is_far_above(Reach { edges: edges as u64, total_edges: self.info.edges as u64 }) {
            bail!(
                "{} reaches {edges} edges with a corpus that has reached {}, so nothing was changed. It may lack \
                 its arguments, a variable, a file in its working folder, or inputs that had a secret. If it is right, give --force",
                target.file.display(),
                status.edges
            );
        }
        Ok(())
    }
}
