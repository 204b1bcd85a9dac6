//! What a client measures as it speaks to a store: its traffic, and the store's clock.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::time::SystemTime;

/// The measurements of one client.
#[derive(Debug, Default)]
pub(crate) struct Counters {
    /// The requests that were made, without the repeats of one that failed.
    pub requests: AtomicU64,
    /// The bytes of the objects that were written.
    pub bytes_sent: AtomicU64,
    /// The bytes of the objects and listings that were read.
    pub bytes_received: AtomicU64,
    /// The seconds by which the store's clock is ahead of this machine's.
    clock_offset: AtomicI64,
}

fn unix_seconds(time: SystemTime) -> i64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |time| time.as_secs() as i64)
}

impl Counters {
    /// Records that the store's clock shows `now`.
    pub(super) fn set_store_time(&self, now: SystemTime) {
        self.clock_offset.store(unix_seconds(now) - unix_seconds(SystemTime::now()), Relaxed);
    }

    /// Returns what the store's clock shows, in Unix seconds.
    pub(super) fn store_time(&self) -> i64 {
        unix_seconds(SystemTime::now()) + self.clock_offset.load(Relaxed)
    }
}
