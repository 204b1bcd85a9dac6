//! The size and offset fields of an input, which are kept right when bytes are inserted or deleted.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::encoding::Encoding;

/// An integer in an input that grows and shrinks with a span of it. An offset is the size of the span before its target.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SizeField {
    /// The integer's offset.
    pub at: usize,
    pub encoding: Encoding,
    pub span: Range<usize>,
}

impl SizeField {
    pub(crate) fn place(&self) -> Range<usize> {
        self.at..self.at + self.encoding.width
    }

    /// Follows an edit that has replaced the range `old` of `input` by `new_len` bytes. Returns `None` if the field no
    /// longer means anything.
    fn follow(&mut self, input: &mut [u8], old: &Range<usize>, new_len: usize) -> Option<()> {
        let moved = |offset: usize| offset + new_len - old.len();
        if old.end <= self.at {
            self.at = moved(self.at);
        } else if old.start < self.place().end {
            return None;
        }
        if self.span.start <= old.start && old.end <= self.span.end {
            self.span.end = moved(self.span.end);
            let bytes = input.get_mut(self.place())?;
            let value =
                self.encoding.read(bytes).checked_add(new_len as u64)?.checked_sub(old.len() as u64)?;
            self.encoding.holds(value).then(|| bytes.copy_from_slice(&self.encoding.write(value)))?;
        } else if old.end <= self.span.start {
            self.span = moved(self.span.start)..moved(self.span.end);
        } else if old.start < self.span.end {
            return None;
        }
        Some(())
    }
}

/// Test case metadata: the size fields that are known of an input.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct SizeFields(pub Vec<SizeField>);

libafl_bolts::impl_serdeany!(SizeFields);

impl SizeFields {
    /// Follows an edit that has replaced the range `old` of `input` by `new_len` bytes.
    #[inline]
    pub(crate) fn follow(&mut self, input: &mut [u8], old: Range<usize>, new_len: usize) {
        self.0.retain_mut(|field| field.follow(input, &old, new_len).is_some());
    }

    /// Replaces the range `old` of `input` by so many `zeros`, and follows that.
    pub(crate) fn resize(&mut self, input: &mut Vec<u8>, old: Range<usize>, zeros: usize) {
        input.splice(old.clone(), std::iter::repeat_n(0, zeros));
        self.follow(input, old, zeros);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_updates_the_fields_whose_spans_hold_it_and_drops_those_that_it_cuts() {
        let field = |at, span| SizeField { at, encoding: Encoding { width: 1, big_endian: false }, span };
        type Case = (Range<usize>, usize, &'static [u8], &'static [usize]);
        let cases: [Case; 7] = [
            (4..4, 2, b"<\x06\x04a\0\0bc>", &[1, 2]),
            (3..4, 0, b"<\x03\x01bc>", &[1, 2]),
            (6..6, 1, b"<\x05\x02abc\0>", &[1, 2]),
            (0..1, 0, b"\x04\x02abc>", &[0, 1]),
            (6..7, 0, b"<\x04\x02abc", &[1, 2]),
            (4..6, 0, b"<\x02\x02a>", &[1]),
            (2..3, 0, b"<\x03abc>", &[1]),
        ];
        for (old, zeros, expected, offsets) in cases {
            let mut input = b"<\x04\x02abc>".to_vec();
            let mut fields = SizeFields(vec![field(1, 2..6), field(2, 3..5)]);
            fields.resize(&mut input, old, zeros);
            assert_eq!(input, expected);
            assert!(fields.0.iter().map(|field| field.at).eq(offsets.iter().copied()));
        }
    }
}
