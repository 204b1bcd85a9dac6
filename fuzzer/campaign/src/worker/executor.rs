//! Runs the harness, with no signal handler and no timer: the supervisor watches.

use std::rc::Rc;

use kraken_policy::feature::Domain;
use libafl::Error;
use libafl::corpus::CorpusId;
use libafl::executors::{self, ExitKind, HasObservers};
use libafl::inputs::BytesInput;
use libafl::observers::MapObserver;
use libafl::state::HasExecutions;
use libafl_bolts::HasLen;
use libafl_bolts::tuples::RefIndexable;
use libafl_kraken::comparisons::ComparisonLog;
use libafl_kraken::coverage::regions::Regions;
use libafl_kraken::coverage::stability::Stability;
use libafl_kraken::coverage::{EdgeObserver, RawMap, RegionObserver};
use libafl_kraken::launcher::worker::connection::ManagerConnection;
use libafl_kraken::launcher::worker::pace::Avoidance;
use libafl_kraken::limits::{MAX_EDGES, MAX_INPUT_LEN};
use libafl_kraken::scores::ScoreTable;
use libafl_kraken::stages::bounds::{Exchange, Instrumented};
use libafl_kraken::stages::checksums::Checksums;
use libafl_kraken::stages::tracing::Tracing;

use super::added::observer::AddedObserver;
use super::ascii::is_text;
use super::downcast::as_state;
use super::{Events, Fuzzer, Harness, LateMap, Observers, State};

/// A worker's executor. An input that fails ends the process, and becomes a finding.
pub struct Executor {
    harness: Box<dyn Harness>,
    connection: ManagerConnection,
    observers: Observers,
    added_observers: Vec<Rc<dyn AddedObserver>>,
    logs: Tracing,
    stability: Stability,
    scores: &'static ScoreTable,
    /// Whether every execution is traced, for its scores.
    is_scoring: bool,
    /// The edges and the regions that the target started with.
    initial: (usize, usize),
    /// Whether inputs that are not text are passed over.
    pub(super) only_ascii: bool,
    /// The rules for the children of the picked input.
    pub(super) avoidance: Avoidance,
}

impl Executor {
    pub(super) fn new(
        harness: Box<dyn Harness>,
        connection: ManagerConnection,
        edges: EdgeObserver,
        marks: Vec<RawMap>,
        scores: &'static ScoreTable,
        added_observers: Vec<Rc<dyn AddedObserver>>,
    ) -> Result<Self, Error> {
        Ok(Self {
            initial: (edges.len(), RawMap::total_len(&marks)),
            only_ascii: false,
            avoidance: Avoidance::default(),
            stability: connection.stability(),
            harness,
            connection,
            observers: (RegionObserver::new(marks), (edges, ())),
            added_observers,
            logs: Tracing::new()?,
            scores,
            is_scoring: false,
        })
    }

    pub(super) fn before_fork(&mut self) {
        self.harness.before_fork();
    }

    pub(super) fn initialise(&mut self) -> Result<(), Error> {
        self.harness.initialise();
        self.attach_late_maps();
        self.score(None);
        self.observers.1.0.take_scores(self.scores);
        self.forget_coverage()
    }

    /// Makes the executions from now on have scores in `domain`, beside those of annotations.
    pub(super) fn score(&mut self, domain: Option<Domain>) {
        self.is_scoring = domain.is_some();
        self.scores.want(domain);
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
                false => self.connection.place_edges(&name, len).map(|place| self.initial.0 + place),
                true => self.connection.place_regions(&name, len).map(|place| self.initial.1 + place),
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

impl<EM, S: HasExecutions, Z> executors::Executor<EM, BytesInput, S, Z> for Executor {
    #[inline]
    fn run_target(
        &mut self,
        _: &mut Z,
        state: &mut S,
        _: &mut EM,
        input: &BytesInput,
    ) -> Result<ExitKind, Error> {
        // An added stage may make inputs that are longer than the limit.
        let bytes: &[u8] = &input.as_ref()[..input.len().min(MAX_INPUT_LEN)];
        if let Some(state) = as_state(state) {
            self.added_observers.iter().try_for_each(|observer| observer.pre_exec(state, input))?;
        }
        let log = self.logs.take_log(self.is_scoring);
        self.connection.report_traced(log.is_some());
        let is_run = !self.avoidance.avoids(bytes, &self.connection);
        let accepted = is_run
            && self.connection.supervised(bytes, || {
                if self.only_ascii && !bytes.iter().copied().all(is_text) {
                    false
                } else if let Some(log) = log {
                    self.harness.trace(bytes, log)
                } else {
                    self.harness.run(bytes)
                }
            })?;
        *state.executions_mut() += u64::from(is_run);
        self.attach_late_maps();
        self.observers.1.0.set_stack_depth(if accepted { self.harness.stack_depth() } else { 0 });
        self.observers.1.0.take_scores(self.scores);
        if is_run && !accepted {
            self.forget_coverage()?;
        }
        if let Some(state) = as_state(state) {
            self.added_observers
                .iter()
                .try_for_each(|observer| observer.post_exec(state, input, accepted))?;
        }
        Ok(ExitKind::Ok)
    }
}

impl HasObservers for Executor {
    type Observers = Observers;

    fn observers(&self) -> RefIndexable<&Observers, Observers> {
        RefIndexable::from(&self.observers)
    }

    fn observers_mut(&mut self) -> RefIndexable<&mut Observers, Observers> {
        RefIndexable::from(&mut self.observers)
    }
}

#[doc(hidden)]
impl Exchange<Events, State, Fuzzer> for Executor {
    const IS_ALONE: bool = false;

    #[inline]
    fn import(events: &mut Events, fuzzer: &mut Fuzzer, state: &mut State) -> Result<(), Error> {
        events.import(fuzzer, state)
    }

    fn announce_replacement(events: &mut Events, state: &mut State, id: CorpusId) -> Result<(), Error> {
        events.announce_replacement(state, id)
    }
}

#[doc(hidden)]
impl Instrumented for Executor {
    fn edges(&self) -> &EdgeObserver {
        &self.observers.1.0
    }

    fn regions(&self) -> Regions {
        self.observers.0.regions()
    }

    fn stability(&self) -> &Stability {
        &self.stability
    }

    fn trace_next(&mut self) {
        self.logs.is_next_traced = true;
    }

    fn comparisons(&self) -> &ComparisonLog {
        &self.logs.comparisons
    }

    fn checksums(&self) -> &Checksums {
        &self.logs.checksums
    }

    fn checksums_mut(&mut self) -> &mut Checksums {
        &mut self.logs.checksums
    }
}
