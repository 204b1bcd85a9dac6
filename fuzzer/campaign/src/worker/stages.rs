//! The stages of a round, each with its own account in the statistics.

use kraken_os::clock::working_ticks;
use libafl::corpus::Corpus;
use libafl::stages::{Restartable, Stage};
use libafl::state::{HasCorpus, HasCurrentTestcase, HasImported};
use libafl::{Error, HasMetadata};
use libafl_kraken::coverage::Coverage;
use libafl_kraken::launcher::worker::{Avoidance, ManagerConnection};
use libafl_kraken::limits::MAX_STAGES;
use libafl_kraken::stages::SlowParents;

use super::{Events, Executor, Fuzzer, State};

pub(super) type BoxedStage = libafl_kraken::stages::BoxedStage<Executor, Events, State, Fuzzer>;

/// Boxes `stage`, together with the calls that LibAFL makes around a stage.
pub(super) fn boxed(
    mut stage: impl Stage<Executor, Events, State, Fuzzer> + Restartable<State> + 'static,
) -> BoxedStage {
    Box::new(move |fuzzer, executor, state, events| {
        if stage.should_restart(state)? {
            stage.perform(fuzzer, executor, state, events)?;
        }
        stage.clear_progress(state)
    })
}

/// Runs its stages in turn, and counts the time, the executions and the new inputs of each under its index in the
/// budget.
pub(super) struct Round {
    pub connection: ManagerConnection,
    /// They are in the order of the budget's list.
    pub stages: Vec<BoxedStage>,
    /// A run that must be repeatable has none, since it reads the clock.
    pub slow_parents: Option<SlowParents>,
}

impl Stage<Executor, Events, State, Fuzzer> for Round {
    fn perform(
        &mut self,
        fuzzer: &mut Fuzzer,
        executor: &mut Executor,
        state: &mut State,
        events: &mut Events,
    ) -> Result<(), Error> {
        let parent = state.current_testcase()?;
        let cost = parent.metadata::<Coverage>().map_or(0, |coverage| coverage.cost);
        if self.slow_parents.as_mut().is_some_and(|slow_parents| !slow_parents.admit(cost)) {
            return Ok(());
        }
        let input: &[u8] = parent.input().as_ref().map_or(&[], |input| input.as_ref());
        executor.avoidance = self.connection.begin_children(input, parent.metadata().ok());
        drop(parent);
        let own_inputs = |state: &State| state.corpus().count().saturating_sub(*state.imported());
        let inputs_before = own_inputs(state);
        let started = working_ticks();
        let result = self.stages.iter_mut().enumerate().try_for_each(|(index, stage)| {
            self.connection
                .count_for_stage(index.min(MAX_STAGES - 1), || stage(fuzzer, executor, state, events))
        });
        self.connection.end_children();
        executor.avoidance = Avoidance::default();
        if let Some(slow_parents) = &self.slow_parents {
            let spent = working_ticks().saturating_sub(started);
            slow_parents.record(cost, spent, own_inputs(state).saturating_sub(inputs_before));
        }
        result
    }
}

/// Each stage keeps its own progress, so the round has none.
impl Restartable<State> for Round {
    fn should_restart(&mut self, _: &mut State) -> Result<bool, Error> {
        Ok(true)
    }

    fn clear_progress(&mut self, _: &mut State) -> Result<(), Error> {
        Ok(())
    }
}
