//! Runs the harness, with no signal handler and no timer: the supervisor watches.

use std::rc::Rc;

use libafl::Error;
use libafl::corpus::CorpusId;
use libafl::executors::{self, ExitKind, HasObservers};
use libafl::inputs::BytesInput;
use libafl::observers::MapObserver;
use libafl::state::HasExecutions;
use libafl_bolts::HasLen;
use libafl_bolts::tuples::RefIndexable;
use libafl_kraken::coverage::{EdgeObserver, RawMap, RegionObserver, Regions};
use libafl_kraken::launcher::worker::{Avoidance, ManagerConnection};
use libafl_kraken::limits::{MAX_EDGES, MAX_INPUT_LEN};
use libafl_kraken::scores::ScoreTable;
use libafl_kraken::shim::Section;
use libafl_kraken::stages::{Exchange, Instrumented, Records};

use super::added::observer::AddedObserver;
use super::ascii::is_text;
use super::downcast::as_state;
use super::{Events, Fuzzer, Harness, LateMap, Observers, State};

/// A worker's executor. An input that fails ends the process, and becomes a finding.
pub struct Executor {
    pub(super) harness: Box<dyn Harness>,
    connection: ManagerConnection,
    observers: Observers,
    added_observers: Vec<Rc<dyn AddedObserver>>,
    records: Records,
    scores: &'static ScoreTable,
    /// The edges and the regions that the target started with.
    initial: [usize; 2],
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
            initial: [edges.len(), RawMap::total_len(&marks)],
            only_ascii: false,
            avoidance: Avoidance::default(),
            records: Records::new(connection.campaign_shm.stability())?,
            harness,
            connection,
            observers: (RegionObserver::new(marks), (edges, ())),
            added_observers,
            scores,
        })
    }

    pub(super) fn initialise(&mut self) -> Result<(), Error> {
        self.harness.initialise();
        self.attach_late_maps();
        self.observers.1.0.take_measures(0, self.scores);
        self.observers.1.0.reset_map()
    }

    /// A map that would pass the limit on edges is left out.
    #[inline]
    fn attach_late_maps(&mut self) {
        while let Some(LateMap { name, section, map }) = self.harness.late_map() {
            let len = RawMap::total_len(&[map]);
            let first = self
                .connection
                .place(section, &name, len)
                .map(|place| self.initial[section as usize] + place);
            match first.filter(|first| first + len <= MAX_EDGES) {
                Some(first) if section == Section::Marks => self.observers.0.attach(first, map),
                Some(first) => self.observers.1.0.attach(first, map),
                None => {}
            }
        }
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
        let log = self.records.take_log();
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
        self.observers.1.0.take_measures(if accepted { self.harness.stack_depth() } else { 0 }, self.scores);
        if is_run && !accepted {
            self.observers.1.0.reset_map()?;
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

    fn records(&self) -> &Records {
        &self.records
    }

    fn records_mut(&mut self) -> &mut Records {
        &mut self.records
    }
}
