//! The maps, tokens and comparisons of the code in this process that `kraken-cc` has compiled.
//!
//! A program that calls any of these functions must be linked with the shim, which is the object file that
//! `kraken-cc --kraken-print=shim` names. A result does not cover libraries that are loaded after the call.

// Every function is inlined, so that a program which calls none of them links without the shim.

use crate::coverage::RawMap;
use crate::mutators::{Tokens, tokens_in};
use crate::shim::{Range, Section, ranges};

/// Each module's inline 8-bit edge counters, for an [`EdgeObserver`](crate::coverage::EdgeObserver).
#[inline]
pub fn counters() -> Vec<RawMap> {
    ranges(Section::Counters).iter().map(Range::map).collect()
}

/// Each module's region marks, for a [`RegionObserver`](crate::coverage::RegionObserver).
#[inline]
pub fn marks() -> Vec<RawMap> {
    ranges(Section::Marks).iter().map(Range::map).collect()
}

/// The code's constant strings as an automatic dictionary, for a
/// [`MutationStage`](crate::stages::MutationStage).
#[inline]
#[doc(alias("autotokens", "autodict"))]
pub fn tokens() -> Tokens {
    tokens_in(ranges(Section::Tokens).iter().map(Range::bytes))
}
