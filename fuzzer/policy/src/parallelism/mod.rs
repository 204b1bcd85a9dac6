//! Policies that choose how many workers to run (Eq. 7, Algorithm 1).
//!
//! The manager divides a campaign into *windows* of a second or more. After each window it gives the policy
//! an [`Observation`], and gets a [`Decision`].

mod adaptive;
mod fixed;
mod paper;

use rand::Rng;

pub use self::adaptive::Adaptive;
pub use self::fixed::Fixed;
pub use self::paper::Paper;
use crate::estimator::Outcomes;

/// The measurements of one window, which is a period in which the number of workers did not change.
#[derive(Debug, Clone, Copy, PartialEq)]
#[doc(alias("window"))]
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

    /// The executions per second, or `None` if the window has no length or did not run `asked` workers.
    fn speed_of(&self, asked: usize) -> Option<f64> {
        let speed = self.outcomes().sum() / self.seconds;
        (self.workers == asked && self.seconds > 0.0 && self.seconds.is_finite() && speed.is_finite())
            .then_some(speed)
    }
}

/// The number of workers that a policy has chosen after a window, and its reason.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Decision {
    /// The number of workers wanted for the next window.
    pub workers: usize,
    /// The reason for the choice, in plain words.
    pub reason: String,
}

/// A policy that chooses the number of workers, between 1 and a cap. A cap of 0 counts as 1.
#[doc(alias("policy"))]
pub trait Parallelism {
    /// The number of workers to start with.
    fn start(&self) -> usize;

    /// Chooses the number of workers for the next window, given the measurements of the last one.
    ///
    /// A window is ignored if it has no length, or if it did not run the number of workers that was asked
    /// for.
    fn step(&mut self, window: &Observation, rng: &mut dyn Rng) -> Decision;

    /// Changes the cap, which is at least 1, and returns the number of workers for the next window.
    #[doc(hidden)]
    fn set_cap(&mut self, cap: usize) -> usize {
        self.start().min(cap)
    }
}
