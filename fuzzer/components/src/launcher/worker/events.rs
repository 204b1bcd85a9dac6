//! The worker's event manager.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::{Duration, Instant};

use kraken_os::shm::futex;
use libafl::corpus::{Corpus, CorpusId, Testcase};
use libafl::events::{Event, EventFirer, EventReceiver, EventWithStats, ProgressReporter, SendExiting};
use libafl::inputs::Input;
use libafl::monitors::stats::UserStats;
use libafl::schedulers::{RemovableScheduler, Scheduler};
use libafl::{Error, HasMetadata, HasScheduler};
use libafl_bolts::HasLen;
use postcard::ser_flavors::Size;

use super::connection::ManagerConnection;
use super::private_corpus::PrivateLog;
use crate::coverage::{Coverage, SeenFeatures};
use crate::launcher::llmp::client::{Client, EventState};
use crate::launcher::messages::{InputOrigin, Notice, TestcaseInfo, new_testcase};
use crate::launcher::shm::worker::{Phase, bump};
use crate::limits::MAX_NEW_INPUTS;

/// A worker keeps about this many bytes for an input, beside the input itself.
const BOOKKEEPING: usize = 1024;
/// A component may fire its `UserStats` after every execution, so only the latest are sent, this often at most.
const USER_STATS_INTERVAL: Duration = Duration::from_millis(250);

/// The event manager that a worker's fuzzer and stages are given: LibAFL's LLMP manager, on inherited channels.
///
/// A new input is sent with its coverage, so the other workers add it without running it. A restart keeps the
/// position in the channel, and never serialises the state.
#[derive(Debug)]
#[doc(alias("EventManager", "LlmpRestartingEventManager"))]
pub struct WorkerEvents<I, S> {
    llmp: Client<I, S>,
    pub(crate) connection: ManagerConnection,
    pub(super) seen: SeenFeatures,
    /// The id of each input of the corpus, by its serial number.
    pub(super) ids: HashMap<u32, CorpusId>,
    pub(super) private: PrivateLog,
    is_seeded: bool,
    corpus_bytes: u64,
    /// The names of the worker's stages, which the manager needs for the statistics.
    #[doc(hidden)]
    pub stage_names: Vec<String>,
    unsent_user_stats: HashMap<Cow<'static, str>, UserStats>,
    user_stats_sent: Option<Instant>,
}

impl<I: Input + HasLen, S: EventState<I>> WorkerEvents<I, S> {
    /// Imported features are added to `seen`. New inputs count as seeds until [`Self::finish_seeds`].
    #[doc(hidden)]
    pub fn new(connection: ManagerConnection, seen: SeenFeatures) -> Result<Self, Error> {
        let llmp =
            Client::new(connection.shm.channel(), connection.broadcast.clone(), connection.shm.restorer())?;
        Ok(Self {
            llmp,
            connection,
            seen,
            ids: HashMap::new(),
            private: PrivateLog::new()?,
            is_seeded: false,
            corpus_bytes: 0,
            stage_names: Vec::new(),
            unsent_user_stats: HashMap::new(),
            user_stats_sent: None,
        })
    }

    /// Waits until all seeds have been run and broadcast. From now on new inputs are the worker's own work, and
    /// count as new to the campaign or as collisions.
    pub(in crate::launcher) fn finish_seeds(&mut self) -> Result<(), Error> {
        self.is_seeded = true;
        let is_first_time = self.connection.shm.header().ready.load(Relaxed) == 0;
        if is_first_time {
            self.send_notice(&Notice::StageNames(self.stage_names.clone()))?;
        }
        self.connection.report_ready();
        Ok(())
    }

    /// Sends the `UserStats` that have changed, unless some were sent only just now and this is not the last chance.
    #[inline]
    pub(in crate::launcher) fn send_user_stats(&mut self, is_last: bool) -> Result<(), Error> {
        let is_due = || self.user_stats_sent.is_none_or(|sent| sent.elapsed() >= USER_STATS_INTERVAL);
        if self.unsent_user_stats.is_empty() || !(is_last || is_due()) {
            return Ok(());
        }
        self.user_stats_sent = Some(Instant::now());
        let stats = self.unsent_user_stats.drain().map(|(name, value)| (name.into(), value)).collect();
        self.send_notice(&Notice::UserStats { worker: self.connection.index, stats })
    }

    pub(super) fn origin_of_new_input(&self) -> InputOrigin {
        match self.connection.import.get() {
            Some(import) => InputOrigin::Import(import),
            None if self.is_seeded => {
                InputOrigin::Mutation(self.connection.shm.read(|counters| &counters.stage) as u8)
            }
            None => InputOrigin::Seed,
        }
    }

    /// Sends `notice` to the manager. A supervisor must first [take over](Self::take_over).
    pub(in crate::launcher) fn send_notice(&mut self, notice: &Notice) -> Result<(), Error> {
        let message = postcard::to_allocvec(notice)?;
        let connection = self.connection.clone();
        connection
            .unguarded(|| connection.sending(message.len(), || self.send(|llmp| llmp.send_notice(&message))))
    }

    /// Lets the supervisor write to the channel, from where the last fuzz process stopped.
    pub(crate) fn take_over(&mut self) -> Result<(), Error> {
        self.llmp.resume_sending()
    }

    /// Lets the supervisor wait until the last fuzz process's new inputs have been broadcast, so that the next one
    /// starts with them. The wait ends early once it `is_in_vain`.
    pub(crate) fn await_broadcast(&self, is_in_vain: impl Fn() -> bool) {
        const MAX_WAITS: usize = 100;
        let header = self.connection.shm.header();
        for _ in 0..MAX_WAITS {
            let judged = header.inputs_handled.load(Acquire);
            if judged >= header.inputs_sent.load(Relaxed) || is_in_vain() {
                return;
            }
            futex::wait(&header.inputs_handled, judged, Duration::from_millis(100));
        }
    }

    /// Tells the supervisor how much of this process's memory is the corpus, and not the target's.
    pub(crate) fn post_corpus_bytes(&self) {
        let bytes = self.corpus_bytes + self.private.corpus_bytes;
        self.connection.shm.counters().corpus_bytes.store(bytes, Relaxed);
    }

    fn record_input(&mut self, serial: u32, id: CorpusId, len: usize) {
        if self.ids.insert(serial, id).is_none() {
            let bytes =
                if self.private.is_entered { &mut self.private.corpus_bytes } else { &mut self.corpus_bytes };
            *bytes += (len + BOOKKEEPING) as u64;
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
        let input = state.corpus().cloned_input_for_id(id)?;
        if self.private.is_entered {
            let info = self.describe(state, id, origin, input.len())?;
            return self.announce_privately(state, input, info);
        }
        self.connection.clone().unguarded(|| {
            let info = self.describe(state, id, origin, input.len())?;
            self.send_input(state, input, &info)
        })
    }

    /// Takes a serial number of the campaign. The headers must be writable.
    pub(super) fn next_serial(&self) -> Result<u32, Error> {
        let serial = self.connection.campaign_shm.header().next_serial.fetch_add(1, Relaxed);
        let limit = || format!("a run is limited to {MAX_NEW_INPUTS} new inputs: start it again");
        if (serial as usize) < MAX_NEW_INPUTS { Ok(serial) } else { Err(Error::illegal_state(limit())) }
    }

    /// Gives the input `id`, which has `len` bytes, a serial number if it has none. Moves its features into the result.
    fn describe(
        &mut self,
        state: &S,
        id: CorpusId,
        origin: InputOrigin,
        len: usize,
    ) -> Result<TestcaseInfo, Error> {
        let mut testcase = state.corpus().get(id)?.borrow_mut();
        let regions = testcase.metadata_map().get().cloned().unwrap_or_default();
        let coverage = testcase.metadata_mut::<Coverage>()?;
        let serial = match coverage.serial {
            Some(serial) => serial,
            None if self.private.is_entered => self.ids.len() as u32,
            None => self.next_serial()?,
        };
        coverage.serial = Some(serial);
        self.record_input(serial, id, len);
        let features = std::mem::take(&mut coverage.features);
        let coverage = Coverage { features, ..coverage.clone() };
        Ok(TestcaseInfo { origin, label: self.connection.shm.label(), coverage, regions })
    }

    /// Sends an input to the manager. The headers must be writable.
    pub(super) fn send_input(&mut self, state: &mut S, input: I, info: &TestcaseInfo) -> Result<(), Error> {
        if matches!(info.origin, InputOrigin::Mutation(_)) && info.coverage.is_find() {
            self.connection.shm.counters().finds_in_round.fetch_add(1, Relaxed);
        }
        let event = new_testcase(input, postcard::to_allocvec(info)?);
        let len = postcard::serialize_with_flavor(&event, Size::default())?;
        self.connection.clone().sending(len, || self.send(|llmp| llmp.send_event(state, event)))?;
        self.connection.shm.header().inputs_sent.fetch_add(1, Relaxed);
        Ok(())
    }

    #[cold]
    fn add_imported<CS>(&mut self, scheduler: &mut CS, state: &mut S, event: Event<I>) -> Result<(), Error>
    where
        CS: Scheduler<I, S> + RemovableScheduler<I, S>,
    {
        bump(&self.connection.shm.counters().imports, 1);
        let Event::NewTestcase { input, observers_buf: Some(info), .. } = event else {
            return Ok(());
        };
        self.add_input(scheduler, state, input, postcard::from_bytes(&info)?)
    }

    /// Adds an input that another process has run to the corpus, or replaces a longer one by it.
    pub(super) fn add_input<CS>(
        &mut self,
        scheduler: &mut CS,
        state: &mut S,
        input: I,
        info: TestcaseInfo,
    ) -> Result<(), Error>
    where
        CS: Scheduler<I, S> + RemovableScheduler<I, S>,
    {
        let TestcaseInfo { coverage, regions, .. } = info;
        let serial =
            coverage.serial.ok_or_else(|| Error::illegal_state("a broadcast input has no serial number"))?;
        let known = self.ids.get(&serial).copied();
        // The broadcast also has this worker's own inputs.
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
            self.record_input(serial, id, len);
            *state.imported_mut() += 1;
            id
        };
        state.corpus().get(id)?.borrow_mut().metadata_mut::<Coverage>()?.features = Default::default();
        Ok(())
    }
}

#[doc(hidden)]
impl<I: Input + HasLen, S: EventState<I>> WorkerEvents<I, S> {
    /// Adds the inputs that other workers have found to the corpus. They wait while the worker is in its private corpus.
    #[inline]
    pub fn import<Z>(&mut self, fuzzer: &mut Z, state: &mut S) -> Result<(), Error>
    where
        Z: HasScheduler<I, S, Scheduler: RemovableScheduler<I, S>>,
    {
        while !self.private.is_entered
            && let Some(event) = self.llmp.receive(state)?
        {
            self.add_imported(fuzzer.scheduler_mut(), state, event.into_parts().0)?;
        }
        Ok(())
    }

    /// Tells the others that the input `id` has been replaced by a shorter one.
    pub fn announce_replacement(&mut self, state: &mut S, id: CorpusId) -> Result<(), Error> {
        self.announce(state, id, InputOrigin::Replacement)
    }
}

impl<I: Input + HasLen, S: EventState<I>> EventFirer<I, S> for WorkerEvents<I, S> {
    /// Passes on new inputs and `UserStats`, and drops other events. Counts are in shared memory.
    fn fire(&mut self, state: &mut S, event: EventWithStats<I>) -> Result<(), Error> {
        match (event.into_parts().0, state.corpus().last()) {
            (Event::NewTestcase { .. }, Some(id)) => self.announce(state, id, self.origin_of_new_input())?,
            (Event::UpdateUserStats { name, value, .. }, _) => _ = self.unsent_user_stats.insert(name, value),
            (Event::UpdateUserStatsMap { stats, .. }, _) => self.unsent_user_stats.extend(stats),
            _ => {}
        }
        Ok(())
    }

    fn should_send(&self) -> bool {
        true
    }
}

/// The fuzzer gets nothing to run again, since new inputs come with their coverage.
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
