//! Runs a stage that is not Kraken's within the time budget, and with the flakiness check.

use kraken_os::clock::working_ticks;
use kraken_policy::bandit::{ArmStats, Share};
use kraken_policy::roles::Role;
use libafl::corpus::{Corpus, CorpusId};
use libafl::state::{HasCorpus, HasExecutions};
use libafl::{Error, HasMetadata};
use libafl_bolts::HasLen;
use serde::{Deserialize, Serialize};

use super::bounds::{Exchange, Instrumented};
use super::budget::{Budget, StageBudget};
use super::deferred_checks::DeferredChecks;
use super::libafl_metadata::provide_comparisons;
use super::mutation::{MIN_ROUND_COST, ROUND_EXECUTIONS};
use super::runner::{OVERHEAD, Parent, Setup, StageRunner, reward_for};
use crate::coverage::CostMetric;

/// How often an added stage may run on one picked input.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Repetition {
    /// It runs once at most.
    Once,
    /// It runs again and again, for as long as a round of [`MutationStage`](super::MutationStage) at most.
    ForARound,
}

/// State metadata that names the input whose comparisons are in LibAFL's metadata. Trimming changes the length.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
struct ComparisonsOf {
    id: CorpusId,
    len: usize,
}

libafl_bolts::impl_serdeany!(ComparisonsOf);

/// A stage whose type is no longer known.
pub type BoxedStage<E, EM, S, Z> = Box<dyn FnMut(&mut Z, &mut E, &mut S, &mut EM) -> Result<(), Error>>;

/// Runs a stage of the user's while it is within its share of the time.
pub struct AddedStage<T: Setup> {
    stage: BoxedStage<T::Executor, T::Events, T::State, T::Fuzzer>,
    repetition: Repetition,
    budget: StageBudget,
    checks: DeferredChecks,
}

impl<T: Setup<State: HasExecutions + HasMetadata>> AddedStage<T> {
    /// Enters `stage` in `budget`, under the name `added`. `checks` must be a clone of the fuzzer's feedback.
    pub fn new(
        stage: BoxedStage<T::Executor, T::Events, T::State, T::Fuzzer>,
        repetition: Repetition,
        budget: Budget,
        checks: DeferredChecks,
    ) -> Self {
        Self { stage, repetition, budget: budget.register_another("added", Share::Earned), checks }
    }

    /// Runs the stage once, and then the checks of its new inputs. Returns what all of that cost and found.
    fn run_once(&mut self, parent: &Parent, runner: &mut StageRunner<T>) -> Result<ArmStats, Error> {
        let StageRunner { fuzzer, executor, state, manager, .. } = runner;
        // Nothing is imported while the stage runs, so every input that the corpus gains is the stage's.
        T::Executor::import(manager, fuzzer, state)?;
        let corpus_before = state.corpus().count();
        let executions_before = *state.executions();
        let started = working_ticks();
        for (input, check) in self.checks.deferring(|| (self.stage)(fuzzer, executor, state, manager))? {
            runner.check_flakiness(&input, &check)?;
        }
        let state = &*runner.state;
        let pulls = state.executions().saturating_sub(executions_before) as f64;
        let cost = match runner.executor.edges().cost_metric {
            CostMetric::Clock => working_ticks().saturating_sub(started) as f64,
            CostMetric::Hits => pulls * (parent.coverage.cost as f64 + OVERHEAD),
        };
        let new_inputs = (corpus_before..state.corpus().count()).map(|nth| state.corpus().nth(nth));
        let reward = new_inputs.map(|id| reward_for(state, id)).sum::<Result<f64, Error>>()?;
        Ok(ArmStats { pulls, cost, reward })
    }

    /// Runs the stage on the picked input, as often as it may.
    pub fn perform(&mut self, runner: &mut StageRunner<T>) -> Result<(), Error> {
        // An added stage may keep ids of the corpus, which mean other inputs in a subset.
        if self.budget.role() != Role::Plain || !self.budget.is_due() {
            return Ok(());
        }
        let parent = Parent::of(runner.state)?;
        let wanted = ComparisonsOf { id: parent.id, len: parent.input.len() };
        if runner.state.metadata_map().get() != Some(&wanted) {
            self.budget.spend(runner.trace(&parent.input)?);
            provide_comparisons(runner.state, runner.executor.comparisons());
            runner.state.add_metadata(wanted);
        }
        let mut cost_left = (ROUND_EXECUTIONS * parent.coverage.cost as f64).max(MIN_ROUND_COST);
        loop {
            let work = self.run_once(&parent, runner)?;
            self.budget.spend(work);
            cost_left -= work.cost;
            // A mutator that has made no child cannot change this input.
            let repeats = self.repetition == Repetition::ForARound && work.pulls > 0.0 && cost_left > 0.0;
            if !repeats || !self.budget.is_due() {
                return Ok(());
            }
        }
    }
}
