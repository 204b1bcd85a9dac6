//! The distributions that the simulated machines draw from.

use std::f64::consts::TAU;

use kraken_policy::estimator::Outcomes;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

/// A seeded source of noise.
pub(crate) struct Random(StdRng);

impl Random {
    pub(crate) fn new(seed: u64) -> Self {
        Self(StdRng::seed_from_u64(seed))
    }

    /// Draws uniformly from (0, 1].
    pub(crate) fn uniform(&mut self) -> f64 {
        1.0 - self.0.random::<f64>()
    }

    /// Draws from a normal distribution around 0, by the Box-Muller transform.
    pub(crate) fn normal(&mut self, deviation: f64) -> f64 {
        deviation * (-2.0 * self.uniform().ln()).sqrt() * (TAU * self.uniform()).cos()
    }

    /// Splits `executions` into outcomes, given the expected numbers of new inputs and of collisions.
    pub(crate) fn outcomes(&mut self, executions: f64, new: f64, collisions: f64) -> Outcomes<u64> {
        let new = self.poisson(new);
        let collision = self.poisson(collisions);
        Outcomes { new, collision, old: (executions.round() as u64).saturating_sub(new + collision) }
    }

    /// Draws from a Poisson distribution. A large `mean` uses the normal approximation.
    fn poisson(&mut self, mean: f64) -> u64 {
        if mean > 50.0 {
            return (mean + self.normal(mean.sqrt())).round() as u64;
        }
        let mut count = 0;
        let mut product = self.uniform();
        while product > (-mean).exp() {
            count += 1;
            product *= self.uniform();
        }
        count
    }
}
