//! Estimates how likely an execution is to have each of three [outcomes](Outcomes) (Eq. 1-6).

use serde::{Deserialize, Serialize};
use statrs::function::gamma::{digamma, ln_gamma};

/// One value, such as a count or a probability, for each outcome of an execution: new, old or a collision.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcomes<T> {
    /// The execution reached coverage that was new to the whole campaign.
    pub new: T,
    /// The execution reached nothing new.
    pub old: T,
    /// The execution reached coverage that was new to its worker, but another worker had reached it first.
    pub collision: T,
}

impl<T> Outcomes<T> {
    /// Applies `f` to each of the three values.
    pub fn map<U>(self, mut f: impl FnMut(T) -> U) -> Outcomes<U> {
        Outcomes { new: f(self.new), old: f(self.old), collision: f(self.collision) }
    }

    pub(crate) fn zip_with<U, V>(self, other: Outcomes<U>, f: impl Fn(T, U) -> V) -> Outcomes<V> {
        Outcomes {
            new: f(self.new, other.new),
            old: f(self.old, other.old),
            collision: f(self.collision, other.collision),
        }
    }
}

impl Outcomes<f64> {
    pub(crate) fn sum(self) -> f64 {
        self.new + self.old + self.collision
    }
}

/// The most fixed-point steps in one fit of α.
const MAX_STEPS: usize = 20;
/// The fit stops once a step moves α by no more than this, in the L1 norm.
const TOLERANCE: f64 = 0.001;
/// The least α. An outcome that was never seen would otherwise drive its α to zero, where the digamma
/// function Ψ is undefined.
const MIN_ALPHA: f64 = 0.001;

/// A Dirichlet prior over the three outcomes, refitted to each sample it is given.
#[derive(Debug, Clone, PartialEq)]
pub struct Estimator {
    alpha: Outcomes<f64>,
}

impl Default for Estimator {
    /// The uniform prior, α = (1, 1, 1).
    fn default() -> Self {
        Self { alpha: Outcomes { new: 1.0, old: 1.0, collision: 1.0 } }
    }
}

impl Estimator {
    /// The prior's current parameters.
    pub fn alpha(&self) -> Outcomes<f64> {
        self.alpha
    }

    /// Fits α to `counts` and returns the probability of each outcome (Algorithm 1, lines 7-12).
    ///
    /// Counts are finite and not negative, and need not be whole. Every probability is positive.
    pub fn estimate(&mut self, counts: Outcomes<f64>) -> Outcomes<f64> {
        if counts.sum() >= 1.0 {
            self.fit(counts);
        }
        posterior_mean(self.alpha, counts)
    }

    fn fit(&mut self, counts: Outcomes<f64>) {
        for _ in 0..MAX_STEPS {
            let next = fixed_point_step(self.alpha, counts).map(|alpha| alpha.max(MIN_ALPHA));
            let change = next.zip_with(self.alpha, |a, b| (a - b).abs()).sum();
            self.alpha = next;
            if change <= TOLERANCE {
                break;
            }
        }
    }
}

/// Eq. 1, as a logarithm: the chance of `counts` when the outcomes have probabilities `p`.
pub fn log_multinomial(counts: Outcomes<f64>, p: Outcomes<f64>) -> f64 {
    let term = |n: f64, p: f64| if n == 0.0 { 0.0 } else { n * p.ln() - ln_gamma(n + 1.0) };
    ln_gamma(counts.sum() + 1.0) + counts.zip_with(p, term).sum()
}

/// Eq. 2, as a logarithm: the density of the prior `alpha` at the positive probabilities `p`.
pub fn log_dirichlet(p: Outcomes<f64>, alpha: Outcomes<f64>) -> f64 {
    ln_gamma(alpha.sum()) + alpha.zip_with(p, |a, p| (a - 1.0) * p.ln() - ln_gamma(a)).sum()
}

/// Eq. 3, as a logarithm: the likelihood of one sequence of executions with these `counts`.
pub fn log_likelihood(alpha: Outcomes<f64>, counts: Outcomes<f64>) -> f64 {
    let rise = |a: f64, n: f64| ln_gamma(a + n) - ln_gamma(a);
    alpha.zip_with(counts, rise).sum() - rise(alpha.sum(), counts.sum())
}

/// Eq. 4: the gradient of [`log_likelihood`] with respect to `alpha`.
pub fn gradient(alpha: Outcomes<f64>, counts: Outcomes<f64>) -> Outcomes<f64> {
    let total = digamma_rise(alpha.sum(), counts.sum());
    alpha.zip_with(counts, |a, n| digamma_rise(a, n) - total)
}

/// Eq. 5: one step towards the zero of [`gradient`], for all three parameters at once.
///
/// `counts` must not be all zero.
pub fn fixed_point_step(alpha: Outcomes<f64>, counts: Outcomes<f64>) -> Outcomes<f64> {
    let total = digamma_rise(alpha.sum(), counts.sum());
    alpha.zip_with(counts, |a, n| a * digamma_rise(a, n) / total)
}

/// Eq. 6 as printed: the posterior's mode. It is negative for an unseen outcome whose α is below 1.
pub fn posterior_mode(alpha: Outcomes<f64>, counts: Outcomes<f64>) -> Outcomes<f64> {
    normalise(alpha.zip_with(counts, |a, n| a + n - 1.0))
}

/// Eq. 6 as Kraken uses it: the posterior's mean, which is always a probability.
pub fn posterior_mean(alpha: Outcomes<f64>, counts: Outcomes<f64>) -> Outcomes<f64> {
    normalise(alpha.zip_with(counts, |a, n| a + n))
}

fn digamma_rise(from: f64, by: f64) -> f64 {
    digamma(from + by) - digamma(from)
}

fn normalise(weights: Outcomes<f64>) -> Outcomes<f64> {
    let total = weights.sum();
    weights.map(|weight| weight / total)
}
