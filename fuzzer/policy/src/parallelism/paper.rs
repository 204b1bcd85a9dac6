//! The paper's annealer (Eq. 7, Algorithm 1).

use std::collections::BTreeMap;

use rand::{Rng, RngExt};

use super::{Decision, Observation, Parallelism};
use crate::estimator::{Estimator, Outcomes};

/// The simulated annealing of the paper's Algorithm 1. It starts with two workers, and adds or retires one
/// after every window.
#[derive(Debug, Clone)]
#[doc(alias("simulated annealing", "annealer"))]
pub struct Paper {
    cap: usize,
    workers: usize,
    estimators: BTreeMap<usize, Estimator>,
    /// The lowest score so far.
    lowest: f64,
    /// The highest score so far.
    highest: f64,
    /// The number of workers that scored `highest`.
    best: usize,
}

impl Paper {
    /// A policy that runs at most `cap` workers.
    pub fn new(cap: usize) -> Self {
        let cap = cap.max(1);
        // The paper's manager fuzzes too, so its "manager and one worker" are two fuzzers.
        let workers = cap.min(2);
        Self {
            cap,
            workers,
            estimators: BTreeMap::new(),
            lowest: f64::INFINITY,
            highest: f64::NEG_INFINITY,
            best: workers,
        }
    }

    /// Algorithm 1, lines 14-23: whether to add a worker after a window that scored `score`.
    fn should_add(&mut self, score: f64, rng: &mut dyn Rng) -> bool {
        self.lowest = self.lowest.min(score);
        if score >= self.highest {
            (self.highest, self.best) = (score, self.workers);
            return true;
        }
        let distance = (self.highest - score).max(score - self.lowest);
        let towards_best = rng.random::<f64>() < distance / (self.highest - self.lowest);
        towards_best == (self.workers < self.best)
    }
}

/// Eq. 7: the workers' total `speed`, raised by new inputs and lowered by collisions.
fn objective(p: Outcomes<f64>, speed: f64) -> f64 {
    (p.new + 1.0) / (p.collision + 1.0) * speed
}

impl Parallelism for Paper {
    fn start(&self) -> usize {
        self.cap.min(2)
    }

    fn step(&mut self, window: &Observation, rng: &mut dyn Rng) -> Decision {
        let Some(speed) = window.speed_of(self.workers) else {
            return Decision { workers: self.workers, reason: "waiting for a usable window".into() };
        };
        let p = self.estimators.entry(self.workers).or_default().estimate(window.outcomes());
        let score = objective(p, speed);
        let next =
            if self.should_add(score, rng) { self.workers.saturating_add(1) } else { self.workers - 1 };
        let reason = format!(
            "scored {score:.0} with {}; the best is {:.0} with {}",
            self.workers, self.highest, self.best
        );
        self.workers = next.clamp(1, self.cap);
        Decision { workers: self.workers, reason }
    }

    fn set_cap(&mut self, cap: usize) -> usize {
        self.cap = cap;
        self.workers = self.workers.min(cap);
        self.workers
    }
}
