//! Kraken's whole campaign, with nothing added but LibAFL's own components.

use kraken_campaign::Campaign;
use libafl::feedbacks::MaxMapFeedback;
use libafl::mutators::{HavocScheduledMutator, I2SRandReplace, tokens_mutations};
use libafl::observers::StdMapObserver;

kraken_runtime::engine!(
    Campaign::new()
        .observer(progress_map(), MaxMapFeedback::new)
        .mutator(I2SRandReplace::new())
        .mutator(HavocScheduledMutator::with_max_stack_pow(tokens_mutations(), 1))
);

/// Observes the array `progress` of the harness.
fn progress_map() -> StdMapObserver<'static, u8, false> {
    const LEN: usize = 8;
    unsafe extern "C" {
        static mut progress: [u8; LEN];
    }
    // SAFETY: the array is static, and the harness writes it only while it runs.
    unsafe { StdMapObserver::from_mut_ptr("progress", (&raw mut progress).cast(), LEN) }
}
