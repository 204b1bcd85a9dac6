//! How a worker finds its campaign, and keeps its place in it known.

use std::fs::File;
use std::io;
use std::os::fd::{FromRawFd, RawFd};
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::Duration;

use libafl::Error;
use libafl_bolts::generic_hash_std;

use super::commons::Commons;
use super::slot::{Order, Phase, Slot, bump};
use crate::Cells;
use crate::clock::ticks;
use crate::scheduler::RegionBoard;
use crate::shared::Segment;

/// Holds the worker's number and the descriptors of the commons, the broadcast, the briefing and its slot.
pub(super) const VARIABLE: &str = "KRAKEN_WORKER";

/// A worker's connection to its campaign. A clone is the same connection.
#[derive(Debug, Clone)]
pub struct Link {
    index: usize,
    pub(super) commons: Commons,
    pub(super) broadcast: Segment,
    briefing: Segment,
    pub(super) slot: Slot,
}

impl Link {
    /// Connects, if a [`Launcher`](super::Launcher) started this process.
    ///
    /// # Safety
    /// It takes a variable out of the environment, so no other thread may be using that.
    pub unsafe fn from_env() -> io::Result<Option<Self>> {
        let Ok(value) = std::env::var(VARIABLE) else { return Ok(None) };
        // SAFETY: by this function's contract. A program that the target starts is not a worker.
        unsafe { std::env::remove_var(VARIABLE) };
        let numbers: Vec<RawFd> =
            value.split(',').map_while(|number| number.parse().ok()).filter(|&n| n >= 0).collect();
        let [index, ref descriptors @ ..] = <[RawFd; 5]>::try_from(numbers)
            .map_err(|_| io::Error::other(format!("{VARIABLE} is set, but not by a Kraken manager")))?;
        // SAFETY: the launcher left these open for this purpose alone. They are closed once mapped, so
        // nothing that the target does to its descriptors matters.
        let [commons, broadcast, briefing, slot] = descriptors.map(|fd| unsafe { File::from_raw_fd(fd) });
        Ok(Some(Self {
            index: index as usize,
            commons: Commons::open(&commons)?,
            broadcast: Segment::map(&broadcast, false)?.named("broadcast"),
            briefing: Segment::map(&briefing, false)?,
            slot: Slot::open(&slot)?,
        }))
    }

    /// The worker's number. Worker 0 is never retired.
    pub fn index(&self) -> usize {
        self.index
    }

    /// [`Plan::briefing`](super::Plan::briefing).
    pub fn briefing(&self) -> &[u8] {
        &self.briefing
    }

    /// This worker's view of the regions that the workers are on.
    pub fn region_board(&self) -> RegionBoard {
        self.commons.region_board(self.index)
    }

    /// The cells for a [`Budget`](crate::stages::Budget).
    pub fn claims(&self) -> Cells {
        self.commons.claims()
    }

    /// Numbers the `len` edges of a library that was loaded late, from 0 among all such. Every worker gets the
    /// same first number, a multiple of 32, for the same `name`. There is none once the limits are reached.
    pub fn place_edges(&self, name: &[u8], len: usize) -> Option<usize> {
        self.commons.place_of(0, generic_hash_std(&(0, name, len)), len.next_multiple_of(32))
    }

    /// Like [`Self::place_edges`], for regions.
    pub fn place_regions(&self, name: &[u8], len: usize) -> Option<usize> {
        self.commons.place_of(1, generic_hash_std(&(1, name, len)), len)
    }

    /// Counts from 0 across all workers, so that each seed is run once, even if it crashes.
    pub fn next_seed(&self) -> usize {
        self.commons.next_seed() as usize
    }

    /// How often the worker has been restarted.
    pub fn restarts(&self) -> u64 {
        self.slot.header().restarts.load(Relaxed)
    }

    /// Says that the target has survived its initialisation.
    pub fn report_initialised(&self) {
        self.slot.enter(Phase::Between);
    }

    /// Within [`Self::supervised`], says that the input has returned and that a slow check follows, such as one
    /// for leaks. A failure is still blamed on the input.
    pub fn report_checking(&self) {
        self.slot.enter(Phase::Checking);
    }

    /// Says that the worker is past the seeds, and waits until the others are.
    pub(super) fn report_ready(&self) {
        self.slot.header().ready.store(1, Release);
        self.commons.ring();
        while self.slot.order() == Order::Run && !self.commons.await_seeded(Duration::from_millis(50)) {}
    }

    pub(crate) fn report_round(&self, corpus: usize, mean_pheromone: Option<f64>) {
        self.slot.header().mean_pheromone.store(mean_pheromone.unwrap_or(0.0).to_bits(), Relaxed);
        bump(&self.slot.header().rounds, 1);
        self.slot.header().corpus.store(corpus as u64, Relaxed);
    }

    /// Counts the time that `select` takes as the cost of input selection.
    pub fn time_selection<T>(&self, select: impl FnOnce() -> T) -> T {
        let (started, selected) = (ticks(), select());
        bump(&self.slot.header().selection_ticks, ticks().saturating_sub(started));
        selected
    }

    /// Runs `execute` where the supervisor will blame `input` for a crash or a hang.
    ///
    /// It sleeps first while the worker is parked, and gives `Error::ShuttingDown` when it is to stop.
    #[inline]
    pub fn supervised<T>(&mut self, input: &[u8], execute: impl FnOnce() -> T) -> Result<T, Error> {
        let header = self.slot.header();
        if self.slot.order() != Order::Run || header.executions.load(Relaxed) >= header.allowed.load(Relaxed)
        {
            self.await_permission()?;
        }
        self.slot.set_input(input);
        bump(&self.slot.header().executions, 1);
        self.slot.enter(Phase::Executing);
        let result = execute();
        self.slot.enter(Phase::Between);
        Ok(result)
    }

    #[cold]
    fn await_permission(&self) -> Result<(), Error> {
        let header = self.slot.header();
        let executions = header.executions.load(Relaxed);
        self.commons.return_runs(header.allowed.swap(executions, Relaxed).saturating_sub(executions));
        self.slot.sleep_while_parked();
        let runs = if self.slot.order() == Order::Run { self.commons.take_runs() } else { 0 };
        bump(&header.allowed, runs);
        if runs == 0 { Err(Error::shutting_down()) } else { Ok(()) }
    }
}
