//! The Rust side of `fuzzer/runtime/shim/shim.h`.
//!
//! Every function here is inlined or generic, so a program that calls none of them needs no shim.

use crate::comparisons::ComparisonLog;
use crate::coverage::RawMap;

/// What a [`Range`] holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub enum Section {
    /// Edge counters.
    Counters,
    /// Region marks.
    Marks,
    /// Constant strings.
    Tokens,
}

/// A section of a module. Modules stay loaded: kraken-cc links libraries so.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub struct Range {
    start: *mut u8,
    len: usize,
}

unsafe extern "C" {
    fn kraken_ranges(section: Section, count: *mut usize) -> *const Range;
    fn kraken_trace_into(log: *mut ComparisonLog);
}

impl Range {
    /// Its first byte.
    pub fn start(&self) -> *mut u8 {
        self.start
    }

    /// Its length.
    pub fn size(&self) -> usize {
        self.len
    }

    /// Counters or marks as a map.
    pub fn map(&self) -> RawMap {
        // SAFETY: counters and marks are writable, and stay loaded.
        unsafe { RawMap::new(self.start, self.len) }
    }

    /// Its contents.
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the section stays loaded, and the target is not running.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }
}

/// One for each module, in the order of their loading.
#[inline]
pub fn ranges(section: Section) -> &'static [Range] {
    let mut count = 0;
    // SAFETY: the shim returns a static array, of which it only ever fills more.
    unsafe { std::slice::from_raw_parts(kraken_ranges(section, &raw mut count), count) }
}

/// Runs `execute` with the comparison hooks writing to `log`.
pub fn tracing<T>(log: &mut ComparisonLog, execute: impl FnOnce() -> T) -> T {
    struct Tracing;
    impl Drop for Tracing {
        #[inline]
        fn drop(&mut self) {
            // SAFETY: null switches the hooks off.
            unsafe { kraken_trace_into(std::ptr::null_mut()) };
        }
    }
    // SAFETY: the log is borrowed for as long as the hooks have its address.
    unsafe { kraken_trace_into(log) };
    let _tracing = Tracing;
    execute()
}
