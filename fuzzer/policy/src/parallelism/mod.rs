//! How many workers to run (Eq. 7, Algorithm 1).

mod adaptive;
mod fixed;
mod paper;

use rand::Rng;

pub use self::adaptive::Adaptive;
pub use self::fixed::Fixed;
pub use self::paper::Paper;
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

impl Observation {
    fn outcomes(&self) -> Outcomes<f64> {
        self.counts.map(|count| count as f64)
    }

    /// Executions a second, unless the window has no length or ran another count than `asked`.
    fn speed_of(&self, asked: usize) -> Option<f64> {
        let speed = self.outcomes().sum() / self.seconds;
        (self.workers == asked && self.seconds > 0.0 && self.seconds.is_finite() && speed.is_finite())
            .then_some(speed)
    }
}

/// A policy's answer to one window.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Decision {
    /// The number of workers wanted for the next window.
    pub workers: usize,
    /// Why, in plain words.
    pub reason: String,
}

/// Chooses the number of workers, between 1 and a cap. A cap of 0 counts as 1.
pub trait Parallelism {
    /// The number of workers to start with.
    fn start(&self) -> usize;

    /// Decides on the next window, given the last.
    ///
    /// A window that has no length, or ran another count than was asked for, is not used.
    fn step(&mut self, seen: &Observation, rng: &mut dyn Rng) -> Decision;
}
