//! The stages of a round, each with its own account in the statistics.

use kraken_os::clock::working_ticks;
use libafl::corpus::Corpus;
use libafl::stages::{Restartable, Stage};
use libafl::state::{HasCorpus, HasCurrentTestcase, HasImported};
use libafl::{Error, HasMetadata};
use libafl_kraken::coverage::metadata::Coverage;
use libafl_kraken::launcher::worker::connection::ManagerConnection;
use libafl_kraken::launcher::worker::pace::Avoidance;
use libafl_kraken::stages::budget::Budgeted;
use libafl_kraken::stages::slow_parents::SlowParents;

use super::{Events, Executor, Fuzzer, State};

/// A stage whose type is no longer known.
pub(super) type BoxedStage =
    Box<dyn FnMut(&mut Fuzzer, &mut Executor, &mut State, &mut Events) -> Result<(), Error>>;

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
    connection: ManagerConnection,
    stages: Vec<(usize, BoxedStage)>,
    /// A run that must be repeatable has none, since it reads the clock.
    slow_parents: Option<SlowParents>,
}

impl Round {
    pub(super) fn new(connection: ManagerConnection, slow_parents: Option<SlowParents>) -> Self {
        Self { connection, stages: Vec::new(), slow_parents }
    }

    /// Makes `stage` the last of the round.
    pub(super) fn push(
        &mut self,
        stage: impl Stage<Executor, Events, State, Fuzzer> + Restartable<State> + Budgeted + 'static,
    ) {
        self.stages.push((stage.index_in_budget(), boxed(stage)));
    }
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
        executor.avoidance =
            self.connection.begin_children(parent.input().as_ref().map_or(&[], |input| input.as_ref()), cost);
        drop(parent);
        let own_inputs = |state: &State| state.corpus().count().saturating_sub(*state.imported());
        let inputs_before = own_inputs(state);
        let started = working_ticks();
        let result = self.stages.iter_mut().try_for_each(|(index, stage)| {
            self.connection.count_for_stage(*index, || stage(fuzzer, executor, state, events))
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
