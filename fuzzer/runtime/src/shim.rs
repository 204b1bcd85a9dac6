//! The Rust side of `shim/shim.h`.

use kraken_campaign::worker::{ComparisonLog, Instrumentation, RawMap, Tokens};

#[repr(C)]
enum Kind {
    Counters,
    Marks,
    Tokens,
}

#[repr(C)]
struct Range {
    start: *mut u8,
    len: usize,
}

unsafe extern "C" {
    fn kraken_ranges(kind: Kind, count: *mut usize) -> *const Range;
    fn kraken_trace_into(log: *mut ComparisonLog);
}

fn ranges(kind: Kind) -> &'static [Range] {
    let mut count = 0;
    // SAFETY: the shim returns a static array, of which it only ever fills more.
    unsafe { std::slice::from_raw_parts(kraken_ranges(kind, &raw mut count), count) }
}

fn maps(kind: Kind) -> Vec<RawMap> {
    // SAFETY: these are writable sections of the modules loaded before `main`, which stay loaded.
    ranges(kind).iter().map(|range| unsafe { RawMap::new(range.start, range.len) }).collect()
}

pub(crate) fn counters() -> Vec<RawMap> {
    maps(Kind::Counters)
}

pub(crate) fn marks() -> Vec<RawMap> {
    maps(Kind::Marks)
}

/// Decodes what `region-pass/src/GatherTokens.cpp` wrote.
fn tokens() -> Tokens {
    let mut tokens = Tokens::default();
    for range in ranges(Kind::Tokens) {
        // SAFETY: this is a constant section of a loaded module.
        let mut section = unsafe { std::slice::from_raw_parts(range.start, range.len) };
        while let [kind, low, high, rest @ ..] = section
            && let Some((token, rest)) = rest.split_at_checked(u16::from_le_bytes([*low, *high]).into())
        {
            if *kind == 0 {
                tokens.add_text(token)
            } else {
                tokens.add_compared(token)
            }
            section = rest;
        }
    }
    tokens
}

pub(crate) fn instrumentation() -> Instrumentation {
    Instrumentation { counters: counters(), marks: marks(), tokens: tokens() }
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
