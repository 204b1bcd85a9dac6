//! Estimates how much coverage each number of workers loses to collisions.
//!
//! The measure is the *new share*, p_new / (p_new + p_coll). Of the inputs that are new to the worker that
//! ran them, it is the share that is also new to the campaign.

use std::collections::BTreeMap;

use crate::estimator::{Estimator, Outcomes};

/// Two numbers of workers are assumed to have the same new share. That assumption weighs as much as this many
/// new inputs.
const PRIOR_INPUTS: f64 = 4.0;

/// The outcomes of the executions under each number of workers.
///
/// Older windows weigh less: at window t, window s weighs (s / t)². The many collisions at the start of a
/// campaign are thus forgotten in seconds. Later, when new inputs are rare, the history reaches back a long
/// way.
#[derive(Debug, Clone, Default)]
pub(super) struct OutcomeHistory {
    /// The number of windows so far.
    windows: f64,
    /// For each number of workers, the sum over its windows s of the counts × s².
    weighted: BTreeMap<usize, Outcomes<f64>>,
}

/// The logarithm of a ratio, and the variance of that figure.
#[derive(Debug, Clone, Copy)]
pub(super) struct LogRatio {
    pub(super) value: f64,
    pub(super) variance: f64,
}

impl OutcomeHistory {
    pub(super) fn record(&mut self, workers: usize, counts: Outcomes<f64>) {
        self.windows += 1.0;
        let weight = self.windows.powi(2);
        let sums = self.weighted.entry(workers).or_default();
        *sums = sums.zip_with(counts, |sum, count| sum + weight * count);
    }

    /// Returns how the new share changes from `from` workers to `to`. Without any new inputs the change is 0.
    pub(super) fn share_gain(&self, from: usize, to: usize) -> LogRatio {
        let from = self.faded(from);
        let to = self.faded(to);
        let new = from.new + to.new + 1.0;
        let collision = from.collision + to.collision + 1.0;
        let pooled = new / (new + collision);
        let from = log_share(from, pooled);
        let to = log_share(to, pooled);
        LogRatio { value: to.value - from.value, variance: to.variance + from.variance }
    }

    fn faded(&self, workers: usize) -> Outcomes<f64> {
        self.weighted.get(&workers).map(|sums| sums.map(|sum| sum / self.windows.powi(2))).unwrap_or_default()
    }
}

/// Estimates the logarithm of the new share. When new inputs are few, the estimate is drawn towards `pooled`.
fn log_share(counts: Outcomes<f64>, pooled: f64) -> LogRatio {
    let inputs = counts.new + counts.collision;
    let p = Estimator::default().estimate(Outcomes {
        new: counts.new + PRIOR_INPUTS * pooled,
        old: counts.old,
        collision: counts.collision + PRIOR_INPUTS * (1.0 - pooled),
    });
    let share = p.new / (p.new + p.collision);
    LogRatio {
        value: share.ln(),
        variance: inputs * (1.0 - share) / (share * (inputs + PRIOR_INPUTS).powi(2)),
    }
}
