//! What a user chooses about one run of a campaign.

use std::path::PathBuf;
use std::time::Duration;

use kraken_campaign::config::modes::{Parallelism, Selection};
use kraken_campaign::target::Target;
use kraken_campaign::target::checks::Checks;
use libafl_kraken::launcher::supervisor::watchdog::Limits;

/// One run of a campaign.
#[derive(Debug, Clone)]
pub struct Settings {
    /// What is fuzzed.
    pub target: Target,
    /// The work folder.
    pub folder: PathBuf,
    /// The most workers.
    pub cap: usize,
    /// When to stop.
    pub time: Option<Duration>,
    /// The most executions.
    pub runs: Option<u64>,
    /// Whether to stop at the first new finding.
    pub stop_on_finding: bool,
    /// See [`Parallelism`].
    pub parallelism: Parallelism,
    /// See [`Selection`].
    pub selection: Selection,
    /// What one execution may use.
    pub limits: Limits,
    /// See [`Checks`].
    pub checks: Checks,
    /// The longest input. By default it is no shorter than the longest seed.
    pub max_len: Option<usize>,
    /// Whether every input but the seeds must be printable ASCII or white space.
    pub only_ascii: bool,
    /// With one worker, the same seed repeats a run.
    pub seed: Option<u64>,
    /// The entries of the user's dictionaries.
    pub dictionary: Vec<Vec<u8>>,
}
