//! The manager: an LLMP broker that starts and retires its own workers.

mod decisions;
pub mod events;
mod global_coverage;
pub mod process;
mod respawn;
#[cfg(feature = "self-fuzzing")]
pub mod self_fuzzing;
mod slow_inputs;
pub mod user_stats;
mod window;

use std::fs::File;
use std::io::{self, Write};
use std::process::Command;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use events::{LauncherEvent, Totals};
use global_coverage::GlobalCoverage;
use kraken_os::clock::ticks;
use kraken_os::process::tree::OrphanReaper;
use kraken_os::shm::{Segment, SharedCells, new_file};
use kraken_os::signals::SignalFlags;
use kraken_policy::parallelism::{Decision, Fixed, Observation, Parallelism};
use libafl::Error;
use libafl::inputs::Input;
use libafl_bolts::rands::StdRand;
use libafl_bolts::{ClientId, HasLen};
use nix::sys::signal::{Signal, raise};
use process::{WorkerProcess, WorkerStatus};
use respawn::{CampaignProgress, RespawnState};
use window::Window;

use super::llmp::broker::Broker;
use super::messages::Import;
use super::shm::campaign::CampaignShm;
use super::shm::learned::Learned;
use super::shm::worker::{WorkerCommand, WorkerShm};
use super::supervisor::decisions::NEEDS_EXEC;
use super::supervisor::reason_of;
use crate::coverage::ids::IdSet;
use crate::limits::{MAX_INPUT_LEN, MAX_WORKERS};
use crate::scheduler::region_table::RegionTable;
use crate::shim::Section;

/// The size of the broadcast, which must hold every input of one run, with its features.
const BROADCAST_LEN: usize = 64 << 30;
/// How often the manager checks the workers' processes and the annealer's window.
const CHECK_INTERVAL: Duration = Duration::from_millis(50);
/// The length of an epoch, which is the unit of time in the table of regions.
const EPOCH: Duration = Duration::from_millis(250);
/// How long workers get to finish their last execution.
const GRACE: Duration = Duration::from_millis(1200);

/// How a worker is to make its fuzz processes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Restart {
    /// By a fork, if the target allows that.
    Fork,
    /// By `exec`, since a worker has found that a fork cannot have a clean scratch area.
    Exec,
}

/// What a [`Launcher`] is to run.
pub struct LaunchPlan {
    /// Makes the command that starts a worker. That program must connect with
    /// [`ManagerConnection::from_env`](super::worker::ManagerConnection::from_env).
    pub command: Box<dyn Fn(Restart) -> io::Result<Command>>,
    /// Bytes that every worker can read, such as its settings and the seeds. There must be at least one.
    pub config: Vec<u8>,
    /// Chooses the number of workers.
    pub policy: Box<dyn Parallelism>,
    /// The most executions, over all workers.
    pub runs: Option<u64>,
    /// Seeds the policy's random choices.
    pub seed: u64,
}

/// Runs a campaign's workers, and passes new inputs between them. It never runs target code.
///
/// When the launcher is dropped or this process is killed, the workers end, together with all that they have
/// started.
///
/// Use it on the main thread. Any child that this thread starts later in another process group is taken for a
/// process that a target has left behind, and is killed.
pub struct Launcher<I> {
    broker: Broker<GlobalCoverage<I>>,
    pub(crate) campaign_shm: CampaignShm,
    /// The files that every worker inherits: the campaign's shared memory, the broadcast and the
    /// configuration.
    files: [File; 3],
    plan: LaunchPlan,
    restart: Restart,
    rand: StdRand,
    /// One entry for each worker number that has been in use.
    slots: Vec<WorkerSlot>,
    /// This is declared after `slots`, so that the workers have ended when it is dropped.
    orphan_reaper: OrphanReaper,
    /// The number of workers that the policy last chose.
    wanted: usize,
    /// No cap is higher than this.
    most_workers: usize,
    /// The policy's reason for that number.
    reason: String,
    /// Whether every seed has been run.
    seeded: bool,
    /// Whether the workers have been told so.
    has_declared_seeded: bool,
    /// The lowest index of a seed that a worker was at when it ended.
    first_abandoned_seed: u64,
    /// Whether all workers are to be parked.
    is_paused: bool,
    /// Once the campaign is stopping, the time at which the remaining workers will be killed.
    stopping: Option<Instant>,
    /// The annealer's current window, if one is open.
    window: Option<Window>,
    /// The count of wakeups from workers at the last poll.
    wakeups: u32,
    /// When the workers were last checked.
    last_check: Instant,
    /// The same time in ticks.
    last_check_ticks: u64,
    /// When the current epoch of the table of regions began.
    epoch_start: Instant,
    /// The regions that other machines are fuzzing.
    foreign_regions: IdSet,
    /// Whether the import queue has been written since its memory was last released.
    has_queued_imports: bool,
    /// The number of inputs that it has taken.
    offers: u64,
}

/// One worker number, which a new worker takes when the last one has exited.
#[derive(Default)]
struct WorkerSlot {
    worker: Option<WorkerProcess>,
    respawn: RespawnState,
}

/// Explains an error in making shared memory by its usual causes.
fn shared_memory_error(error: io::Error) -> Error {
    Error::runtime(format!(
        "cannot make shared memory: {error}. It is sparse, but needs 70 GiB of address space and 5 GiB for each \
         worker, and no limit on the size of files: see `ulimit -v` and `ulimit -f`"
    ))
}

/// Kills the worker that is LLMP's `client`, because it has damaged its channel.
fn kill_client(slots: &mut [WorkerSlot], client: ClientId) {
    let mut workers = slots.iter_mut().flat_map(|slot| &mut slot.worker);
    if let Some(worker) = workers.find(|worker| worker.client == client) {
        worker.has_damaged_channel = true;
        _ = worker.end();
    }
}

/// Logs the measurements of a window, and what the policy has made of them.
fn log_decision(window: &Observation, decision: &Decision) {
    let Observation { workers, seconds, counts, cpu_share } = *window;
    log::debug!(
        "annealing: {workers} -> {} workers ({}); in {seconds:.1} s: {} new, {} collisions, {} old, CPU share {}",
        decision.workers,
        decision.reason,
        counts.new,
        counts.collision,
        counts.old,
        cpu_share.map_or("unknown".into(), |share| format!("{share:.2}")),
    );
}

impl<I: Input + HasLen> Launcher<I> {
    /// Sets up the shared memory and starts the first workers.
    pub fn start(mut plan: LaunchPlan) -> Result<Self, Error> {
        let (campaign_shm, campaign_file) = CampaignShm::create(plan.runs).map_err(shared_memory_error)?;
        let broadcast = new_file(BROADCAST_LEN).map_err(shared_memory_error)?;
        let mut config = new_file(0)?;
        config.write_all(&std::mem::take(&mut plan.config)).map_err(shared_memory_error)?;
        let mut launcher = Self {
            broker: Broker::new(
                Segment::map(&broadcast, true).map_err(shared_memory_error)?,
                GlobalCoverage::new(),
            )?,
            campaign_shm,
            files: [campaign_file, broadcast, config],
            rand: StdRand::with_seed(plan.seed),
            slots: Vec::new(),
            orphan_reaper: OrphanReaper::adopt()?,
            wanted: plan.policy.start().clamp(1, MAX_WORKERS),
            most_workers: MAX_WORKERS,
            reason: String::new(),
            plan,
            restart: Restart::Fork,
            seeded: false,
            has_declared_seeded: false,
            first_abandoned_seed: u64::MAX,
            is_paused: false,
            stopping: None,
            window: None,
            wakeups: 0,
            last_check: Instant::now(),
            last_check_ticks: ticks(),
            epoch_start: Instant::now(),
            foreign_regions: IdSet::default(),
            has_queued_imports: false,
            offers: 0,
        };
        launcher.resize();
        Ok(launcher)
    }

    /// Waits briefly for messages and handles them. Checks the workers and their number if that is due, and
    /// returns what has happened.
    pub fn poll(&mut self) -> Result<Vec<LauncherEvent<I>>, Error> {
        // The workers go on only now, when the caller has handled the events of all the seeds.
        if self.seeded && !std::mem::replace(&mut self.has_declared_seeded, true) {
            self.campaign_shm.declare_seeded();
        }
        let interval = if self.stopping.is_some() { CHECK_INTERVAL / 10 } else { CHECK_INTERVAL };
        self.wakeups = self.campaign_shm.await_wakeup(self.wakeups, interval);
        let seeds_done =
            !self.seeded && decisions::are_seeds_done(self.active().map(WorkerProcess::is_fuzzing));
        self.broker.read(|client| kill_client(&mut self.slots, client))?;
        if seeds_done {
            self.seeded = true;
            self.campaign_shm.wake_manager();
        }
        let now = Instant::now();
        if now - self.last_check >= interval {
            let then = std::mem::replace(&mut self.last_check, now);
            let earlier = std::mem::replace(&mut self.last_check_ticks, ticks());
            let workers = if self.is_paused { 0 } else { self.wanted };
            self.broker.handler().totals.worker_ticks +=
                self.last_check_ticks.saturating_sub(earlier) * workers as u64;
            // A long gap means that the campaign was suspended, which must not count towards any time limit.
            let passed = (now - then).min(4 * CHECK_INTERVAL);
            for worker in self.slots.iter_mut().flat_map(|slot| &mut slot.worker) {
                let slow = worker.slow_inputs.look(&worker.shm, passed);
                self.broker
                    .handler()
                    .reports
                    .extend(slow.map(|(input, time)| LauncherEvent::Slow { input, time }));
            }
            self.reap(passed)?;
            if self.stopping.is_none() {
                self.anneal(now);
                self.resize();
            }
        }
        if now - self.epoch_start >= EPOCH {
            self.epoch_start = now;
            self.region_table().age();
            self.region_table().post(&self.foreign_regions);
            if !self.campaign_shm.has_imports() && std::mem::take(&mut self.has_queued_imports) {
                self.campaign_shm.release_import_queue();
            }
        }
        Ok(std::mem::take(&mut self.broker.handler().reports))
    }

    /// Queues an input from outside the campaign for one worker to
    /// [run](super::worker::ManagerConnection::run_imports). If the input has new coverage, it is
    /// reported as this `import`. Returns whether the queue had room.
    pub fn offer(&mut self, import: Import, input: &[u8]) -> bool {
        self.has_queued_imports = true;
        let header = postcard::to_allocvec(&import).expect("it is only numbers");
        let is_queued = self
            .campaign_shm
            .import_queue()
            .put(&[&header, &input[..input.len().min(MAX_INPUT_LEN)]].concat());
        self.offers += u64::from(is_queued);
        is_queued
    }

    /// Whether every input that was offered has been run. The next poll gives what came of them. It stays false once one
    /// has been lost with its worker.
    pub fn has_run_all_offers(&self) -> bool {
        self.totals().offers_run >= self.offers
    }

    /// The number of queued bytes that no worker has taken yet.
    pub fn backlog(&self) -> usize {
        self.campaign_shm.import_queue().backlog()
    }

    /// Takes inputs that the workers' [`NewPathFeedback`](super::worker::NewPathFeedback) has queued, until
    /// they come to about `bytes`.
    pub fn take_new_paths(&self, bytes: usize) -> Vec<Vec<u8>> {
        let mut inputs = Vec::new();
        for worker in self.workers() {
            let queue = worker.shm.new_paths();
            queue.reset_if_damaged();
            let mut left = (bytes / self.workers().count()).min(queue.backlog());
            while left > 0
                && let Some(input) = queue.take()
            {
                left = left.saturating_sub(input.len().max(1));
                inputs.push(input);
            }
        }
        inputs
    }

    /// Opens the table of the regions that each worker is fuzzing. All other machines together count as one
    /// more worker there, and this is that worker's view.
    fn region_table(&self) -> RegionTable {
        self.campaign_shm.region_table(MAX_WORKERS)
    }

    /// Returns the regions, numbered below `regions`, that a worker has fuzzed in the last `time`. They are
    /// sorted.
    pub fn busy_regions(&self, regions: usize, time: Duration) -> Vec<u32> {
        self.region_table().posted_by_others(regions, time.div_duration_f32(EPOCH) as u32).collect()
    }

    /// Sets the regions that other machines are fuzzing, so that the workers here avoid them. They must be
    /// sorted.
    pub fn set_foreign_regions(&mut self, regions: &[u32]) {
        self.foreign_regions = regions.iter().copied().collect();
    }

    /// Tells every worker to stop. Keep polling until [`Self::is_finished`], or their last new inputs are
    /// lost.
    pub fn stop(&mut self) {
        self.stop_within(GRACE);
    }

    /// Like [`Self::stop`], but gives the workers `grace` for their last executions. Of several calls, the
    /// earliest deadline counts.
    pub fn stop_within(&mut self, grace: Duration) {
        let deadline = Instant::now() + grace;
        if self.stopping.is_none() {
            self.slots.iter_mut().flat_map(|slot| &mut slot.worker).for_each(WorkerProcess::stop);
        }
        self.stopping = Some(self.stopping.map_or(deadline, |earlier| earlier.min(deadline)));
    }

    /// Whether all workers are gone, after [`Self::stop`] or the last of [`LaunchPlan::runs`].
    pub fn is_finished(&self) -> bool {
        self.stopping.is_some() && self.workers().next().is_none()
    }

    /// Whether every seed has been run.
    pub fn is_seeded(&self) -> bool {
        self.seeded
    }

    /// Returns how many seeds have been run, counting from the first without a gap. It may exceed their number.
    pub fn seeds_run(&self) -> u64 {
        let unfinished =
            self.workers().filter_map(WorkerProcess::last_seed).chain([self.first_abandoned_seed]);
        if self.seeded { u64::MAX } else { unfinished.fold(self.campaign_shm.seeds_taken(), u64::min) }
    }

    /// Parks all workers, or lets them go on. Returns whether all are at rest, so that none is running the target.
    pub fn set_paused(&mut self, is_paused: bool) -> bool {
        if std::mem::replace(&mut self.is_paused, is_paused) != is_paused && self.stopping.is_none() {
            self.window = None;
            self.resize();
        }
        is_paused && self.workers().all(WorkerProcess::is_at_rest)
    }

    /// Frees the memory that the target has taken in the parked workers, such as ASan's quarantine.
    pub fn renew_parked(&self) {
        self.workers().for_each(WorkerProcess::renew_if_parked);
    }

    /// Changes the most workers that the policy may choose. It does not undo [`Self::fix_workers`].
    pub fn set_cap(&mut self, cap: usize) {
        self.wanted = self.plan.policy.set_cap(cap.clamp(1, self.most_workers));
        self.window = None;
    }

    /// Replaces the policy by one that keeps this many `workers`, for `reason`.
    pub fn fix_workers(&mut self, workers: usize, reason: &str) {
        self.wanted = workers.clamp(1, MAX_WORKERS);
        self.most_workers = self.wanted;
        self.plan.policy = Box::new(Fixed::new(self.wanted));
        self.reason = reason.into();
        self.window = None;
    }

    /// What the first worker has learned. What is written here before the seeds have been run reaches every worker.
    pub fn learned(&self) -> Learned {
        self.campaign_shm.learned()
    }

    /// See [`CampaignShm::claims`].
    pub fn claims(&self) -> SharedCells {
        self.campaign_shm.claims()
    }

    /// See [`CampaignShm::harness_cells`].
    pub fn harness_cells(&self) -> SharedCells {
        self.campaign_shm.harness_cells()
    }

    /// Acts on Ctrl-Z and SIGCONT, if either has come.
    ///
    /// Ctrl-Z does not reach the workers, so this calls `before_suspending` and then stops them and this process.
    /// After any pause the current window is dropped, so that the policy does not learn from it.
    pub fn handle_pauses(&mut self, requests: &SignalFlags, before_suspending: impl FnOnce()) {
        if requests.take_suspension() {
            before_suspending();
            self.workers().for_each(|worker| worker.signal(Signal::SIGSTOP));
            _ = raise(Signal::SIGSTOP);
            self.workers().for_each(|worker| worker.signal(Signal::SIGCONT));
            self.window = None;
        }
        if requests.take_continuation() {
            self.window = None;
        }
    }

    /// The counts so far.
    pub fn totals(&self) -> Totals {
        let mut totals = self.broker.handler().totals;
        self.workers().for_each(|worker| totals.count_in(&worker.shm));
        totals.late_edges = self.campaign_shm.late_len(Section::Counters);
        totals.late_regions = self.campaign_shm.late_len(Section::Marks);
        totals
    }

    /// The names of the workers' stages, once a worker has finished the seeds. Several stages may have one name.
    pub fn stage_names(&self) -> Vec<String> {
        self.broker.handler().stage_names.clone()
    }

    /// The `UserStats` that the workers' components have fired, by their names.
    pub fn user_stats(&self) -> std::collections::BTreeMap<String, user_stats::UserStat> {
        self.broker.handler().user_stats.combined(self.wanted)
    }

    /// The share of the reached edges that are not flaky. It is `None` until an input has been run twice.
    pub fn stability(&self) -> Option<f64> {
        let global = self.broker.handler();
        self.campaign_shm.stability().share(&global.seen, global.totals.edges)
    }

    /// The number of workers that the policy last chose.
    pub fn wanted(&self) -> usize {
        self.wanted
    }

    /// The policy's reason for that number, in plain words. It is empty before the first choice.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// The workers that are neither retired nor stopping, oldest first.
    pub fn active_workers(&self) -> Vec<WorkerStatus> {
        let is_listed = |worker: &&WorkerProcess| {
            worker.command() == WorkerCommand::Run
                || self.is_paused && worker.command() == WorkerCommand::Park
        };
        self.workers().filter(is_listed).take(self.wanted).map(WorkerProcess::status).collect()
    }

    fn workers(&self) -> impl Iterator<Item = &WorkerProcess> {
        self.slots.iter().flat_map(|slot| &slot.worker)
    }

    fn active(&self) -> impl Iterator<Item = &WorkerProcess> {
        self.workers().filter(|worker| worker.command() == WorkerCommand::Run)
    }

    fn progress(&self) -> CampaignProgress {
        decisions::progress(self.totals().executions, self.active().map(|worker| worker.shm.executions()))
    }

    /// Starts, resumes, parks and retires workers until the wanted number is running. The newest are retired
    /// first.
    fn resize(&mut self) {
        self.slots.resize_with(self.slots.len().max(self.wanted), WorkerSlot::default);
        self.campaign_shm.set_workers(self.wanted);
        for index in 0..self.slots.len() {
            let is_wanted = decisions::is_wanted(index, self.wanted, self.is_paused);
            if let Some(worker) = &mut self.slots[index].worker {
                worker.set_wanted(is_wanted);
            } else if is_wanted
                && self.slots[index].respawn.may_start(Instant::now())
                && self.campaign_shm.has_runs_left()
            {
                match self.spawn(index) {
                    Ok(worker) => {
                        log::debug!("worker {index} has started, with supervisor {}", worker.pid());
                        self.slots[index].worker = Some(worker);
                    }
                    Err(error) => {
                        let text = format!("cannot start a worker: {}", reason_of(&error));
                        let progress = self.progress();
                        let report =
                            self.slots[index].respawn.on_failed_start(text, progress, Instant::now());
                        self.broker.handler().reports.extend(report);
                        break;
                    }
                }
            }
        }
        if !self.is_paused && self.active().next().is_none() && !self.campaign_shm.has_runs_left() {
            self.stop();
        }
    }

    fn spawn(&mut self, index: usize) -> Result<WorkerProcess, Error> {
        let command = (self.plan.command)(self.restart).map_err(|error| Error::runtime(error.to_string()))?;
        let (shm, shm_file) = WorkerShm::create().map_err(shared_memory_error)?;
        let client = self.broker.add_client(shm.channel());
        self.broker.handler().clients.insert(client, shm.clone());
        let [campaign_shm, broadcast, config] = &self.files;
        WorkerProcess::spawn(command, index, [campaign_shm, broadcast, config, &shm_file], shm, client)
            .or_else(|error| {
                self.disconnect(client)?;
                Err(Error::runtime(error.to_string()))
            })
    }

    /// Reads all that `client` has sent, and then forgets it.
    fn disconnect(&mut self, client: ClientId) -> Result<(), Error> {
        self.broker.remove_client(client, |client| kill_client(&mut self.slots, client))?;
        self.broker.handler().clients.remove(&client);
        Ok(())
    }

    /// Removes the workers that have ended, after reading all that they sent. `passed` is the time since the
    /// last call.
    fn reap(&mut self, passed: Duration) -> Result<(), Error> {
        let overdue = self.stopping.is_some_and(|deadline| Instant::now() >= deadline);
        if overdue {
            self.slots.iter_mut().flat_map(|slot| &mut slot.worker).for_each(WorkerProcess::abort);
        }
        for index in 0..self.slots.len() {
            let Some(mut worker) =
                self.slots[index].worker.take_if(|worker| overdue || worker.has_ended(passed))
            else {
                continue;
            };
            let status = worker.end()?;
            log::debug!("worker {index} has ended ({status}) after {} executions", worker.shm.executions());
            if status.code() == Some(NEEDS_EXEC) {
                self.restart = Restart::Exec;
            }
            self.disconnect(worker.client)?;
            self.window = None;
            self.first_abandoned_seed = self.first_abandoned_seed.min(worker.last_seed().unwrap_or(u64::MAX));
            let allowed = worker.shm.header().batch_end.load(Relaxed);
            self.campaign_shm.return_runs(allowed.saturating_sub(worker.shm.executions()));
            self.broker.handler().totals.count_in(&worker.shm);
            self.orphan_reaper.kill_orphans(self.workers().map(WorkerProcess::pid));
            let progress = self.progress();
            let mut global = self.broker.handler();
            global.reports.extend(self.slots[index].respawn.on_exit(
                worker.exited(status),
                progress,
                Instant::now(),
            ));
            if worker.has_damaged_channel {
                global.reports.push(LauncherEvent::Warning(format!(
                    "worker {index} wrote over its channel, and is replaced"
                )));
            }
        }
        Ok(())
    }

    /// Closes the window if it is long enough, and asks the policy for the next number of workers. A new
    /// window opens only once exactly the wanted number of workers is fuzzing.
    fn anneal(&mut self, now: Instant) {
        let started = ticks();
        let totals = self.totals();
        let window = self.window.take().and_then(|window| window.unbroken(now));
        let cpu = || self.active().map(WorkerProcess::cpu_time).sum();
        let seen = window.as_ref().and_then(|window| window.observation(totals, cpu));
        let settled = self.active().filter(|worker| worker.is_fuzzing()).count() == self.wanted;
        self.window = match window {
            Some(window) if seen.is_none() => Some(window),
            _ => settled.then(|| Window::open(now, self.wanted, totals, cpu())),
        };
        let mut global = self.broker.handler();
        if let Some(seen) = seen {
            let mut decision = self.plan.policy.step(&seen, &mut self.rand);
            decision.workers = decision.workers.clamp(1, MAX_WORKERS);
            log_decision(&seen, &decision);
            self.reason.clone_from(&decision.reason);
            if decision.workers != self.wanted {
                let from = std::mem::replace(&mut self.wanted, decision.workers);
                self.window = None;
                global.reports.push(LauncherEvent::Resized { from, decision });
            }
        }
        global.totals.annealing_ticks += ticks().saturating_sub(started);
    }
}
