//! Mutations that move runs of bytes about, within an input or from a donor.

use libafl_bolts::rands::Rand;

use super::editor::{Editor, find, find_from};
use super::replacement::Encoding;

pub(super) fn delete(Editor { input, dice, .. }: &mut Editor) -> Option<()> {
    input.replace(dice.span(input.len())?, &[])
}

pub(super) fn copy<const OVERWRITE: bool>(Editor { input, dice, scratch, .. }: &mut Editor) -> Option<()> {
    input.bytes[dice.span(input.len())?].clone_into(scratch);
    input.plant(dice, scratch, OVERWRITE)
}

/// Repeats a run where it stands, which drives loops and nesting towards their limits.
pub(super) fn repeat(Editor { input, dice, scratch, .. }: &mut Editor) -> Option<()> {
    let run = dice.span(input.len())?;
    scratch.clear();
    for _ in 0..dice.length(input.limit.saturating_sub(input.len()) / run.len()) {
        scratch.extend_from_slice(&input.bytes[run.clone()]);
    }
    input.replace(run.start..run.start, scratch)
}

/// A run of random bytes, of zeros, or of one byte.
pub(super) fn fill<const OVERWRITE: bool>(Editor { input, dice, scratch, .. }: &mut Editor) -> Option<()> {
    let len = dice.length(if OVERWRITE { input.len() / 2 } else { input.limit.saturating_sub(input.len()) });
    scratch.clear();
    match dice.below(4) {
        0 => scratch.resize_with(len, || dice.0.next() as u8),
        1 => scratch.resize(len, 0),
        2 => scratch.resize(len, dice.0.next() as u8),
        _ => scratch.resize(len, *dice.pick(input.bytes).unwrap_or(&0xff)),
    }
    input.plant(dice, scratch, OVERWRITE)
}

pub(super) fn splice<const OVERWRITE: bool>(Editor { input, dice, donor, .. }: &mut Editor) -> Option<()> {
    let width = if dice.one_in(4) { 1 + dice.below(donor.len()) } else { dice.length(donor.len()) };
    let run = dice.place(width, donor.len())?;
    input.plant(dice, &donor[run], OVERWRITE)
}

/// Takes a run from the same offset in the donor: relatives keep the same fields in the same places.
pub(super) fn splice_in_place(Editor { input, dice, donor, .. }: &mut Editor) -> Option<()> {
    let run = dice.span(input.len().min(donor.len()))?;
    (input.bytes[run.clone()] != donor[run.clone()]).then(|| input.replace(run.clone(), &donor[run]))?
}

/// The head of the input and the tail of the donor.
pub(super) fn cross_over(Editor { input, dice, donor, .. }: &mut Editor) -> Option<()> {
    let cut = dice.below(input.len() + 1);
    let donor_cut = if dice.one_in(2) { cut } else { dice.below(donor.len()) };
    input.replace(cut..input.len(), donor.get(donor_cut..)?)
}

/// Crosses to the donor where both have the same few bytes, and back at another such place. The joints
/// then look like something that the program has already accepted.
pub(super) fn splice_at_anchors(Editor { input, dice, donor, .. }: &mut Editor) -> Option<()> {
    let width = 1 + dice.below(4);
    let anchor = dice.place(width, input.len())?;
    let from = find_from(donor, &input.bytes[anchor.clone()], dice.below(donor.len()))?;
    let to = from + dice.length(donor.len() - from);
    let width = 1 + dice.below(3);
    let back = donor.get(to..to + width).and_then(|bytes| find(&input.bytes[anchor.start..], bytes));
    match back {
        Some(skipped) => input.replace(anchor.start..anchor.start + skipped, &donor[from..to]),
        None => input.replace(anchor.start..input.len(), &donor[from..]),
    }
}

/// Finds something that could be a length field, and grows or shrinks what follows along with it.
pub(super) fn resize_field(Editor { input, dice, scratch, .. }: &mut Editor) -> Option<()> {
    const TRIES: usize = 16;
    let encoding = Encoding { width: *dice.pick(&[1, 2, 4, 4])?, big_endian: dice.one_in(2) };
    let (field, len) = (0..TRIES).find_map(|_| {
        let field = dice.place(encoding.width, input.len())?;
        let len = encoding.read(&input.bytes[field.start..]) as usize;
        (1..=input.len() - field.end).contains(&len).then_some((field, len))
    })?;
    // The bytes that it counts may begin after a type or some flags.
    let end = (field.end + *dice.pick(&[0, 0, 1, 2, 4, 4])? + len).min(input.len());
    let change = dice.length(4 * len + 32);
    let new_len = if change <= len && dice.one_in(2) {
        input.replace(end - change..end, &[])?;
        len - change
    } else {
        scratch.clear();
        scratch.extend(input.bytes[end - len..end].iter().cycle().take(change));
        input.replace(end..end, scratch)?;
        len + change
    };
    input.replace(field, &encoding.write(new_len as u64))
}
