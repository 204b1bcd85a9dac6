//! Turns an execution's comparisons into edits that may satisfy them.

use std::collections::HashSet;
use std::ops::Range;

use libafl_bolts::generic_hash_std;

use crate::comparisons::ComparisonLog;
use crate::mutators::replacement::{self, Pattern, Replacement};

/// The most patches for one input.
const MAX_PATCHES: usize = 256;
/// The most places tried for one replacement.
const MAX_PLACES: usize = 8;
/// Bytes searched for one input, over all its comparisons.
const MAX_SEARCHED: usize = 16 << 20;
/// A value that would have to change by more than this is not taken for a length field.
const MAX_STRETCH: u64 = 4096;
/// The size of the table that counts how often each goal has been tried.
const GOALS: usize = 1 << 16;

/// An edit that may satisfy a comparison.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Patch {
    Replace(Range<usize>, Pattern),
    /// The input's length was one side.
    Resize(usize),
    /// The field at `at` may be a length: the bytes after it go from `from` to `to` along with it.
    Stretch {
        at: usize,
        field: Pattern,
        from: usize,
        to: usize,
    },
}

impl Patch {
    pub(super) fn apply(&self, input: &mut Vec<u8>) {
        match *self {
            Self::Replace(ref range, new) => _ = input.splice(range.clone(), new.iter().copied()),
            Self::Resize(len) => input.resize(len, 0),
            Self::Stretch { at, field, from, to } => {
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

/// A value that some site wanted.
struct Goal {
    key: usize,
    aim: Aim,
}

enum Aim {
    Integer { old: u64, new: u64, width: u8 },
    Bytes(Replacement),
}

/// Remembers what has been tried on earlier inputs.
#[derive(Debug)]
pub(super) struct PatchPlanner {
    attempts: Vec<u8>,
}

impl PatchPlanner {
    pub(super) fn new() -> Self {
        Self { attempts: vec![0; GOALS] }
    }

    /// The patches for `input`, which made the comparisons in `log`. The least tried goals come first.
    pub(super) fn plan(&mut self, input: &[u8], log: &ComparisonLog, max_len: usize) -> Vec<Patch> {
        let mut goals = goals(log);
        goals.sort_by_key(|goal| self.attempts[goal.key]);
        let (mut patches, mut planned) = (Vec::new(), HashSet::new());
        for goal in goals.iter().take(MAX_SEARCHED / input.len().max(1)) {
            let before = patches.len();
            goal.aim.patches(input, max_len, |patch| {
                if planned.insert(generic_hash_std(&patch)) {
                    patches.push(patch);
                }
            });
            if patches.len() > before {
                self.attempts[goal.key] = self.attempts[goal.key].saturating_add(1);
            }
            if patches.len() >= MAX_PATCHES {
                break;
            }
        }
        patches
    }
}

fn goals(log: &ComparisonLog) -> Vec<Goal> {
    let mut goals = Vec::new();
    for comparison in log.bytes() {
        for replacement in (0..2).flat_map(|side| replacement::of_bytes(comparison, side)) {
            let key = generic_hash_std(&(comparison.site, &*replacement.new)) as usize % GOALS;
            goals.push(Goal { key, aim: Aim::Bytes(replacement) });
        }
    }
    for comparison in log.integers() {
        // Values that are not constant differ each time, and would always seem untried.
        let constant = (comparison.constant != 0).then_some(comparison.wanted);
        let (key, width) =
            (generic_hash_std(&(comparison.site, constant)) as usize % GOALS, comparison.width);
        let aims = replacement::directions(comparison).map(|(old, new)| Aim::Integer { old, new, width });
        goals.extend(aims.map(|aim| Goal { key, aim }));
    }
    goals
}

impl Aim {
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
                // The neighbours are for `<` and `>`. Single bytes are cheap enough to leave to chance.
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
                from <= (input.len() - place.end) as u64 && from.abs_diff(to) <= MAX_STRETCH;
            if counts_what_follows && old.len() > 1 && old.len() == new.len() {
                add(Patch::Stretch { at: place.start, field: new, from: from as usize, to: to as usize });
            }
            add(Patch::Replace(place, new));
            found += 1;
        }
        if found >= MAX_PLACES {
            break;
        }
    }
}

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
        Aim::Integer { old, new, width: 2 }.patches(input, 100, |patch| {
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
