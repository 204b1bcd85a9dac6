//! Cuts a campaign into the windows that a parallelism policy decides on.

use std::time::{Duration, Instant};

use kraken_policy::estimator::Outcomes;
use kraken_policy::parallelism::Observation;

use super::events::Totals;

const MIN_LENGTH: Duration = Duration::from_secs(1);
/// A slow target's window is drawn out until each worker has this many executions, up to `MAX_LENGTH`.
const MIN_EXECUTIONS: u64 = 20;
const MAX_LENGTH: Duration = Duration::from_secs(30);
/// The manager looks far more often than this, unless it was suspended.
const MAX_GAP: Duration = Duration::from_secs(1);

/// A window that has begun.
#[derive(Debug)]
pub(super) struct Window {
    workers: usize,
    opened: Instant,
    looked: Instant,
    totals: Totals,
    cpu: Duration,
}

impl Window {
    pub(super) fn open(now: Instant, workers: usize, totals: Totals, cpu: Duration) -> Self {
        Self { workers, opened: now, looked: now, totals, cpu }
    }

    /// The window, unless the campaign has been suspended since the last call.
    pub(super) fn unbroken(self, now: Instant) -> Option<Self> {
        (now - self.looked < MAX_GAP).then_some(Self { looked: now, ..self })
    }

    /// What happened in the window, once it is long enough.
    pub(super) fn observation(&self, totals: Totals, cpu: impl FnOnce() -> Duration) -> Option<Observation> {
        let (length, executions) =
            (self.looked - self.opened, totals.executions.saturating_sub(self.totals.executions));
        if length < MIN_LENGTH || length < MAX_LENGTH && executions < MIN_EXECUTIONS * self.workers as u64 {
            return None;
        }
        let (new, collision) = (totals.new - self.totals.new, totals.collisions - self.totals.collisions);
        Some(Observation {
            workers: self.workers,
            seconds: length.as_secs_f64(),
            counts: Outcomes { new, collision, old: executions.saturating_sub(new + collision) },
            cpu_share: cpu()
                .checked_sub(self.cpu)
                .map(|cpu| cpu.div_duration_f64(length) / self.workers as f64),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(tenths: u32, totals: Totals) -> Option<Observation> {
        let start = Instant::now();
        let mut window =
            Window::open(start, 2, Totals { executions: 50, new: 1, ..Totals::default() }, Duration::ZERO);
        for tenth in 1..=tenths {
            window = window.unbroken(start + Duration::from_millis(100) * tenth).unwrap();
        }
        window.observation(totals, || Duration::from_secs(1))
    }

    #[test]
    fn a_window_holds_only_what_happened_in_it() {
        let totals = Totals { executions: 150, new: 4, collisions: 2, ..Totals::default() };
        assert_eq!(after(9, totals), None);
        let counts = Outcomes { new: 3, old: 95, collision: 2 };
        assert_eq!(
            after(10, totals),
            Some(Observation { workers: 2, seconds: 1.0, counts, cpu_share: Some(0.5) })
        );
    }

    #[test]
    fn a_slow_target_gets_a_longer_window() {
        let totals = Totals { executions: 60, new: 1, ..Totals::default() };
        assert!(after(299, totals).is_none() && after(300, totals).is_some());
    }

    #[test]
    fn a_suspension_spoils_the_window() {
        let start = Instant::now();
        assert!(
            Window::open(start, 1, Totals::default(), Duration::ZERO).unbroken(start + 5 * MAX_GAP).is_none()
        );
    }
}
