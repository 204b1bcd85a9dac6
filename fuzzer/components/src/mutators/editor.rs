//! The input that is being mutated, and everything else that a mutation may use.

use std::ops::Range;

use super::random::MutationRand;
use super::size_fields::SizeFields;
use super::tokens::Tokens;
use crate::comparisons::ComparisonLog;

/// A mutation. It returns `None` if it could not be applied, and the input is then unchanged.
pub(super) type Operator = fn(&mut Editor) -> Option<()>;

/// An input that never grows past a limit.
#[derive(Debug)]
pub(super) struct Buffer<'a> {
    pub bytes: &'a mut Vec<u8>,
    pub limit: usize,
    /// The fields that are kept right when the length changes.
    pub fields: &'a mut SizeFields,
}

impl Buffer<'_> {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Replaces `range` by `new`, unless that would grow the input past its limit.
    #[inline]
    pub(super) fn replace(&mut self, range: Range<usize>, new: &[u8]) -> Option<()> {
        let old_len = self.len();
        let new_len = self.len() - range.len() + new.len();
        if new_len > old_len {
            (new_len <= self.limit).then(|| self.bytes.resize(new_len, 0))?;
        }
        if new_len != old_len {
            self.bytes.copy_within(range.end..old_len, range.start + new.len());
            self.bytes.truncate(new_len);
        }
        self.bytes[range.start..][..new.len()].copy_from_slice(new);
        if new_len != old_len {
            self.fields.follow(self.bytes, range, new.len());
        }
        Some(())
    }

    /// Writes `new` at a random place. It is inserted, unless `overwrite` is set.
    #[inline]
    pub(super) fn insert_or_overwrite(
        &mut self,
        rand: &mut MutationRand,
        new: &[u8],
        overwrite: bool,
    ) -> Option<()> {
        let range = rand.place(if overwrite { new.len() } else { 0 }, self.len())?;
        self.replace(range, new)
    }
}

/// Everything that an [`Operator`] works with.
#[derive(Debug)]
pub(super) struct Editor<'a> {
    pub input: Buffer<'a>,
    pub rand: &'a mut MutationRand,
    /// Another input from the corpus.
    pub donor: &'a [u8],
    pub tokens: &'a Tokens,
    /// The CmpLog table of this input, or of a recent one.
    pub comparisons: &'a ComparisonLog,
    pub scratch: &'a mut Vec<u8>,
}

/// Returns the offset of the first `needle` in `haystack`.
///
/// Both are usually short, and then building a `memmem` searcher costs more time than it saves.
#[inline]
pub(crate) fn find(haystack: &[u8], needle: &[u8]) -> Option<usize> {
    const SHORT: usize = 1024;
    // The search looks for one byte of the needle first. Zeros are common in inputs, so it prefers any other.
    let Some((offset, &key_byte)) = needle.iter().enumerate().max_by_key(|&(_, &byte)| byte != 0) else {
        return Some(0);
    };
    if haystack.len() > SHORT {
        return memchr::memmem::find(haystack, needle);
    }
    let candidates = haystack.get(offset..(haystack.len() + offset + 1).checked_sub(needle.len())?)?;
    memchr::memchr_iter(key_byte, candidates)
        .find(|&at| haystack[at..].iter().zip(needle).all(|(a, b)| a == b))
}

/// Returns the offset of the first `needle` at or after `from`. If there is none, the search wraps around.
pub(crate) fn find_from(haystack: &[u8], needle: &[u8], from: usize) -> Option<usize> {
    let before = || find(&haystack[..(from + needle.len()).min(haystack.len())], needle);
    find(&haystack[from..], needle).map(|found| from + found).or_else(before)
}

#[cfg(test)]
mod tests {
    use libafl_bolts::rands::StdRand;

    use super::*;

    #[test]
    fn find_agrees_with_the_library() {
        let mut rand = MutationRand(StdRand::with_seed(1));
        for _ in 0..20_000 {
            let [haystack, needle] =
                [12, 5].map(|most| (0..rand.below(most)).map(|_| rand.below(3) as u8).collect::<Vec<_>>());
            assert_eq!(
                find(&haystack, &needle),
                memchr::memmem::find(&haystack, &needle),
                "{haystack:?} {needle:?}"
            );
        }
    }
}
