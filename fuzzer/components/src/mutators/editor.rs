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
    /// What the input, or a recent one, compared.
    pub comparisons: &'a ComparisonLog,
    pub scratch: &'a mut Vec<u8>,
}

/// The first `needle` in `haystack`. Both are mostly short, and then a searcher costs more to build than
/// it saves.
#[inline]
pub(crate) fn find(haystack: &[u8], needle: &[u8]) -> Option<usize> {
    const SHORT: usize = 1024;
    // Zeros are common in inputs, so any other byte makes a better guide.
    let Some((offset, &guide)) = needle.iter().enumerate().max_by_key(|&(_, &byte)| byte != 0) else {
        return Some(0);
    };
    if haystack.len() > SHORT {
        return memchr::memmem::find(haystack, needle);
    }
    let candidates = haystack.get(offset..(haystack.len() + offset + 1).checked_sub(needle.len())?)?;
    memchr::memchr_iter(guide, candidates).find(|&at| haystack[at..].iter().zip(needle).all(|(a, b)| a == b))
}

/// The first `needle` in `haystack` at or after `from`, or else the first before it.
pub(super) fn find_from(haystack: &[u8], needle: &[u8], from: usize) -> Option<usize> {
    let before = || find(&haystack[..(from + needle.len()).min(haystack.len())], needle);
    find(&haystack[from..], needle).map(|found| from + found).or_else(before)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn find_agrees_with_the_library() {
        let mut dice = Dice(StdRand::with_seed(1));
        for _ in 0..20_000 {
            let [haystack, needle] =
                [12, 5].map(|most| (0..dice.below(most)).map(|_| dice.below(3) as u8).collect::<Vec<_>>());
            assert_eq!(
                find(&haystack, &needle),
                memchr::memmem::find(&haystack, &needle),
                "{haystack:?} {needle:?}"
            );
        }
    }
}
