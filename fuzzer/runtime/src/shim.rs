//! The Rust side of `shim/shim.h`.

use std::ffi::{CStr, c_int};

use kraken_campaign::worker::{LateMap, tokens_in};
use libafl_kraken::comparisons::ComparisonLog;
use libafl_kraken::coverage::RawMap;
use libafl_kraken::mutators::Tokens;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub(crate) enum Kind {
    Counters,
    Marks,
    Tokens,
}

/// A section of a module. Modules stay loaded: kraken-cc links libraries so.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct Range {
    pub start: *mut u8,
    pub len: usize,
}

unsafe extern "C" {
    static mut kraken_range_total: usize;
    fn kraken_ranges(kind: Kind, count: *mut usize) -> *const Range;
    fn kraken_trace_into(log: *mut ComparisonLog);
    #[link_name = "kraken_extra_counters"]
    pub(crate) safe fn extra_counters() -> Range;
    #[link_name = "kraken_print_stack"]
    pub(crate) safe fn print_stack(descriptor: c_int);
    safe fn kraken_trace_crashes();
    safe fn __kraken_loop(limit: u32) -> c_int;
}

/// In a child of the fork server: hands over the coverage, and waits for the next input.
pub(crate) fn await_input() -> bool {
    __kraken_loop(u32::MAX) != 0
}

/// Prints the stack of each fatal signal that the target does not handle itself.
pub(crate) fn trace_crashes() {
    kraken_trace_crashes();
}

pub(crate) fn ranges(kind: Kind) -> &'static [Range] {
    let mut count = 0;
    // SAFETY: the shim returns a static array, of which it only ever fills more.
    unsafe { std::slice::from_raw_parts(kraken_ranges(kind, &raw mut count), count) }
}

impl Range {
    fn map(&self) -> RawMap {
        // SAFETY: counters and marks are writable, and stay loaded.
        unsafe { RawMap::new(self.start, self.len) }
    }

    fn bytes(&self) -> &[u8] {
        // SAFETY: the section stays loaded, and the target is not running.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }

    /// The path of its module.
    fn module(&self) -> Vec<u8> {
        // SAFETY: zeros are a valid description, and on success the loader has put a C string in it.
        unsafe {
            let mut module = std::mem::zeroed::<libc::Dl_info>();
            let is_known =
                libc::dladdr(self.start.cast(), &raw mut module) != 0 && !module.dli_fname.is_null();
            if is_known { CStr::from_ptr(module.dli_fname).to_bytes().into() } else { Vec::new() }
        }
    }
}

pub(crate) fn maps(kind: Kind) -> Vec<RawMap> {
    ranges(kind).iter().map(Range::map).collect()
}

pub(crate) fn tokens() -> Tokens {
    tokens_in(ranges(Kind::Tokens).iter().map(Range::bytes))
}

pub(crate) fn clear_counters() {
    for range in ranges(Kind::Counters) {
        // SAFETY: the counters are writable, and the target is not running.
        unsafe { range.start.write_bytes(0, range.len) };
    }
}

/// Runs `execute`, and puts the counters back as they were.
pub(crate) fn without_counting(execute: impl FnOnce()) {
    let counters = ranges(Kind::Counters);
    let saved: Vec<Vec<u8>> = counters.iter().map(|range| range.bytes().into()).collect();
    execute();
    for (range, saved) in counters.iter().zip(saved) {
        // SAFETY: as in `clear_counters`, and the lengths are the same.
        unsafe { range.start.copy_from_nonoverlapping(saved.as_ptr(), range.len) };
    }
}

/// Runs `execute` with the comparison hooks writing to `log`.
pub(crate) fn tracing<T>(log: &mut ComparisonLog, execute: impl FnOnce() -> T) -> T {
    // SAFETY: the log is borrowed for as long as the hooks have its address.
    unsafe { kraken_trace_into(log) };
    let result = execute();
    // SAFETY: null switches the hooks off.
    unsafe { kraken_trace_into(std::ptr::null_mut()) };
    result
}

/// Keeps up with the libraries that the target loads.
#[derive(Debug)]
pub(crate) struct Libraries {
    /// The ranges of counters and of marks that are known.
    known: [usize; 2],
    total: usize,
}

impl Libraries {
    /// Takes those loaded so far as known.
    pub(crate) fn loaded() -> Self {
        Self { known: [Kind::Counters, Kind::Marks].map(|kind| ranges(kind).len()), total: 0 }
    }

    #[inline]
    pub(crate) fn next_map(&mut self) -> Option<LateMap> {
        // SAFETY: it is one aligned word, which only ever rises.
        let total = unsafe { (&raw const kraken_range_total).read_volatile() };
        if total == self.total {
            return None;
        }
        for (kind, known) in [Kind::Counters, Kind::Marks].into_iter().zip(&mut self.known) {
            if let Some(range) = ranges(kind).get(*known) {
                *known += 1;
                return Some(LateMap {
                    name: range.module(),
                    is_marks: kind == Kind::Marks,
                    map: range.map(),
                });
            }
        }
        self.total = total;
        None
    }
}
