//! The input being mutated, and the material that mutations draw on.

use std::ops::Range;

use libafl_bolts::rands::{Rand, StdRand};

use super::Tokens;
use crate::comparisons::ComparisonLog;

/// A mutation. `None` means that it could not apply, and that the input is as it was.
pub(super) type Operator = fn(&mut Editor) -> Option<()>;

/// Random choices.
#[derive(Debug)]
pub(super) struct Dice(pub StdRand);

impl Dice {
    /// A number below `bound`, or 0 if there is none.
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

    /// Where `width` bytes could lie among `len`.
    #[inline]
    pub(super) fn place(&mut self, width: usize, len: usize) -> Option<Range<usize>> {
        let start = self.below(len.checked_sub(width)? + 1);
        Some(start..start + width)
    }

    /// A length from 1 to `most`, usually short.
    #[inline]
    pub(super) fn length(&mut self, most: usize) -> usize {
        const SCALES: [usize; 16] = [2, 4, 4, 8, 8, 8, 16, 16, 16, 32, 32, 64, 64, 128, 512, 4096];
        let scale = SCALES[self.below(SCALES.len())];
        1 + self.below(scale.min(most))
    }

    /// A non-empty range among `len` bytes, usually short.
    #[inline]
    pub(super) fn span(&mut self, len: usize) -> Option<Range<usize>> {
        let width = self.length(len);
        self.place(width, len)
    }
}

/// An input that never grows past a limit.
#[derive(Debug)]
pub(super) struct Buffer<'a> {
    pub bytes: &'a mut Vec<u8>,
    pub limit: usize,
}

impl Buffer<'_> {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Puts `new` in place of `range`.
    #[inline]
    pub(super) fn replace(&mut self, range: Range<usize>, new: &[u8]) -> Option<()> {
        let (old_len, new_len) = (self.len(), self.len() - range.len() + new.len());
        if new_len > old_len {
            (new_len <= self.limit).then(|| self.bytes.resize(new_len, 0))?;
        }
        if new_len != old_len {
            self.bytes.copy_within(range.end..old_len, range.start + new.len());
            self.bytes.truncate(new_len);
        }
        self.bytes[range.start..][..new.len()].copy_from_slice(new);
        Some(())
    }

    /// Puts `new` at a random place, between the bytes there or over them.
    #[inline]
    pub(super) fn plant(&mut self, dice: &mut Dice, new: &[u8], overwrite: bool) -> Option<()> {
        let range = dice.place(if overwrite { new.len() } else { 0 }, self.len())?;
        self.replace(range, new)
    }
}

/// All that an [`Operator`] works with.
#[derive(Debug)]
pub(super) struct Editor<'a> {
    pub input: Buffer<'a>,
    pub dice: &'a mut Dice,
    /// Another input from the corpus.
    pub donor: &'a [u8],
    pub tokens: &'a Tokens,
    /// What the input compared before it was mutated.
    pub comparisons: &'a ComparisonLog,
    pub scratch: &'a mut Vec<u8>,
}

/// The first `needle` in `haystack` at or after `from`, or else the first before it.
pub(super) fn find_from(haystack: &[u8], needle: &[u8], from: usize) -> Option<usize> {
    let find = |part: &[u8]| match needle {
        [byte] => memchr::memchr(*byte, part),
        _ => memchr::memmem::find(part, needle),
    };
    let before = || find(&haystack[..(from + needle.len()).min(haystack.len())]);
    find(&haystack[from..]).map(|found| from + found).or_else(before)
}
