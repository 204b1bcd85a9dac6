//! Where a campaign meets the thread that syncs it with others. Neither ever waits for the other's work.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use libafl::inputs::BytesInput;
use libafl_kraken::launcher::manager::Launcher;
use libafl_kraken::launcher::messages::InputOrigin;

use crate::workdir::{SentLog, Status, SyncStatus, WorkDir};

/// No more is fetched while this many bytes wait for a worker.
const MAX_BACKLOG: usize = 32 << 20;
/// The others are told of the regions that the workers have been on for this long.
const REGION_WINDOW: Duration = Duration::from_secs(2);

/// Other campaigns, with which one exchanges inputs. What goes to them is read from the work folder.
pub trait Peers {
    /// Begins the exchange. `earlier` has the totals of the folder's earlier runs.
    fn join(&mut self, folder: &WorkDir, earlier: &Status) -> Result<Arc<Mailbox>>;
    /// Ends it, once all is on disk.
    fn leave(&mut self) -> Result<()>;
}

/// What both sides read and write.
#[derive(Debug, Default)]
pub struct Mail {
    imports: VecDeque<(u32, Vec<u8>)>,
    /// The bytes in those, and the bytes that the launcher holds.
    backlog: [usize; 2],
    /// The tags of imports that were new to the campaign.
    pub helpful: BTreeSet<u32>,
    /// The regions that this campaign is working on, in rising order.
    pub own_regions: Vec<u32>,
    /// Those of the others, if the campaign has yet to be told.
    pub peer_regions: Option<Vec<u32>>,
    /// Lines for the user.
    pub notes: Vec<String>,
    /// The last that was written.
    pub status: Option<Status>,
    /// For the next status.
    pub counts: SyncStatus,
}

impl Mail {
    /// Leaves `input` to be run.
    pub fn import(&mut self, tag: u32, input: Vec<u8>) {
        self.backlog[0] += input.len();
        self.counts.imported += 1;
        self.imports.push_back((tag, input));
    }

    /// Whether the workers can take more.
    pub fn has_room(&self) -> bool {
        self.backlog.iter().sum::<usize>() < MAX_BACKLOG
    }

    pub(super) fn longest_import(&self) -> usize {
        self.imports.iter().map(|(_, input)| input.len()).max().unwrap_or(0)
    }
}

/// The [`Mail`], and the ledger, which is apart since it waits for the disk.
#[derive(Debug)]
pub struct Mailbox {
    mail: Mutex<Mail>,
    sent_log: Mutex<SentLog>,
}

impl Mailbox {
    /// An empty one.
    pub fn new(sent_log: SentLog) -> Self {
        Self { mail: Mutex::default(), sent_log: Mutex::new(sent_log) }
    }

    /// Hold it only for an instant.
    pub fn mail(&self) -> MutexGuard<'_, Mail> {
        self.mail.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// An import is in here before it is in the corpus.
    pub fn sent_log(&self) -> MutexGuard<'_, SentLog> {
        self.sent_log.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Carries the mail to the launcher, and back.
#[derive(Debug)]
pub(super) struct Courier {
    pub mailbox: Arc<Mailbox>,
    /// The target's regions. Those of libraries that it loads later have other numbers on other machines.
    regions: usize,
    sampled: Instant,
    /// The length to which imports are cut, until the user has been told of that.
    max_len: Option<usize>,
    /// The serial numbers of imports.
    imported: HashSet<u32>,
}

impl Courier {
    pub(super) fn new(mailbox: Arc<Mailbox>, regions: usize, max_len: usize) -> Self {
        Self { mailbox, regions, sampled: Instant::now(), max_len: Some(max_len), imported: HashSet::new() }
    }

    /// Returns the lines for the user.
    pub(super) fn deliver(&mut self, launcher: &mut Launcher<BytesInput>) -> Vec<String> {
        let mail = &mut *self.mailbox.mail();
        while let Some((_, input)) = mail.imports.pop_front_if(|(tag, input)| launcher.offer(*tag, input)) {
            mail.backlog[0] -= input.len();
            mail.notes.extend(self.max_len.take_if(|max_len| input.len() > *max_len).map(|max_len| {
                format!("warning: another node has an input of {} bytes, and here all are cut to {max_len}: see --max-len", input.len())
            }));
        }
        mail.backlog[1] = launcher.backlog();
        if let Some(mut regions) = mail.peer_regions.take() {
            regions.retain(|&region| (region as usize) < self.regions);
            launcher.set_foreign_regions(&regions);
            mail.counts.peer_regions = regions.len() as u64;
        }
        if self.sampled.elapsed() >= REGION_WINDOW / 2 {
            self.sampled = Instant::now();
            mail.own_regions = launcher.busy_regions(self.regions, REGION_WINDOW);
        }
        std::mem::take(&mut mail.notes)
    }

    /// Notes a new input of the corpus, and says whether it is an import or a shorter form of one.
    pub(super) fn is_import(&mut self, serial: u32, origin: InputOrigin) -> bool {
        if let InputOrigin::Import(tag) = origin {
            let mut mail = self.mailbox.mail();
            mail.helpful.insert(tag);
            mail.counts.kept += 1;
            self.imported.insert(serial);
        }
        self.imported.contains(&serial)
    }
}
