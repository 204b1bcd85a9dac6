//! A worker: Kraken's components around a harness in the same process.

mod executor;
mod selector;

use executor::HarnessExecutor;
use libafl::corpus::{Corpus, InMemoryCorpus, Testcase};
use libafl::feedbacks::EagerOrFeedback;
use libafl::inputs::{BytesInput, BytesInputConverter};
use libafl::schedulers::Scheduler;
use libafl::state::{HasCorpus, HasMaxSize, HasRand, StdState};
use libafl::{Error, Evaluator, Fuzzer, HasMetadata, HasScheduler, NopInputFilter, StdFuzzer, feedback_or};
use libafl_bolts::rands::{Rand, StdRand};
use libafl_bolts::tuples::{tuple_list, tuple_list_type};
pub use libafl_kraken::comparisons::ComparisonLog;
pub use libafl_kraken::coverage::RawMap;
use libafl_kraken::coverage::{Coverage, EdgeFeedback, EdgeObserver, Meter, RegionFeedback, RegionObserver};
pub use libafl_kraken::launcher::Link;
use libafl_kraken::launcher::{WorkerEvents, supervise};
use libafl_kraken::mutators::Havoc;
pub use libafl_kraken::mutators::Tokens;
use libafl_kraken::stages::{
    Budget, ClimbStage, CreditStage, Exchange, MutationStage, ReportStage, SolveStage, SweepStage, TrimStage,
};
use selector::Selector;

use crate::settings::Briefing;

/// The code under test, as the runtime provides it.
pub trait Harness {
    /// Prepares the harness. It is called in each life of a worker, since it may start threads.
    fn initialise(&mut self);

    /// Runs one input. False if the harness wants it kept out of the corpus.
    fn run(&mut self, input: &[u8]) -> bool;

    /// Like [`Self::run`], and logs the comparisons.
    fn trace(&mut self, input: &[u8], log: &mut ComparisonLog) -> bool;
}

/// What the compiler added to the target.
#[derive(Debug)]
pub struct Instrumentation {
    /// Each module's edge counters.
    pub counters: Vec<RawMap>,
    /// Each module's region marks.
    pub marks: Vec<RawMap>,
    /// The target's constant strings.
    pub tokens: Tokens,
}

type State = StdState<InMemoryCorpus<BytesInput>, BytesInput, StdRand, InMemoryCorpus<BytesInput>>;
type Events = WorkerEvents<BytesInput, State>;
type Feedbacks = EagerOrFeedback<EdgeFeedback, RegionFeedback>;

struct Worker<'a, H> {
    link: &'a Link,
    briefing: Briefing<'a>,
    state: State,
    /// It has no objective: failures end the process, and the supervisor records them.
    fuzzer: StdFuzzer<Selector, Feedbacks, BytesInputConverter, NopInputFilter, ()>,
    executor: HarnessExecutor<H>,
    stages: tuple_list_type!(
        TrimStage,
        SolveStage,
        ClimbStage,
        SweepStage,
        MutationStage,
        CreditStage,
        ReportStage
    ),
}

/// Works for the campaign behind `link`. It returns only if the worker cannot be set up.
pub fn run(
    link: &Link,
    harness: impl Harness,
    instrumentation: Instrumentation,
) -> Result<std::convert::Infallible, Error> {
    let briefing: Briefing = postcard::from_bytes(link.briefing())?;
    let Instrumentation { counters, marks, mut tokens } = instrumentation;
    briefing.dictionary.iter().for_each(|entry| tokens.add_entry(entry));

    let edges = EdgeObserver::new(counters, if briefing.repeatable { Meter::Hits } else { Meter::Clock });
    let mut feedback = feedback_or!(EdgeFeedback, RegionFeedback);
    let mut state = State::new(
        StdRand::with_seed(0),
        InMemoryCorpus::new(),
        InMemoryCorpus::new(),
        &mut feedback,
        &mut (),
    )?;
    state.set_max_size(briefing.max_len);
    let fuzzer = StdFuzzer::new(Selector::new(briefing.selection, link, &mut state, &edges)?, feedback, ());
    let events = Events::new(link.clone(), edges.seen())?;
    let executor = HarnessExecutor::new(harness, link.clone(), edges, RegionObserver::new(marks));
    let budget = Budget::new(link.claims())?;
    let stages = tuple_list!(
        TrimStage::new(budget.clone()),
        SolveStage::new(budget.clone()),
        ClimbStage::new(budget.clone()),
        SweepStage::new(budget.clone()),
        MutationStage::new(Havoc::new(tokens)?, budget),
        CreditStage,
        ReportStage::new(link.clone()),
    );
    let limits = briefing.limits;
    supervise(
        events,
        limits,
        Worker { link, briefing, state, fuzzer, executor, stages },
        Worker::catch_up,
        Worker::live,
    )
}

impl<H: Harness> Worker<'_, H> {
    fn catch_up(&mut self, events: &mut Events) -> Result<(), Error> {
        events.import(&mut self.fuzzer, &mut self.state)?;
        self.fuzzer.scheduler_mut().recall();
        Ok(())
    }

    /// One life of the worker, until the target fails or the manager stops it.
    fn live(&mut self, events: &mut Events) -> Result<(), Error> {
        let Self { link, briefing, state, fuzzer, executor, stages } = self;
        state.rand_mut().set_seed(libafl_bolts::generic_hash_std(&(
            briefing.seed,
            link.index(),
            link.restarts(),
        )));
        executor.initialise()?;
        while let Some(&seed) = briefing.seeds.get(link.next_seed()) {
            events.import(fuzzer, state)?;
            fuzzer.evaluate_input(state, executor, events, &seed.into())?;
        }
        events.finish_seeds();
        events.import(fuzzer, state)?;
        if state.corpus().is_empty() {
            // Every seed failed or was rejected. Mutation must start from something.
            let noise = state.rand_mut().next().to_le_bytes();
            let mut testcase = Testcase::new(noise[..briefing.max_len.min(noise.len())].into());
            testcase.add_metadata(Coverage::default());
            let id = state.corpus_mut().add(testcase)?;
            fuzzer.scheduler_mut().on_add(state, id)?;
        }
        fuzzer.fuzz_loop(stages, executor, state, events)
    }
}
