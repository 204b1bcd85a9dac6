//! Runs the harness, with no signal handler and no timer: the supervisor watches.

use libafl::Error;
use libafl::executors::{Executor, ExitKind, HasObservers};
use libafl::inputs::BytesInput;
use libafl::observers::MapObserver;
use libafl::state::HasExecutions;
use libafl_bolts::HasLen;
use libafl_bolts::tuples::RefIndexable;
use libafl_kraken::comparisons::ComparisonLog;
use libafl_kraken::coverage::{EdgeObserver, RawMap, RegionObserver, Stability};
use libafl_kraken::launcher::Link;
use libafl_kraken::limits::MAX_EDGES;
use libafl_kraken::stages::Instrumented;

use super::ascii::is_text;
use super::{Harness, LateMap};

type Observers = (RegionObserver, (EdgeObserver, ()));

pub(super) struct HarnessExecutor<H> {
    harness: H,
    link: Link,
    observers: Observers,
    comparisons: Box<ComparisonLog>,
    stability: Stability,
    trace_next: bool,
    /// The edges and the regions that the target started with.
    initial: (usize, usize),
    /// Whether inputs that are not text are passed over.
    pub only_ascii: bool,
}

impl<H: Harness> HarnessExecutor<H> {
    pub(super) fn new(harness: H, link: Link, edges: EdgeObserver, marks: Vec<RawMap>) -> Self {
        Self {
            initial: (edges.len(), RawMap::total_len(&marks)),
            only_ascii: false,
            stability: link.stability(),
            harness,
            link,
            observers: (RegionObserver::new(marks), (edges, ())),
            comparisons: ComparisonLog::new(),
            trace_next: false,
        }
    }

    pub(super) fn initialise(&mut self) -> Result<(), Error> {
        self.harness.initialise();
        self.link.report_initialised();
        self.attach_late_maps();
        self.forget_coverage()
    }

    pub(super) fn finish(&mut self) {
        self.harness.finish();
    }

    /// A map that would pass the limit on edges is left out.
    #[inline]
    fn attach_late_maps(&mut self) {
        while let Some(LateMap { name, is_marks, map }) = self.harness.late_map() {
            let len = RawMap::total_len(&[map]);
            let first = match is_marks {
                false => self.link.place_edges(&name, len).map(|place| self.initial.0 + place),
                true => self.link.place_regions(&name, len).map(|place| self.initial.1 + place),
            };
            match first.filter(|first| first + len <= MAX_EDGES) {
                Some(first) if is_marks => self.observers.0.attach(first, map),
                Some(first) => self.observers.1.0.attach(first, map),
                None => {}
            }
        }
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
            let trace = std::mem::take(&mut self.trace_next);
            if self.only_ascii && !bytes.iter().copied().all(is_text) {
                false
            } else if trace {
                self.comparisons.clear();
                self.harness.trace(bytes, &mut self.comparisons)
            } else {
                self.harness.run(bytes)
            }
        })?;
        *state.executions_mut() += 1;
        self.attach_late_maps();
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

    fn stability(&self) -> &Stability {
        &self.stability
    }

    fn trace_next(&mut self) {
        self.trace_next = true;
    }

    fn comparisons(&self) -> &ComparisonLog {
        &self.comparisons
    }
}
