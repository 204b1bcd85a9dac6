//! Sees that work which pays only once is done once for each input, by whichever worker claims it first.

use std::sync::atomic::Ordering::Relaxed;

use kraken_os::shm::SharedCells;
use libafl::HasMetadata;
use libafl::corpus::Corpus;
use serde::{Deserialize, Serialize};

use super::bounds::StageState;
use super::runner::Parent;
use crate::coverage::metadata::Coverage;

/// An input's claims are one word. It has a bit for each [`Claim`], and above those counts the bytes swept.
const SWEPT_BYTE: u32 = 1 << 8;
/// No byte of an input past this many is swept.
const MAX_SWEPT: usize = 1 << 16;

/// Work that is done once for each input.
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

/// Where the claims are kept.
#[derive(Debug, Clone)]
pub(super) enum Claims {
    InTestcases,
    /// The cells are indexed by the inputs' serial numbers.
    Shared(SharedCells),
}

impl Claims {
    /// Replaces the picked input's word by what `change` returns, if anything. Then returns the old word.
    fn update(&self, state: &impl StageState, change: impl Fn(u32) -> Option<u32>) -> Option<u32> {
        let mut testcase = state.corpus().get(state.current_corpus_id().ok()??).ok()?.borrow_mut();
        if let Self::Shared(cells) = self {
            let serial = testcase.metadata_map().get::<Coverage>()?.serial?;
            return cells.all().get(serial as usize)?.fetch_update(Relaxed, Relaxed, change).ok();
        }
        let ClaimsMetadata(word) = testcase.metadata_or_insert_with(ClaimsMetadata::default);
        Some(std::mem::replace(word, change(*word)?))
    }

    /// Claims the picked input for some work, if nobody has and that `is_allowed` now.
    pub(super) fn claim(&self, claim: Claim, state: &impl StageState, is_allowed: impl Fn() -> bool) -> bool {
        let bit = 1 << claim as u32;
        self.update(state, |word| (word & bit == 0 && is_allowed()).then_some(word | bit)).is_some()
    }

    /// Gives back the claim on the picked input.
    pub(super) fn release(&self, claim: Claim, state: &impl StageState) {
        self.update(state, |word| Some(word & !(1 << claim as u32)));
    }

    /// Claims the next byte of the picked input for sweeping, if one is left and that `is_allowed` now.
    pub(super) fn claim_byte(&self, state: &impl StageState, is_allowed: impl Fn() -> bool) -> Option<usize> {
        let len = Parent::len(state).min(MAX_SWEPT);
        let next_byte = |word: u32| (word / SWEPT_BYTE) as usize;
        self.update(state, |word| (next_byte(word) < len && is_allowed()).then(|| word + SWEPT_BYTE))
            .map(next_byte)
    }
}
