//! What a user chooses about a campaign.

use std::hash::{BuildHasher, RandomState};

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

/// A seed for a run that was given none.
pub fn random_seed() -> u64 {
    RandomState::new().hash_one(0) % (1 << 32)
}
