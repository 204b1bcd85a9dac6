//! A clock that is cheap enough to read around every execution.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// The ticks that this process has spent in [`uncounted`].
static UNCOUNTED: AtomicU64 = AtomicU64::new(0);

/// Returns a count that rises one to four times a nanosecond. Only ratios of its differences mean anything.
#[inline]
pub fn ticks() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    return std::time::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64);
}

/// Like [`ticks`], but it stands still during [`uncounted`]. Only readings of one process can be compared.
#[inline]
pub fn working_ticks() -> u64 {
    ticks().saturating_sub(UNCOUNTED.load(Relaxed))
}

/// Calls `wait`, and returns the ticks that it took. Those are left out of [`working_ticks`].
pub fn uncounted(wait: impl FnOnce()) -> u64 {
    let started = ticks();
    wait();
    let waited = ticks().saturating_sub(started);
    UNCOUNTED.fetch_add(waited, Relaxed);
    waited
}
