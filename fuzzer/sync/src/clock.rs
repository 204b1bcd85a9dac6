//! The clock by which a node times its rounds. Tests replace it by one that they advance themselves.

use std::time::{Duration, Instant};

/// A monotonic clock.
pub(crate) trait Clock: Send + Sync {
    /// Returns the present time.
    fn now(&self) -> Instant;
    /// Returns once `duration` has passed.
    fn sleep(&self, duration: Duration);
}

/// The machine's own clock.
pub(crate) struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn sleep(&self, duration: Duration) {
        std::thread::sleep(duration);
    }
}
