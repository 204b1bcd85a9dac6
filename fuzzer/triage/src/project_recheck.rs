//! Rechecks a finding of a project on every target and build that has shown it.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

use anyhow::Result;
use kraken_targets::conditions::{Conditions, Overrides};
use kraken_targets::discovery::NamedBuilds;
use kraken_workdir::{Finding, Sighting};

use crate::recheck::{RecheckResult, Rechecker};

/// Rechecks findings that may each stand for several.
#[derive(Debug)]
pub struct ProjectRechecker {
    overrides: Overrides,
    /// The builds that the user has named in the place of the recorded ones.
    named: Option<NamedBuilds>,
    /// Whether the findings may be of different targets, so that a build is only for those of its name.
    has_targets: bool,
    /// A rechecker for each folder of findings, and each build that is named for it.
    recheckers: HashMap<(PathBuf, Option<PathBuf>), Rechecker>,
}

impl ProjectRechecker {
    /// Makes a rechecker. The target in `overrides` may be a folder of builds.
    pub fn new(overrides: Overrides, has_targets: bool) -> Result<Self> {
        let named = overrides.target.as_deref().map(NamedBuilds::of).transpose()?;
        Ok(Self { overrides, named, has_targets, recheckers: HashMap::new() })
    }

    fn recheck_one(
        &mut self,
        Sighting { target, build, path }: &Sighting,
        all: &[Finding],
    ) -> Result<RecheckResult> {
        let Some(finding) = Finding::open(path) else {
            return Ok(RecheckResult::Unknown(format!("{} has gone", path.display())));
        };
        let named = match self.named.as_ref().map(|named| named.path(target, build.as_deref())) {
            Some(None) if self.has_targets => {
                return Ok(RecheckResult::Unknown(format!(
                    "it was found in {target}, of which --target has no build"
                )));
            }
            named => named.flatten().map(PathBuf::from).or_else(|| self.overrides.target.clone()),
        };
        let rechecker =
            self.recheckers.entry((path.with_file_name(""), named.clone())).or_insert_with(|| {
                // The latest run in the folder may have had another build, which is no stand-in for the finding's own.
                let latest = finding.conditions().or_else(|| finding.folder()?.conditions().ok());
                Rechecker::new(
                    latest.unwrap_or_else(Conditions::default),
                    Overrides { target: named, ..self.overrides.clone() },
                )
            });
        rechecker.recheck(&finding, all)
    }

    /// Rechecks `finding`, which is one of `all`. It is gone only if it is gone everywhere.
    pub fn recheck(&mut self, finding: &Finding, all: &[Finding]) -> Result<RecheckResult> {
        let weight = |result: &RecheckResult| match result {
            RecheckResult::Gone => 0,
            RecheckResult::Unknown(_) => 1,
            RecheckResult::Changed(_) => 2,
            RecheckResult::Present => 3,
        };
        let mut worst = RecheckResult::Gone;
        let mut done = BTreeSet::new();
        // The first sighting of each folder is on the build that made it.
        for sighting in finding.seen_in.iter().filter(|sighting| done.insert(&sighting.path)) {
            worst = std::cmp::max_by_key(self.recheck_one(sighting, all)?, worst, weight);
            if matches!(worst, RecheckResult::Present) {
                break;
            }
        }
        Ok(worst)
    }
}
