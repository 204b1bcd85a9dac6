//! The memory that the manager and all workers share.
//!
//! While the target runs, the header and the import queue are read-only in its process. The target can write
//! over the rest.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use kraken_os::shm::{PAGE, Segment, SharedCells, Zeroable, futex, new_file};

use super::input_queue::InputQueue;
use super::learned::Learned;
use crate::coverage::Stability;
use crate::limits::{MAX_EDGES, MAX_NEW_INPUTS};
use crate::scheduler::region_table::RegionTable;
use crate::shim::Section;

/// The most coverage maps that can be added after the start, by libraries that the target loads late.
const LATE_MAPS: usize = 4096;
/// The bits of a path's hash that choose its place in the table of seen paths.
pub(crate) const PATH_HASH_BITS: u32 = 26;
// These are the offsets of the parts that follow the header.
const CLAIMS: usize = PAGE;
const LEARNED: usize = CLAIMS + 4 * MAX_NEW_INPUTS;
const HARNESS_CELLS: usize = LEARNED + Learned::LEN;
const SEEN_PATHS: usize = HARNESS_CELLS + (256 << 10);
const STABILITY: usize = SEEN_PATHS + (1 << PATH_HASH_BITS) / 8;
const REGION_TABLE: usize = STABILITY + (4 * Stability::CELLS).next_multiple_of(PAGE);
const END: usize = REGION_TABLE + 4 * RegionTable::cells_for(MAX_EDGES);
const IMPORT_QUEUE: Range<usize> = END.next_multiple_of(PAGE)..END.next_multiple_of(PAGE) + InputQueue::LEN;

#[repr(C)]
pub(crate) struct Header {
    /// The executions left of the campaign's limit, not counting those that workers have reserved.
    runs_left: AtomicU64,
    /// The index of the next seed that no worker has taken.
    pub next_seed: AtomicU64,
    /// The number for the next fuzz process that any supervisor forks.
    pub next_process_number: AtomicU64,
    /// The number of bytes ever written to the import queue.
    imports_written: AtomicU64,
    /// The number of bytes ever taken from the import queue.
    imports_taken: AtomicU64,
    /// The serial number for the next new input.
    pub next_serial: AtomicU32,
    /// Not 0 once every seed has been run, and the seeds that were kept have been broadcast.
    seeded: AtomicU32,
    /// The number of workers that the manager wants.
    pub workers: AtomicU32,
    /// A futex that a worker increments whenever it has something for the manager.
    wakeups: AtomicU32,
    /// How many numbers have been given to late maps, for the counters and for the marks.
    late_numbers: [AtomicU64; 2],
    /// The length of all late maps, for each kind. It is lower, since some numbers stay unused.
    pub late_lens: [AtomicU64; 2],
    /// A hash table of the late maps. An entry's high bits are part of a map's key, and its low bits are the
    /// map's first edge or region number.
    places: [AtomicU64; LATE_MAPS],
}

// SAFETY: it has only atomic integers.
unsafe impl Zeroable for Header {}

/// One process's mapping of the campaign's shared memory.
#[derive(Debug, Clone)]
pub struct CampaignShm(Segment);

impl CampaignShm {
    /// Creates the memory for a campaign of at most `runs` executions. Workers inherit the returned file.
    pub(crate) fn create(runs: Option<u64>) -> io::Result<(Self, File)> {
        let file = new_file(IMPORT_QUEUE.end)?;
        let campaign_shm = Self::open(&file, true)?;
        campaign_shm.header().runs_left.store(runs.unwrap_or(u64::MAX), Relaxed);
        Ok((campaign_shm, file))
    }

    /// Maps `file`. Only the manager may write the import queue.
    pub(crate) fn open(file: &File, is_manager: bool) -> io::Result<Self> {
        let memory = Segment::map(file, true)?;
        memory.set_apart(0..CLAIMS);
        memory.set_writable(IMPORT_QUEUE, is_manager);
        Ok(Self(memory))
    }

    pub(crate) fn header(&self) -> &Header {
        &self.0.view()[0]
    }

    /// Allows or forbids this process to write the header.
    pub(crate) fn set_writable(&self, writable: bool) {
        self.0.set_writable(0..CLAIMS, writable);
    }

    /// Clears everything that the target may have written over. At worst, some work is then done twice.
    pub(crate) fn clear_unguarded(&self) {
        self.0.clone().release(CLAIMS..END);
    }

    pub(crate) fn import_queue(&self) -> InputQueue<'_> {
        let Header { imports_written, imports_taken, .. } = self.header();
        InputQueue { ring: self.0.part(IMPORT_QUEUE), written: imports_written, taken: imports_taken }
    }

    #[inline]
    pub(crate) fn has_imports(&self) -> bool {
        self.header().imports_taken.load(Relaxed) < self.header().imports_written.load(Relaxed)
    }

    /// Gives the memory of the import queue back to the system. The queue must be empty.
    pub(crate) fn release_import_queue(&self) {
        self.0.clone().release(IMPORT_QUEUE);
    }

    /// The cells in which a [`Budget`](crate::stages::Budget) records which stages have processed each input.
    pub fn claims(&self) -> SharedCells {
        self.0.cells(CLAIMS..LEARNED)
    }

    /// What the first worker has learned.
    pub(crate) fn learned(&self) -> Learned {
        Learned(self.0.part(LEARNED..HARNESS_CELLS))
    }

    /// Cells for the harness's own use.
    pub fn harness_cells(&self) -> SharedCells {
        self.0.cells(HARNESS_CELLS..SEEN_PATHS)
    }

    /// A bit for each hash of a path that a worker has queued.
    pub(crate) fn seen_paths(&self) -> SharedCells {
        self.0.cells(SEEN_PATHS..STABILITY)
    }

    /// The record of the target's flaky edges.
    pub fn stability(&self) -> Stability {
        Stability(self.0.cells(STABILITY..REGION_TABLE))
    }

    pub(crate) fn region_table(&self, worker: usize) -> RegionTable {
        RegionTable::new(self.0.cells(REGION_TABLE..END), worker)
    }

    /// Returns the first number of the late map that has this `key` and `len`, counted from 0 among the late
    /// maps of its `kind`. Every worker gets the same answer. There is none once the table or the numbers
    /// have run out.
    pub(crate) fn first_number_of(&self, kind: Section, key: u64, len: usize) -> Option<usize> {
        const ROOM: u64 = MAX_EDGES as u64;
        let header = self.header();
        let tag = (key / ROOM * ROOM) | 1 << 63;
        let numbers = if kind == Section::Counters { len.next_multiple_of(32) } else { len };
        let allotted = &header.late_numbers[kind as usize];
        // If two workers race for one entry, the numbers that the loser has reserved stay unused.
        let fresh = || Some(allotted.fetch_add(numbers as u64, Relaxed)).filter(|&place| place < ROOM);
        for cell in header.places.iter().cycle().skip(key as usize % LATE_MAPS).take(LATE_MAPS) {
            if cell.load(Relaxed) == 0 && cell.compare_exchange(0, tag | fresh()?, Relaxed, Relaxed).is_ok() {
                header.late_lens[kind as usize].fetch_add(len as u64, Relaxed);
            }
            let entry = cell.load(Relaxed);
            if entry / ROOM * ROOM == tag {
                return Some((entry % ROOM) as usize);
            }
        }
        None
    }

    pub(crate) fn declare_seeded(&self) {
        self.header().seeded.store(1, Release);
        futex::wake(&self.header().seeded);
    }

    /// Waits at most `timeout` for all seeds to have been run, and returns whether they have.
    pub(crate) fn await_seeded(&self, timeout: Duration) -> bool {
        futex::wait(&self.header().seeded, 0, timeout);
        self.header().seeded.load(Acquire) != 0
    }

    /// Reserves a batch of executions, and returns its size, which is 0 if none are left. Batches shrink
    /// towards the end of the campaign, so that the workers finish together.
    pub(crate) fn take_runs(&self) -> u64 {
        let batch = |left: u64| left.div_ceil(1024).min(1 << 16);
        self.header()
            .runs_left
            .fetch_update(Relaxed, Relaxed, |left| Some(left - batch(left)))
            .map_or(0, batch)
    }

    /// Gives back executions that a worker has reserved but not used.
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

    /// Sleeps until a worker calls [`Self::wake_manager`], for at most `timeout`. Returns the count of
    /// wakeups, which the caller passes as `last_count` next time, so that no wakeup is missed.
    pub(crate) fn await_wakeup(&self, last_count: u32, timeout: Duration) -> u32 {
        futex::wait(&self.header().wakeups, last_count, timeout);
        self.header().wakeups.load(Acquire)
    }
}
