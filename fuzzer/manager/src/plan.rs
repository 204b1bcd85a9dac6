//! What a campaign is asked to do: a [`Plan`] for the whole, and a [`Job`] for each build's manager.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use kraken_campaign::config::modes::{Parallelism, Selection};
use kraken_coverage::change::Change;
use kraken_policy::roles::Role;
use kraken_targets::discovery::ProjectTarget;
use kraken_targets::spec::RunSpec;
use serde::{Deserialize, Serialize};

/// What the user has chosen about a campaign, apart from how its targets are run.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct CampaignOptions {
    /// The most workers that may run at once.
    pub cap: usize,
    /// The run stops after this long.
    pub time: Option<Duration>,
    /// The run stops after this many executions.
    pub runs: Option<u64>,
    /// A target is done after this much of its own time without a new edge or finding.
    pub plateau: Option<Duration>,
    /// Whether to stop at the first new finding.
    pub stop_on_finding: bool,
    /// How the number of workers is chosen.
    pub parallelism: Parallelism,
    /// How a worker picks its next input.
    pub selection: Selection,
    /// The roles that workers may take. There is at least one.
    pub roles: Vec<Role>,
    /// The seed of the random choices.
    pub seed: Option<u64>,
    /// The change that is being judged.
    pub change: Option<Change>,
    /// The target without that change, or a folder of such.
    pub base: Option<OsString>,
    /// The URL of the store.
    pub store: Option<String>,
    /// The longest time between two syncs.
    pub sync_interval: Duration,
    /// See `--instance-credentials`.
    pub instance_credentials: bool,
}

/// One run of a campaign. A single target is a project of one.
#[derive(Debug)]
pub struct Plan {
    /// The work folder.
    pub folder: PathBuf,
    /// The folder that the targets are from. Without it there is one target, and `folder` is that target's own.
    pub source: Option<PathBuf>,
    /// The targets, of which there is at least one.
    pub targets: Vec<ProjectTarget>,
    /// The names of the project's targets that the user has left out of this run.
    pub skipped: Vec<String>,
    /// Their limits are those of all builds together.
    pub options: CampaignOptions,
    /// The variables for a store, which no process may have in its environment.
    pub credentials: Vec<(String, String)>,
}

/// What the manager of one build is to do.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Job {
    /// The name of the target.
    pub name: String,
    /// Whether the work folder and the store have a part for each target.
    pub is_in_project: bool,
    /// The build's file.
    pub build: OsString,
    /// The build's work folder.
    pub folder: OsString,
    /// How the build is run.
    pub spec: RunSpec,
    /// Its limits are this build's own.
    pub options: CampaignOptions,
}

impl Plan {
    /// The job of the one build, if there is only one. That needs no coordinator.
    pub fn only_job(&self) -> Option<Job> {
        let [target] = &self.targets[..] else { return None };
        (self.source.is_none() && target.builds.len() == 1)
            .then(|| self.job(target, target.builds[0].path.clone(), self.folder.clone()))
    }

    /// The job for a `build` of `target`, with the limits of the whole run.
    pub(crate) fn job(&self, target: &ProjectTarget, build: PathBuf, folder: PathBuf) -> Job {
        Job {
            name: target.name.clone(),
            is_in_project: self.source.is_some(),
            build: build.into(),
            folder: folder.into(),
            spec: target.spec.clone(),
            options: self.options.clone(),
        }
    }
}
