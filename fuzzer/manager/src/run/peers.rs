//! The state that a campaign shares with the thread that syncs it. Neither side ever waits for the other's work.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use kraken_workdir::{Finding, SentLog, Status, SyncStatus, WorkDir};
use libafl::inputs::BytesInput;
use libafl_kraken::launcher::manager::Launcher;
use libafl_kraken::launcher::messages::{Import, InputOrigin};

/// No more batches are fetched while this many bytes of imports wait for a worker.
const MAX_BACKLOG: usize = 32 << 20;
/// Peers are told of the regions that the workers have fuzzed within this time.
const REGION_PERIOD: Duration = Duration::from_secs(2);

/// The other nodes, with which a campaign exchanges inputs. What goes to them is read from the work folder.
pub trait Peers {
    /// Starts syncing. `earlier` has the totals of the folder's earlier runs.
    fn join(&mut self, folder: &WorkDir, earlier: &Status) -> Result<Arc<Mailbox>>;
    /// Sends what is left, and stops syncing. It is called once everything is on disk.
    fn leave(&mut self) -> Result<()>;
}

/// An input from another node.
#[derive(Debug)]
pub struct StoreInput {
    /// A number that tells the thread that syncs which batch the input came from.
    pub tag: u32,
    /// The input.
    pub input: Vec<u8>,
}

/// The state that both the campaign and the thread that syncs read and write.
#[derive(Debug, Default)]
pub struct Mail {
    imports: VecDeque<StoreInput>,
    /// The bytes in `imports`.
    queued_bytes: usize,
    /// The bytes of the imports that the launcher has taken but not yet given to a worker.
    launcher_bytes: usize,
    /// The tags of the imports that the campaign has kept.
    pub kept_tags: BTreeSet<u32>,
    /// The regions that this campaign is fuzzing, in rising order.
    pub own_regions: Vec<u32>,
    /// The regions that its peers are fuzzing, until the launcher has been told of them.
    pub peer_regions: Option<Vec<u32>>,
    /// The findings that the store has a state for, until the campaign has taken them.
    pub shared_findings: Option<Vec<Finding>>,
    /// The lines that wait to be shown to the user and written to the log.
    pub notes: Vec<String>,
    /// The status that the campaign last wrote.
    pub status: Option<Status>,
    /// The counts for the next status.
    pub counts: SyncStatus,
}

impl Mail {
    /// Queues `input` to be run.
    pub fn import(&mut self, tag: u32, input: Vec<u8>) {
        self.queued_bytes += input.len();
        self.counts.imported += 1;
        self.imports.push_back(StoreInput { tag, input });
    }

    /// Takes the oldest import out of the queue, if `accept` agrees.
    pub fn pop_import_if(&mut self, accept: impl FnOnce(&StoreInput) -> bool) -> Option<StoreInput> {
        let import = self.imports.pop_front_if(|import| accept(import))?;
        self.queued_bytes -= import.input.len();
        Some(import)
    }

    /// Returns whether the workers can take more imports.
    pub fn has_room(&self) -> bool {
        self.queued_bytes + self.launcher_bytes < MAX_BACKLOG
    }

    pub(super) fn longest_import(&self) -> usize {
        self.imports.iter().map(|import| import.input.len()).max().unwrap_or(0)
    }
}

/// The [`Mail`] and the [`SentLog`]. Each has its own lock, because the log waits for the disk.
#[derive(Debug)]
pub struct Mailbox {
    mail: Mutex<Mail>,
    sent_log: Mutex<SentLog>,
}

impl Mailbox {
    /// Makes a mailbox with no mail.
    pub fn new(sent_log: SentLog) -> Self {
        Self { mail: Mutex::default(), sent_log: Mutex::new(sent_log) }
    }

    /// Locks the mail. The manager's main loop needs this lock, so a caller must not block while holding it.
    pub fn mail(&self) -> MutexGuard<'_, Mail> {
        self.mail.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Locks the sent log. An import is added to it before it is written to the corpus, so it is never sent back.
    pub fn sent_log(&self) -> MutexGuard<'_, SentLog> {
        self.sent_log.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Passes imports and regions between the [`Mailbox`] and the launcher, in the manager's main loop.
#[derive(Debug)]
pub(super) struct SyncBridge {
    pub mailbox: Arc<Mailbox>,
    /// The number of regions in the target itself. The regions of libraries that it loads later are not shared,
    /// because they have other numbers on other machines.
    regions: usize,
    /// When this campaign's regions were last read from the launcher.
    regions_sampled: Instant,
    /// The length to which imports are cut. It is taken when the user is warned, so there is only one warning.
    max_len: Option<usize>,
    /// The serial numbers of the corpus's inputs that are imports.
    imported: HashSet<u32>,
}

impl SyncBridge {
    pub(super) fn new(mailbox: Arc<Mailbox>, regions: usize, max_len: usize) -> Self {
        Self {
            mailbox,
            regions,
            regions_sampled: Instant::now(),
            max_len: Some(max_len),
            imported: HashSet::new(),
        }
    }

    /// Gives the launcher the imports that it has room for, exchanges regions, and returns the lines for the user.
    pub(super) fn deliver(&mut self, launcher: &mut Launcher<BytesInput>) -> Vec<String> {
        let mail = &mut *self.mailbox.mail();
        while let Some(import) =
            mail.pop_import_if(|import| launcher.offer(Import::Store(import.tag), &import.input))
        {
            let len = import.input.len();
            if let Some(max_len) = self.max_len.take_if(|max_len| len > *max_len) {
                mail.notes.push(format!(
                    "warning: another node has an input of {len} bytes, and here all are cut to {max_len}: see --max-len"
                ));
            }
        }
        mail.launcher_bytes = launcher.backlog();
        if let Some(mut regions) = mail.peer_regions.take() {
            regions.retain(|&region| (region as usize) < self.regions);
            launcher.set_foreign_regions(&regions);
            mail.counts.peer_regions = regions.len() as u64;
        }
        if self.regions_sampled.elapsed() >= REGION_PERIOD / 2 {
            self.regions_sampled = Instant::now();
            mail.own_regions = launcher.busy_regions(self.regions, REGION_PERIOD);
        }
        std::mem::take(&mut mail.notes)
    }

    /// Records a new input of the corpus, and returns whether it is an import or a trimmed form of one.
    pub(super) fn is_import(&mut self, serial: u32, origin: InputOrigin) -> bool {
        if let InputOrigin::Import(Import::Store(tag)) = origin {
            let mut mail = self.mailbox.mail();
            mail.kept_tags.insert(tag);
            mail.counts.kept += 1;
            self.imported.insert(serial);
        }
        self.imported.contains(&serial)
    }
}
