//! What a user chooses about a campaign.

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::time::Duration;

pub use libafl_kraken::launcher::supervisor::watchdog::Limits;
pub use libafl_kraken::limits::{MAX_INPUT_LEN, MAX_WORKERS};
use serde::{Deserialize, Serialize};

use crate::target::Target;

/// How the number of workers is chosen.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Parallelism {
    /// By annealing, within a budget for probing.
    Adaptive,
    /// By Algorithm 1 as printed.
    Paper,
    /// Always the cap.
    Fixed,
}

/// How a worker picks its next input.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Selection {
    /// By the tuned ant colony.
    Aco,
    /// By the ant colony as printed.
    Paper,
    /// By LibAFL's weighted scheduler.
    Standard,
}

/// What is looked for inside a harness's process. Both need a sanitizer that replaces `malloc`.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Checks {
    /// Memory that an input leaks.
    pub leaks: bool,
    /// A single allocation of this many MiB or more; 0 for none.
    pub malloc_limit_mb: u64,
}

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

/// A seed for a run that was given none.
pub fn random_seed() -> u64 {
    RandomState::new().hash_one(0) % (1 << 32)
}
