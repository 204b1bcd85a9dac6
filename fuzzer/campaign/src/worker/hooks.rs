//! What Kraken's own worker adds to the loop that all workers run.

use libafl::corpus::{Corpus, Testcase};
use libafl::inputs::BytesInput;
use libafl::schedulers::Scheduler;
use libafl::state::{HasCorpus, HasRand};
use libafl::{Error, HasMetadata, HasScheduler};
use libafl_bolts::rands::Rand;
use libafl_kraken::coverage::metadata::Coverage;
use libafl_kraken::launcher::worker::connection::ManagerConnection;
use libafl_kraken::launcher::worker::fuzz_loop::{FuzzerParts, WorkerHooks};
use libafl_kraken::scheduler::credit::Credit;

use super::added::new_inputs::show_new_inputs;
use super::{Events, Executor, Fuzzer, State};
use crate::config::worker_config::WorkerConfig;

type Parts = FuzzerParts<Fuzzer, Executor, State>;

pub(super) struct Hooks<'a> {
    pub connection: &'a ManagerConnection,
    pub config: WorkerConfig<'a>,
}

impl WorkerHooks<BytesInput, Fuzzer, Executor, State> for Hooks<'_> {
    fn before_fork(&mut self, parts: &mut Parts) {
        parts.fuzzer.scheduler_mut().recall();
    }

    fn initialise(&mut self, parts: &mut Parts) -> Result<(), Error> {
        parts.executor.initialise()
    }

    fn seed(&self, index: usize) -> Option<BytesInput> {
        self.config.seeds.get(index).map(|&seed| seed.into())
    }

    /// The seeds are run as they are, even if all other inputs must be ASCII.
    fn after_seeds(&mut self, parts: &mut Parts) {
        parts.executor.only_ascii = self.config.only_ascii;
    }

    fn decode_import(&self, mut bytes: Vec<u8>) -> Option<BytesInput> {
        bytes.truncate(self.config.max_len);
        Some(bytes.into())
    }

    /// Every seed has failed or was rejected, and mutation must start from something, so this adds random bytes.
    fn on_empty_corpus(&mut self, Parts { fuzzer, state, .. }: &mut Parts) -> Result<(), Error> {
        // If these bytes fail too, the next fuzz process tries another length.
        let len = (1 + (self.connection.process_number() as usize + 7) % 64).min(self.config.max_len);
        let noise = std::iter::repeat_with(|| state.rand_mut().next().to_le_bytes()).flatten();
        let mut testcase = Testcase::new(noise.take(len).collect::<Vec<u8>>().into());
        testcase.add_metadata(Coverage::default());
        let id = state.corpus_mut().add(testcase)?;
        fuzzer.scheduler_mut().on_add(state, id)
    }

    fn before_round(
        &mut self,
        Parts { fuzzer, executor, state }: &mut Parts,
        events: &mut Events,
    ) -> Result<(), Error> {
        show_new_inputs(fuzzer, executor, state, events)
    }

    fn after_round(&mut self, Parts { fuzzer, state, .. }: &mut Parts) -> Result<Option<f64>, Error> {
        fuzzer.scheduler_mut().credit(state)?;
        Ok(fuzzer.scheduler().mean_pheromone())
    }

    fn finish(&mut self, parts: &mut Parts) {
        parts.executor.finish();
    }
}
