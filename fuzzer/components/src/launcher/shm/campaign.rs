//! The memory that all workers and the manager share. A target can write all of it but the header and the inbox.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use kraken_os::shm::{PAGE, Segment, SharedCells, Zeroable, futex, new_file};

use super::import_queue::ImportQueue;
use crate::coverage::stability::Stability;
use crate::limits::{MAX_EDGES, MAX_NEW_INPUTS};
use crate::scheduler::board::RegionBoard;

/// The most maps that can be added after the start.
const LATE_MAPS: usize = 4096;
const CLAIMS: usize = PAGE;
const STABILITY: usize = CLAIMS + 4 * MAX_NEW_INPUTS;
const BOARD: usize = STABILITY + (4 * Stability::CELLS).next_multiple_of(PAGE);
const END: usize = BOARD + 4 * RegionBoard::cells_for(MAX_EDGES);
const IMPORT_QUEUE: Range<usize> = END.next_multiple_of(PAGE)..END.next_multiple_of(PAGE) + ImportQueue::LEN;

#[repr(C)]
struct Header {
    /// Executions that no worker has taken yet.
    runs_left: AtomicU64,
    next_seed: AtomicU64,
    next_life: AtomicU64,
    imports_written: AtomicU64,
    imports_taken: AtomicU64,
    next_serial: AtomicU32,
    /// Not 0 once every seed has been run, and what it found has been broadcast.
    seeded: AtomicU32,
    /// Rises whenever a worker has something for the manager.
    wakeups: AtomicU32,
    /// How many edges, and how many regions, have been given to late maps.
    allotted: [AtomicU64; 2],
    /// A hash table. An entry has part of a map's key, and in its low bits the place given to it.
    places: [AtomicU64; LATE_MAPS],
}

// SAFETY: it has only atomic integers.
unsafe impl Zeroable for Header {}

#[derive(Debug, Clone)]
pub(crate) struct CampaignShm(Segment);

impl CampaignShm {
    pub(crate) fn create(runs: Option<u64>) -> io::Result<(Self, File)> {
        let file = new_file(IMPORT_QUEUE.end)?;
        let campaign_shm = Self::open(&file)?;
        campaign_shm.header().runs_left.store(runs.unwrap_or(u64::MAX), Relaxed);
        Ok((campaign_shm, file))
    }

    pub(crate) fn open(file: &File) -> io::Result<Self> {
        Segment::map(file, true).inspect(|memory| memory.set_apart(0..CLAIMS)).map(Self)
    }

    fn header(&self) -> &Header {
        &self.0.view()[0]
    }

    /// Allows or forbids this process to write the header.
    pub(crate) fn set_writable(&self, writable: bool) {
        self.0.set_writable(0..CLAIMS, writable);
    }

    /// Clears all that a target may have written over. At worst some work is done twice.
    pub(crate) fn wipe(&self) {
        self.0.clone().release(CLAIMS..END);
    }

    /// Forbids this process to write the inbox.
    pub(crate) fn sealed(self) -> Self {
        self.0.set_writable(IMPORT_QUEUE, false);
        self
    }

    pub(crate) fn import_queue(&self) -> ImportQueue<'_> {
        let Header { imports_written, imports_taken, .. } = self.header();
        ImportQueue { ring: self.0.part(IMPORT_QUEUE), written: imports_written, taken: imports_taken }
    }

    #[inline]
    pub(crate) fn has_imports(&self) -> bool {
        self.header().imports_taken.load(Relaxed) < self.header().imports_written.load(Relaxed)
    }

    /// Gives the memory of an empty inbox back to the system.
    pub(crate) fn release_import_queue(&self) {
        self.0.clone().release(IMPORT_QUEUE);
    }

    pub(crate) fn claims(&self) -> SharedCells {
        SharedCells::on(self.0.part(CLAIMS..STABILITY))
    }

    pub(crate) fn stability(&self) -> Stability {
        Stability::new(SharedCells::on(self.0.part(STABILITY..BOARD)))
    }

    pub(crate) fn region_board(&self, worker: usize) -> RegionBoard {
        RegionBoard::new(SharedCells::on(self.0.part(BOARD..END)), worker)
    }

    /// The place of the map called `key`, the same for every worker, among the late maps of its `kind`.
    pub(crate) fn place_of(&self, kind: usize, key: u64, len: usize) -> Option<usize> {
        const ROOM: u64 = MAX_EDGES as u64;
        let (header, tag) = (self.header(), (key / ROOM * ROOM) | 1 << 63);
        // A place that loses the race for an entry stays unused.
        let fresh =
            || Some(header.allotted[kind].fetch_add(len as u64, Relaxed)).filter(|&place| place < ROOM);
        for cell in header.places.iter().cycle().skip(key as usize % LATE_MAPS).take(LATE_MAPS) {
            if cell.load(Relaxed) == 0 {
                _ = cell.compare_exchange(0, tag | fresh()?, Relaxed, Relaxed);
            }
            let entry = cell.load(Relaxed);
            if entry / ROOM * ROOM == tag {
                return Some((entry % ROOM) as usize);
            }
        }
        None
    }

    pub(crate) fn next_seed(&self) -> u64 {
        self.header().next_seed.fetch_add(1, Relaxed)
    }

    pub(crate) fn next_life(&self) -> u64 {
        self.header().next_life.fetch_add(1, Relaxed)
    }

    pub(crate) fn declare_seeded(&self) {
        self.header().seeded.store(1, Release);
        futex::wake(&self.header().seeded);
    }

    /// Whether the seeds are done, after waiting for that for at most `timeout`.
    pub(crate) fn await_seeded(&self, timeout: Duration) -> bool {
        futex::wait(&self.header().seeded, 0, timeout);
        self.header().seeded.load(Acquire) != 0
    }

    pub(crate) fn next_serial(&self) -> u32 {
        self.header().next_serial.fetch_add(1, Relaxed)
    }

    /// Takes a batch of executions, or 0 if there are none left. Batches shrink towards the end, so
    /// that the workers finish together.
    pub(crate) fn take_runs(&self) -> u64 {
        let batch = |left: u64| left.div_ceil(1024).min(1 << 16);
        self.header()
            .runs_left
            .fetch_update(Relaxed, Relaxed, |left| Some(left - batch(left)))
            .map_or(0, batch)
    }

    pub(crate) fn return_runs(&self, runs: u64) {
        _ = self.header().runs_left.fetch_update(Relaxed, Relaxed, |left| left.checked_add(runs));
    }

    pub(crate) fn has_runs_left(&self) -> bool {
        self.header().runs_left.load(Relaxed) > 0
    }

    pub(crate) fn wake_manager(&self) {
        self.header().wakeups.fetch_add(1, Release);
        futex::wake(&self.header().wakeups);
    }

    /// Sleeps unless the bell has rung since this last returned `heard`.
    pub(crate) fn await_wakeup(&self, heard: u32, timeout: Duration) -> u32 {
        futex::wait(&self.header().wakeups, heard, timeout);
        self.header().wakeups.load(Acquire)
    }
}
