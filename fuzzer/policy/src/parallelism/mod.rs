//! How many workers to run (Eq. 7, Algorithm 1).

use rand::Rng;

use crate::estimator::Outcomes;

/// What a campaign did in one window, during which the number of workers did not change.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Observation {
    /// The number of workers that ran.
    pub workers: usize,
    /// The window's length.
    pub seconds: f64,
    /// The executions of all workers together, by outcome.
    pub counts: Outcomes<u64>,
    /// The workers' CPU time divided by `workers × seconds`, where it is known.
    pub cpu_share: Option<f64>,
}

/// A policy's answer to one window.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Decision {
    /// The number of workers wanted for the next window.
    pub workers: usize,
    /// Why, in plain words.
    pub reason: String,
}

/// Chooses the number of workers, between 1 and a cap.
pub trait Parallelism {
    /// The number of workers to start with.
    fn start(&self) -> usize;

    /// Decides on the next window, given the last.
    fn step(&mut self, seen: &Observation, rng: &mut dyn Rng) -> Decision;
}
