//! Limits how much fuzzing is lost to trials of other numbers of workers.

/// The share of all work that the trials in one direction may lose.
const ALLOWED_LOSS: f64 = 0.015;
/// The share of all work that trials may lose if they are expected to lose.
const ALLOWED_DOUBTFUL_LOSS: f64 = 0.003;
/// The highest balance. It equals the work lost in one window with half the workers.
const MAX_BALANCE: f64 = 0.5;

/// The work that trials may still lose, in units of one window's work.
///
/// An ordinary trial may start whenever the balance is not negative, so the first one starts at once. A
/// doubtful trial, which is one that is expected to lose, needs the highest balance. A short campaign
/// therefore never runs one.
#[derive(Debug, Clone, Default)]
pub(super) struct TrialAllowance {
    balance: f64,
}

impl TrialAllowance {
    /// Raises the balance by one window's allowance.
    pub(super) fn add_window(&mut self, doubtful: bool) {
        let allowed = if doubtful { ALLOWED_DOUBTFUL_LOSS } else { ALLOWED_LOSS };
        self.balance = (self.balance + allowed).min(MAX_BALANCE);
    }

    pub(super) fn allows_trial(&self, doubtful: bool) -> bool {
        self.balance >= if doubtful { MAX_BALANCE } else { 0.0 }
    }

    pub(super) fn spend(&mut self, windows: f64) {
        self.balance -= windows;
    }

    pub(super) fn clear_deficit(&mut self) {
        self.balance = self.balance.max(0.0);
    }
}
