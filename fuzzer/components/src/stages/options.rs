//! The stage that runs the picked input's file with other [arguments](crate::arguments).

use kraken_policy::bandit::Share;
use libafl::Error;
use libafl::corpus::Corpus;
use libafl::state::{HasCorpus, HasRand};
use libafl_bolts::rands::Rand;

use super::budget::{Budget, StageBudget};
use super::mutation::{MIN_ROUND_COST, ROUND_EXECUTIONS};
use super::runner::{Setup, StageRunner};
use crate::arguments::split;
use crate::mutators::Tokens;
use crate::mutators::options::{OptionMutator, ProgramOption};

/// Mutates the options of a program. Every other stage changes only the file, and keeps its arguments.
#[derive(Debug)]
pub struct OptionStage {
    mutator: OptionMutator,
    pub(super) budget: StageBudget,
}

impl OptionStage {
    /// Creates a stage for a program that has these `options` and `tokens`.
    pub fn new(options: Vec<ProgramOption>, tokens: Tokens, budget: Budget) -> Self {
        Self {
            mutator: OptionMutator::new(options, tokens),
            budget: budget.register("options", Share::Earned),
        }
    }

    pub(super) fn work(&mut self, runner: &mut StageRunner<impl Setup>) -> Result<(), Error> {
        if !self.budget.is_due() {
            return Ok(());
        }
        let parent = runner.begin(&self.budget)?;
        let own = runner.arguments.clone();
        runner.repairs = false;
        let round_cost = (ROUND_EXECUTIONS * parent.coverage.cost as f64).max(MIN_ROUND_COST);
        while runner.total.cost < round_cost && runner.has_time() {
            let state = &mut *runner.state;
            let count = state.corpus().count();
            let (nth, seed) = (state.rand_mut().below_or_zero(count), state.rand_mut().next());
            let mut donor = state.corpus().get(state.corpus().nth(nth))?.borrow_mut();
            runner.arguments =
                self.mutator.mutate(&own, split(donor.load_input(state.corpus())?.as_ref()).1, seed);
            drop(donor);
            runner.run(&parent.input)?;
        }
        Ok(())
    }
}
