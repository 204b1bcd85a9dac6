//! A worker: Kraken's components around a harness.

mod added;
mod ascii;
mod builder;
mod executor;
mod harness;
pub mod program;
mod selector;
mod strategy;

use std::time::Duration;

use added::{AddedFeedbacks, AddedStages};
pub use builder::Campaign;
pub use executor::{Executor, Observers};
pub use harness::{Harness, Instrumentation, LateMap};
use libafl::corpus::{Corpus, InMemoryCorpus, Testcase};
use libafl::feedbacks::EagerOrFeedback;
use libafl::inputs::{BytesInput, BytesInputConverter};
use libafl::schedulers::Scheduler;
use libafl::state::{HasCorpus, HasMaxSize, HasRand, StdState};
use libafl::{
    Error, Evaluator, Fuzzer as _, HasMetadata, HasScheduler, NopInputFilter, StdFuzzer, feedback_or,
};
use libafl_bolts::rands::{Rand, StdRand};
use libafl_bolts::tuples::{tuple_list, tuple_list_type};
use libafl_kraken::coverage::edges::Meter;
use libafl_kraken::coverage::metadata::Coverage;
use libafl_kraken::coverage::{EdgeFeedback, EdgeObserver, RegionFeedback};
use libafl_kraken::launcher::WorkerEvents;
use libafl_kraken::launcher::supervisor::supervise;
use libafl_kraken::launcher::supervisor::watchdog::Supervision;
use libafl_kraken::launcher::worker::connection::ManagerConnection;
use libafl_kraken::scheduler::credit::Credit;
use libafl_kraken::stages::{Budget, ClimbStage, MutationStage, SolveStage, SweepStage, TrimStage};
use selector::Selector;
pub use strategy::STRATEGIES;
use strategy::{Credited, Strategy};

use crate::config::worker_config::{Mode, WorkerConfig};

/// How long a harness under libFuzzer's flags gets to print a symbolised stack.
const LAST_WORDS: Duration = Duration::from_secs(10);

/// A worker's state.
pub type State = StdState<InMemoryCorpus<BytesInput>, BytesInput, StdRand, InMemoryCorpus<BytesInput>>;
/// A worker's event manager.
pub type Events = WorkerEvents<BytesInput, State>;
/// A worker's fuzzer. It has no objective: failures end the process, and the supervisor records them. Only LibAFL's
/// traits of it are API, not its type arguments.
pub type Fuzzer = StdFuzzer<Selector, Feedbacks, BytesInputConverter, NopInputFilter, ()>;
type Feedbacks = EagerOrFeedback<EdgeFeedback, EagerOrFeedback<RegionFeedback, AddedFeedbacks>>;

struct Worker<'a> {
    connection: &'a ManagerConnection,
    config: WorkerConfig<'a>,
    state: State,
    fuzzer: Fuzzer,
    executor: Executor,
    stages: tuple_list_type!(
        Credited<TrimStage>,
        Credited<SolveStage>,
        Credited<ClimbStage>,
        Credited<SweepStage>,
        Credited<MutationStage>,
        Credited<AddedStages>,
    ),
}

/// Works for the campaign behind `connection`. It returns only if the worker cannot be set up.
pub fn run(
    connection: &ManagerConnection,
    config: WorkerConfig,
    harness: Box<dyn Harness>,
    instrumentation: Instrumentation,
    campaign: Campaign,
) -> Result<std::convert::Infallible, Error> {
    let Instrumentation { counters, marks, mut tokens, mut mutator, mutator_is_exclusive, runner, scratch } =
        instrumentation;
    if config.only_ascii {
        mutator = Some(Box::new(ascii::Ascii(mutator)));
    }
    config.dictionary.iter().for_each(|entry| tokens.add_entry(entry));

    let edges =
        EdgeObserver::new(counters).with_meter(if config.repeatable { Meter::Hits } else { Meter::Clock });
    let mut feedback = feedback_or!(EdgeFeedback, RegionFeedback, AddedFeedbacks::new(campaign.feedbacks)?);
    let mut state = State::new(
        StdRand::with_seed(0),
        InMemoryCorpus::new(),
        InMemoryCorpus::new(),
        &mut feedback,
        &mut (),
    )?;
    state.set_max_size(config.max_len);
    let fuzzer =
        StdFuzzer::new(Selector::new(config.selection, connection, &mut state, &edges)?, feedback, ());
    let events = Events::new(connection.clone(), edges.seen())?;
    let executor = Executor::new(harness, connection.clone(), edges, marks);
    let budget = Budget::new()?.with_claims(connection.claims()).only_mutating(mutator_is_exclusive);
    let stages = tuple_list!(
        Credited(TrimStage::new(budget.clone()), Strategy::Trim, connection.clone()),
        Credited(SolveStage::new(budget.clone()), Strategy::Solve, connection.clone()),
        Credited(ClimbStage::new(budget.clone()), Strategy::Climb, connection.clone()),
        Credited(SweepStage::new(budget.clone()), Strategy::Sweep, connection.clone()),
        Credited(
            MutationStage::new(tokens, budget)?.with_custom(mutator),
            Strategy::Mutate,
            connection.clone()
        ),
        Credited(campaign.stages, Strategy::Added, connection.clone()),
    );
    let (restarts, last_words) = match config.mode {
        Mode::LibFuzzer { restarts, .. } => (restarts, Some(LAST_WORDS)),
        Mode::Harness | Mode::Program { .. } => (true, None),
    };
    let supervision = Supervision { limits: config.limits, restarts, last_words, runner, scratch };
    supervise(
        events,
        &supervision,
        Worker { connection, config, state, fuzzer, executor, stages },
        Worker::catch_up,
        Worker::live,
    )
}

impl Worker<'_> {
    fn catch_up(&mut self, events: &mut Events) -> Result<(), Error> {
        events.import(&mut self.fuzzer, &mut self.state)?;
        self.fuzzer.scheduler_mut().recall();
        Ok(())
    }

    /// One life of the worker, until the target fails or the manager stops it.
    fn live(&mut self, events: &mut Events) -> Result<(), Error> {
        let result = self.fuzz(events);
        self.executor.finish();
        result
    }

    fn fuzz(&mut self, events: &mut Events) -> Result<(), Error> {
        let Self { connection, config, state, fuzzer, executor, stages } = self;
        state.rand_mut().set_seed(libafl_bolts::generic_hash_std(&(
            config.seed,
            connection.index(),
            connection.life(),
        )));
        executor.initialise()?;
        while let Some(&seed) = config.seeds.get(connection.next_seed()?) {
            events.import(fuzzer, state)?;
            fuzzer.evaluate_input(state, executor, events, &seed.into())?;
        }
        events.finish_seeds();
        executor.only_ascii = config.only_ascii;
        let run_imports =
            |fuzzer: &mut Fuzzer, executor: &mut Executor, state: &mut State, events: &mut Events| {
                connection.run_imports(|mut input| {
                    input.truncate(config.max_len);
                    events.import(fuzzer, state)?;
                    fuzzer.evaluate_input(state, executor, events, &input.into()).map(drop)
                })
            };
        run_imports(fuzzer, executor, state, events)?;
        events.import(fuzzer, state)?;
        if state.corpus().is_empty() {
            // Every seed failed or was rejected. Mutation must start from something.
            // If this fails too, the next life tries another length.
            let len = (1 + (connection.life() as usize + 7) % 64).min(config.max_len);
            let noise = std::iter::repeat_with(|| state.rand_mut().next().to_le_bytes()).flatten();
            let mut testcase = Testcase::new(noise.take(len).collect::<Vec<u8>>().into());
            testcase.add_metadata(Coverage::default());
            let id = state.corpus_mut().add(testcase)?;
            fuzzer.scheduler_mut().on_add(state, id)?;
        }
        loop {
            AddedFeedbacks::catch_up(fuzzer, executor, state, events)?;
            fuzzer.fuzz_one(stages, executor, state, events)?;
            fuzzer.scheduler_mut().credit(state)?;
            connection.report_round(state.corpus().count(), fuzzer.scheduler().mean_pheromone())?;
            run_imports(fuzzer, executor, state, events)?;
        }
    }
}
