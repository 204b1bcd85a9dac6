//! What a user chooses about one run of a campaign.

use std::path::PathBuf;
use std::time::Duration;

use kraken_campaign::config::modes::{Parallelism, Selection};
use kraken_campaign::config::worker_config::FocusEdge;
use kraken_os::watch::Limits;
use kraken_policy::roles::Role;
use kraken_targets::checks::Checks;
use kraken_targets::replay::Replayer;
use kraken_targets::{ReportStyle, Target};

/// The settings of one run of a campaign.
#[derive(Debug, Clone)]
pub struct Settings {
    /// What is fuzzed.
    pub target: Target,
    /// The target without the change that is being judged.
    pub base: Option<Target>,
    /// Whether the findings are judged against a base, even if that lacks this target.
    pub has_base: bool,
    /// The edges at and before that change.
    pub focus: Vec<FocusEdge>,
    /// The work folder.
    pub folder: PathBuf,
    /// The largest number of workers that may run at once.
    pub cap: usize,
    /// The run stops after this long.
    pub time: Option<Duration>,
    /// Whether that time counts only from the first execution, and not while the target initialises itself.
    pub waits_for_start: bool,
    /// The run stops after this many executions.
    pub runs: Option<u64>,
    /// The run stops after this long without a new edge or finding.
    pub plateau: Option<Duration>,
    /// Whether to stop at the first new finding.
    pub stop_on_finding: bool,
    /// How the number of workers is chosen.
    pub parallelism: Parallelism,
    /// How a worker picks its next input.
    pub selection: Selection,
    /// The roles that workers may take. There is at least one.
    pub roles: Vec<Role>,
    /// What one execution may use.
    pub limits: Limits,
    /// The checks for leaks and for large allocations.
    pub checks: Checks,
    /// The longest input. By default it is no shorter than the longest seed.
    pub max_len: Option<usize>,
    /// Whether every input but the seeds must be printable ASCII or white space.
    pub only_ascii: bool,
    /// The seed of the random choices.
    pub seed: Option<u64>,
    /// Whether the same seed must repeat the run, which needs one worker and no coordinator.
    pub is_repeatable: bool,
    /// The entries of the user's dictionaries.
    pub dictionary: Vec<Vec<u8>>,
}

impl Settings {
    /// Makes a replayer that runs the target as the workers do.
    pub fn replayer(&self) -> Replayer {
        Replayer {
            target: self.target.clone(),
            limits: self.limits,
            checks: self.checks,
            reports: ReportStyle::Raw,
        }
    }
}
