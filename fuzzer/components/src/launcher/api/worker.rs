//! A worker's side of the launcher's public interface.

use std::convert::Infallible;
use std::marker::PhantomData;

use kraken_os::process::procfs;
use kraken_os::shm::SharedCells;
use kraken_os::watch::Limits;
use libafl::executors::{Executor, ExitKind, HasObservers};
use libafl::inputs::Input;
use libafl::schedulers::RemovableScheduler;
use libafl::state::{HasExecutions, HasRand};
use libafl::{Error, Evaluator, Fuzzer, HasScheduler};
use libafl_bolts::HasLen;
use libafl_bolts::rands::Rand;
use libafl_bolts::tuples::{MatchName, RefIndexable};

use crate::coverage::{EdgeObserver, observer};
use crate::launcher::llmp::client::EventState;
use crate::launcher::supervisor::Supervision;
use crate::launcher::worker::{ManagerConnection, WorkerEvents};
use crate::launcher::{FuzzerParts, WorkerHooks, fuzz_under_supervision};
use crate::limits::{MAX_INPUT_LEN, MAX_NEW_INPUTS};
use crate::scheduler::{AntColonyScheduler, Rule};

pub(super) fn require_one_thread() -> Result<(), Error> {
    if procfs::is_single_threaded()? {
        Ok(())
    } else {
        Err(Error::illegal_state("a worker is forked, so no thread may be started before its first input"))
    }
}

/// The handle with which one worker of an [`AdaptiveLauncher`](crate::launcher::AdaptiveLauncher) builds and
/// runs its fuzzer. LibAFL calls a worker a client.
#[derive(Debug)]
#[doc(alias("client", "ClientDescription"))]
pub struct Worker<I> {
    pub(super) connection: ManagerConnection,
    pub(super) limits: Limits,
    pub(super) input: PhantomData<I>,
}

impl<I: Input + HasLen> Worker<I> {
    /// The worker's number. Worker 0 is never retired.
    pub fn index(&self) -> usize {
        self.connection.index
    }

    /// Creates an ant colony scheduler that avoids the regions which other workers are fuzzing. Its
    /// pheromones survive failures.
    pub fn scheduler(&self) -> Result<AntColonyScheduler<I>, Error> {
        let mut scheduler =
            self.connection.scheduler(Rule::Tuned, SharedCells::new(MAX_NEW_INPUTS)?, Default::default());
        scheduler.must_restore = true;
        Ok(scheduler)
    }

    /// Creates an in-process executor that calls `harness`. The `observers` must include an [`EdgeObserver`].
    pub fn executor<H: FnMut(&I), OT>(&self, harness: H, observers: OT) -> Supervised<H, OT> {
        Supervised { harness, observers, connection: self.connection.clone(), serialised: Vec::new() }
    }

    /// Fuzzes until the launcher ends this worker. It returns only if the worker cannot be set up.
    ///
    /// The `executor` must come from [`Self::executor`], or wrap one that does, because no other executor
    /// tells the supervisor which input is running. All workers must pass the same `seeds`, and each seed is
    /// run by one of them.
    ///
    /// The fuzzer's feedback must include [`EdgeFeedback`](crate::coverage::EdgeFeedback), because only
    /// inputs with new coverage are shared and survive a failure. After a failure, everything else is as it
    /// was at this call. The fuzzer needs no objective.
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
        let seen = observer::<EdgeObserver>(&*executor.observers(), "edges")?.seen.clone();
        let supervision = Supervision {
            keeps_pace: false,
            report_marks: Vec::new(),
            limits,
            restarts: true,
            report_time: None,
            runner: Box::new(|| None),
            restores_scratch: false,
            input_files: None,
        };
        let events = WorkerEvents::new(connection.clone(), seen)?;
        let hooks = Hooks { connection, seeds };
        let random_seed = state.rand_mut().next();
        let parts = FuzzerParts { fuzzer, executor, state };
        fuzz_under_supervision(events, &supervision, hooks, parts, stages, random_seed)
    }
}

/// The parts of the fuzz loop that are specific to a worker of an `AdaptiveLauncher`.
struct Hooks<'a, I> {
    connection: ManagerConnection,
    seeds: &'a [I],
}

impl<I: Clone, P, EM> WorkerHooks<I, P, EM> for Hooks<'_, I> {
    fn seed(&self, index: usize) -> Option<I> {
        self.seeds.get(index).cloned()
    }

    fn on_empty_corpus(&mut self, _: &mut P) -> Result<(), Error> {
        Err(self.connection.fatal_error("no seed passes and reaches an edge"))
    }
}

/// An in-process executor, like LibAFL's `InProcessExecutor`, that needs no signal handler and no timer.
///
/// It serialises each input into shared memory before it calls the harness. The worker's supervisor finds the
/// input there after a crash, a panic, an exit or a hang.
#[derive(Debug)]
#[doc(alias("InProcessExecutor", "executor"))]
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
        // A panic aborts here, while the supervisor still sees this input as the one that is running.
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
