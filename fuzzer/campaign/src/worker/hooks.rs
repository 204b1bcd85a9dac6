//! What Kraken's own worker adds to the loop that all workers run.

use kraken_policy::roles::Role;
use libafl::corpus::{Corpus, Testcase};
use libafl::inputs::BytesInput;
use libafl::schedulers::Scheduler;
use libafl::state::{HasCorpus, HasRand};
use libafl::{Error, Evaluator, HasMetadata, HasScheduler};
use libafl_bolts::rands::Rand;
use libafl_kraken::arguments::truncate;
use libafl_kraken::comparisons::ComparisonLog;
use libafl_kraken::coverage::Coverage;
use libafl_kraken::launcher::worker::ManagerConnection;
use libafl_kraken::launcher::{FuzzerParts, Learned, WorkerHooks};
use libafl_kraken::stages::{Budget, Instrumented};

use super::added::feedbacks::show_new_inputs;
use super::subset::Subset;
use super::{Events, Executor, Fuzzer, State};
use crate::config::worker_config::{Mode, WorkerConfig};

pub(super) type Parts = FuzzerParts<Fuzzer, Executor, State>;

pub(super) struct Hooks<'a> {
    pub connection: &'a ManagerConnection,
    pub config: WorkerConfig<'a>,
    pub budget: Budget,
    pub learned: Learned,
    pub subset: Subset,
}

fn noise(len: usize, state: &mut State) -> BytesInput {
    std::iter::repeat_with(|| state.rand_mut().next().to_le_bytes())
        .flatten()
        .take(len)
        .collect::<Vec<u8>>()
        .into()
}

/// Chooses lengths for a harness that has rejected every input so far: a power of two, and two that are next to a
/// number in one of its `comparisons`. Mutation alone at most doubles a length.
fn lengths_to_try(comparisons: &ComparisonLog, random: u64, max_len: usize) -> Vec<usize> {
    let compared = comparisons.integers().iter().flat_map(|logged| [logged.wanted, logged.actual]);
    let compared: Vec<usize> =
        compared.filter(|&len| len <= max_len as u64).map(|len| len as usize).collect();
    let chosen =
        compared.get(random as usize % compared.len().max(1)).into_iter().flat_map(|&len| [len, len + 1]);
    let power = 1 << ((random >> 32) % u64::from(max_len.max(1).ilog2() + 2));
    chosen.chain([power]).map(|len| len.min(max_len)).collect()
}

/// Whether the corpus has only the random bytes that stand in for the seeds.
fn has_kept_nothing(state: &State) -> bool {
    let is_stand_in = |id| {
        state.corpus().get(id).is_ok_and(|testcase| {
            testcase.borrow().metadata::<Coverage>().is_ok_and(|coverage| coverage.serial.is_none())
        })
    };
    state.corpus().count() == 1 && state.corpus().first().is_some_and(is_stand_in)
}

impl Hooks<'_> {
    /// Chooses the role of the next round, and prepares the fuzzer for it.
    fn take_role(&mut self, parts: &mut Parts, events: &mut Events) -> Result<(), Error> {
        if let (Role::Subset, cost) = self.connection.take_turn(&self.config.roles, self.config.repeatable) {
            self.subset.charge(cost);
        }
        let role = match self.connection.role() {
            Role::Subset if !self.subset.enter(parts, events)? => Role::Plain,
            role => role,
        };
        self.budget.set_role(role);
        Ok(())
    }
}

impl WorkerHooks<BytesInput, Parts, Events> for Hooks<'_> {
    fn before_fork(&mut self, parts: &mut Parts, events: &mut Events) -> Result<(), Error> {
        parts.fuzzer.scheduler_mut().recall(&parts.state);
        parts.executor.harness.before_fork();
        self.subset.catch_up(parts, events)
    }

    fn initialise(&mut self, parts: &mut Parts) -> Result<(), Error> {
        parts.executor.initialise()?;
        if let Some((stage, ticks)) = self.connection.take_interrupted_stage() {
            self.budget.set_role(self.connection.role());
            self.budget.on_interrupted(stage, self.connection.last_parent());
            if !self.config.repeatable {
                self.budget.charge(stage, ticks);
            }
        }
        Ok(())
    }

    fn seed(&self, index: usize) -> Option<BytesInput> {
        self.config.seeds.get(index).map(|&seed| seed.into())
    }

    fn after_seeds(&mut self, parts: &mut Parts) {
        self.connection.inherit(&self.learned);
        parts.fuzzer.scheduler_mut().recall(&parts.state);
        // The seeds are run as they are, even if all other inputs must be ASCII.
        parts.executor.only_ascii = self.config.only_ascii;
    }

    fn decode_import(&self, mut bytes: Vec<u8>) -> Option<BytesInput> {
        if let Mode::Harness(target) | Mode::Program { target, .. } = &self.config.mode {
            target.admit(&mut bytes);
        }
        truncate(&mut bytes, self.config.max_len);
        Some(bytes.into())
    }

    /// Every seed has failed or was rejected, and mutation must start from something, so this adds random bytes.
    fn on_empty_corpus(&mut self, Parts { fuzzer, state, .. }: &mut Parts) -> Result<(), Error> {
        // If these bytes fail too, the next fuzz process tries another length.
        let len = (1 + (self.connection.process_number() as usize + 7) % 64).min(self.config.max_len);
        let mut testcase = Testcase::new(noise(len, state));
        testcase.add_metadata(Coverage::default());
        let id = state.corpus_mut().add(testcase)?;
        fuzzer.scheduler_mut().on_add(state, id)
    }

    fn before_round(&mut self, parts: &mut Parts, events: &mut Events) -> Result<(), Error> {
        let Parts { fuzzer, executor, state } = parts;
        if has_kept_nothing(state) {
            for len in lengths_to_try(executor.comparisons(), state.rand_mut().next(), self.config.max_len) {
                let input = noise(len, state);
                fuzzer.evaluate_input(state, executor, events, &input)?;
            }
        }
        show_new_inputs(fuzzer, executor, state, events)?;
        self.take_role(parts, events)
    }

    fn after_round(&mut self, parts: &mut Parts, events: &mut Events) -> Result<Option<f64>, Error> {
        parts.fuzzer.scheduler_mut().credit(&parts.state);
        self.subset.leave(parts, events);
        Ok(parts.fuzzer.scheduler().mean_pheromone())
    }

    fn finish(&mut self, parts: &mut Parts) {
        parts.executor.harness.finish();
    }
}
