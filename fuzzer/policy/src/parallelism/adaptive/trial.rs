//! A side-by-side comparison of the current number of workers with a rival.

use super::finds::LogRatio;

/// The most that one round counts for, in log speed, which limits the sway of a stalled window.
const MAX_ROUND_GAIN: f64 = 1.0;

/// Windows run current, rival, current, rival, current, and so on. Each rival window is a round,
/// measured against the mean of its two neighbours, which cancels any steady trend.
#[derive(Debug, Clone)]
pub(super) struct Trial {
    pub(super) rival: usize,
    /// The CPU shares speak against the rival, so it needs stronger evidence.
    doubtful: bool,
    /// The current count's latest speed.
    before: f64,
    /// The rival's speed, while the window after it is still to come.
    pending: Option<f64>,
    rounds: u32,
    total_gain: f64,
}

/// What the rounds so far say of the rival.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Better,
    Worse,
    /// Too close to call after the last round.
    Tied,
}

impl Trial {
    /// Begins after a window in which the current count ran at log speed `before`.
    pub(super) fn new(rival: usize, before: f64, doubtful: bool) -> Self {
        Self { rival, doubtful, before, pending: None, rounds: 0, total_gain: 0.0 }
    }

    pub(super) fn is_rivals_turn(&self) -> bool {
        self.pending.is_none()
    }

    /// Takes the log speed of the window whose turn it was.
    pub(super) fn record(&mut self, speed: f64) {
        let Some(rival_speed) = self.pending.take() else {
            self.pending = Some(speed);
            return;
        };
        let gain = rival_speed - (self.before + speed) / 2.0;
        self.total_gain += gain.clamp(-MAX_ROUND_GAIN, MAX_ROUND_GAIN);
        self.rounds += 1;
        self.before = speed;
    }

    /// The rival's mean gain in log speed. At least one round must be complete.
    pub(super) fn speed_gain(&self) -> f64 {
        self.total_gain / f64::from(self.rounds)
    }

    /// The rival's gain in the objective, speed × share, when a window's speed has variance `noise`.
    pub(super) fn gain(&self, share: LogRatio, noise: f64) -> LogRatio {
        // Neighbouring rounds share a window, hence 2k - 0.5 rather than 1.5k.
        let rounds = f64::from(self.rounds);
        LogRatio {
            value: self.speed_gain() + share.value,
            variance: noise * (2.0 * rounds - 0.5) / rounds.powi(2) + share.variance,
        }
    }

    /// `None` asks for another round. A trial that seems to lose ends sooner than one that seems to
    /// win, since only the first costs anything.
    pub(super) fn verdict(&self, gain: LogRatio) -> Option<Verdict> {
        let errors = gain.value / gain.variance.sqrt();
        if self.doubtful {
            match self.rounds {
                3.. if errors > 3.0 => Some(Verdict::Better),
                12 if errors > 1.5 => Some(Verdict::Better),
                ..12 if errors > 0.0 => None,
                _ => Some(Verdict::Worse),
            }
        } else {
            match self.rounds {
                _ if errors > 2.0 => Some(Verdict::Better),
                _ if errors < -1.0 => Some(Verdict::Worse),
                ..4 => None,
                _ => Some(Verdict::Tied),
            }
        }
    }

    /// The windows' worth of work that a losing rival cost. A doubtful one is charged at least one
    /// round of linear scaling, so that lucky noise does not buy further trials.
    pub(super) fn cost(&self, current: usize, gain: f64) -> f64 {
        let least = if self.doubtful { 1.0 - self.rival as f64 / current as f64 } else { 0.0 };
        least.max(f64::from(self.rounds) * (1.0 - gain.exp()))
    }
}
