//! The event manager's part in the `subset` role, in which a worker has a private corpus and private coverage.
//!
//! The private inputs go into a log in shared memory, from which the supervisor keeps its copy of the subset up to date.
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
use crate::coverage::seen::SeenFeatures;
use crate::launcher::llmp::client::EventState;
use crate::launcher::messages::{InputOrigin, TestcaseInfo};

/// The most bytes in the log. A subset that has filled it is given up for the next.
const LOG_LEN: usize = 256 << 20;
/// The index of the cell that counts the bytes in the log.
const WRITTEN: usize = 0;
/// The index of the cell that is not 0 if the log has had no room for an input, or is damaged.
const IS_SPOILED: usize = 1;

/// The inputs of a worker's subset, and what the event manager knows of them.
#[derive(Debug)]
pub(super) struct SubsetLog {
    cells: SharedCells,
    entries: Segment,
    /// The bytes of the log whose inputs this process has.
    read: usize,
    /// Whether the worker is in its subset. If so, `seen` and `ids` are those of the campaign.
    pub is_entered: bool,
    seen: SeenFeatures,
    ids: HashMap<u32, CorpusId>,
    /// Roughly the memory that the private corpus takes.
    pub corpus_bytes: u64,
}

impl SubsetLog {
    pub(super) fn new() -> io::Result<Self> {
        let memory = Segment::anonymous(PAGE + LOG_LEN)?;
        Ok(Self {
            cells: SharedCells::on(memory.part(0..PAGE)),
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
    /// Enters the subset, or leaves it. The caller exchanges the corpus and the scheduler too.
    pub fn switch_subset(&mut self) {
        self.subset.is_entered ^= true;
        self.seen.swap(&self.subset.seen);
        std::mem::swap(&mut self.ids, &mut self.subset.ids);
    }

    /// Whether the subset must be given up, because its log is full or damaged.
    pub fn is_subset_spoiled(&self) -> bool {
        self.subset.cells.get(IS_SPOILED) != 0
    }

    /// Empties the subset's log.
    pub fn clear_subset_log(&mut self) {
        self.subset.cells.set(WRITTEN, 0);
        self.subset.cells.set(IS_SPOILED, 0);
        self.subset.entries.release(0..LOG_LEN);
    }

    /// Forgets the inputs of an earlier subset in this process. The worker must not be in it.
    pub fn forget_subset(&mut self) {
        self.subset.read = 0;
        self.subset.seen = SeenFeatures::default();
        self.subset.ids.clear();
        self.subset.corpus_bytes = 0;
    }

    /// Adds the inputs that earlier fuzz processes have logged to the subset, which the worker must be in.
    pub fn import_subset<Z>(&mut self, fuzzer: &mut Z, state: &mut S) -> Result<(), Error>
    where
        Z: HasScheduler<I, S, Scheduler: RemovableScheduler<I, S>>,
    {
        while let Some((input, info)) = self.subset.next() {
            self.add_input(fuzzer.scheduler_mut(), state, input, info)?;
        }
        Ok(())
    }

    /// Logs an input of the subset. If it is new to the campaign too, it is sent, and comes back with the broadcast.
    pub(super) fn announce_in_subset(
        &mut self,
        state: &mut S,
        input: I,
        mut info: TestcaseInfo,
    ) -> Result<(), Error> {
        self.subset.append(&input, &info);
        let coverage = &mut info.coverage;
        (coverage.novel, coverage.new_edges) = self.subset.seen.merge(&coverage.features);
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
