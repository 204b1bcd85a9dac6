//! Turns the CmpLog table of an execution into Redqueen's patches: edits of the input that may satisfy a
//! comparison.

use std::collections::HashSet;
use std::ops::Range;

use libafl_bolts::generic_hash_std;

use crate::comparisons::ComparisonLog;
use crate::mutators::encoding::Pattern;
use crate::mutators::replacement::{self, Replacement};

/// The most patches for one input.
const MAX_PATCHES: usize = 256;
/// The most places tried for one replacement.
const MAX_PLACES: usize = 8;
/// The most bytes that are searched for one input, over all its comparisons.
const MAX_SEARCHED: usize = 16 << 20;
/// An integer that would have to change by more than this is not treated as a length field.
const MAX_FIELD_CHANGE: u64 = 4096;
/// The size of the hash table that counts how often each substitution has been tried.
const ATTEMPT_SLOTS: usize = 1 << 16;

/// An edit that may satisfy a comparison.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Patch {
    /// Replaces a range of the input.
    Replace(Range<usize>, Pattern),
    /// Changes the input's length, because that length was an operand.
    Resize(usize),
    /// Writes `field` at offset `at`, and treats it as a length field: the payload after it is resized from
    /// `from` bytes to `to`.
    ResizeField { at: usize, field: Pattern, from: usize, to: usize },
}

impl Patch {
    pub(super) fn apply(&self, input: &mut Vec<u8>) {
        match *self {
            Self::Replace(ref range, new) => _ = input.splice(range.clone(), new.iter().copied()),
            Self::Resize(len) => input.resize(len, 0),
            Self::ResizeField { at, field, from, to } => {
                let payload = at + field.len();
                input[at..payload].copy_from_slice(&field);
                input.splice(
                    payload + from.min(to)..payload + from,
                    std::iter::repeat_n(0, to.saturating_sub(from)),
                );
            }
        }
    }
}

/// A substitution that may satisfy one comparison.
struct KeyedSubstitution {
    /// The index in the table of attempts.
    key: usize,
    substitution: Substitution,
}

/// An operand to look for in the input, and the operand to write in its place.
enum Substitution {
    Integer { old: u64, new: u64, width: u8 },
    Bytes(Replacement),
}

/// Chooses the patches for each input, and prefers substitutions that have seldom been tried on earlier
/// inputs.
#[derive(Debug)]
pub(super) struct PatchSelector {
    attempts: Vec<u8>,
}

impl PatchSelector {
    pub(super) fn new() -> Self {
        Self { attempts: vec![0; ATTEMPT_SLOTS] }
    }

    /// Returns the patches for `input`, which made the comparisons in `log`. The least tried come first.
    pub(super) fn select(&mut self, input: &[u8], log: &ComparisonLog, max_len: usize) -> Vec<Patch> {
        let mut substitutions = substitutions(log);
        substitutions.sort_by_key(|keyed| self.attempts[keyed.key]);
        let mut patches = Vec::new();
        let mut selected = HashSet::new();
        for keyed in substitutions.iter().take(MAX_SEARCHED / input.len().max(1)) {
            let before = patches.len();
            keyed.substitution.patches(input, max_len, |patch| {
                if selected.insert(generic_hash_std(&patch)) {
                    patches.push(patch);
                }
            });
            if patches.len() > before {
                self.attempts[keyed.key] = self.attempts[keyed.key].saturating_add(1);
            }
            if patches.len() >= MAX_PATCHES {
                break;
            }
        }
        patches
    }
}

fn substitutions(log: &ComparisonLog) -> Vec<KeyedSubstitution> {
    let mut substitutions = Vec::new();
    for comparison in log.bytes() {
        for replacement in (0..2).flat_map(|side| replacement::of_bytes(comparison, side)) {
            let key = generic_hash_std(&(comparison.site, &*replacement.new)) as usize % ATTEMPT_SLOTS;
            substitutions.push(KeyedSubstitution { key, substitution: Substitution::Bytes(replacement) });
        }
    }
    for comparison in log.integers() {
        // Only a constant is part of the key. Other operands differ each time, and would always seem untried.
        let constant = (comparison.constant != 0).then_some(comparison.wanted);
        let key = generic_hash_std(&(comparison.site, constant)) as usize % ATTEMPT_SLOTS;
        let width = comparison.width;
        let both_ways =
            replacement::directions(comparison).map(|(old, new)| Substitution::Integer { old, new, width });
        substitutions.extend(both_ways.map(|substitution| KeyedSubstitution { key, substitution }));
    }
    substitutions
}

impl Substitution {
    /// Calls `add` with each patch that makes this substitution in `input`.
    fn patches(&self, input: &[u8], max_len: usize, mut add: impl FnMut(Patch)) {
        match *self {
            Self::Bytes(Replacement { old, new }) if old.is_empty() => {
                add(Patch::Replace(input.len()..input.len(), new))
            }
            Self::Bytes(Replacement { old, new }) => {
                places(input, &old).for_each(|at| add(Patch::Replace(at, new)))
            }
            Self::Integer { old, new, width } => {
                let neighbours = [new, new.wrapping_add(1), new.wrapping_sub(1)];
                if old == input.len() as u64 && width >= 4 {
                    let lens = neighbours.into_iter().filter(|&len| len <= max_len as u64);
                    lens.for_each(|len| add(Patch::Resize(len as usize)));
                }
                // The values one above and below satisfy `<` and `>`. For single bytes, havoc soon finds
                // those by chance.
                for new in neighbours.into_iter().take(if old.max(new) > 0xff { 3 } else { 1 }) {
                    replace_integer(input, old, new, width, &mut add);
                }
            }
        }
    }
}

fn replace_integer(input: &[u8], from: u64, to: u64, width: u8, add: &mut impl FnMut(Patch)) {
    let mut found = 0;
    for Replacement { old, new } in replacement::of_integers(from, to, width) {
        for place in places(input, &old) {
            let counts_what_follows =
                from <= (input.len() - place.end) as u64 && from.abs_diff(to) <= MAX_FIELD_CHANGE;
            if counts_what_follows && old.len() > 1 && old.len() == new.len() {
                add(Patch::ResizeField { at: place.start, field: new, from: from as usize, to: to as usize });
            }
            add(Patch::Replace(place, new));
            found += 1;
        }
        if found >= MAX_PLACES {
            break;
        }
    }
}

/// Returns the first few ranges at which `pattern` occurs in `input`.
fn places<'a>(input: &'a [u8], pattern: &'a [u8]) -> impl Iterator<Item = Range<usize>> + 'a {
    let mut from = 0;
    let next = move || {
        let at = from + crate::mutators::find(&input[from..], pattern)?;
        from = at + pattern.len();
        Some(at..from)
    };
    std::iter::from_fn(next).take(MAX_PLACES)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn patched(input: &[u8], old: u64, new: u64) -> Vec<Vec<u8>> {
        let mut results = Vec::new();
        Substitution::Integer { old, new, width: 2 }.patches(input, 100, |patch| {
            results.push(input.to_vec());
            patch.apply(results.last_mut().unwrap());
        });
        results
    }

    #[test]
    fn a_length_field_is_tried_alone_and_with_its_payload() {
        let longer = patched(b"\x02\0ab!", 2, 4);
        assert!(longer.contains(&b"\x04\0ab!".to_vec()) && longer.contains(&b"\x04\0ab\0\0!".to_vec()));
        assert!(patched(b"\0\x02ab!", 2, 1).contains(&b"\0\x01a!".to_vec()));
    }
}
