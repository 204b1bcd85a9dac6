//! Mutations that insert, delete and copy runs of bytes. Some splice from the *donor*, another input of the
//! corpus.

use libafl_bolts::rands::Rand;

use super::editor::{Editor, find, find_from};
use super::encoding::Encoding;

pub(super) fn delete(Editor { input, rand, .. }: &mut Editor) -> Option<()> {
    input.replace(rand.span(input.len())?, &[])
}

pub(super) fn copy<const OVERWRITE: bool>(Editor { input, rand, scratch, .. }: &mut Editor) -> Option<()> {
    input.bytes[rand.span(input.len())?].clone_into(scratch);
    input.insert_or_overwrite(rand, scratch, OVERWRITE)
}

/// Repeats a run of bytes in place, which drives loops and nesting towards their limits.
pub(super) fn repeat(Editor { input, rand, scratch, .. }: &mut Editor) -> Option<()> {
    let run = rand.span(input.len())?;
    scratch.clear();
    for _ in 0..rand.length(input.limit.saturating_sub(input.len()) / run.len()) {
        scratch.extend_from_slice(&input.bytes[run.clone()]);
    }
    input.replace(run.start..run.start, scratch)
}

/// Writes a run of random bytes, of zeros, or of one repeated byte.
pub(super) fn fill<const OVERWRITE: bool>(Editor { input, rand, scratch, .. }: &mut Editor) -> Option<()> {
    let len = rand.length(if OVERWRITE { input.len() / 2 } else { input.limit.saturating_sub(input.len()) });
    scratch.clear();
    match rand.below(4) {
        0 => scratch.resize_with(len, || rand.0.next() as u8),
        1 => scratch.resize(len, 0),
        2 => scratch.resize(len, rand.0.next() as u8),
        _ => scratch.resize(len, *rand.pick(input.bytes).unwrap_or(&0xff)),
    }
    input.insert_or_overwrite(rand, scratch, OVERWRITE)
}

/// Copies a run of the donor to a random place.
pub(super) fn splice<const OVERWRITE: bool>(Editor { input, rand, donor, .. }: &mut Editor) -> Option<()> {
    let width = if rand.one_in(4) { 1 + rand.below(donor.len()) } else { rand.length(donor.len()) };
    let run = rand.place(width, donor.len())?;
    input.insert_or_overwrite(rand, &donor[run], OVERWRITE)
}

/// Copies a run of the donor to the same offset, since related inputs keep the same fields in the same
/// places.
pub(super) fn splice_in_place(Editor { input, rand, donor, .. }: &mut Editor) -> Option<()> {
    let run = rand.span(input.len().min(donor.len()))?;
    (input.bytes[run.clone()] != donor[run.clone()]).then(|| input.replace(run.clone(), &donor[run]))?
}

/// Joins the head of the input to the tail of the donor.
pub(super) fn cross_over(Editor { input, rand, donor, .. }: &mut Editor) -> Option<()> {
    let cut = rand.below(input.len() + 1);
    let donor_cut = if rand.one_in(2) { cut } else { rand.below(donor.len()) };
    input.replace(cut..input.len(), donor.get(donor_cut..)?)
}

/// Splices in a part of the donor that begins and ends where both inputs have the same few bytes. The joints
/// then look like something that the target has already accepted.
pub(super) fn splice_at_anchors(Editor { input, rand, donor, .. }: &mut Editor) -> Option<()> {
    let width = 1 + rand.below(4);
    let anchor = rand.place(width, input.len())?;
    let from = find_from(donor, &input.bytes[anchor.clone()], rand.below(donor.len()))?;
    let to = from + rand.length(donor.len() - from);
    let width = 1 + rand.below(3);
    let back = donor.get(to..to + width).and_then(|bytes| find(&input.bytes[anchor.start..], bytes));
    match back {
        Some(skipped) => input.replace(anchor.start..anchor.start + skipped, &donor[from..to]),
        None => input.replace(anchor.start..input.len(), &donor[from..]),
    }
}

/// Finds an integer that could be a length field, and changes its value and the length of its payload
/// together.
pub(super) fn resize_field(Editor { input, rand, scratch, .. }: &mut Editor) -> Option<()> {
    const TRIES: usize = 16;
    let encoding = Encoding { width: *rand.pick(&[1, 2, 4, 4])?, big_endian: rand.one_in(2) };
    let (field, len) = (0..TRIES).find_map(|_| {
        let field = rand.place(encoding.width, input.len())?;
        let len = encoding.read(&input.bytes[field.start..]) as usize;
        (1..=input.len() - field.end).contains(&len).then_some((field, len))
    })?;
    // The payload may begin after a type or some flags.
    let end = (field.end + *rand.pick(&[0, 0, 1, 2, 4, 4])? + len).min(input.len());
    let change = rand.length(4 * len + 32);
    let new_len = if change <= len && rand.one_in(2) {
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

/// Writes a token that the target is known to look for.
pub(super) fn write_known_token<const OVERWRITE: bool>(
    Editor { input, rand, tokens, .. }: &mut Editor,
) -> Option<()> {
    let token = tokens.known_to_matter(rand)?;
    input.insert_or_overwrite(rand, token, OVERWRITE)
}

/// Writes a token of any kind.
pub(super) fn write_any_token(Editor { input, rand, tokens, .. }: &mut Editor) -> Option<()> {
    let token = tokens.any(rand)?;
    let overwrite = rand.one_in(2);
    input.insert_or_overwrite(rand, token, overwrite)
}
