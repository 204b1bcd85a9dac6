//! How the current number of workers behaves: its speed, the noise in it, and its use of the CPUs.

use std::collections::VecDeque;

/// A shift is a difference between the last `RECENT` windows and the rest of the last `HISTORY`.
const RECENT: usize = 3;
const HISTORY: usize = 15;
/// The least shift in log speed that counts, however quiet the target.
const MIN_SHIFT: f64 = 0.25;
/// Workers with at least this share of a CPU each are not waiting for one another.
const BUSY_SHARE: f64 = 0.7;

/// The plain mean of the first `memory` samples, and an exponential one afterwards.
#[derive(Debug, Clone)]
struct MovingMean {
    value: f64,
    samples: f64,
    memory: f64,
}

impl MovingMean {
    fn add(&mut self, sample: f64) {
        self.samples = (self.samples + 1.0).min(self.memory);
        self.value += (sample - self.value) / self.samples;
    }
}

/// Statistics of the windows that ran the current count. Speeds are logarithms.
#[derive(Debug, Clone)]
pub(super) struct Baseline {
    speeds: VecDeque<f64>,
    variance: MovingMean,
    cpu_share: MovingMean,
}

impl Default for Baseline {
    /// Presumes 10% noise, by one sample's worth.
    fn default() -> Self {
        Self {
            speeds: VecDeque::new(),
            variance: MovingMean { value: 0.01, samples: 1.0, memory: 20.0 },
            cpu_share: MovingMean { value: 0.0, samples: 0.0, memory: 6.0 },
        }
    }
}

impl Baseline {
    pub(super) fn record(&mut self, speed: f64, cpu_share: Option<f64>) {
        if let Some(share) = cpu_share.filter(|share| share.is_finite()) {
            self.cpu_share.add(share.clamp(0.0, 1.0));
        }
        if let [.., before, middle] = *self.speeds.make_contiguous() {
            // The distance from the neighbours' mean ignores trends; the limit tames lone stalls.
            let residual = middle - (before + speed) / 2.0;
            self.variance.add((residual.powi(2) / 1.5).min(16.0 * self.variance()));
        }
        if self.speeds.len() == HISTORY {
            self.speeds.pop_front();
        }
        self.speeds.push_back(speed);
    }

    /// Starts a new history at `speed`. The noise is the target's own, so its estimate stays.
    pub(super) fn restart(&mut self, speed: f64) {
        self.speeds = [speed].into();
    }

    /// The variance of one window's speed.
    pub(super) fn variance(&self) -> f64 {
        self.variance.value.max(1e-4)
    }

    /// Whether each worker is known to get about a whole CPU.
    pub(super) fn busy(&self) -> bool {
        self.cpu_share.value >= BUSY_SHARE
    }

    /// The recent change in speed, if it is more than noise.
    pub(super) fn shift(&self) -> Option<f64> {
        let earlier = self.speeds.len().checked_sub(RECENT).filter(|&earlier| earlier >= RECENT)?;
        let shift = self.speeds.range(earlier..).sum::<f64>() / RECENT as f64
            - self.speeds.range(..earlier).sum::<f64>() / earlier as f64;
        (shift.abs() > MIN_SHIFT.max(2.5 * self.variance().sqrt())).then_some(shift)
    }
}
