//! What the campaigns that a corpus comes from have recorded: how they ran the target, and what they reached.

use std::path::Path;

use anyhow::{Result, bail};
use kraken_os::text::one_line;
use kraken_policy::known_coverage::{KnownReach, Reach};
use kraken_sync::store::Access;
use kraken_targets::conditions::Conditions;
use kraken_targets::{Kind, target_file};
use kraken_workdir::Status;

use super::Measured;
use crate::args::source::Source;

/// See the [module](self).
#[derive(Debug, Default)]
pub(super) struct Recorded {
    /// The conditions of each campaign.
    conditions: Vec<Conditions>,
    /// The status of each campaign, or of each node of a store, with the name of its build.
    statuses: Vec<(String, Status)>,
}

impl Recorded {
    /// Reads those of `places` that are work folders or stores. Of a project's it takes the target called `name`.
    pub(super) fn read(name: &str, places: &[impl AsRef<Path>], access: Access) -> Self {
        let mut recorded = Self::default();
        // What cannot be read is plain inputs, or gives its error when its inputs are read.
        for source in places.iter().flat_map(|place| Source::open(place.as_ref(), access)) {
            let mut targets = source.into_targets();
            let Some(mut source) = targets.remove(name).or_else(|| targets.remove("")) else { continue };
            recorded.conditions.extend(source.conditions(Some(name.as_ref())));
            match source.nodes() {
                Some(nodes) => {
                    recorded.statuses.extend(nodes.into_iter().map(|node| (node.build, node.status)))
                }
                None => {
                    recorded.statuses.extend(source.status().map(|status| (status.build.clone(), status)))
                }
            }
        }
        recorded
    }

    /// The conditions for the target at `path`: those of a campaign on its name, or else the first that fit it.
    pub(super) fn conditions_for(&self, path: &Path) -> Conditions {
        let is_program = target_file::intended_kind(path) == Some(Kind::Program);
        let fitting = self.conditions.iter().filter(|conditions| is_program || !conditions.names_input());
        let has_other_name = |conditions: &&Conditions| !path.ends_with(conditions.target_name());
        fitting.min_by_key(has_other_name).cloned().unwrap_or_else(Conditions::none)
    }

    /// Fails if `build`, which has reached so many `edges`, lacks a campaign's variable or is far below it. A campaign on a target of another
    /// name counts only if inputs are `being_deleted`, since its corpus may simply be of little use here.
    pub(super) fn check(&self, build: &Measured, edges: usize, being_deleted: bool) -> Result<()> {
        let target = &build.replayer.target;
        let is_same = |(name, _): &&(String, Status)| *name == target.build || *name == build.id;
        let is_related =
            |(_, status): &&(String, Status)| being_deleted || target.path().ends_with(status.name());
        let present = Conditions::of(&build.replayer).own_variables();
        for (_, status) in self.statuses.iter().filter(is_same).filter(|_| being_deleted) {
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
        let same = self.statuses.iter().filter(is_same).max_by_key(|(_, status)| status.edges);
        let other = || self.statuses.iter().filter(is_related).max_by_key(|(_, status)| status.edges);
        let Some((_, status)) = same.or_else(other) else { return Ok(()) };
        let known = KnownReach {
            reach: Reach { edges: status.edges, total_edges: status.total_edges },
            stability: status.stability.unwrap_or(1.0),
            is_same_build: same.is_some(),
        };
        if known.is_far_above(Reach { edges: edges as u64, total_edges: build.info.edges as u64 }) {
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
