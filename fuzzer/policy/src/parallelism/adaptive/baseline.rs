//! How the current number of workers behaves: its speed, the noise in it, and its use of the CPUs.

use std::collections::VecDeque;

/// A shift is a difference between the last `RECENT` windows and the rest of the last `HISTORY`.
const RECENT: usize = 3;
const HISTORY: usize = 15;
/// The least shift in log speed that counts, however quiet the target.
const MIN_SHIFT: f64 = 0.2;
/// Workers with at least this share of a CPU each are not waiting for one another.
const BUSY_SHARE: f64 = 0.7;
/// The CPU share is the median of this many windows, so that start-up and brief dips do not count.
const SHARES: usize = 5;
/// The noise is a plain mean of up to this many samples, and an exponential one afterwards.
const NOISE_MEMORY: f64 = 20.0;

/// Statistics of the windows that ran the current count. Speeds are logarithms.
#[derive(Debug, Clone)]
pub(super) struct Baseline {
    speeds: VecDeque<f64>,
    cpu_shares: VecDeque<f64>,
    variance: f64,
    variance_samples: f64,
}

impl Default for Baseline {
    /// Presumes 10% noise, by one sample's worth.
    fn default() -> Self {
        Self { speeds: VecDeque::new(), cpu_shares: VecDeque::new(), variance: 0.01, variance_samples: 1.0 }
    }
}

impl Baseline {
    pub(super) fn record(&mut self, speed: f64, cpu_share: Option<f64>) {
        if let Some(share) = cpu_share {
            push_bounded(&mut self.cpu_shares, share, SHARES);
        }
        if let [.., before, middle] = *self.speeds.make_contiguous() {
            // The distance from the neighbours' mean ignores trends; the limit tames lone stalls.
            let residual = middle - (before + speed) / 2.0;
            let sample = (residual.powi(2) / 1.5).min(9.0 * self.variance());
            self.variance_samples = (self.variance_samples + 1.0).min(NOISE_MEMORY);
            self.variance += (sample - self.variance) / self.variance_samples;
        }
        push_bounded(&mut self.speeds, speed, HISTORY);
    }

    /// Starts a new history at `speed`. The noise is the target's own, so its estimate stays.
    pub(super) fn restart(&mut self, speed: f64) {
        self.speeds = [speed].into();
    }

    /// Carries the history over to a count that is faster by `gain`, so that no shift goes unseen.
    pub(super) fn rebase(&mut self, gain: f64) {
        self.speeds.iter_mut().for_each(|speed| *speed += gain);
    }

    /// The variance of one window's speed.
    pub(super) fn variance(&self) -> f64 {
        self.variance.max(1e-4)
    }

    /// Whether each worker is known to get about a whole CPU.
    pub(super) fn busy(&self) -> bool {
        let busy = self.cpu_shares.iter().filter(|&&share| share >= BUSY_SHARE).count();
        busy > 0 && 2 * busy >= self.cpu_shares.len()
    }

    /// The recent change in speed, if it is more than noise.
    pub(super) fn shift(&self) -> Option<f64> {
        let earlier = self.speeds.len().checked_sub(RECENT).filter(|&earlier| earlier >= RECENT)?;
        let shift = self.speeds.range(earlier..).sum::<f64>() / RECENT as f64
            - self.speeds.range(..earlier).sum::<f64>() / earlier as f64;
        (shift.abs() > MIN_SHIFT.max(2.5 * self.variance().sqrt())).then_some(shift)
    }
}

fn push_bounded(queue: &mut VecDeque<f64>, value: f64, limit: usize) {
    if queue.len() == limit {
        queue.pop_front();
    }
    queue.push_back(value);
}
