//! Stacks of random mutations, drawn by what has paid so far.

use std::io;

use kraken_policy::bandit::ArmStats;
use libafl_bolts::rands::{Rand, StdRand};

use super::editor::{Buffer, Dice, Editor, Operator};
use super::wheel::Wheel;
use super::{Tokens, blocks, bytes, replacement, text, tokens};
use crate::comparisons::ComparisonLog;

const OPERATORS: &[Operator] = &[
    bytes::flip_bit,
    bytes::random_byte,
    bytes::add_to_integer,
    bytes::boundary_integer,
    bytes::small_integer,
    bytes::length_integer,
    blocks::delete,
    blocks::copy::<false>,
    blocks::copy::<true>,
    blocks::repeat,
    blocks::fill::<false>,
    blocks::fill::<true>,
    blocks::splice::<false>,
    blocks::splice::<true>,
    blocks::splice_in_place,
    blocks::cross_over,
    blocks::splice_at_anchors,
    blocks::resize_field,
    tokens::plant_certain::<false>,
    tokens::plant_certain::<true>,
    tokens::plant_any,
    replacement::replace_integer,
    replacement::replace_bytes,
    text::word_to_token,
    text::word_to_word,
    text::insert_token,
    text::punctuate,
    text::change_number,
    text::delete_phrase,
    text::wrap_phrase,
    text::copy_phrase,
    text::splice_phrase,
    text::quote_program,
    text::splice_after_lexeme,
    text::concatenate,
];

/// How many mutations a child may get. Short stacks have more arms, as most programs reject deep ones.
const DEPTHS: [usize; 8] = [1, 1, 1, 1, 2, 2, 3, 6];
/// After this many misses, a stack stops insisting on its first operator.
const MAX_REPEATED_MISSES: usize = 4;
/// How many operators in a stack may fail to apply before the child is run as it is.
const MAX_MISSES: usize = 16;
/// A child may be this much longer than twice its parent.
const HEADROOM: usize = 512;

/// The mutator of a [`MutationStage`](crate::stages::MutationStage).
///
/// What it has learned is kept in shared memory, so a forked worker's crash does not take it.
#[derive(Debug)]
pub struct Havoc {
    dice: Dice,
    tokens: Tokens,
    operators: Wheel,
    depths: Wheel,
    /// The depth's number and the operators that made the last child.
    depth: usize,
    applied: Vec<u8>,
    scratch: Vec<u8>,
}

impl Havoc {
    /// A mutator that draws on `tokens`.
    pub fn new(tokens: Tokens) -> io::Result<Self> {
        Ok(Self {
            dice: Dice(StdRand::with_seed(0)),
            tokens,
            operators: Wheel::new(OPERATORS.len())?,
            depths: Wheel::new(DEPTHS.len())?,
            depth: 0,
            applied: Vec::new(),
            scratch: Vec::new(),
        })
    }

    pub(crate) fn reseed(&mut self, seed: u64) {
        self.dice.0.set_seed(seed);
    }

    pub(crate) fn tokens_mut(&mut self) -> &mut Tokens {
        &mut self.tokens
    }

    /// Mutates `input` in place, to at most `max_len` bytes. `comparisons` are a recent input's.
    #[inline]
    pub(crate) fn mutate(
        &mut self,
        input: &mut Vec<u8>,
        max_len: usize,
        donor: &[u8],
        comparisons: &ComparisonLog,
    ) {
        let limit = max_len.min(2 * input.len() + HEADROOM);
        let mut editor = Editor {
            input: Buffer { bytes: input, limit },
            dice: &mut self.dice,
            donor,
            tokens: &self.tokens,
            comparisons,
            scratch: &mut self.scratch,
        };
        self.depth = self.depths.spin(editor.dice.0.next());
        self.applied.clear();
        // Half of the stacks repeat one operator, which also tells the bandit more about it.
        let (repeats, mut misses) = (editor.dice.one_in(2), 0);
        while self.applied.len() < DEPTHS[self.depth] && misses < MAX_MISSES {
            let operator = match self.applied.first() {
                Some(&first) if repeats && misses < MAX_REPEATED_MISSES => first.into(),
                _ => self.operators.spin(editor.dice.0.next()),
            };
            match OPERATORS[operator](&mut editor) {
                Some(()) => self.applied.push(operator as u8),
                None => misses += 1,
            }
        }
    }

    /// Shares the last child's cost and reward among the mutations that made it.
    #[inline]
    pub(crate) fn learn(&mut self, outcome: ArmStats) {
        // A custom mutator may have made the child without us.
        if self.applied.is_empty() {
            return;
        }
        self.depths.record(self.depth, outcome);
        let part = 1.0 / self.applied.len() as f64;
        let part = ArmStats { pulls: part, cost: outcome.cost * part, reward: outcome.reward * part };
        self.applied.drain(..).for_each(|operator| self.operators.record(operator.into(), part));
    }

    /// Brings the odds of each mutation up to date with what has been learned.
    pub(crate) fn rebalance(&mut self) {
        self.operators.rebalance();
        self.depths.rebalance();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each operator in turn on inputs of awkward sizes, with and without material to draw on.
    #[test]
    fn operators_keep_to_the_limit_and_change_nothing_when_they_decline() {
        let mut rich = Tokens::default();
        rich.add_entry(b"entry");
        rich.add_text(b"name");
        rich.add_text(b"a longer (text) 'here'");
        let (mut dice, log) = (Dice(StdRand::with_seed(1)), ComparisonLog::new());
        let samples: [&[u8]; 6] = [b"", b"'", b"a", b"\0\x02ab", b"f(12, \"x\")];", &[1; 40]];
        let mut effective = vec![false; OPERATORS.len()];
        for round in 0..200_000 {
            let (before, donor) = (*dice.pick(&samples).unwrap(), *dice.pick(&samples).unwrap());
            let (mut bytes, limit) = (before.to_vec(), dice.below(60));
            let tokens = if dice.one_in(2) { &rich } else { &Tokens::default() };
            let input = Buffer { bytes: &mut bytes, limit };
            let mut editor =
                Editor { input, dice: &mut dice, donor, tokens, comparisons: &log, scratch: &mut vec![9; 3] };
            let operator = round % OPERATORS.len();
            let applied = OPERATORS[operator](&mut editor).is_some();
            assert!(bytes.len() <= limit.max(before.len()), "operator {operator} passed the limit");
            assert!(applied || bytes == before, "operator {operator} declined after a change");
            effective[operator] |= bytes != before;
        }
        // The two that replace compared values have nothing to go on here. The puzzles need them.
        assert_eq!(effective.iter().filter(|&&effective| !effective).count(), 2);
    }
}
