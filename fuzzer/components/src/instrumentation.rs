//! The maps, tokens and comparisons of the code in this process that `kraken-cc` has compiled.
//!
//! A program that calls any of these must be linked with the object that `kraken-cc --kraken-print=shim` names.
//! Libraries that are loaded after a call are not in its result.

// All is inlined, so that no other program needs the shim's symbols.

use crate::coverage::RawMap;
use crate::mutators::{Tokens, tokens_in};
use crate::shim::{Range, Section, ranges};

/// Each module's edge counters, for an [`EdgeObserver`](crate::coverage::EdgeObserver).
#[inline]
pub fn counters() -> Vec<RawMap> {
    ranges(Section::Counters).iter().map(Range::map).collect()
}

/// Each module's region marks, for a [`RegionObserver`](crate::coverage::RegionObserver).
#[inline]
pub fn marks() -> Vec<RawMap> {
    ranges(Section::Marks).iter().map(Range::map).collect()
}

/// The code's constant strings, for a [`MutationStage`](crate::stages::MutationStage).
#[inline]
pub fn tokens() -> Tokens {
    tokens_in(ranges(Section::Tokens).iter().map(Range::bytes))
}
