//! What a user chooses about a campaign.

use std::path::PathBuf;
use std::time::Duration;

pub use libafl_kraken::launcher::Limits;
pub use libafl_kraken::limits::{MAX_INPUT_LEN, MAX_WORKERS};
use serde::{Deserialize, Serialize};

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

/// One run of a campaign.
#[derive(Debug, Clone)]
pub struct Settings {
    /// The fuzz target, as an absolute path.
    pub target: PathBuf,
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
    /// The longest input. By default 1 MiB, or the longest seed.
    pub max_len: Option<usize>,
    /// With one worker, the same seed repeats a run.
    pub seed: Option<u64>,
    /// The entries of the user's dictionaries.
    pub dictionary: Vec<Vec<u8>>,
}

/// What the manager tells every worker.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Briefing<'a> {
    pub selection: Selection,
    pub limits: Limits,
    pub max_len: usize,
    pub seed: u64,
    /// No decision may read a clock.
    pub repeatable: bool,
    pub dictionary: Vec<Vec<u8>>,
    #[serde(borrow)]
    pub seeds: Vec<&'a [u8]>,
}
