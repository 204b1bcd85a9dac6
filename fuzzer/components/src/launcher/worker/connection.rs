//! How a worker finds its campaign, and keeps its place in it known.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::os::fd::{FromRawFd, RawFd};
use std::rc::Rc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::Duration;

use kraken_os::clock::ticks;
use kraken_os::process::{exit, procfs};
use kraken_os::shm::{Segment, SharedCells};
use libafl::Error;
use libafl_bolts::generic_hash_std;

use crate::coverage::stability::Stability;
use crate::launcher::llmp::channel;
use crate::launcher::shm::campaign::CampaignShm;
use crate::launcher::shm::worker::{Phase, WorkerCommand, WorkerShm, bump};
use crate::scheduler::board::RegionBoard;

/// Holds the worker's number and the descriptors of the commons, the broadcast, the briefing and its slot.
pub(crate) const VARIABLE: &str = "KRAKEN_WORKER";

/// A worker's connection to its campaign. A clone is the same connection.
#[derive(Debug, Clone)]
pub struct ManagerConnection {
    index: usize,
    pub(crate) campaign_shm: CampaignShm,
    pub(crate) broadcast: Segment,
    config: Segment,
    pub(crate) shm: WorkerShm,
    /// Whether this process has given up writing what the campaign depends on.
    is_guarded: Rc<Cell<bool>>,
    /// The tag of the import that this process has taken, and has yet to finish.
    pub(crate) import: Rc<Cell<Option<u32>>>,
}

impl ManagerConnection {
    /// Connects, if a [`Launcher`](crate::launcher::manager::Launcher) started this process.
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
        let [campaign_shm, broadcast, config, shm] = descriptors.map(|fd| unsafe { File::from_raw_fd(fd) });
        Ok(Some(Self {
            index: index as usize,
            campaign_shm: CampaignShm::open(&campaign_shm)?.sealed(),
            broadcast: Segment::map(&broadcast, false)?,
            config: Segment::map(&config, false)?,
            shm: WorkerShm::open(&shm)?,
            is_guarded: Rc::default(),
            import: Rc::default(),
        }))
    }

    /// Connects as [`Self::from_env`] does. It is an error if a worker has started a thread by now.
    pub fn from_env_if_single_threaded() -> io::Result<Option<Self>> {
        if std::env::var_os(VARIABLE).is_none() {
            return Ok(None);
        }
        if !procfs::is_single_threaded()? {
            return Err(io::Error::other("a worker is forked, so it may not have started a thread"));
        }
        // SAFETY: there is no other thread.
        unsafe { Self::from_env() }
    }

    /// With the guard on, a stray write of the target's to the headers or the channel is a plain crash.
    pub(crate) fn guard(&self) {
        self.set_guard(true);
        self.shm.set_channel_writable(0..usize::MAX, false);
    }

    fn set_guard(&self, is_on: bool) -> bool {
        let was_on = self.is_guarded.replace(is_on);
        if was_on != is_on {
            self.campaign_shm.set_writable(!is_on);
            self.shm.set_writable(!is_on);
        }
        was_on
    }

    /// Runs `send` with the channel writable for a message of `len` bytes.
    pub(crate) fn sending<T>(&self, len: usize, send: impl FnOnce() -> T) -> T {
        let room = channel::room_for(len, &self.shm.channel());
        self.shm.set_channel_writable(room.clone(), true);
        let result = send();
        self.shm.set_channel_writable(room, !self.is_guarded.get());
        result
    }

    /// Runs `write` with the headers writable.
    pub(crate) fn unguarded<T>(&self, write: impl FnOnce() -> T) -> T {
        let (was_on, result) = (self.set_guard(false), write());
        self.set_guard(was_on);
        result
    }

    /// The worker's number. Worker 0 is never retired.
    pub fn index(&self) -> usize {
        self.index
    }

    /// [`LaunchPlan::config`](crate::launcher::manager::LaunchPlan::config).
    pub fn config(&self) -> &[u8] {
        &self.config
    }

    /// This worker's view of the regions that the workers are on.
    pub fn region_board(&self) -> RegionBoard {
        self.campaign_shm.region_board(self.index)
    }

    /// The cells for a [`Budget`](crate::stages::Budget).
    pub fn claims(&self) -> SharedCells {
        self.campaign_shm.claims()
    }

    /// What all workers know of the target's flaky edges.
    pub fn stability(&self) -> Stability {
        self.campaign_shm.stability()
    }

    /// Numbers the `len` edges of a library that was loaded late, from 0 among all such. Every worker gets the
    /// same first number, a multiple of 32, for the same `name`. There is none once the limits are reached.
    pub fn place_edges(&self, name: &[u8], len: usize) -> Option<usize> {
        self.unguarded(|| {
            self.campaign_shm.place_of(0, generic_hash_std(&(0, name, len)), len.next_multiple_of(32))
        })
    }

    /// Like [`Self::place_edges`], for regions.
    pub fn place_regions(&self, name: &[u8], len: usize) -> Option<usize> {
        self.unguarded(|| self.campaign_shm.place_of(1, generic_hash_std(&(1, name, len)), len))
    }

    /// Counts from 0 across all workers, so that each seed is run once, even if it crashes.
    pub fn next_seed(&self) -> Result<usize, Error> {
        self.check_restart_request().map(|()| self.unguarded(|| self.campaign_shm.next_seed()) as usize)
    }

    /// Hands `run` the inputs that were [offered](crate::launcher::manager::Launcher::offer), for as long as any is left. Each is run
    /// once in the campaign, even if it crashes.
    #[inline]
    pub fn run_imports(&self, mut run: impl FnMut(Vec<u8>) -> Result<(), Error>) -> Result<(), Error> {
        while self.campaign_shm.has_imports() && self.shm.order() == WorkerCommand::Run {
            self.check_restart_request()?;
            if let Some((tag, input)) = self.unguarded(|| self.campaign_shm.import_queue().take()) {
                self.import.set(Some(tag));
                let result = run(input);
                self.import.set(None);
                result?;
            }
        }
        Ok(())
    }

    /// Gives `Error::ShuttingDown` if this life is to make way for a fresh one.
    fn check_restart_request(&self) -> Result<(), Error> {
        if self.shm.header().needs_restart.load(Relaxed) == 0 { Ok(()) } else { Err(Error::shutting_down()) }
    }

    /// The error that ends the campaign for `reason`. A worker that is not to run may just have missed the seeds.
    pub(crate) fn end_for(&self, reason: &str) -> Error {
        if self.shm.order() == WorkerCommand::Run { Error::runtime(reason) } else { Error::shutting_down() }
    }

    /// The number of this life of the worker. No other in the campaign has the same.
    pub fn life(&self) -> u64 {
        self.shm.header().life.load(Relaxed)
    }

    /// Says that the target has survived its initialisation.
    pub fn report_initialised(&self) {
        self.shm.enter(Phase::Between);
    }

    /// Within [`Self::supervised`], says that the input has returned and that a slow check follows, such as one
    /// for leaks. A failure is still blamed on the input.
    pub fn report_checking(&self) {
        self.shm.enter(Phase::Checking);
    }

    /// Says that the worker is past the seeds, and waits until the others are.
    pub(crate) fn report_ready(&self) {
        if self.shm.header().ready.load(Relaxed) == 0 {
            self.unguarded(|| {
                self.shm.header().ready.store(1, Release);
                self.campaign_shm.wake_manager();
            });
        }
        self.shm.enter(Phase::Waiting);
        while self.shm.order() == WorkerCommand::Run
            && !self.campaign_shm.await_seeded(Duration::from_millis(50))
        {}
        self.shm.enter(Phase::Between);
    }

    /// Posts the counts after a round. It gives `Error::ShuttingDown` if this life is to make way for a fresh one.
    pub fn report_round(&self, corpus: usize, mean_pheromone: Option<f64>) -> Result<(), Error> {
        let counters = self.shm.counters();
        counters.mean_pheromone.store(mean_pheromone.unwrap_or(0.0).to_bits(), Relaxed);
        bump(&counters.rounds, 1);
        counters.corpus.store(corpus as u64, Relaxed);
        self.check_restart_request()
    }

    /// Counts the time that `select` takes as the cost of input selection.
    pub fn time_selection<T>(&self, select: impl FnOnce() -> T) -> T {
        let (started, selected) = (ticks(), select());
        bump(&self.shm.counters().selection_ticks, ticks().saturating_sub(started));
        selected
    }

    /// Counts the time, the executions and the new inputs of `work` for the stage that has this index in its budget.
    pub fn count_for_stage<T>(&self, stage: usize, work: impl FnOnce() -> T) -> T {
        let counters = self.shm.counters();
        counters.stage.store(stage as u64, Relaxed);
        let executions_before = counters.executions.load(Relaxed);
        let started = ticks();
        let result = work();
        if let Some(own) = counters.stages.get(stage) {
            bump(&own.executions, counters.executions.load(Relaxed).saturating_sub(executions_before));
            bump(&own.ticks, ticks().saturating_sub(started));
        }
        result
    }

    /// Runs `execute` where the supervisor will blame `input` for a crash or a hang.
    ///
    /// It sleeps first while the worker is parked, and gives `Error::ShuttingDown` when it is to stop.
    #[inline]
    pub fn supervised<T>(&mut self, input: &[u8], execute: impl FnOnce() -> T) -> Result<T, Error> {
        let made = self.shm.counters().executions.load(Relaxed);
        if self.shm.order() != WorkerCommand::Run || made >= self.shm.header().allowed.load(Relaxed) {
            self.await_permission()?;
        }
        let execution = made + 1;
        self.shm.recent_inputs.record(execution, input);
        let counters = self.shm.counters();
        counters.executions.store(execution, Relaxed);
        self.shm.enter(Phase::Executing);
        let result = execute();
        if !counters.is_sealed() | (counters.executions.load(Relaxed) != execution) {
            self.report_overwritten(execution, input);
        }
        self.shm.enter(Phase::Between);
        Ok(result)
    }

    #[cold]
    fn report_overwritten(&mut self, execution: u64, input: &[u8]) -> ! {
        self.shm.recent_inputs.record(execution, input);
        self.shm.reseal(execution);
        self.shm.enter(Phase::Overwritten);
        exit(1)
    }

    #[cold]
    fn await_permission(&self) -> Result<(), Error> {
        // A thread of the target's may have overwritten it. The supervisor will see that.
        if !self.shm.is_intact() {
            exit(1);
        }
        let (header, made) = (self.shm.header(), self.shm.executions());
        self.shm.enter(Phase::Waiting);
        loop {
            let order = match self.shm.order() {
                // No other worker would run it.
                WorkerCommand::Park if self.import.get().is_some() => WorkerCommand::Run,
                order => order,
            };
            let runs = self.unguarded(|| {
                header.made.store(made, Release);
                self.campaign_shm.return_runs(header.allowed.swap(made, Release).saturating_sub(made));
                let runs = if order == WorkerCommand::Run { self.campaign_shm.take_runs() } else { 0 };
                header.allowed.store(made + runs, Release);
                runs
            });
            if order != WorkerCommand::Park {
                self.shm.enter(Phase::Between);
                return if runs == 0 { Err(Error::shutting_down()) } else { Ok(()) };
            }
            self.shm.sleep_under(WorkerCommand::Park, Duration::from_secs(60));
        }
    }
}
