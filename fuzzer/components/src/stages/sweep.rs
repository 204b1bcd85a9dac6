//! The deterministic stage, which tries every value of each byte. It does so once for each input.

use kraken_policy::bandit::Share;
use libafl::Error;
use libafl_bolts::HasLen;

use super::budget::{Budget, StageBudget};
use super::runner::{Setup, StageRunner};

/// The most bytes swept in one round, so that other inputs get their turn.
const BYTES_PER_ROUND: usize = 16;

/// A deterministic stage, like AFL's: it tries all 256 values of each byte of an input.
///
/// It passes checks that CmpLog cannot see, such as a table lookup. Random mutation would take many times as
/// long to hit one value of one byte.
#[derive(Debug)]
#[doc(alias("deterministic", "deterministic stage"))]
pub struct SweepStage {
    pub(super) budget: StageBudget,
}

impl SweepStage {
    /// Creates a stage that takes its time from `budget`. It continues each input at the first byte not yet
    /// tried.
    pub fn new(budget: Budget) -> Self {
        Self { budget: budget.register("sweep", Share::Earned) }
    }

    /// Each byte has a slice of its own, and is charged before the next is claimed.
    pub(super) fn work<T: Setup>(&mut self, parts: &mut StageRunner<T>) -> Result<(), Error> {
        let StageRunner { fuzzer, executor, state, manager, .. } = parts;
        for _ in 0..BYTES_PER_ROUND {
            let Some(at) = self.budget.claim_byte(*state) else { break };
            let mut runner = StageRunner::<T>::new(fuzzer, executor, state, manager);
            let mut input = runner.begin(&self.budget)?.input;
            // Another worker may have trimmed the input in the meantime.
            if at >= input.len() {
                break;
            }
            for _ in 0..u8::MAX {
                input.as_mut()[at] = input.as_ref()[at].wrapping_add(1);
                runner.run(&input)?;
                if !runner.has_time() {
                    break;
                }
            }
            self.budget.spend(runner.total);
        }
        Ok(())
    }
}
