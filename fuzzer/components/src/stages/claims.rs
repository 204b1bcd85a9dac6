//! Sees that work which pays only once is done once for each input, by whichever worker claims it first.

use std::sync::atomic::Ordering::Relaxed;

use libafl::HasMetadata;
use libafl::corpus::Corpus;
use serde::{Deserialize, Serialize};

use super::bounds::StageState;
use super::budget::StageBudget;
use crate::coverage::Coverage;

/// Work that is done once for each input. An input's claims are one word, with a bit for each of these.
/// Work folders store the words, so each keeps its bit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Claim {
    Solve = 0,
    Trim = 2,
    /// Each process searches an input for size fields itself, and holds this only meanwhile. So it stays if that fails.
    SizeSearch = 3,
}

/// Above those bits, the word counts how often solving the input has ended a process. After so many times it is given up.
const FAILED_SOLVE: u32 = 1 << 4;
const MAX_FAILED_SOLVES: u32 = 7;

fn failed_solves(word: u32) -> u32 {
    (word / FAILED_SOLVE) & MAX_FAILED_SOLVES
}

/// Returns an input's `word` of claims after solving it has ended a process, so that the rest is tried later.
pub(super) fn after_failed_solve(word: u32) -> u32 {
    if failed_solves(word) < MAX_FAILED_SOLVES {
        (word + FAILED_SOLVE) & !(1 << Claim::Solve as u32)
    } else {
        word
    }
}

/// Returns the part of an input's `word` of claims that still holds after the target's code has changed. The input is
/// still short, but its comparisons may be others.
pub fn after_rebuild(word: u32) -> u32 {
    word & 1 << Claim::Trim as u32
}

/// Test case metadata: the word of claims, in a fuzzer that shares no memory with others.
#[derive(Debug, Default, Serialize, Deserialize)]
struct ClaimsMetadata(u32);

libafl_bolts::impl_serdeany!(ClaimsMetadata);

impl StageBudget {
    /// Replaces the picked input's word by what `change` returns, if anything. Then returns the old word.
    fn update(&self, state: &impl StageState, change: impl Fn(u32) -> Option<u32>) -> Option<u32> {
        let id = state.current_corpus_id().ok()??;
        let mut testcase = state.corpus().get(id).ok()?.borrow_mut();
        if let Some(cells) = self.budget.shared_claims() {
            let serial = testcase.metadata_map().get::<Coverage>()?.serial?;
            return cells.all().get(serial as usize)?.fetch_update(Relaxed, Relaxed, change).ok();
        }
        let ClaimsMetadata(word) = testcase.metadata_or_insert_with(ClaimsMetadata::default);
        Some(std::mem::replace(word, change(*word)?))
    }

    /// Whether this worker should do `claim` on the picked input now. It is true only while the stage is within its
    /// share of the time, and once for each input.
    pub(super) fn claim(&self, claim: Claim, state: &impl StageState) -> bool {
        let bit = 1 << claim as u32;
        self.update(state, |word| (word & bit == 0 && self.may_edit()).then_some(word | bit)).is_some()
    }

    /// Whether solving the picked input has ended a process before.
    pub(super) fn has_failed_to_solve(&self, state: &impl StageState) -> bool {
        self.update(state, Some).is_some_and(|word| failed_solves(word) > 0)
    }

    /// Gives back the claim on the picked input.
    pub(super) fn release(&self, claim: Claim, state: &impl StageState) {
        self.update(state, |word| Some(word & !(1 << claim as u32)));
    }
}

#[test]
fn solving_is_tried_again_a_limited_number_of_times_and_the_other_claims_stay() {
    // An earlier release has counted something else in the high bits.
    let (solve, others) = (1 << Claim::Solve as u32, 0x500 | 1 << Claim::Trim as u32);
    let mut word = others;
    let mut tries = 0;
    while word & solve == 0 {
        word = after_failed_solve(word | solve);
        tries += 1;
    }
    assert_eq!((tries, word & !(MAX_FAILED_SOLVES * FAILED_SOLVE)), (MAX_FAILED_SOLVES + 1, others | solve));
}
