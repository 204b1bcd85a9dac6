//! Limits the work that is lost to trying other counts.

/// The share of all work that trials in one direction may lose.
const INCOME: f64 = 0.015;
/// The same for trials that are expected to lose.
const DOUBTFUL_INCOME: f64 = 0.003;
/// The most that can be saved up: the price of one window with half the workers.
const MAX_SAVINGS: f64 = 0.5;

/// An account in units of one window's work.
///
/// An ordinary trial runs on credit, so the first comes at once and the next when the debt is paid.
/// A doubtful one is saved up for, so a short campaign never pays for any.
#[derive(Debug, Clone, Default)]
pub(super) struct Budget {
    balance: f64,
}

impl Budget {
    /// Adds one window's income.
    pub(super) fn earn(&mut self, doubtful: bool) {
        let income = if doubtful { DOUBTFUL_INCOME } else { INCOME };
        self.balance = (self.balance + income).min(MAX_SAVINGS);
    }

    pub(super) fn allows_trial(&self, doubtful: bool) -> bool {
        self.balance >= if doubtful { MAX_SAVINGS } else { 0.0 }
    }

    pub(super) fn spend(&mut self, windows: f64) {
        self.balance -= windows;
    }

    pub(super) fn forgive_debt(&mut self) {
        self.balance = self.balance.max(0.0);
    }
}
