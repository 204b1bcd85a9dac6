//! The policy that never changes the number of workers.

use rand::Rng;

use super::{Decision, Observation, Parallelism};

/// A policy that always runs the same number of workers, as LibAFL's own launcher does.
#[derive(Debug, Clone)]
pub struct Fixed {
    workers: usize,
}

impl Fixed {
    /// A policy that runs `cap` workers.
    pub fn new(cap: usize) -> Self {
        Self { workers: cap.max(1) }
    }
}

impl Parallelism for Fixed {
    fn start(&self) -> usize {
        self.workers
    }

    fn step(&mut self, _: &Observation, _: &mut dyn Rng) -> Decision {
        Decision { workers: self.workers, reason: "the count is fixed".into() }
    }

    fn set_cap(&mut self, cap: usize) -> usize {
        self.workers = cap;
        cap
    }
}
