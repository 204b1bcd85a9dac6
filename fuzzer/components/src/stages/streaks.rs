//! Leads an input through a loop that compares one byte at a time, as a state machine or a hand-written `memcmp` does.
//!
//! Hit counts show such progress only at each doubling. A [`Streak`] shows each step.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::ControlFlow::{self, Continue};

use libafl_bolts::generic_hash_std;

use crate::comparisons::{ComparisonLog, Streak};

/// The most places at which the first step is tried.
const MAX_PLACES: usize = 16;
/// The most steps that are taken from one input.
const MAX_STEPS: usize = 64;
/// A shorter streak is too often chance.
const MIN_LEN: u8 = 2;
/// How often the streaks that have one site, length and pair of operands are followed.
const MAX_ATTEMPTS: u8 = 2;
/// The size of the hash table that counts the attempts.
const ATTEMPT_SLOTS: usize = 1 << 12;

/// Chooses the streaks to follow.
#[derive(Debug)]
pub(super) struct StreakSelector(Vec<u8>);

impl StreakSelector {
    pub(super) fn new() -> Self {
        Self(vec![0; ATTEMPT_SLOTS])
    }

    /// Returns the longest streak in `log` that has attempts left.
    pub(super) fn select(&mut self, log: &ComparisonLog) -> Option<Streak> {
        let slot = |streak: &Streak| {
            generic_hash_std(&(streak.site, streak.len, streak.last)) as usize % ATTEMPT_SLOTS
        };
        let open =
            log.streaks().filter(|streak| streak.len >= MIN_LEN && self.0[slot(streak)] < MAX_ATTEMPTS);
        let streak = open.max_by_key(|streak| streak.len)?;
        self.0[slot(&streak)] += 1;
        Some(streak)
    }
}

/// The places in `input` whose bytes most resemble an operand that has ended `streak`.
fn likely_places(input: &[u8], streak: Streak) -> Vec<usize> {
    let equal_low_bits =
        |at: usize| streak.last.map(|operand| (input[at] ^ operand).trailing_zeros()).into_iter().max();
    let mut places = Vec::from_iter(0..input.len());
    places.sort_by_cached_key(|&at| Reverse(equal_low_bits(at)));
    places.truncate(MAX_PLACES);
    places
}

/// Makes `streak` longer, one byte of `input` at a time. `run` executes an input, and returns the longest streak at the
/// same site, or stops the search.
pub(super) fn follow<B>(
    mut input: Vec<u8>,
    mut streak: Streak,
    max_len: usize,
    mut run: impl FnMut(&[u8]) -> ControlFlow<B, Option<Streak>>,
) -> ControlFlow<B> {
    let mut places = likely_places(&input, streak);
    for _ in 0..MAX_STEPS {
        let step = if streak.has_ended() {
            mend(&mut input, streak, &places, &mut run)?
        } else {
            // The loop may have stopped at the end of the input.
            let end = input.len();
            input.resize(max_len.clamp(end, end + MAX_STEPS), 0);
            run(&input)?.filter(|next| next.has_ended() && next.len >= streak.len).map(|next| (end, next))
        };
        let Some((at, next)) = step else { break };
        // The bytes after this one may have matched already.
        places = (at + usize::from(next.len - streak.len)..input.len()).take(2).collect();
        streak = next;
    }
    Continue(())
}

/// Looks among `places` for the byte that has ended `streak`, and changes it. Returns its place and the longer streak.
fn mend<B>(
    input: &mut [u8],
    streak: Streak,
    places: &[usize],
    run: &mut impl FnMut(&[u8]) -> ControlFlow<B, Option<Streak>>,
) -> ControlFlow<B, Option<(usize, Streak)>> {
    let [first, second] = streak.last;
    let gap = first.wrapping_sub(second);
    for &at in places {
        let byte = input[at];
        for changed in BTreeSet::from([byte ^ first ^ second, byte.wrapping_add(gap), byte.wrapping_sub(gap)])
        {
            input[at] = changed;
            if let Some(longer) = run(input)?.filter(|next| next.len > streak.len) {
                return Continue(Some((at, longer)));
            }
        }
        input[at] = byte;
    }
    Continue(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &[u8] = b"\x03\x01\x06\x02\x07\x00\x05\x05\x04\x01\x07\x03";

    /// Returns the longest streak that is reached on a loop which `decode`s the bytes after a header of three.
    fn reached(start: &[u8], max_len: usize, decode: fn(u8) -> u8) -> u8 {
        let streak_of = |input: &[u8]| {
            let pairs = || input[3..].iter().map(|&byte| decode(byte)).zip(SECRET.iter().copied());
            let len = pairs().take_while(|(a, b)| a == b).count();
            Streak::new(len as u8, pairs().nth(len).map_or([0; 2], <[u8; 2]>::from))
        };
        let mut longest = 0;
        _ = follow::<()>(start.into(), streak_of(start), max_len, |input| {
            assert!(input.len() <= max_len);
            longest = longest.max(streak_of(input).len);
            Continue(Some(streak_of(input)))
        });
        longest
    }

    #[test]
    fn a_streak_is_followed_through_masks_offsets_and_the_end_of_the_input() {
        assert_eq!(reached(b"hdr\x03\x01", 99, |byte| byte), 12);
        assert_eq!(reached(b"hdr\x0b\xf1zzzz", 99, |byte| byte % 8), 12);
        assert_eq!(reached(b"hdrdbq", 99, |byte| byte.wrapping_sub(b'a')), 12);
        assert_eq!(reached(b"hdr\x03\x01", 10, |byte| byte), 7);
    }
}
