//! The launcher for a fuzzer of one's own: a worker's side.

use std::convert::Infallible;
use std::marker::PhantomData;

use kraken_os::process::procfs;
use kraken_os::shm::SharedCells;
use libafl::executors::{Executor, ExitKind, HasObservers};
use libafl::inputs::Input;
use libafl::schedulers::RemovableScheduler;
use libafl::state::{HasExecutions, HasRand};
use libafl::{Error, Evaluator, Fuzzer, HasScheduler};
use libafl_bolts::HasLen;
use libafl_bolts::rands::Rand;
use libafl_bolts::tuples::{MatchName, RefIndexable};

use crate::coverage::{EdgeObserver, observer};
use crate::launcher::WorkerEvents;
use crate::launcher::llmp::client::EventState;
use crate::launcher::supervisor::supervise;
use crate::launcher::supervisor::watchdog::{Limits, Supervision};
use crate::launcher::worker::connection::ManagerConnection;
use crate::launcher::worker::fuzz_loop::{FuzzLoop, FuzzerParts, WorkerHooks};
use crate::limits::{MAX_INPUT_LEN, MAX_NEW_INPUTS};
use crate::scheduler::{AntColonyScheduler, Rule};

pub(super) fn require_one_thread() -> Result<(), Error> {
    if procfs::is_single_threaded()? {
        Ok(())
    } else {
        Err(Error::illegal_state("a worker is forked, so no thread may be started before its first input"))
    }
}

/// One process's place in the campaign of an [`AdaptiveLauncher`](crate::launcher::AdaptiveLauncher).
#[derive(Debug)]
pub struct Worker<I> {
    connection: ManagerConnection,
    limits: Limits,
    input: PhantomData<I>,
}

impl<I: Input + HasLen> Worker<I> {
    pub(super) fn new(connection: ManagerConnection, limits: Limits) -> Self {
        Self { connection, limits, input: PhantomData }
    }

    /// Its number. Worker 0 is never retired.
    pub fn index(&self) -> usize {
        self.connection.index()
    }

    /// An ant colony that spreads out from the other workers' regions, and keeps its pheromones through failures.
    pub fn scheduler(&self) -> Result<AntColonyScheduler<I>, Error> {
        let scheduler = AntColonyScheduler::new(Rule::Tuned)
            .with_length(I::len)
            .with_board(self.connection.region_board());
        Ok(scheduler.with_memory(SharedCells::new(MAX_NEW_INPUTS)?).recalling())
    }

    /// An executor that calls `harness`. Among the `observers` must be an [`EdgeObserver`].
    pub fn executor<H: FnMut(&I), OT>(&self, harness: H, observers: OT) -> Supervised<H, OT> {
        Supervised { harness, observers, connection: self.connection.clone(), serialised: Vec::new() }
    }

    /// Fuzzes until the launcher ends this worker. It returns only if the worker cannot be set up.
    ///
    /// The `executor` must be from [`Self::executor`], or wrap one that is: no other tells the supervisor its input.
    /// All workers must give the same `seeds`, and each is run by one of them. The fuzzer's feedback must include
    /// [`EdgeFeedback`](crate::coverage::EdgeFeedback): only inputs with new coverage are shared and outlast a
    /// failure. After one, all else is as it was at this call. There is no need of an objective.
    pub fn run<E, S, ST, Z>(
        self,
        fuzzer: Z,
        stages: ST,
        executor: E,
        mut state: S,
        seeds: &[I],
    ) -> Result<Infallible, Error>
    where
        E: HasObservers<Observers: MatchName>,
        S: EventState<I> + HasRand,
        Z: Fuzzer<E, WorkerEvents<I, S>, I, S, ST>
            + Evaluator<E, WorkerEvents<I, S>, I, S>
            + HasScheduler<I, S, Scheduler: RemovableScheduler<I, S>>,
    {
        require_one_thread()?;
        let Self { connection, limits, .. } = self;
        let seen = observer::<EdgeObserver>(&*executor.observers(), "edges")?.seen();
        let supervision = Supervision {
            limits,
            restarts: true,
            last_words: None,
            runner: Box::new(|| None),
            scratch: None,
        };
        let events = WorkerEvents::new(connection.clone(), seen)?;
        let hooks = Hooks { connection: connection.clone(), seeds };
        let random_seed = state.rand_mut().next();
        let parts = FuzzerParts { fuzzer, executor, state };
        let fuzz_loop = FuzzLoop { connection, hooks, parts, stages, random_seed };
        supervise(events, &supervision, fuzz_loop, FuzzLoop::catch_up, FuzzLoop::run)
    }
}

/// What a worker of an `AdaptiveLauncher` adds to the loop.
struct Hooks<'a, I> {
    connection: ManagerConnection,
    seeds: &'a [I],
}

impl<I: Clone, Z, E, S> WorkerHooks<I, Z, E, S> for Hooks<'_, I> {
    fn seed(&self, index: usize) -> Option<I> {
        self.seeds.get(index).cloned()
    }

    fn on_empty_corpus(&mut self, _: &mut FuzzerParts<Z, E, S>) -> Result<(), Error> {
        Err(self.connection.end_for("no seed passes and reaches an edge"))
    }
}

/// Calls a harness with no signal handler and no timer. Each input is first serialised into shared memory, where
/// the worker's supervisor finds it after a crash, a panic, an exit or a hang.
#[derive(Debug)]
pub struct Supervised<H, OT> {
    harness: H,
    observers: OT,
    connection: ManagerConnection,
    serialised: Vec<u8>,
}

impl<H: FnMut(&I), OT, EM, I: Input, S: HasExecutions, Z> Executor<EM, I, S, Z> for Supervised<H, OT> {
    fn run_target(&mut self, _: &mut Z, state: &mut S, _: &mut EM, input: &I) -> Result<ExitKind, Error> {
        self.serialised.clear();
        postcard::to_io(input, &mut self.serialised)?;
        if self.serialised.len() > MAX_INPUT_LEN {
            return Err(Error::illegal_argument(format!("an input may take {} MiB", MAX_INPUT_LEN >> 20)));
        }
        let call = std::panic::AssertUnwindSafe(|| (self.harness)(input));
        // The process must end while the input is still to blame.
        self.connection.supervised(&self.serialised, || {
            std::panic::catch_unwind(call).unwrap_or_else(|_| std::process::abort())
        })?;
        *state.executions_mut() += 1;
        Ok(ExitKind::Ok)
    }
}

impl<H, OT> HasObservers for Supervised<H, OT> {
    type Observers = OT;

    fn observers(&self) -> RefIndexable<&OT, OT> {
        RefIndexable::from(&self.observers)
    }

    fn observers_mut(&mut self) -> RefIndexable<&mut OT, OT> {
        RefIndexable::from(&mut self.observers)
    }
}
