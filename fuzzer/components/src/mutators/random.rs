//! The random choices that mutations make.

use std::ops::Range;

use libafl_bolts::rands::{Rand, StdRand};

/// A random number generator with the draws that mutations need.
#[derive(Debug)]
pub(super) struct MutationRand(pub StdRand);

impl MutationRand {
    /// Returns a number below `bound`, or 0 if `bound` is 0.
    #[inline]
    pub(super) fn below(&mut self, bound: usize) -> usize {
        self.0.below_or_zero(bound)
    }

    #[inline]
    pub(super) fn one_in(&mut self, chances: usize) -> bool {
        self.below(chances) == 0
    }

    #[inline]
    pub(super) fn pick<'a, T>(&mut self, items: &'a [T]) -> Option<&'a T> {
        items.get(self.below(items.len()))
    }

    /// Returns a random range of `width` bytes within `len` bytes, if it fits.
    #[inline]
    pub(super) fn place(&mut self, width: usize, len: usize) -> Option<Range<usize>> {
        let start = self.below(len.checked_sub(width)? + 1);
        Some(start..start + width)
    }

    /// Returns a length from 1 to `most`, usually a short one.
    #[inline]
    pub(super) fn length(&mut self, most: usize) -> usize {
        const SCALES: [usize; 16] = [2, 4, 4, 8, 8, 8, 16, 16, 16, 32, 32, 64, 64, 128, 512, 4096];
        let scale = SCALES[self.below(SCALES.len())];
        1 + self.below(scale.min(most))
    }

    /// Returns a non-empty range within `len` bytes, usually a short one.
    #[inline]
    pub(super) fn span(&mut self, len: usize) -> Option<Range<usize>> {
        let width = self.length(len);
        self.place(width, len)
    }
}
