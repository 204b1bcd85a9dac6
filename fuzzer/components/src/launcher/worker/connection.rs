//! A worker's connection to the manager: it maps the shared memory, reports progress, and obeys commands.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::process::Command;
use std::rc::Rc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::Duration;

use kraken_os::clock::{ticks, uncounted, working_ticks};
use kraken_os::process::command::inherit_descriptors;
use kraken_os::process::{exit, procfs};
use kraken_os::shm::{Segment, SharedCells};
use libafl::Error;
use libafl::inputs::Input;
use libafl_bolts::{HasLen, generic_hash_std};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};

use crate::launcher::llmp::channel;
use crate::launcher::messages::Import;
use crate::launcher::shm::campaign::CampaignShm;
use crate::launcher::shm::learned::Learned;
use crate::launcher::shm::worker::{Phase, WorkerCommand, WorkerShm, bump};
use crate::scheduler::{AntColonyScheduler, Guide, Rule};
use crate::shim::Section;

/// The environment variable that makes a process a worker. It holds the worker's number and four descriptors:
/// those of the campaign's shared memory, the broadcast, the configuration and the worker's own shared
/// memory. A sixth number means that a supervisor has started this process, as its fuzz process.
const VARIABLE: &str = "KRAKEN_WORKER";

/// Makes the program of `command` inherit `files`, and sets its [`VARIABLE`], which ends with `suffix`.
pub(crate) fn connect_as_worker(command: &mut Command, index: usize, files: [&File; 4], suffix: &str) {
    let descriptors = files.map(File::as_raw_fd);
    let numbers = descriptors.map(|descriptor| descriptor.to_string()).join(",");
    inherit_descriptors(command.env(VARIABLE, format!("{index},{numbers}{suffix}")), descriptors);
}

/// A worker's connection to the manager. Clones share one connection.
#[derive(Debug, Clone)]
pub struct ManagerConnection {
    /// The worker's number. Worker 0 is never retired.
    pub index: usize,
    /// The memory that all workers and the manager share.
    pub campaign_shm: CampaignShm,
    pub(crate) broadcast: Segment,
    /// The bytes of [`LaunchPlan::config`](crate::launcher::manager::LaunchPlan::config).
    pub config: &'static Segment,
    pub(crate) shm: WorkerShm,
    /// Whether the guard is on, which means that the shared headers are read-only in this process.
    is_guarded: Rc<Cell<bool>>,
    /// Where the imported input comes from that this process is running, if it is running one.
    pub(crate) import: Rc<Cell<Option<Import>>>,
    /// The inherited files. Only a supervisor that starts its fuzz processes by `exec` keeps them open.
    pub(crate) files: Rc<RefCell<Option<[File; 4]>>>,
    /// Whether such a supervisor has started this process.
    pub(crate) is_fuzz_process: bool,
}

impl ManagerConnection {
    /// Connects, if a [`Launcher`](crate::launcher::manager::Launcher) started this process.
    ///
    /// # Safety
    /// It removes a variable from the environment, so no other thread may be using the environment.
    #[allow(unsafe_code)]
    pub unsafe fn from_env() -> io::Result<Option<Self>> {
        let Ok(value) = std::env::var(VARIABLE) else { return Ok(None) };
        // SAFETY: by this function's contract. The variable is removed so that a program which the target
        // starts does not take itself for a worker.
        unsafe { std::env::remove_var(VARIABLE) };
        let numbers: Vec<RawFd> =
            value.split(',').map_while(|number| number.parse().ok()).filter(|&n| n >= 0).collect();
        let (Some(&[index, ref descriptors @ ..]), 5..=6) = (numbers.first_chunk::<5>(), numbers.len())
        else {
            return Err(io::Error::other(format!("{VARIABLE} is set, but not by a Kraken manager")));
        };
        // SAFETY: the launcher left these open for this purpose alone. They are closed before the target runs, so
        // nothing that it does to its descriptors matters.
        let files = descriptors.map(|fd| unsafe { File::from_raw_fd(fd) });
        for file in &files {
            fcntl(file, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
        }
        let [campaign_shm, broadcast, config, shm] = &files;
        Ok(Some(Self {
            index: index as usize,
            campaign_shm: CampaignShm::open(campaign_shm, false)?,
            broadcast: Segment::map(broadcast, false)?,
            config: Box::leak(Box::new(Segment::map(config, false)?)),
            shm: WorkerShm::open(shm)?,
            is_guarded: Rc::default(),
            import: Rc::default(),
            files: Rc::new(RefCell::new(Some(files))),
            is_fuzz_process: numbers.len() == 6,
        }))
    }

    /// Whether this process should start its fuzz processes by `exec`, because a fork would lose its threads.
    pub fn needs_exec(&self) -> io::Result<bool> {
        Ok(!self.is_fuzz_process && !procfs::is_single_threaded()?)
    }

    /// Makes the program of `command` connect as this worker's fuzz process.
    pub(crate) fn pass_on(&self, command: &mut Command) {
        if let Some(files) = &*self.files.borrow() {
            connect_as_worker(command, self.index, files.each_ref(), ",1");
        }
    }

    /// Connects as [`Self::from_env`] does. It is an error if a worker has started a thread by now.
    #[allow(unsafe_code)]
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

    /// Makes the headers and the channel read-only, so that a stray write to them by the target is an
    /// ordinary crash.
    pub(crate) fn guard(&self) {
        self.set_guard(true);
        self.shm.set_channel_writable(0..usize::MAX, false);
    }

    /// Turns the guard of the headers on or off, and returns whether it was on.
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
        let range = channel::next_message_range(len, &self.shm.channel());
        self.shm.set_channel_writable(range.clone(), true);
        let result = send();
        self.shm.set_channel_writable(range, !self.is_guarded.get());
        result
    }

    /// Runs `write` with the headers writable.
    pub(crate) fn unguarded<T>(&self, write: impl FnOnce() -> T) -> T {
        let was_on = self.set_guard(false);
        let result = write();
        self.set_guard(was_on);
        result
    }

    /// Creates this worker's scheduler: see [`AntColonyScheduler::for_worker`].
    pub fn scheduler<I: Input + HasLen>(
        &self,
        rule: Rule,
        pheromones: SharedCells,
        guide: Guide,
    ) -> AntColonyScheduler<I> {
        AntColonyScheduler::for_worker(rule, self.campaign_shm.region_table(self.index), pheromones, guide)
    }

    /// The memory for what this worker learns. Call it once.
    pub fn learned(&self) -> std::io::Result<Learned> {
        if self.index == 0 { Ok(self.campaign_shm.learned()) } else { Learned::private() }
    }

    /// Starts this worker's `learned` from the first worker's, once. Call it when all seeds have been run.
    pub fn inherit(&self, learned: &Learned) {
        if self.index != 0 {
            let inputs = self.campaign_shm.header().next_serial.load(Relaxed) as usize;
            learned.start_from(&self.campaign_shm.learned(), inputs);
        }
    }

    /// Has this fuzz process replaced by a fresh one after the present round.
    pub fn request_restart(&self) {
        self.unguarded(|| self.shm.header().needs_restart.store(1, Relaxed));
    }

    /// Reserves numbers for the `len` counters or marks of a library that was loaded late, and returns the first.
    ///
    /// The numbers count from 0 among all such libraries. The first edge's is a multiple of 32, and every worker
    /// gets the same one for the same `name`. There is none once the limits are reached.
    pub fn place(&self, section: Section, name: &[u8], len: usize) -> Option<usize> {
        let key = generic_hash_std(&(section as i32, name, len));
        self.unguarded(|| self.campaign_shm.first_number_of(section, key, len))
    }

    /// Takes the index of the next seed. All workers share the counter, so each seed is run once, even if it
    /// crashes.
    pub fn next_seed(&self) -> Result<usize, Error> {
        self.check_restart_request()?;
        Ok(self.unguarded(|| {
            let index = self.campaign_shm.header().next_seed.fetch_add(1, Relaxed);
            self.shm.header().last_seed.store(index + 1, Relaxed);
            index as usize
        }))
    }

    /// Calls `run` with each input that the manager has [queued](crate::launcher::manager::Launcher::offer),
    /// until none is left. Each input is run once in the campaign, even if it crashes.
    #[inline]
    pub fn run_imports(&self, mut run: impl FnMut(Vec<u8>) -> Result<(), Error>) -> Result<(), Error> {
        while self.campaign_shm.has_imports() && self.shm.command() == WorkerCommand::Run {
            self.check_restart_request()?;
            if let Some(entry) = self.unguarded(|| self.campaign_shm.import_queue().take()) {
                let (import, input) = postcard::take_from_bytes(&entry).unwrap_or((Import::Again, &entry));
                self.import.set(Some(import));
                self.shm.counters().is_running_offer.store(1, Relaxed);
                let result = run(input.into());
                self.import.set(None);
                result?;
                self.shm.counters().finish_offer();
            }
        }
        Ok(())
    }

    /// Returns `Error::ShuttingDown` if the supervisor wants to replace this fuzz process by a fresh one.
    fn check_restart_request(&self) -> Result<(), Error> {
        if self.shm.header().needs_restart.load(Relaxed) == 0 { Ok(()) } else { Err(Error::shutting_down()) }
    }

    /// Returns the error that ends the campaign because of `reason`. If the worker is parked or stopping, it
    /// may simply not have seen the seeds, so the error then ends only this worker.
    pub(crate) fn fatal_error(&self, reason: &str) -> Error {
        if self.shm.command() == WorkerCommand::Run { Error::runtime(reason) } else { Error::shutting_down() }
    }

    /// The number of this fuzz process. No other fuzz process in the campaign has the same.
    pub fn process_number(&self) -> u64 {
        self.shm.header().process_number.load(Relaxed)
    }

    /// Reports that the target has survived its initialisation.
    pub fn report_initialised(&self) {
        self.shm.counters().initialised.store(ticks(), Relaxed);
        self.report_traced(false);
        self.shm.enter(Phase::Between);
    }

    /// Reports whether the next execution is traced. If such a one takes too long, only a replay makes that a finding.
    #[inline]
    pub fn report_traced(&self, is_traced: bool) {
        self.shm.counters().is_traced.store(is_traced.into(), Relaxed);
    }

    /// Reports that the target has returned, and that a slow check follows, such as one for leaks. Call it
    /// within [`Self::supervised`]. A failure in the check is still blamed on the input.
    pub fn report_checking(&self) {
        self.shm.enter(Phase::Checking);
    }

    /// Reports that this worker has finished the seeds, and waits until the others have too.
    pub(crate) fn report_ready(&self) {
        if self.shm.header().ready.load(Relaxed) == 0 {
            self.unguarded(|| {
                self.shm.header().ready.store(1, Release);
                self.campaign_shm.wake_manager();
            });
        }
        self.shm.enter(Phase::Waiting);
        while matches!(self.shm.command(), WorkerCommand::Run | WorkerCommand::Park)
            && !self.campaign_shm.await_seeded(Duration::from_millis(50))
        {}
        self.shm.enter(Phase::Between);
    }

    /// Updates the counters after a round. Returns `Error::ShuttingDown` if the supervisor wants to replace
    /// this fuzz process by a fresh one.
    pub fn report_round(&self, corpus: usize, mean_pheromone: Option<f64>) -> Result<(), Error> {
        let counters = self.shm.counters();
        counters.mean_pheromone.store(mean_pheromone.unwrap_or(0.0).to_bits(), Relaxed);
        bump(&counters.rounds, 1);
        counters.corpus.store(corpus as u64, Relaxed);
        self.check_restart_request()
    }

    /// Counts the time that `select` takes as the cost of input selection.
    pub fn time_selection<T>(&self, select: impl FnOnce() -> T) -> T {
        let started = ticks();
        let selected = select();
        bump(&self.shm.counters().selection_ticks, ticks().saturating_sub(started));
        selected
    }

    /// Counts the time, the executions and the new inputs of `work` for the stage that has this index in its budget.
    pub fn count_for_stage<T>(&self, stage: usize, work: impl FnOnce() -> T) -> T {
        let counters = self.shm.counters();
        counters.stage.store(stage as u64, Relaxed);
        let executions_before = counters.executions.load(Relaxed);
        let started = working_ticks();
        counters.stage_started.store(ticks(), Relaxed);
        let result = work();
        counters.stage_started.store(0, Relaxed);
        if let Some(own) = counters.stages.get(stage) {
            bump(&own.executions, counters.executions.load(Relaxed).saturating_sub(executions_before));
            bump(&own.ticks, working_ticks().saturating_sub(started));
        }
        result
    }

    /// If the last fuzz process ended within a stage, counts the ticks since that began, and returns the stage's index
    /// and those ticks.
    pub fn take_interrupted_stage(&self) -> Option<(usize, u64)> {
        let counters = self.shm.counters();
        let started = Some(counters.stage_started.swap(0, Relaxed)).filter(|&started| started != 0)?;
        let stage = counters.stage.load(Relaxed) as usize;
        let spent = ticks().saturating_sub(started);
        bump(&counters.stages.get(stage)?.ticks, spent);
        Some((stage, spent))
    }

    /// Records `input` in shared memory and calls `execute`. The supervisor blames `input` for a crash or a
    /// hang in that call.
    ///
    /// If the worker is parked, this sleeps first. It returns `Error::ShuttingDown` if the worker must stop.
    #[inline]
    pub fn supervised<T>(&mut self, input: &[u8], execute: impl FnOnce() -> T) -> Result<T, Error> {
        let executions = self.shm.counters().executions.load(Relaxed);
        if self.shm.command() != WorkerCommand::Run || executions >= self.shm.header().batch_end.load(Relaxed)
        {
            self.reserve_executions()?;
        }
        let execution = executions + 1;
        self.shm.recent_inputs.record(execution, input);
        let counters = self.shm.counters();
        counters.executions.store(execution, Relaxed);
        self.shm.enter(Phase::Executing);
        let result = execute();
        if !counters.has_canaries() | (counters.executions.load(Relaxed) != execution) {
            self.report_overwritten(execution, input);
        }
        self.shm.enter(Phase::Between);
        Ok(result)
    }

    /// Ends the fuzz process after `input` has written over the counters. It first restores what the
    /// supervisor needs to blame that input.
    #[cold]
    fn report_overwritten(&mut self, execution: u64, input: &[u8]) -> ! {
        self.shm.recent_inputs.record(execution, input);
        self.shm.reset_counters(execution);
        self.shm.enter(Phase::Overwritten);
        exit(1)
    }

    /// Reserves the next batch of executions, and sleeps while the worker is parked. Returns
    /// `Error::ShuttingDown` if the worker must stop, or if no executions are left.
    #[cold]
    fn reserve_executions(&self) -> Result<(), Error> {
        // A thread of the target may have written over the counters. The supervisor detects that after the
        // exit.
        if !self.shm.is_intact() {
            exit(1);
        }
        let header = self.shm.header();
        let executions = self.shm.executions();
        self.shm.enter(Phase::Waiting);
        loop {
            let command = match self.shm.command() {
                // An import that this worker has taken must run before it parks, since no other worker would
                // run it.
                WorkerCommand::Park if self.import.get().is_some() => WorkerCommand::Run,
                command => command,
            };
            let runs = self.unguarded(|| {
                header.batch_start.store(executions, Release);
                self.campaign_shm
                    .return_runs(header.batch_end.swap(executions, Release).saturating_sub(executions));
                let runs = if command == WorkerCommand::Run { self.campaign_shm.take_runs() } else { 0 };
                header.batch_end.store(executions + runs, Release);
                runs
            });
            if command != WorkerCommand::Park {
                self.shm.enter(Phase::Between);
                return if runs == 0 { Err(Error::shutting_down()) } else { Ok(()) };
            }
            if header.ready.load(Relaxed) != 0 {
                self.check_restart_request().inspect_err(|_| self.shm.enter(Phase::Between))?;
            }
            let parked = uncounted(|| self.shm.sleep_while(WorkerCommand::Park, Duration::from_secs(60)));
            let counters = self.shm.counters();
            for started in [&counters.round_started, &counters.stage_started] {
                if started.load(Relaxed) != 0 {
                    bump(started, parked);
                }
            }
        }
    }
}
