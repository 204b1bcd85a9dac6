//! The worker's event manager.

use crate::launcher::messages::Notice;
use std::collections::HashMap;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use kraken_os::shm::futex;
use libafl::corpus::{Corpus, CorpusId, Testcase};
use libafl::events::{
    Event, EventConfig, EventFirer, EventReceiver, EventWithStats, ProgressReporter, SendExiting,
};
use libafl::executors::ExitKind;
use libafl::inputs::Input;
use libafl::schedulers::{RemovableScheduler, Scheduler};
use libafl::{Error, HasMetadata, HasScheduler};
use libafl_bolts::HasLen;
use postcard::ser_flavors::Size;

use super::connection::ManagerConnection;
use crate::coverage::metadata::Coverage;
use crate::coverage::seen::SeenFeatures;
use crate::launcher::failure::Failure;
use crate::launcher::llmp::client::{Client, EventState};
use crate::launcher::messages::{InputOrigin, TestcaseInfo};
use crate::launcher::shm::worker::{Phase, bump};
use crate::limits::MAX_NEW_INPUTS;

/// About what a worker keeps for an input beside its bytes.
const BOOKKEEPING: usize = 1024;

/// The event manager that a worker's fuzzer and stages are given: LibAFL's LLMP manager, on inherited channels.
///
/// A find goes out with its coverage, so the others take it in without running it. Only the place in the channel
/// is saved for a restart, never the state.
#[derive(Debug)]
pub struct WorkerEvents<I, S> {
    llmp: Client<I, S>,
    pub(crate) connection: ManagerConnection,
    seen: SeenFeatures,
    ids: HashMap<u32, CorpusId>,
    is_seeded: bool,
    corpus_bytes: u64,
    stage_names: Vec<String>,
}

impl<I: Input + HasLen, S: EventState<I>> WorkerEvents<I, S> {
    /// Imported features are added to `seen`. Finds count as seeds until [`Self::finish_seeds`].
    #[doc(hidden)]
    pub fn new(connection: ManagerConnection, seen: SeenFeatures) -> Result<Self, Error> {
        let llmp =
            Client::new(connection.shm.channel(), connection.broadcast.clone(), connection.shm.restorer())?;
        Ok(Self {
            llmp,
            connection,
            seen,
            ids: HashMap::new(),
            is_seeded: false,
            corpus_bytes: 0,
            stage_names: Vec::new(),
        })
    }

    /// Has the manager told these names of the worker's stages, for the statistics.
    #[doc(hidden)]
    pub fn with_stage_names(self, stage_names: Vec<String>) -> Self {
        Self { stage_names, ..self }
    }

    /// Waits until all seeds have been run and broadcast. From now on new inputs are the worker's own work, and
    /// count as new to the campaign or as collisions.
    pub(super) fn finish_seeds(&mut self) -> Result<(), Error> {
        self.is_seeded = true;
        let is_first_time = self.connection.shm.header().ready.load(Relaxed) == 0;
        if is_first_time {
            self.send_notice(&Notice::StageNames(self.stage_names.clone()))?;
        }
        self.connection.report_ready();
        Ok(())
    }

    fn send_notice(&mut self, notice: &Notice) -> Result<(), Error> {
        let message = postcard::to_allocvec(notice)?;
        let connection = self.connection.clone();
        connection
            .unguarded(|| connection.sending(message.len(), || self.send(|llmp| llmp.send_notice(&message))))
    }

    /// In the supervisor: goes on from where the child that has ended had got to in the channel.
    pub(crate) fn take_over(&mut self) -> Result<(), Error> {
        self.llmp.resume_sending()
    }

    /// In the supervisor: sends the `failure` of a child.
    pub(crate) fn report_failure(&mut self, failure: &Failure) -> Result<(), Error> {
        self.take_over()?;
        self.send_notice(&Notice::Failure(failure.clone()))
    }

    /// In the supervisor: waits until the dead child's finds have been broadcast, so that the next
    /// child starts with them. It waits no longer once that `is_in_vain`.
    pub(crate) fn await_verdicts(&self, is_in_vain: impl Fn() -> bool) {
        const PATIENCE: usize = 100;
        let header = self.connection.shm.header();
        for _ in 0..PATIENCE {
            let judged = header.inputs_judged.load(Acquire);
            if judged >= header.inputs_sent.load(Relaxed) || is_in_vain() {
                return;
            }
            futex::wait(&header.inputs_judged, judged, Duration::from_millis(100));
        }
    }

    /// Tells the supervisor how much of this process's memory is the corpus, and not the target's.
    pub(crate) fn post_corpus_bytes(&self) {
        self.connection.shm.counters().corpus_bytes.store(self.corpus_bytes, Relaxed);
    }

    fn enrol(&mut self, serial: u32, id: CorpusId, len: usize) {
        if self.ids.insert(serial, id).is_none() {
            self.corpus_bytes += (len + BOOKKEEPING) as u64;
            self.post_corpus_bytes();
        }
    }

    fn send(&mut self, write: impl FnOnce(&mut Client<I, S>) -> Result<(), Error>) -> Result<(), Error> {
        self.connection.shm.enter(Phase::Sending);
        write(&mut self.llmp)?;
        self.connection.shm.enter(Phase::Between);
        self.connection.campaign_shm.wake_manager();
        Ok(())
    }

    fn announce(&mut self, state: &mut S, id: CorpusId, origin: InputOrigin) -> Result<(), Error> {
        self.connection.clone().unguarded(|| self.send_find(state, id, origin))
    }

    fn send_find(&mut self, state: &mut S, id: CorpusId, origin: InputOrigin) -> Result<(), Error> {
        let input = state.corpus().cloned_input_for_id(id)?;
        let info = {
            let mut testcase = state.corpus().get(id)?.borrow_mut();
            let regions = testcase.metadata_map().get().cloned().unwrap_or_default();
            let coverage = testcase.metadata_mut::<Coverage>()?;
            let serial = *coverage.serial.get_or_insert_with(|| self.connection.campaign_shm.next_serial());
            if serial as usize >= MAX_NEW_INPUTS {
                return Err(Error::illegal_state(format!(
                    "a run is limited to {MAX_NEW_INPUTS} finds: start it again"
                )));
            }
            self.enrol(serial, id, input.len());
            let features = std::mem::take(&mut coverage.features);
            TestcaseInfo { origin, coverage: Coverage { features, ..coverage.clone() }, regions }
        };
        let event = Event::NewTestcase {
            input,
            observers_buf: Some(postcard::to_allocvec(&info)?),
            exit_kind: ExitKind::Ok,
            corpus_size: state.corpus().count(),
            client_config: EventConfig::AlwaysUnique,
            forward_id: None,
        };
        let event = EventWithStats::with_current_time(event, *state.executions());
        let len = postcard::serialize_with_flavor(&event, Size::default())?;
        self.connection.clone().sending(len, || self.send(|llmp| llmp.send_event(state, event)))?;
        self.connection.shm.header().inputs_sent.fetch_add(1, Relaxed);
        Ok(())
    }

    #[cold]
    fn adopt<CS>(&mut self, scheduler: &mut CS, state: &mut S, event: Event<I>) -> Result<(), Error>
    where
        CS: Scheduler<I, S> + RemovableScheduler<I, S>,
    {
        bump(&self.connection.shm.counters().imports, 1);
        let Event::NewTestcase { input, observers_buf: Some(info), .. } = event else {
            return Ok(());
        };
        let TestcaseInfo { coverage, regions, .. } = postcard::from_bytes(&info)?;
        let serial =
            coverage.serial.ok_or_else(|| Error::illegal_state("a broadcast input has no serial number"))?;
        let known = self.ids.get(&serial).copied();
        // Our own announcements come back to us.
        if let Some(id) = known
            && state.corpus().get(id)?.borrow_mut().load_len(state.corpus())? <= input.len()
        {
            return Ok(());
        }
        self.seen.merge(&coverage.novel);
        let (len, mut testcase) = (input.len(), Testcase::new(input));
        testcase.add_metadata(coverage);
        testcase.add_metadata(regions);
        let id = if let Some(id) = known {
            let previous = state.corpus_mut().replace(id, testcase)?;
            scheduler.on_replace(state, id, &previous)?;
            id
        } else {
            let id = state.corpus_mut().add(testcase)?;
            scheduler.on_add(state, id)?;
            self.enrol(serial, id, len);
            *state.imported_mut() += 1;
            id
        };
        state.corpus().get(id)?.borrow_mut().metadata_mut::<Coverage>()?.features = Default::default();
        Ok(())
    }
}

#[doc(hidden)]
impl<I: Input + HasLen, S: EventState<I>> WorkerEvents<I, S> {
    /// Takes in what the others have found.
    #[inline]
    pub fn import<Z>(&mut self, fuzzer: &mut Z, state: &mut S) -> Result<(), Error>
    where
        Z: HasScheduler<I, S, Scheduler: RemovableScheduler<I, S>>,
    {
        while let Some(event) = self.llmp.receive(state)? {
            self.adopt(fuzzer.scheduler_mut(), state, event.into_parts().0)?;
        }
        Ok(())
    }

    /// Tells the others that the input `id` has been replaced by a shorter one.
    pub fn announce_replacement(&mut self, state: &mut S, id: CorpusId) -> Result<(), Error> {
        self.announce(state, id, InputOrigin::Replacement)
    }
}

impl<I: Input + HasLen, S: EventState<I>> EventFirer<I, S> for WorkerEvents<I, S> {
    /// Only finds are sent, since the broker keeps all that it forwards. Counts are in shared memory.
    fn fire(&mut self, state: &mut S, event: EventWithStats<I>) -> Result<(), Error> {
        let stage = || InputOrigin::Mutation(self.connection.shm.read(|counters| &counters.stage) as u8);
        let own = || if self.is_seeded { stage() } else { InputOrigin::Seed };
        let origin = self.connection.import.get().map_or_else(own, InputOrigin::Import);
        match state.corpus().last() {
            Some(id) if event.event().is_new_testcase() => self.announce(state, id, origin),
            _ => Ok(()),
        }
    }

    fn should_send(&self) -> bool {
        true
    }
}

/// Hands the fuzzer nothing to run again: finds come with their coverage.
impl<I, S> EventReceiver<I, S> for WorkerEvents<I, S> {
    fn try_receive(&mut self, _state: &mut S) -> Result<Option<(EventWithStats<I>, bool)>, Error> {
        Ok(None)
    }

    fn on_interesting(&mut self, _state: &mut S, _event: EventWithStats<I>) -> Result<(), Error> {
        Ok(())
    }
}

/// Progress is read from shared memory: nothing is sent.
impl<I, S> ProgressReporter<S> for WorkerEvents<I, S> {
    fn maybe_report_progress(&mut self, _state: &mut S, _interval: Duration) -> Result<(), Error> {
        Ok(())
    }

    fn report_progress(&mut self, _state: &mut S) -> Result<(), Error> {
        Ok(())
    }
}

/// The manager drops a worker's channel when its process ends, however that happens.
impl<I, S> SendExiting for WorkerEvents<I, S> {
    fn send_exiting(&mut self) -> Result<(), Error> {
        Ok(())
    }

    fn on_shutdown(&mut self) -> Result<(), Error> {
        Ok(())
    }
}
