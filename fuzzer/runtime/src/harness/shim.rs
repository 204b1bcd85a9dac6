//! What only the engine needs of `shim/shim.h`.

use std::ffi::{CStr, c_char, c_int};

use kraken_campaign::worker::LateMap;
use libafl_kraken::shim::{Range, Section, ranges};

unsafe extern "C" {
    static mut kraken_range_total: usize;
    static mut kraken_has_printed_traceback: bool;
    #[link_name = "kraken_extra_counters"]
    pub(crate) safe fn extra_counters() -> Range;
    #[link_name = "kraken_print_stack"]
    pub(crate) safe fn print_stack(descriptor: c_int);
    #[link_name = "kraken_begin_stack_depth"]
    pub(super) safe fn begin_stack_depth();
    #[link_name = "kraken_stack_depth"]
    pub(super) safe fn stack_depth() -> usize;
    #[link_name = "kraken_print_interpreter_stack"]
    pub(super) safe fn print_interpreter_stack();
    #[link_name = "kraken_keep_stderr"]
    pub(crate) safe fn keep_stderr();
    #[link_name = "kraken_report_descriptor"]
    pub(super) safe fn report_descriptor() -> c_int;
    #[link_name = "kraken_end_child"]
    pub(super) safe fn end_child();
    #[link_name = "kraken_collect_children"]
    pub(super) safe fn collect_children();
    safe fn kraken_prepare_for_children();
    safe fn kraken_watch_children();
    safe fn kraken_restore_stderr();
    safe fn kraken_trace_crashes();
    safe fn kraken_trace_go();
    safe fn kraken_module_at(address: usize) -> Module;
    safe fn __kraken_loop(limit: u32) -> c_int;
}

/// Whether an interpreter has printed the exception that ends the process. The native stack then has only the engine.
pub(super) fn has_printed_traceback() -> bool {
    // SAFETY: only the thread that is now ending the process sets it.
    unsafe { kraken_has_printed_traceback }
}

/// In a child of the fork server: hands over the coverage, and waits for the next input.
pub(crate) fn await_input() -> bool {
    __kraken_loop(u32::MAX) != 0
}

/// Prints the stack of each fatal signal that the target does not handle itself, and makes the target's children count.
pub(crate) fn trace_crashes() {
    kraken_prepare_for_children();
    kraken_watch_children();
    kraken_restore_stderr();
    kraken_trace_crashes();
    kraken_trace_go();
}

/// Mirrors `struct kraken_module`.
#[repr(C)]
struct Module {
    base: usize,
    path: *const c_char,
}

/// The path of the module that `range` is in.
fn module_of(range: &Range) -> Vec<u8> {
    // SAFETY: the shim returns a C string, which lasts since the module is never unloaded.
    unsafe { CStr::from_ptr(kraken_module_at(range.start().addr()).path) }.to_bytes().into()
}

/// The distance of `address` from the start of its module, or 0 if it is in none.
pub(super) fn offset_in_module(address: usize) -> usize {
    let module = kraken_module_at(address);
    // SAFETY: as in `module_of`.
    if unsafe { CStr::from_ptr(module.path) } == c"unknown" { 0 } else { address - module.base }
}

pub(crate) fn clear_counters() {
    for range in ranges(Section::Counters) {
        // SAFETY: the counters are writable, and the target is not running.
        unsafe { range.start().write_bytes(0, range.size()) };
    }
}

/// Runs `execute`, and puts the counters back as they were.
pub(crate) fn without_counting(execute: impl FnOnce()) {
    let counters = ranges(Section::Counters);
    let saved: Vec<Vec<u8>> = counters.iter().map(|range| range.bytes().into()).collect();
    execute();
    for (range, saved) in counters.iter().zip(saved) {
        // SAFETY: as in `clear_counters`, and the lengths are the same.
        unsafe { range.start().copy_from_nonoverlapping(saved.as_ptr(), range.size()) };
    }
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
        Self { known: [Section::Counters, Section::Marks].map(|kind| ranges(kind).len()), total: 0 }
    }

    #[inline]
    pub(crate) fn next_map(&mut self) -> Option<LateMap> {
        // SAFETY: it is one aligned word, which only ever rises.
        let total = unsafe { (&raw const kraken_range_total).read_volatile() };
        if total == self.total {
            return None;
        }
        for (kind, known) in [Section::Counters, Section::Marks].into_iter().zip(&mut self.known) {
            if let Some(range) = ranges(kind).get(*known) {
                // Atheris has a range for each import, in no module and in any order. Their lengths tell most apart.
                let path = module_of(range);
                let is_alike = |other: &&Range| other.size() == range.size() && module_of(other) == path;
                let name = LateMap::name(&path, ranges(kind)[..*known].iter().filter(is_alike).count());
                *known += 1;
                return Some(LateMap { name, section: kind, map: range.map() });
            }
        }
        self.total = total;
        None
    }
}
