//! Input-to-state replacement, as in Redqueen: finds one operand of a CmpLog entry in the input, and writes
//! the other operand there.

use super::editor::{Editor, find_from};
use super::encoding::{Encoding, Pattern, signed};
use crate::comparisons::{BytesComparison, IntegerComparison};

/// Replacing `old` by `new` in the input may satisfy a comparison.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Replacement {
    pub old: Pattern,
    pub new: Pattern,
}

/// Returns a replacement for each way in which an input could encode `old`: binary from widest to narrowest,
/// and then decimal. Each encodes `new` in the same way.
pub(crate) fn of_integers(old: u64, new: u64, width: u8) -> impl Iterator<Item = Replacement> {
    let full = usize::from(width).clamp(1, 8);
    let fits = move |value: u64, width: usize| {
        let narrowed = signed(value, width);
        width == full || value >> (8 * width) == 0 || narrowed == signed(value, full)
    };
    let widths = [8, 4, 3, 2, 1]
        .into_iter()
        .filter(move |&width| width <= full && fits(old, width) && fits(new, width));
    let encodings = widths.flat_map(|width| [false, true].map(|big_endian| Encoding { width, big_endian }));
    let binary = encodings.filter(|encoding| encoding.width > 1 || !encoding.big_endian);
    let decimal = (full > 1).then_some(()).into_iter().map(move |()| Replacement {
        old: Pattern::decimal(signed(old, full)),
        new: Pattern::decimal(signed(new, full)),
    });
    binary
        .map(move |encoding| Replacement { old: encoding.write(old), new: encoding.write(new) })
        .chain(decimal)
}

/// Returns the replacements of operand `side` by the other operand. If C strings were compared, there is a
/// second one that ends in a NUL.
pub(crate) fn of_bytes(comparison: &BytesComparison, side: usize) -> impl Iterator<Item = Replacement> {
    let old = Pattern::new(comparison.operand(side));
    let new = Pattern::new(comparison.operand(1 - side));
    let terminated = (comparison.terminated != 0).then_some(new.with_nul());
    [new].into_iter().chain(terminated).map(move |new| Replacement { old, new })
}

/// Returns the (old, new) pairs to try for a comparison. A constant is never `old`, since it cannot have come
/// from the input.
pub(crate) fn directions(comparison: &IntegerComparison) -> impl Iterator<Item = (u64, u64)> {
    let IntegerComparison { wanted, actual, constant, .. } = *comparison;
    [(actual, wanted), (wanted, actual)].into_iter().take(if constant != 0 { 1 } else { 2 })
}

fn apply(Editor { input, rand, .. }: &mut Editor, Replacement { old, new }: Replacement) -> Option<()> {
    let at = find_from(input.bytes, &old, rand.below(input.len()))?;
    input.replace(at..at + old.len(), &new)
}

pub(super) fn replace_integer(editor: &mut Editor) -> Option<()> {
    let comparison = editor.rand.pick(editor.comparisons.integers())?;
    let (old, mut new) = directions(comparison).take(1 + editor.rand.below(2)).last()?;
    if editor.rand.one_in(4) {
        new = new.wrapping_add(if editor.rand.one_in(2) { 1 } else { u64::MAX });
    }
    let skipped = if editor.rand.one_in(2) { 0 } else { editor.rand.below(4) };
    of_integers(old, new, comparison.width).skip(skipped).find_map(|replacement| apply(editor, replacement))
}

pub(super) fn replace_bytes(editor: &mut Editor) -> Option<()> {
    let comparison = editor.rand.pick(editor.comparisons.bytes())?;
    let first = editor.rand.below(2);
    let variants = 1 + editor.rand.below(2);
    let sides = [first, 1 - first].map(|side| of_bytes(comparison, side).take(variants).last());
    let applied = sides.into_iter().flatten().find_map(|replacement| apply(editor, replacement));
    applied.or_else(|| write_anywhere(editor, &sides[0]?.new))
}

/// Now and then writes `operand` over a random place. The target may have masked, decoded or changed the case of the input
/// before it compared that, and then neither operand occurs in it.
fn write_anywhere(Editor { input, rand, .. }: &mut Editor, operand: &[u8]) -> Option<()> {
    rand.one_in(4).then_some(())?;
    let at = rand.below(input.len());
    input.replace(at..input.len().min(at + operand.len()), operand)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(old: u64, new: u64, width: u8) -> Vec<(Vec<u8>, Vec<u8>)> {
        of_integers(old, new, width)
            .map(|replacement| (replacement.old.to_vec(), replacement.new.to_vec()))
            .collect()
    }

    #[test]
    fn an_integer_is_tried_in_each_width_that_holds_both_sides() {
        let expected: [(&[u8], &[u8]); 7] = [
            (&[7, 0, 0, 0], &[2, 1, 0, 0]),
            (&[0, 0, 0, 7], &[0, 0, 1, 2]),
            (&[7, 0, 0], &[2, 1, 0]),
            (&[0, 0, 7], &[0, 1, 2]),
            (&[7, 0], &[2, 1]),
            (&[0, 7], &[1, 2]),
            (b"7", b"258"),
        ];
        assert_eq!(pairs(7, 258, 4), expected.map(|(old, new)| (old.to_vec(), new.to_vec())));
    }

    #[test]
    fn a_sign_extended_byte_is_found_as_a_byte() {
        assert!(pairs(0xffff_fffe, 5, 4).contains(&(vec![0xfe], vec![5])));
        assert!(pairs(0xffff_fffe, 5, 4).contains(&(b"-2".to_vec(), b"5".to_vec())));
    }
}
