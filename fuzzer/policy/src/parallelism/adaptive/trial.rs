//! A trial compares the current number of workers with a candidate number, in alternating windows.

use super::history::LogRatio;

/// The largest gain in log speed that one sample counts for. It limits the effect of a stalled window.
const MAX_SAMPLE_GAIN: f64 = 1.0;

/// A trial in progress. Its windows run the current number of workers, the candidate, the current number, and
/// so on.
///
/// Each window of the candidate gives one sample of its gain. The window is compared with the mean of its two
/// neighbours, which cancels any steady trend.
#[derive(Debug, Clone)]
pub(super) struct Trial {
    pub(super) candidate: usize,
    /// Whether the CPU shares suggest that the candidate will lose. It then needs stronger evidence to win.
    doubtful: bool,
    /// The log speed of the latest window with the current number of workers.
    before: f64,
    /// The candidate's log speed, until the window after it has been measured.
    pending: Option<f64>,
    samples: u32,
    total_gain: f64,
}

/// How the candidate compares with the current number of workers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum TrialResult {
    Better,
    Worse,
    /// The difference was still within the noise after the last sample.
    Tied,
}

impl Trial {
    /// Starts a trial after a window in which the current number of workers ran at log speed `before`.
    pub(super) fn new(candidate: usize, before: f64, doubtful: bool) -> Self {
        Self { candidate, doubtful, before, pending: None, samples: 0, total_gain: 0.0 }
    }

    pub(super) fn is_candidates_turn(&self) -> bool {
        self.pending.is_none()
    }

    /// Records the log speed of the trial's next window.
    pub(super) fn record(&mut self, speed: f64) {
        let Some(candidate_speed) = self.pending.take() else {
            self.pending = Some(speed);
            return;
        };
        let gain = candidate_speed - (self.before + speed) / 2.0;
        self.total_gain += gain.clamp(-MAX_SAMPLE_GAIN, MAX_SAMPLE_GAIN);
        self.samples += 1;
        self.before = speed;
    }

    /// The candidate's mean gain in log speed. There must be at least one sample.
    pub(super) fn speed_gain(&self) -> f64 {
        self.total_gain / f64::from(self.samples)
    }

    /// The candidate's gain in the objective, which is speed × new share. `share` is its gain in the new
    /// share, and `noise` is the variance of one window's log speed.
    pub(super) fn gain(&self, share: LogRatio, noise: f64) -> LogRatio {
        // Neighbouring samples share a window, so the sum of k samples has 2k - 0.5 times the variance of a
        // window, and not 1.5k.
        let samples = f64::from(self.samples);
        LogRatio {
            value: self.speed_gain() + share.value,
            variance: noise * (2.0 * samples - 0.5) / samples.powi(2) + share.variance,
        }
    }

    /// Returns the trial's result, or `None` if it needs another sample. A candidate that seems to lose is
    /// dropped sooner than one that seems to win is accepted, since only a losing trial wastes work.
    pub(super) fn result(&self, gain: LogRatio) -> Option<TrialResult> {
        let standard_errors = gain.value / gain.variance.sqrt();
        if self.doubtful {
            match self.samples {
                3.. if standard_errors > 3.0 => Some(TrialResult::Better),
                12 if standard_errors > 1.5 => Some(TrialResult::Better),
                ..12 if standard_errors > 0.0 => None,
                _ => Some(TrialResult::Worse),
            }
        } else {
            match self.samples {
                _ if standard_errors > 2.0 => Some(TrialResult::Better),
                _ if standard_errors < -1.0 => Some(TrialResult::Worse),
                ..4 => None,
                _ => Some(TrialResult::Tied),
            }
        }
    }

    /// The work that a losing candidate wasted, in windows. A doubtful trial is charged at least what one
    /// window would lose under linear scaling, so that lucky noise does not allow further trials.
    pub(super) fn cost(&self, current: usize, gain: f64) -> f64 {
        let least = if self.doubtful { 1.0 - self.candidate as f64 / current as f64 } else { 0.0 };
        least.max(f64::from(self.samples) * (1.0 - gain.exp()))
    }
}
