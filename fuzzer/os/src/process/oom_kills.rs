//! Tells a kill by the kernel's OOM killer from any other SIGKILL.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

/// A kill is remembered for between one and two of these periods.
const PERIOD: Duration = Duration::from_secs(2);

/// See [`OomKills::add_own`].
static OWN_KILLS: AtomicU64 = AtomicU64::new(0);

/// Tells whether the kernel has just killed a process for lack of memory, on the machine or in a cgroup.
///
/// The kernel's count rises a while before the victim has ended, so the last two readings are kept.
#[derive(Debug)]
pub struct OomKills {
    older_count: u64,
    newer_count: u64,
    last_read: Instant,
}

fn read_count() -> u64 {
    let counts = std::fs::read_to_string("/proc/vmstat").unwrap_or_default();
    counts.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()).unwrap_or(0)
        + OWN_KILLS.load(SeqCst)
}

impl OomKills {
    /// Counts from now on.
    pub fn from_now() -> Self {
        let count = read_count();
        Self { older_count: count, newer_count: count, last_read: Instant::now() }
    }

    /// Counts a kill that this process is about to make in the kernel's place.
    pub fn add_own() {
        OWN_KILLS.fetch_add(1, SeqCst);
    }

    /// Forgets the kills of more than a few seconds ago. Call it often.
    pub fn forget_old(&mut self) {
        if self.last_read.elapsed() >= PERIOD {
            *self = Self { older_count: self.newer_count, ..Self::from_now() };
        }
    }

    /// Returns whether there has been a kill, and forgets it.
    pub fn take(&mut self) -> bool {
        std::mem::replace(self, Self::from_now()).older_count < self.older_count
    }
}
