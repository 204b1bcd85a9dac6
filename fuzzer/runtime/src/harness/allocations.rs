//! Watches the harness's allocations through the sanitizer's hooks, for leaks and for huge blocks.

use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};

use kraken_campaign::target::checks::Checks;

use super::fault::{Fault, RUNNING};
use super::sanitizer::SANITIZER;
use super::{fault, sanitizer, shim};

/// A search for leaks takes many milliseconds. A harness that has had this many in vain is filling a cache.
const MAX_SEARCHES: u32 = 1000;

/// Allocations less frees, while the harness runs.
static BALANCE: AtomicI64 = AtomicI64::new(0);
static LIMIT_MB: AtomicU64 = AtomicU64::new(0);

#[unsafe(export_name = "_ZN6fuzzer9on_mallocEv")]
extern "C" fn on_malloc(_block: *const c_void, size: usize) {
    if RUNNING.load(Relaxed) {
        BALANCE.fetch_add(1, Relaxed);
        if (1..=size as u64 >> 20).contains(&LIMIT_MB.load(Relaxed)) {
            Fault::Memory.raise(format_args!(" (malloc({size}))"));
        }
    }
}

extern "C" fn on_free(_block: *const c_void) {
    if RUNNING.load(Relaxed) {
        BALANCE.fetch_sub(1, Relaxed);
    }
}

/// How many more times a process will search for leaks.
#[derive(Debug, Default)]
pub(crate) struct LeakCheck {
    searches_left: u32,
}

fn has_kept_memory() -> bool {
    BALANCE.swap(0, Relaxed) > 0
}

impl LeakCheck {
    /// Installs the hooks. It is for once in a process.
    pub(crate) fn start(checks: Checks) -> Self {
        LIMIT_MB.store(checks.malloc_limit_mb, Relaxed);
        let is_hooked = SANITIZER.install_hooks.is_some_and(|install| install(on_malloc, on_free) != 0);
        let is_on = checks.leaks && is_hooked && SANITIZER.report_leaks.is_some();
        Self { searches_left: if is_on { MAX_SEARCHES } else { 0 } }
    }

    /// Whether the input just run has leaked, in which case LeakSanitizer has printed its report.
    #[inline]
    pub(crate) fn finds_leak(&mut self, run_again: impl FnOnce()) -> bool {
        if self.searches_left == 0 || !has_kept_memory() {
            return false;
        }
        // What is allocated on first use is not allocated twice. This run must add no leak and no coverage.
        sanitizer::call(SANITIZER.ignore_leaks);
        shim::without_counting(run_again);
        sanitizer::call(SANITIZER.heed_leaks);
        if !has_kept_memory() {
            return false;
        }
        self.searches_left -= 1;
        if self.searches_left == 0 {
            fault::tell(
                "INFO: the harness keeps memory without leaking it, so leaks are no longer looked for",
            );
        }
        SANITIZER.report_leaks.is_some_and(|report| report() != 0)
    }
}
