//! The havoc mutator: it applies a stack of random mutations, and prefers those that have found new coverage.

use std::io;
use std::num::NonZero;

use kraken_os::shm::SharedCells;
use kraken_policy::bandit::ArmStats;
use libafl::Error;
use libafl::corpus::Corpus;
use libafl::inputs::BytesInput;
use libafl::state::{HasCorpus, HasRand};
use libafl_bolts::rands::{Rand, StdRand};

use super::editor::{Buffer, Editor, Operator};
use super::random::MutationRand;
use super::sampler::ArmSampler;
use super::size_fields::SizeFields;
use super::tokens::Tokens;
use super::{blocks, bytes, replacement, text};
use crate::arm_stats::SharedArmStats;
use crate::comparisons::ComparisonLog;

/// Each mutation with its name, under which a work folder keeps its statistics.
const OPERATORS: &[(&str, Operator)] = &[
    ("flip-bit", bytes::flip_bit),
    ("random-byte", bytes::random_byte),
    ("add-to-integer", bytes::add_to_integer),
    ("boundary-integer", bytes::boundary_integer),
    ("small-integer", bytes::small_integer),
    ("length-integer", bytes::length_integer),
    ("delete", blocks::delete),
    ("insert-copy", blocks::copy::<false>),
    ("overwrite-copy", blocks::copy::<true>),
    ("repeat", blocks::repeat),
    ("insert-fill", blocks::fill::<false>),
    ("overwrite-fill", blocks::fill::<true>),
    ("insert-splice", blocks::splice::<false>),
    ("overwrite-splice", blocks::splice::<true>),
    ("splice-in-place", blocks::splice_in_place),
    ("cross-over", blocks::cross_over),
    ("splice-at-anchors", blocks::splice_at_anchors),
    ("resize-field", blocks::resize_field),
    ("insert-known-token", blocks::write_known_token::<false>),
    ("overwrite-known-token", blocks::write_known_token::<true>),
    ("write-any-token", blocks::write_any_token),
    ("replace-integer", replacement::replace_integer),
    ("replace-bytes", replacement::replace_bytes),
    ("word-to-token", text::word_to_token),
    ("word-to-word", text::word_to_word),
    ("insert-token", text::insert_token),
    ("punctuate", text::punctuate),
    ("change-number", text::change_number),
    ("delete-phrase", text::delete_phrase),
    ("wrap-phrase", text::wrap_phrase),
    ("copy-phrase", text::copy_phrase),
    ("splice-phrase", text::splice_phrase),
    ("copy-target-phrase", text::copy_target_phrase),
    ("splice-after-lexeme", text::splice_after_lexeme),
    ("concatenate", text::concatenate),
    ("nest-phrase", text::nest_phrase),
];

/// The names of the mutations, in the order of their statistics.
pub fn operator_names() -> Vec<&'static str> {
    OPERATORS.iter().map(|&(name, _)| name).collect()
}

/// The possible numbers of mutations in a stack. Each entry is an arm of a bandit. Short stacks have more
/// arms, because most targets reject heavily mutated inputs.
const DEPTHS: [usize; 8] = [1, 1, 1, 1, 2, 2, 3, 6];
/// A miss is an operator that could not be applied. After this many, a stack stops repeating its first
/// operator.
const MAX_REPEATED_MISSES: usize = 4;
/// After this many misses, the mutated input is run as it is.
const MAX_MISSES: usize = 16;
/// A mutated input may be this many bytes longer than twice the original.
const HEADROOM: usize = 512;

/// Copies a random input of the corpus, if it has any, to `donor`.
pub(crate) fn pick_donor(
    state: &mut (impl HasCorpus<BytesInput> + HasRand),
    donor: &mut Vec<u8>,
) -> Result<(), Error> {
    let Some(count) = NonZero::new(state.corpus().count()) else { return Ok(()) };
    let nth = state.rand_mut().below(count);
    let mut testcase = state.corpus().get(state.corpus().nth(nth))?.borrow_mut();
    donor.clone_from(testcase.load_input(state.corpus())?.as_ref());
    Ok(())
}

/// The havoc mutator of a [`MutationStage`](crate::stages::MutationStage). Like MOpt, it learns which
/// mutations work for the target.
///
/// Its statistics are in shared memory, so they survive a crash of the fuzz process.
#[derive(Debug)]
pub(crate) struct Havoc {
    rand: MutationRand,
    pub(crate) tokens: Tokens,
    operators: ArmSampler,
    depths: ArmSampler,
    /// The index in `DEPTHS` that the last stack used.
    depth: usize,
    /// The indices in `OPERATORS` that the last stack applied.
    applied: Vec<u8>,
    scratch: Vec<u8>,
    /// The size fields of the input that is mutated next, and afterwards of the result.
    pub(crate) fields: SizeFields,
}

impl Havoc {
    /// Creates a mutator that uses `tokens` as its dictionary.
    pub(crate) fn new(tokens: Tokens) -> io::Result<Self> {
        Ok(Self {
            rand: MutationRand(StdRand::with_seed(0)),
            tokens,
            operators: ArmSampler::new(OPERATORS.len())?,
            depths: ArmSampler::new(DEPTHS.len())?,
            depth: 0,
            applied: Vec::new(),
            scratch: Vec::new(),
            fields: SizeFields::default(),
        })
    }

    pub(crate) fn keep_statistics_in(&mut self, cells: [SharedCells; 2]) {
        [self.operators.shared, self.depths.shared] = cells.map(SharedArmStats);
    }

    pub(crate) fn reseed(&mut self, seed: u64) {
        self.rand.0.set_seed(seed);
    }

    /// Mutates `input` in place, to at most `max_len` bytes. `comparisons` is the CmpLog table of a recent input.
    /// Returns whether any mutation could be applied.
    #[inline]
    pub(crate) fn mutate(
        &mut self,
        input: &mut Vec<u8>,
        max_len: usize,
        donor: &[u8],
        comparisons: &ComparisonLog,
    ) -> bool {
        let limit = max_len.min(2 * input.len() + HEADROOM);
        let mut editor = Editor {
            input: Buffer { bytes: input, limit, fields: &mut self.fields },
            rand: &mut self.rand,
            donor,
            tokens: &self.tokens,
            comparisons,
            scratch: &mut self.scratch,
        };
        self.depth = self.depths.sample(editor.rand.0.next());
        self.applied.clear();
        // Half of the stacks repeat one operator, which also tells the bandit more about it.
        let repeats = editor.rand.one_in(2);
        let mut misses = 0;
        while self.applied.len() < DEPTHS[self.depth] && misses < MAX_MISSES {
            let operator = match self.applied.first() {
                Some(&first) if repeats && misses < MAX_REPEATED_MISSES => first.into(),
                _ => self.operators.sample(editor.rand.0.next()),
            };
            match OPERATORS[operator].1(&mut editor) {
                Some(()) => self.applied.push(operator as u8),
                None => misses += 1,
            }
        }
        !self.applied.is_empty()
    }

    /// Divides the cost and reward of the last mutated input among the mutations that made it.
    #[inline]
    pub(crate) fn learn(&mut self, outcome: ArmStats) {
        // A custom mutator may have made the input without calling this one.
        if self.applied.is_empty() {
            return;
        }
        self.depths.record(self.depth, outcome);
        let part = 1.0 / self.applied.len() as f64;
        let part = ArmStats { pulls: part, cost: outcome.cost * part, reward: outcome.reward * part };
        self.applied.drain(..).for_each(|operator| self.operators.record(operator.into(), part));
    }

    /// Updates the probability of each mutation from the statistics so far.
    pub(crate) fn rebalance(&mut self) {
        self.operators.rebalance();
        self.depths.rebalance();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs each operator on inputs of awkward sizes, with and without tokens and a donor.
    #[test]
    fn operators_keep_to_the_limit_and_change_nothing_when_they_decline() {
        let mut rich = Tokens::default();
        rich.add_entry(b"entry");
        rich.add_text(b"name");
        rich.add_text(b"a longer (text) 'here'");
        let mut rand = MutationRand(StdRand::with_seed(1));
        let log = ComparisonLog::new();
        let samples: [&[u8]; 6] = [b"", b"'", b"a", b"\0\x02ab", b"f(12, \"x\")];", &[1; 40]];
        let mut effective = vec![false; OPERATORS.len()];
        for round in 0..200_000 {
            let before = *rand.pick(&samples).unwrap();
            let donor = *rand.pick(&samples).unwrap();
            let mut bytes = before.to_vec();
            let limit = rand.below(60);
            let tokens = if rand.one_in(2) { &rich } else { &Tokens::default() };
            let input = Buffer { bytes: &mut bytes, limit, fields: &mut SizeFields::default() };
            let mut editor =
                Editor { input, rand: &mut rand, donor, tokens, comparisons: &log, scratch: &mut vec![9; 3] };
            let operator = round % OPERATORS.len();
            let applied = OPERATORS[operator].1(&mut editor).is_some();
            assert!(bytes.len() <= limit.max(before.len()), "operator {operator} passed the limit");
            assert!(applied || bytes == before, "operator {operator} declined after a change");
            effective[operator] |= bytes != before;
        }
        // The two input-to-state operators do nothing here, since the log is empty. The puzzle tests cover
        // them.
        assert_eq!(effective.iter().filter(|&&effective| !effective).count(), 2);
    }
}
