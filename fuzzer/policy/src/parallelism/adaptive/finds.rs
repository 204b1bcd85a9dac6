//! The share of finds that are new to the campaign, for each number of workers.

use std::collections::BTreeMap;

use crate::estimator::{Estimator, Outcomes};

/// A count is presumed to collide like the one it is compared with, by this many finds' worth.
const PRIOR_FINDS: f64 = 4.0;

/// The outcomes seen under each worker count.
///
/// At window `now`, window `then` weighs (then / now)². The burst of collisions at a campaign's start
/// is thus gone in seconds, while later, when finds are rare, the memory reaches back a long way.
#[derive(Debug, Clone, Default)]
pub(super) struct Finds {
    now: f64,
    /// Sums of counts × then².
    weighted: BTreeMap<usize, Outcomes<f64>>,
}

/// The logarithm of a ratio, and the variance of that figure.
#[derive(Debug, Clone, Copy)]
pub(super) struct LogRatio {
    pub(super) value: f64,
    pub(super) variance: f64,
}

impl Finds {
    pub(super) fn record(&mut self, workers: usize, counts: Outcomes<f64>) {
        self.now += 1.0;
        let weight = self.now.powi(2);
        let sums = self.weighted.entry(workers).or_default();
        *sums = sums.zip_with(counts, |sum, count| sum + weight * count);
    }

    /// How p_new / (p_new + p_coll) changes from `from` workers to `to`. Without finds, it does not.
    pub(super) fn share_gain(&self, from: usize, to: usize) -> LogRatio {
        let (from, to) = (self.faded(from), self.faded(to));
        let (new, collision) = (from.new + to.new + 1.0, from.collision + to.collision + 1.0);
        let pooled = new / (new + collision);
        let (from, to) = (log_share(from, pooled), log_share(to, pooled));
        LogRatio { value: to.value - from.value, variance: to.variance + from.variance }
    }

    fn faded(&self, workers: usize) -> Outcomes<f64> {
        self.weighted.get(&workers).map(|sums| sums.map(|sum| sum / self.now.powi(2))).unwrap_or_default()
    }
}

/// ln(p_new / (p_new + p_coll)) by the estimator, drawn towards `pooled` when finds are few.
fn log_share(counts: Outcomes<f64>, pooled: f64) -> LogRatio {
    let finds = counts.new + counts.collision;
    let p = Estimator::default().estimate(Outcomes {
        new: counts.new + PRIOR_FINDS * pooled,
        old: counts.old,
        collision: counts.collision + PRIOR_FINDS * (1.0 - pooled),
    });
    let share = p.new / (p.new + p.collision);
    LogRatio { value: share.ln(), variance: finds * (1.0 - share) / (share * (finds + PRIOR_FINDS).powi(2)) }
}
