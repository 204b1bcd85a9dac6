//! Runs a stage that is not Kraken's within the time budget, and with the flakiness check.

use kraken_os::clock::working_ticks;
use kraken_policy::bandit::{ArmStats, Share};
use kraken_policy::roles::Role;
use libafl::corpus::{Corpus, CorpusId};
use libafl::stages::{Restartable, Stage};
use libafl::state::HasExecutions;
use libafl::{Error, HasMetadata};
use libafl_bolts::HasLen;
use serde::{Deserialize, Serialize};

use super::bounds::{Exchange, Instrumented, StageState};
use super::budget::{Budget, Budgeted, StageBudget};
use super::deferred_checks::CheckedEdgeFeedback;
use super::libafl_metadata::provide_comparisons;
use super::mutation::{MIN_ROUND_COST, ROUND_EXECUTIONS};
use super::runner::{OVERHEAD, Parent, StageFuzzer, StageRunner, reward_for};
use crate::coverage::edges::CostMetric;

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

/// Runs a stage of the user's, which is given as a function, while it is within its share of the time.
#[derive(Debug)]
pub struct AddedStage<F> {
    stage: F,
    repetition: Repetition,
    budget: StageBudget,
    feedback: CheckedEdgeFeedback,
    cost_metric: CostMetric,
}

impl<F> AddedStage<F> {
    /// Enters `stage` in `budget`, under the name `added`. `feedback` must be a clone of the fuzzer's, and `cost_metric`
    /// must be the edge observer's.
    pub fn new(
        stage: F,
        repetition: Repetition,
        budget: Budget,
        feedback: CheckedEdgeFeedback,
        cost_metric: CostMetric,
    ) -> Self {
        Self {
            stage,
            repetition,
            budget: budget.register_another("added", Share::Earned),
            feedback,
            cost_metric,
        }
    }

    /// Runs the stage once, and then the checks of its new inputs. Returns what all of that cost and found.
    fn run_once<E, EM, S, Z>(
        &mut self,
        parent: &Parent,
        fuzzer: &mut Z,
        executor: &mut E,
        state: &mut S,
        events: &mut EM,
    ) -> Result<ArmStats, Error>
    where
        F: FnMut(&mut Z, &mut E, &mut S, &mut EM) -> Result<(), Error>,
        E: Instrumented + Exchange<EM, S, Z>,
        S: StageState + HasExecutions,
        Z: StageFuzzer<E, EM, S>,
    {
        // Nothing is imported while the stage runs, so every input that the corpus gains is the stage's.
        E::import(events, fuzzer, state)?;
        let corpus_before = state.corpus().count();
        let executions_before = *state.executions();
        let started = working_ticks();
        let checks = self.feedback.deferring(|| (self.stage)(fuzzer, executor, state, events))?;
        let mut runner = StageRunner::new(fuzzer, executor, state, events);
        for (input, check) in checks {
            runner.check_flakiness(&input, &check)?;
        }
        let pulls = state.executions().saturating_sub(executions_before) as f64;
        let cost = match self.cost_metric {
            CostMetric::Clock => working_ticks().saturating_sub(started) as f64,
            CostMetric::Hits => pulls * (parent.coverage.cost as f64 + OVERHEAD),
        };
        let new_inputs = (corpus_before..state.corpus().count()).map(|nth| state.corpus().nth(nth));
        let reward = new_inputs.map(|id| reward_for(state, id)).sum::<Result<f64, Error>>()?;
        Ok(ArmStats { pulls, cost, reward })
    }
}

impl<F> Budgeted for AddedStage<F> {
    fn index_in_budget(&self) -> usize {
        self.budget.index
    }
}

impl<F, E, EM, S, Z> Stage<E, EM, S, Z> for AddedStage<F>
where
    F: FnMut(&mut Z, &mut E, &mut S, &mut EM) -> Result<(), Error>,
    E: Instrumented + Exchange<EM, S, Z>,
    S: StageState + HasExecutions + HasMetadata,
    Z: StageFuzzer<E, EM, S>,
{
    fn perform(
        &mut self,
        fuzzer: &mut Z,
        executor: &mut E,
        state: &mut S,
        events: &mut EM,
    ) -> Result<(), Error> {
        // An added stage may keep ids of the corpus, which mean other inputs in a subset.
        if self.budget.role() != Role::Plain || !self.budget.is_due() {
            return Ok(());
        }
        let parent = Parent::of(state)?;
        let wanted = ComparisonsOf { id: parent.id, len: parent.input.len() };
        if state.metadata_map().get() != Some(&wanted) {
            self.budget.spend(StageRunner::new(fuzzer, executor, state, events).trace(&parent.input)?);
            provide_comparisons(state, executor.comparisons());
            state.add_metadata(wanted);
        }
        let mut cost_left = (ROUND_EXECUTIONS * parent.coverage.cost as f64).max(MIN_ROUND_COST);
        loop {
            let work = self.run_once(&parent, fuzzer, executor, state, events)?;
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

/// The function keeps the stage's own progress.
impl<F, S> Restartable<S> for AddedStage<F> {
    fn should_restart(&mut self, _: &mut S) -> Result<bool, Error> {
        Ok(true)
    }

    fn clear_progress(&mut self, _: &mut S) -> Result<(), Error> {
        Ok(())
    }
}
