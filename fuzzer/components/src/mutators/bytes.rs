//! Mutations of single bytes and integers. They leave the input's length alone.

use libafl_bolts::rands::Rand;

use super::editor::Editor;
use super::replacement::Encoding;

pub(super) fn flip_bit(Editor { input, dice, .. }: &mut Editor) -> Option<()> {
    let at = dice.below(input.len());
    *input.bytes.get_mut(at)? ^= 1 << dice.below(8);
    Some(())
}

pub(super) fn random_byte(Editor { input, dice, .. }: &mut Editor) -> Option<()> {
    let at = dice.below(input.len());
    *input.bytes.get_mut(at)? ^= 1 + dice.below(255) as u8;
    Some(())
}

/// Rewrites an integer of random width and byte order. `change` gets its value, its width and its place.
#[inline]
fn edit_integer(
    editor: &mut Editor,
    change: impl FnOnce(&mut Editor, u64, usize, usize) -> u64,
) -> Option<()> {
    let width = *editor.dice.pick(&[1, 1, 1, 2, 2, 2, 4, 4, 4, 8])?;
    let mut start = editor.dice.place(width, editor.input.len())?.start;
    if editor.dice.one_in(2) {
        start -= start % width;
    }
    let encoding = Encoding { width, big_endian: editor.dice.one_in(2) };
    let value = change(editor, encoding.read(&editor.input.bytes[start..]), width, start);
    editor.input.replace(start..start + width, &encoding.write(value))
}

pub(super) fn add_to_integer(editor: &mut Editor) -> Option<()> {
    edit_integer(editor, |Editor { dice, .. }, value, _, _| {
        let most = if dice.one_in(2) { 4 } else { 35 };
        let step = 1 + dice.below(most) as u64;
        if dice.one_in(2) { value.wrapping_add(step) } else { value.wrapping_sub(step) }
    })
}

/// Zero, all ones, the limits of signed numbers, and powers of two with their neighbours.
pub(super) fn boundary_integer(editor: &mut Editor) -> Option<()> {
    edit_integer(editor, |Editor { dice, .. }, _, width, _| match dice.below(8) {
        0 | 1 => 0,
        2 => u64::MAX,
        3 => (1 << (8 * width - 1)) - dice.below(2) as u64,
        4 => dice.0.next(),
        5 => (1u64 << dice.below(8 * width)).wrapping_neg(),
        _ => (1 << dice.below(8 * width)) + dice.below(3) as u64 - 1,
    })
}

/// Counts, versions and kinds are mostly small numbers.
pub(super) fn small_integer(editor: &mut Editor) -> Option<()> {
    edit_integer(editor, |Editor { dice, .. }, _, _, _| {
        let bound = 4 << dice.below(4);
        dice.below(bound) as u64
    })
}

/// A value that could be a length or an offset within this input.
pub(super) fn length_integer(editor: &mut Editor) -> Option<()> {
    edit_integer(editor, |Editor { input, dice, .. }, _, width, start| {
        let rest = input.len() - start - width;
        (match dice.below(6) {
            0 => rest,
            1 => input.len(),
            2 | 3 => dice.below(rest + 1),
            _ => dice.below(input.len()),
        }) as u64
    })
}
