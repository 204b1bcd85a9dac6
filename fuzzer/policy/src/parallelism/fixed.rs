//! The baseline that never adapts.

use rand::Rng;

use super::{Decision, Observation, Parallelism};

/// Always runs as many workers as the cap allows.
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
}
