//! Runs the harness in this process, with no signal handler and no timer: the supervisor watches.

use libafl::Error;
use libafl::executors::{Executor, ExitKind, HasObservers};
use libafl::inputs::BytesInput;
use libafl::observers::MapObserver;
use libafl::state::HasExecutions;
use libafl_bolts::tuples::RefIndexable;
use libafl_kraken::comparisons::ComparisonLog;
use libafl_kraken::coverage::{EdgeObserver, RegionObserver};
use libafl_kraken::launcher::Link;
use libafl_kraken::stages::Instrumented;

use super::Harness;

type Observers = (RegionObserver, (EdgeObserver, ()));

pub(super) struct HarnessExecutor<H> {
    harness: H,
    link: Link,
    observers: Observers,
    comparisons: Box<ComparisonLog>,
    trace_next: bool,
}

impl<H: Harness> HarnessExecutor<H> {
    pub(super) fn new(harness: H, link: Link, edges: EdgeObserver, regions: RegionObserver) -> Self {
        Self {
            harness,
            link,
            observers: (regions, (edges, ())),
            comparisons: ComparisonLog::new(),
            trace_next: false,
        }
    }

    pub(super) fn initialise(&mut self) -> Result<(), Error> {
        self.harness.initialise();
        self.link.report_initialised();
        self.forget_coverage()
    }

    fn forget_coverage(&mut self) -> Result<(), Error> {
        self.observers.1.0.reset_map()
    }
}

impl<H: Harness, EM, S: HasExecutions, Z> Executor<EM, BytesInput, S, Z> for HarnessExecutor<H> {
    #[inline]
    fn run_target(
        &mut self,
        _: &mut Z,
        state: &mut S,
        _: &mut EM,
        input: &BytesInput,
    ) -> Result<ExitKind, Error> {
        let bytes: &[u8] = input.as_ref();
        let accepted = self.link.supervised(bytes, || {
            if std::mem::take(&mut self.trace_next) {
                self.comparisons.clear();
                self.harness.trace(bytes, &mut self.comparisons)
            } else {
                self.harness.run(bytes)
            }
        })?;
        *state.executions_mut() += 1;
        if !accepted {
            self.forget_coverage()?;
        }
        Ok(ExitKind::Ok)
    }
}

impl<H> HasObservers for HarnessExecutor<H> {
    type Observers = Observers;

    fn observers(&self) -> RefIndexable<&Observers, Observers> {
        RefIndexable::from(&self.observers)
    }

    fn observers_mut(&mut self) -> RefIndexable<&mut Observers, Observers> {
        RefIndexable::from(&mut self.observers)
    }
}

impl<H> Instrumented for HarnessExecutor<H> {
    fn edges(&self) -> &EdgeObserver {
        &self.observers.1.0
    }

    fn regions(&self) -> &RegionObserver {
        &self.observers.0
    }

    fn trace_next(&mut self) {
        self.trace_next = true;
    }

    fn comparisons(&self) -> &ComparisonLog {
        &self.comparisons
    }
}
