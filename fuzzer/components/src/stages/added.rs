//! Gives a stage that is not Kraken's an entry in the list of stages.

use kraken_policy::bandit::Share;
use libafl::Error;
use libafl::stages::Stage;

use super::budget::{Budget, Budgeted, StageBudget};

/// Runs a stage of the user's, which is given as a function.
#[derive(Debug)]
pub struct AddedStage<F> {
    stage: F,
    budget: StageBudget,
}

impl<F> AddedStage<F> {
    /// Enters `stage` in `budget`, under the name `added`.
    pub fn new(stage: F, budget: Budget) -> Self {
        Self { stage, budget: budget.register_another("added", Share::Fixed(1.0)) }
    }
}

impl<F> Budgeted for AddedStage<F> {
    fn index_in_budget(&self) -> usize {
        self.budget.index
    }
}

impl<F: FnMut(&mut Z, &mut E, &mut S, &mut EM) -> Result<(), Error>, E, EM, S, Z> Stage<E, EM, S, Z>
    for AddedStage<F>
{
    fn perform(
        &mut self,
        fuzzer: &mut Z,
        executor: &mut E,
        state: &mut S,
        manager: &mut EM,
    ) -> Result<(), Error> {
        (self.stage)(fuzzer, executor, state, manager)
    }
}

/// The function keeps the stage's own progress.
impl<F, S> libafl::stages::Restartable<S> for AddedStage<F> {
    fn should_restart(&mut self, _: &mut S) -> Result<bool, Error> {
        Ok(true)
    }

    fn clear_progress(&mut self, _: &mut S) -> Result<(), Error> {
        Ok(())
    }
}
