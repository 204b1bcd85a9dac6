//! How likely an execution is to be new, old or a collision (Eq. 1-6).

use serde::{Deserialize, Serialize};

/// One value for each outcome of an execution.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcomes<T> {
    /// It reached something new to the whole campaign.
    pub new: T,
    /// It reached nothing new.
    pub old: T,
    /// It reached something new to its own worker only.
    pub collision: T,
}
