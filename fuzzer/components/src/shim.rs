//! Bindings to the shim, the C code that `kraken-cc` links into a target: see `fuzzer/runtime/shim/shim.h`.
//!
//! Every function here is inlined or generic, so a program that calls none of them needs no shim.

use crate::comparisons::ComparisonLog;
use crate::coverage::RawMap;

/// The kind of ELF section that a [`Range`] covers.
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

/// The memory of one section of one module. It stays valid, because `kraken-cc` links libraries so that they
/// are never unloaded.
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
    /// The address of the section's first byte.
    pub fn start(&self) -> *mut u8 {
        self.start
    }

    /// The section's length in bytes.
    pub fn size(&self) -> usize {
        self.len
    }

    /// A section of counters or marks, as a map for an observer.
    pub fn map(&self) -> RawMap {
        // SAFETY: counters and marks are writable, and stay loaded.
        unsafe { RawMap::new(self.start, self.len) }
    }

    /// The section's contents.
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the section stays loaded, and the target is not running.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }
}

/// Returns each module's `section`, in the order in which the modules were loaded.
#[inline]
pub fn ranges(section: Section) -> &'static [Range] {
    let mut count = 0;
    // SAFETY: the shim returns a static array, and only ever appends to it.
    unsafe { std::slice::from_raw_parts(kraken_ranges(section, &raw mut count), count) }
}

/// Runs `execute` with the CmpLog hooks writing to `log`.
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
