//! Sees that work which pays only once is done once for each input, by whichever worker claims it first.

use std::sync::atomic::Ordering::Relaxed;

use libafl::HasMetadata;
use libafl::corpus::Corpus;
use serde::{Deserialize, Serialize};

use super::bounds::StageState;
use super::budget::StageBudget;
use crate::coverage::Coverage;

/// Work that is done once for each input. An input's claims are one word, with a bit for each of these.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Claim {
    Solve,
    Climb,
    Trim,
    /// Each process searches an input for size fields itself, and holds this only meanwhile. So it stays if that fails.
    SizeSearch,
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
        if let Some(cells) = self.shared_claims() {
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

    /// Gives back the claim on the picked input.
    pub(super) fn release(&self, claim: Claim, state: &impl StageState) {
        self.update(state, |word| Some(word & !(1 << claim as u32)));
    }
}
