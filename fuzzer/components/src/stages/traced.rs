//! An executor wrapper that adds CmpLog tracing, and whatever else the stages need.

use kraken_os::shm::SharedCells;
use libafl::Error;
use libafl::executors::{Executor, ExitKind, HasObservers};
use libafl_bolts::tuples::{MatchName, RefIndexable};

use super::bounds::{Exchange, Instrumented};
use super::records::Records;
use crate::comparisons::ComparisonLog;
use crate::coverage::{EdgeObserver, RegionObserver, Regions, Stability, observer};
use crate::shim::tracing;

/// Calls the function that it is given, and logs the comparisons of that call to the table.
type Tracer = fn(&mut ComparisonLog, &mut dyn FnMut());

/// Wraps an executor for Kraken's stages, and adds CmpLog tracing, like LibAFL's `ShadowExecutor`.
///
/// It also holds the record of the target's flaky edges.
#[derive(Debug)]
#[doc(alias("CmpLog", "ShadowExecutor", "TracingStage"))]
pub struct Traced<E> {
    executor: E,
    tracer: Tracer,
    records: Records,
}

impl<E: HasObservers<Observers: MatchName>> Traced<E> {
    /// Wraps `executor`. Returns an error if the executor has no [`EdgeObserver`].
    pub fn new(executor: E) -> Result<Self, Error> {
        observer::<EdgeObserver>(&*executor.observers(), "edges")?;
        let stability = Stability(SharedCells::new(Stability::CELLS)?);
        Ok(Self { executor, tracer: |_, run| run(), records: Records::new(stability)? })
    }

    /// Turns on CmpLog for the [instrumented](crate::instrumentation) code in this process. Without it,
    /// [`SolveStage`](super::SolveStage) sees no comparisons.
    pub fn with_comparisons(self) -> Self {
        Self { tracer: |log, run| tracing(log, run), ..self }
    }
}

impl<E: Executor<EM, I, S, Z>, EM, I, S, Z> Executor<EM, I, S, Z> for Traced<E> {
    #[inline]
    fn run_target(
        &mut self,
        fuzzer: &mut Z,
        state: &mut S,
        events: &mut EM,
        input: &I,
    ) -> Result<ExitKind, Error> {
        let log = self.records.take_log();
        let Some(log) = log else { return self.executor.run_target(fuzzer, state, events, input) };
        let mut exit = Ok(ExitKind::Ok);
        (self.tracer)(log, &mut || exit = self.executor.run_target(fuzzer, state, events, input));
        exit
    }
}

impl<E: HasObservers> HasObservers for Traced<E> {
    type Observers = E::Observers;

    fn observers(&self) -> RefIndexable<&E::Observers, E::Observers> {
        self.executor.observers()
    }

    fn observers_mut(&mut self) -> RefIndexable<&mut E::Observers, E::Observers> {
        self.executor.observers_mut()
    }
}

impl<E: HasObservers<Observers: MatchName>> Traced<E> {
    #[allow(unsafe_code)]
    fn observer<T>(&self, name: &'static str) -> Option<&T> {
        let observers: *const E::Observers = &*self.executor.observers();
        // SAFETY: `RefIndexable` holds a plain reference that borrows from the executor, so the observers
        // live as long as `self`. The pointer is needed only because it has no way to give that reference up.
        observer(unsafe { &*observers }, name).ok()
    }
}

#[doc(hidden)]
impl<E: HasObservers<Observers: MatchName>> Instrumented for Traced<E> {
    #[inline]
    fn edges(&self) -> &EdgeObserver {
        self.observer("edges").expect("it was there at the start")
    }

    fn regions(&self) -> Regions {
        self.observer("regions").map(RegionObserver::regions).unwrap_or_default()
    }

    #[inline]
    fn records(&self) -> &Records {
        &self.records
    }

    #[inline]
    fn records_mut(&mut self) -> &mut Records {
        &mut self.records
    }
}

#[doc(hidden)]
impl<E, EM, S, Z> Exchange<EM, S, Z> for Traced<E> {}
