//! Annotations that tell Kraken what counts as progress. They do nothing unless `kraken cargo` builds the code.
//!
//! ```
//! let depth: usize = 3;
//! kraken_annotations::maximize(depth as u64);
//! ```

#![no_std]

/// Keeps the input that makes `value` the largest.
#[inline]
#[track_caller]
pub fn maximize(value: u64) {
    annotate(0, value);
}

/// Keeps the input that makes `value` the smallest.
#[inline]
#[track_caller]
pub fn minimize(value: u64) {
    annotate(1, value);
}

/// Keeps an input for each different `value`.
#[inline]
#[track_caller]
pub fn state(value: u64) {
    annotate(2, value);
}

/// The numbers of the annotations are those of `include/kraken.h`.
#[cfg(kraken)]
#[inline]
#[track_caller]
fn annotate(annotation: u32, value: u64) {
    unsafe extern "C" {
        safe fn __kraken_annotate(annotation: u32, site: u32, value: u64);
    }
    let caller = core::panic::Location::caller();
    let parts = [caller.file().len() as u32, caller.line(), caller.column()];
    __kraken_annotate(
        annotation,
        parts.into_iter().fold(0, |site, part| site.wrapping_mul(65599).wrapping_add(part)),
        value,
    );
}

#[cfg(not(kraken))]
#[inline]
fn annotate(_annotation: u32, _value: u64) {}
