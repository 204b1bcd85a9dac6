//! The deterministic stage, which tries every value of each byte. It does so once for each input.

use kraken_policy::bandit::Share;
use libafl::Error;
use libafl::stages::Stage;
use libafl_bolts::HasLen;

use super::bounds::{Exchange, Instrumented, StageState};
use super::budget::{Budget, Budgeted, StageBudget};
use super::runner::{Parent, StageFuzzer, StageRunner};

/// The most bytes swept in one round, so that other inputs get their turn.
const BYTES_PER_ROUND: usize = 16;

/// A deterministic stage, like AFL's: it tries all 256 values of each byte of an input.
///
/// It passes checks that CmpLog cannot see, such as a table lookup. Random mutation would take many times as
/// long to hit one value of one byte.
#[derive(Debug)]
#[doc(alias("deterministic", "deterministic stage"))]
pub struct SweepStage {
    budget: StageBudget,
}

impl SweepStage {
    /// Creates a stage that takes its time from `budget`. It continues each input at the first byte not yet
    /// tried.
    pub fn new(budget: Budget) -> Self {
        Self { budget: budget.register("sweep", Share::Earned) }
    }
}

#[doc(hidden)]
impl Budgeted for SweepStage {
    fn index_in_budget(&self) -> usize {
        self.budget.index
    }
}

impl<E: Instrumented + Exchange<EM, S, Z>, EM, S: StageState, Z: StageFuzzer<E, EM, S>> Stage<E, EM, S, Z>
    for SweepStage
{
    fn perform(
        &mut self,
        fuzzer: &mut Z,
        executor: &mut E,
        state: &mut S,
        manager: &mut EM,
    ) -> Result<(), Error> {
        for _ in 0..BYTES_PER_ROUND {
            let Some(at) = self.budget.claim_byte(state) else { break };
            let Parent { mut input, coverage, .. } = Parent::of(state)?;
            // Another worker may have trimmed the input in the meantime.
            if at >= input.len() {
                break;
            }
            let mut runner = StageRunner::new(fuzzer, executor, state, manager);
            runner.slice = self.budget.slice(coverage.cost);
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
