//! Lets a worker leave the campaign's corpus for a private one, with coverage of its own.
//!
//! The private inputs go into a log in shared memory, from which the supervisor keeps its copy of the private corpus up to date.
//! Only an input that is also new to the campaign is sent to the manager, so a rediscovery is no collision.

use std::collections::HashMap;
use std::io;

use kraken_os::shm::{PAGE, Segment, SharedCells};
use libafl::corpus::CorpusId;
use libafl::inputs::Input;
use libafl::schedulers::RemovableScheduler;
use libafl::{Error, HasScheduler};
use libafl_bolts::HasLen;

use super::events::WorkerEvents;
use crate::coverage::SeenFeatures;
use crate::launcher::llmp::client::EventState;
use crate::launcher::messages::{InputOrigin, TestcaseInfo};

/// The most bytes in the log. A private corpus that has filled it is given up for the next.
const LOG_LEN: usize = 256 << 20;
/// The index of the cell that counts the bytes in the log.
const WRITTEN: usize = 0;
/// The index of the cell that is not 0 if the log has had no room for an input, or is damaged.
const IS_SPOILED: usize = 1;

/// The inputs of a worker's private corpus, and what the event manager knows of them.
#[derive(Debug)]
pub(super) struct PrivateLog {
    cells: SharedCells,
    entries: Segment,
    /// The bytes of the log whose inputs this process has.
    read: usize,
    /// Whether the worker is in its private corpus. If so, `seen` and `ids` are those of the campaign.
    pub is_entered: bool,
    seen: SeenFeatures,
    ids: HashMap<u32, CorpusId>,
    /// Roughly the memory that the private corpus takes.
    pub corpus_bytes: u64,
}

impl PrivateLog {
    pub(super) fn new() -> io::Result<Self> {
        let memory = Segment::anonymous(PAGE + LOG_LEN)?;
        Ok(Self {
            cells: memory.cells(0..PAGE),
            entries: memory.part(PAGE..PAGE + LOG_LEN),
            read: 0,
            is_entered: false,
            seen: SeenFeatures::default(),
            ids: HashMap::new(),
            corpus_bytes: 0,
        })
    }

    fn append(&mut self, input: &impl Input, info: &TestcaseInfo) {
        match postcard::to_slice(&(input, info), &mut self.entries[self.read..]) {
            Ok(entry) => {
                self.read += entry.len();
                self.cells.set(WRITTEN, self.read as u32);
            }
            Err(_) => self.cells.set(IS_SPOILED, 1),
        }
    }

    /// Returns the next input that this process does not have. The target can write over the log, so this checks it.
    fn next<I: Input>(&mut self) -> Option<(I, TestcaseInfo)> {
        let written = (self.cells.get(WRITTEN) as usize).min(LOG_LEN);
        let unread = self.entries.get(self.read..written).filter(|unread| !unread.is_empty())?;
        let entry = postcard::take_from_bytes::<(I, TestcaseInfo)>(unread).ok();
        let Some((entry, rest)) = entry.filter(|((_, info), _)| info.is_plausible()) else {
            self.cells.set(IS_SPOILED, 1);
            return None;
        };
        self.read = written - rest.len();
        Some(entry)
    }
}

#[doc(hidden)]
impl<I: Input + HasLen, S: EventState<I>> WorkerEvents<I, S> {
    /// Enters the private corpus, or leaves it. The caller exchanges the corpus and the scheduler too.
    pub fn switch_corpus(&mut self) {
        self.private.is_entered ^= true;
        self.seen.swap(&self.private.seen);
        std::mem::swap(&mut self.ids, &mut self.private.ids);
    }

    /// Whether the private corpus must be given up, because its log is full or damaged.
    pub fn is_private_log_spoiled(&self) -> bool {
        self.private.cells.get(IS_SPOILED) != 0
    }

    /// Empties the private corpus's log.
    pub fn clear_private_log(&mut self) {
        self.private.cells.set(WRITTEN, 0);
        self.private.cells.set(IS_SPOILED, 0);
        self.private.entries.release(0..LOG_LEN);
    }

    /// Forgets the inputs of an earlier private corpus in this process. The worker must not be in it.
    pub fn forget_private_corpus(&mut self) {
        self.private.read = 0;
        self.private.seen = SeenFeatures::default();
        self.private.ids.clear();
        self.private.corpus_bytes = 0;
    }

    /// Adds the inputs that earlier fuzz processes have logged to the private corpus, which the worker must be in.
    pub fn import_private_log<Z>(&mut self, fuzzer: &mut Z, state: &mut S) -> Result<(), Error>
    where
        Z: HasScheduler<I, S, Scheduler: RemovableScheduler<I, S>>,
    {
        while let Some((input, info)) = self.private.next() {
            self.add_input(fuzzer.scheduler_mut(), state, input, info)?;
        }
        Ok(())
    }

    /// Logs an input of the private corpus. If it is new to the campaign too, it is sent, and comes back with the broadcast.
    pub(super) fn announce_privately(
        &mut self,
        state: &mut S,
        input: I,
        mut info: TestcaseInfo,
    ) -> Result<(), Error> {
        self.private.append(&input, &info);
        let coverage = &mut info.coverage;
        (coverage.novel, coverage.new_edges) = self.private.seen.merge(&coverage.features);
        if coverage.novel.is_empty() {
            return Ok(());
        }
        if info.origin == InputOrigin::Replacement {
            info.origin = self.origin_of_new_input();
        }
        self.connection.clone().unguarded(|| {
            info.coverage.serial = Some(self.next_serial()?);
            self.send_input(state, input, &info)
        })
    }
}
