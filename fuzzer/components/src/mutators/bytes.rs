//! Mutations of single bytes and integers. They leave the input's length alone.

use libafl_bolts::rands::Rand;

use super::editor::Editor;
use super::encoding::Encoding;

pub(super) fn flip_bit(Editor { input, rand, .. }: &mut Editor) -> Option<()> {
    let at = rand.below(input.len());
    *input.bytes.get_mut(at)? ^= 1 << rand.below(8);
    Some(())
}

pub(super) fn random_byte(Editor { input, rand, .. }: &mut Editor) -> Option<()> {
    let at = rand.below(input.len());
    *input.bytes.get_mut(at)? ^= 1 + rand.below(255) as u8;
    Some(())
}

/// Rewrites an integer of random width and byte order. `change` is given its value, its width and its offset.
#[inline]
fn edit_integer(
    editor: &mut Editor,
    change: impl FnOnce(&mut Editor, u64, usize, usize) -> u64,
) -> Option<()> {
    let width = *editor.rand.pick(&[1, 1, 1, 2, 2, 2, 4, 4, 4, 8])?;
    let mut start = editor.rand.place(width, editor.input.len())?.start;
    if editor.rand.one_in(2) {
        start -= start % width;
    }
    let encoding = Encoding { width, big_endian: editor.rand.one_in(2) };
    let value = change(editor, encoding.read(&editor.input.bytes[start..]), width, start);
    editor.input.replace(start..start + width, &encoding.write(value))
}

pub(super) fn add_to_integer(editor: &mut Editor) -> Option<()> {
    edit_integer(editor, |Editor { rand, .. }, value, _, _| {
        let most = if rand.one_in(2) { 4 } else { 35 };
        let step = 1 + rand.below(most) as u64;
        if rand.one_in(2) { value.wrapping_add(step) } else { value.wrapping_sub(step) }
    })
}

/// Writes one of AFL's "interesting" values: zero, all ones, a signed limit, or a power of two or its
/// neighbour.
pub(super) fn boundary_integer(editor: &mut Editor) -> Option<()> {
    edit_integer(editor, |Editor { rand, .. }, _, width, _| match rand.below(8) {
        0 | 1 => 0,
        2 => u64::MAX,
        3 => (1 << (8 * width - 1)) - rand.below(2) as u64,
        4 => rand.0.next(),
        5 => (1u64 << rand.below(8 * width)).wrapping_neg(),
        _ => (1 << rand.below(8 * width)) + rand.below(3) as u64 - 1,
    })
}

/// Writes a small number, as most counts, versions and type tags are.
pub(super) fn small_integer(editor: &mut Editor) -> Option<()> {
    edit_integer(editor, |Editor { rand, .. }, _, _, _| {
        let bound = 4 << rand.below(4);
        rand.below(bound) as u64
    })
}

/// Writes a value that could be a length or an offset within this input.
pub(super) fn length_integer(editor: &mut Editor) -> Option<()> {
    edit_integer(editor, |Editor { input, rand, .. }, _, width, start| {
        let rest = input.len() - start - width;
        (match rand.below(6) {
            0 => rest,
            1 => input.len(),
            2 | 3 => rand.below(rest + 1),
            _ => rand.below(input.len()),
        }) as u64
    })
}
