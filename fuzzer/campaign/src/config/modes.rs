//! What a user chooses about a campaign.

use std::hash::{BuildHasher, RandomState};

use serde::{Deserialize, Serialize};

/// How the number of workers is chosen.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Parallelism {
    /// The annealer chooses it, within a budget for probing.
    #[default]
    Adaptive,
    /// The paper's Algorithm 1 chooses it, exactly as printed.
    Paper,
    /// It is always the largest number that is allowed.
    Fixed,
}

/// How a worker picks its next input.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Selection {
    /// The tuned ant colony picks it.
    #[default]
    Aco,
    /// The paper's ant colony picks it, exactly as printed.
    Paper,
    /// LibAFL's weighted scheduler picks it.
    Standard,
}

/// A seed for a run that was given none.
pub fn random_seed() -> u64 {
    RandomState::new().hash_one(0) % (1 << 32)
}
