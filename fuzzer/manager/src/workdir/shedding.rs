//! `WORK/shedding.json`: which files of the corpus Kraken wrote, and which of those the last run had no use for.
//!
//! A file is deleted once two whole runs in a row have had no use for it. A user's own file never is.

use std::collections::BTreeSet;
use std::fs;

use kraken_policy::roles::Role;
use serde::{Deserialize, Serialize};

use super::WorkDir;

const FILE: &str = "shedding.json";
/// A run that covers less than this part of the best share so far may have a broken target, and judges nothing.
const MIN_COVERAGE: f64 = 0.9;

/// What one run says about the files of the corpus.
#[derive(Debug, Default)]
pub(crate) struct CorpusUse {
    /// The target, its sanitizers and its arguments.
    pub target: String,
    /// The files that the run added.
    pub added: BTreeSet<String>,
    /// The files that it kept, or that failed.
    pub needed: BTreeSet<String>,
    /// The share of the edges that it reached. It is `None` if the run did not get through the corpus.
    pub coverage: Option<f64>,
    /// The roles that may have kept inputs for their scores.
    pub scoring_roles: Vec<Role>,
    /// The roles that were allowed, and did not get to see which files hold their best scores.
    pub unfinished_roles: Vec<Role>,
}

/// The content of the file.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Shedding {
    target: String,
    best_coverage: f64,
    /// The files that runs of this target have added, since another target last used the folder.
    own: BTreeSet<String>,
    unused: BTreeSet<String>,
    /// The roles whose holders may be among those files. The status has them too, but it may be lost.
    scoring_roles: BTreeSet<String>,
}

impl Shedding {
    pub(crate) fn read(folder: &WorkDir) -> Self {
        serde_json::from_slice(&fs::read(folder.root.join(FILE)).unwrap_or_default()).unwrap_or_default()
    }

    /// Writes the file. An error is ignored, since it only keeps files for longer.
    pub(crate) fn save(&self, folder: &WorkDir) {
        _ = serde_json::to_vec(self).map(|json| folder.write(&folder.root.join(FILE), &json));
    }

    /// Takes in a run, and returns the files to delete. `exists` says whether a file is still there.
    pub(crate) fn update(&mut self, run: CorpusUse, exists: impl Fn(&str) -> bool) -> BTreeSet<String> {
        if self.target != run.target {
            *self = Self { target: run.target, ..Self::default() };
        }
        self.own.extend(run.added);
        self.own.retain(|name| exists(name));
        self.scoring_roles.extend(run.scoring_roles.iter().map(|role| role.name().into()));
        let knows_holders = !run.unfinished_roles.iter().any(|role| self.scoring_roles.contains(role.name()));
        let Some(coverage) =
            run.coverage.filter(|&coverage| knows_holders && coverage >= MIN_COVERAGE * self.best_coverage)
        else {
            return BTreeSet::new();
        };
        self.best_coverage = self.best_coverage.max(coverage);
        let unused = &self.own - &run.needed;
        let shed = &unused & &self.unused;
        self.own = &self.own - &shed;
        self.unused = &unused - &shed;
        shed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_file_goes_after_two_sound_runs_of_one_target_without_it() {
        let names = |letters: &str| letters.chars().map(String::from).collect::<BTreeSet<_>>();
        let mut shedding = Shedding::default();
        for (target, added, needed, coverage, expected) in [
            ("t", "abcd", "abcdu", Some(0.5), ""),
            ("t", "", "ad", Some(0.5), ""),
            ("t", "", "", None, ""),
            ("t", "", "", Some(0.1), ""),
            ("t", "", "ac", Some(0.5), "b"),
            ("other", "e", "e", Some(0.5), ""),
            ("t", "", "", Some(0.5), ""),
            ("t", "", "", Some(0.5), ""),
        ] {
            let run = CorpusUse {
                target: target.into(),
                added: names(added),
                needed: names(needed),
                coverage,
                ..CorpusUse::default()
            };
            assert_eq!(shedding.update(run, |_| true), names(expected));
        }
    }

    #[test]
    fn no_file_goes_until_each_role_that_ever_kept_one_has_looked_for_its_holders() {
        let mut shedding = Shedding::default();
        for (scoring_roles, unfinished_roles, expected) in [
            (vec![Role::Limits], vec![Role::Limits], 0),
            (vec![], vec![Role::Limits], 0),
            (vec![], vec![Role::Limits], 0),
            (vec![], vec![Role::Comparisons], 0),
            (vec![], vec![Role::Comparisons], 1),
        ] {
            let added = ["holder".into()].into();
            let run = CorpusUse {
                added,
                coverage: Some(0.5),
                scoring_roles,
                unfinished_roles,
                ..CorpusUse::default()
            };
            assert_eq!(shedding.update(run, |_| true).len(), expected);
        }
    }
}
