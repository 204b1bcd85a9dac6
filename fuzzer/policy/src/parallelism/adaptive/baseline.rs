//! Tracks the speed of the current number of workers, the noise in that speed, and the workers' use of the
//! CPUs.

use std::collections::VecDeque;

/// A shift in speed is detected by comparing the last `RECENT` windows with the windows before them.
const RECENT: usize = 3;
/// The number of windows whose speeds are kept.
const HISTORY: usize = 15;
/// The least change in log speed that counts as a shift, however little noise there is.
const MIN_SHIFT: f64 = 0.2;
/// Workers that each get at least this share of a CPU are not waiting for one another.
const BUSY_SHARE: f64 = 0.7;
/// The CPU share is taken as the median of this many windows, so that start-up and brief dips do not count.
const CPU_SHARE_WINDOWS: usize = 5;
/// The variance is a plain mean of up to this many samples, and an exponential moving average afterwards.
const NOISE_MEMORY: f64 = 20.0;

/// Statistics of the windows that ran the current number of workers. All speeds are logarithms.
#[derive(Debug, Clone)]
pub(super) struct Baseline {
    speeds: VecDeque<f64>,
    cpu_shares: VecDeque<f64>,
    variance: f64,
    variance_samples: f64,
}

impl Default for Baseline {
    /// Starts from an assumed noise of 10%, which weighs as much as one sample.
    fn default() -> Self {
        Self { speeds: VecDeque::new(), cpu_shares: VecDeque::new(), variance: 0.01, variance_samples: 1.0 }
    }
}

impl Baseline {
    pub(super) fn record(&mut self, speed: f64, cpu_share: Option<f64>) {
        if let Some(share) = cpu_share {
            push_bounded(&mut self.cpu_shares, share, CPU_SHARE_WINDOWS);
        }
        if let [.., before, middle] = *self.speeds.make_contiguous() {
            // Noise is measured as a window's distance from the mean of its two neighbours, which ignores
            // trends. Each sample is capped, so that one stalled window cannot inflate the variance.
            let residual = middle - (before + speed) / 2.0;
            let sample = (residual.powi(2) / 1.5).min(9.0 * self.variance());
            self.variance_samples = (self.variance_samples + 1.0).min(NOISE_MEMORY);
            self.variance += (sample - self.variance) / self.variance_samples;
        }
        push_bounded(&mut self.speeds, speed, HISTORY);
    }

    /// Starts a new history at `speed`. The estimate of the noise is kept, since the noise comes from the
    /// target.
    pub(super) fn restart(&mut self, speed: f64) {
        self.speeds = [speed].into();
    }

    /// Adjusts the history for a new number of workers that is faster by `gain`. Keeping the history lets a
    /// shift be detected right after the change.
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

    /// Returns the recent change in log speed, if it is too large to be noise.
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
