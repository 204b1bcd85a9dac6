//! The manager: an LLMP broker that starts and retires its own workers.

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
use kraken_os::shm::{Segment, new_file};
use kraken_os::signals::SignalFlags;
use kraken_policy::parallelism::Parallelism;
use libafl::Error;
use libafl::inputs::Input;
use libafl_bolts::rands::StdRand;
use libafl_bolts::{ClientId, HasLen};
use nix::sys::signal::{Signal, raise};
use process::{WorkerProcess, WorkerStatus};
use respawn::{CampaignProgress, RespawnState};
use window::Window;

use super::llmp::broker::Broker;
use super::shm::campaign::CampaignShm;
use super::shm::worker::{WorkerCommand, WorkerShm};
use super::supervisor::reason_of;
use crate::coverage::ids::IdSet;
use crate::limits::{MAX_INPUT_LEN, MAX_WORKERS};
use crate::scheduler::board::RegionBoard;

/// Room for every input that one run broadcasts, with its features.
const BROADCAST_LEN: usize = 64 << 30;
/// How often the workers' processes and the window are looked at.
const UPKEEP: Duration = Duration::from_millis(50);
/// The length of an epoch on the region board.
const EPOCH: Duration = Duration::from_millis(250);
/// How long workers get to finish their last execution.
const GRACE: Duration = Duration::from_millis(1200);

/// What a [`Launcher`] is to run.
pub struct LaunchPlan {
    /// Makes the command of a worker, which must find its campaign with [`ManagerConnection::from_env`](super::worker::connection::ManagerConnection::from_env).
    pub command: Box<dyn Fn() -> Command>,
    /// Bytes for every worker to read, such as its settings and the seeds. Not empty.
    pub config: Vec<u8>,
    /// Chooses the number of workers.
    pub policy: Box<dyn Parallelism>,
    /// The most executions, over all workers.
    pub runs: Option<u64>,
    /// Seeds the policy's random choices.
    pub seed: u64,
}

/// Runs a campaign's workers and passes their finds between them. It never runs target code.
///
/// The workers end, with all that they have started, when it is dropped or this process is killed. It should
/// be on the main thread, where any child that is started later in another process group is taken for a target's.
pub struct Launcher<I> {
    broker: Broker<GlobalCoverage<I>>,
    campaign_shm: CampaignShm,
    /// The commons, the broadcast and the briefing.
    files: [File; 3],
    plan: LaunchPlan,
    rand: StdRand,
    seats: Vec<RespawnState>,
    /// After the seats, so that it is dropped after them.
    orphan_reaper: OrphanReaper,
    wanted: usize,
    reason: String,
    seeded: bool,
    /// When the workers that are left will be killed.
    stopping: Option<Instant>,
    window: Option<Window>,
    heard: u32,
    upkept: (Instant, u64),
    aged: Instant,
    /// The regions that other campaigns are working on.
    foreign_regions: IdSet,
    /// Whether the inbox holds memory.
    has_offered: bool,
}

/// Adds the usual reasons to an error in making shared memory.
fn no_room(error: io::Error) -> Error {
    Error::runtime(format!(
        "cannot make shared memory: {error}. It is sparse, but needs 70 GiB of address space and 5 GiB for each \
         worker, and no limit on the size of files: see `ulimit -v` and `ulimit -f`"
    ))
}

/// Ends the worker that is `client`, since it has damaged its channel.
fn expel(seats: &mut [RespawnState], client: ClientId) {
    let mut workers = seats.iter_mut().flat_map(|seat| &mut seat.worker);
    if let Some(worker) = workers.find(|worker| worker.client == client) {
        worker.is_expelled = true;
        _ = worker.end();
    }
}

impl<I: Input + HasLen> Launcher<I> {
    /// Sets up the shared memory and starts the first workers.
    pub fn start(mut plan: LaunchPlan) -> Result<Self, Error> {
        let (campaign_shm, campaign_file) = CampaignShm::create(plan.runs).map_err(no_room)?;
        let (broadcast, mut config) = (new_file(BROADCAST_LEN).map_err(no_room)?, new_file(0)?);
        config.write_all(&std::mem::take(&mut plan.config)).map_err(no_room)?;
        let mut launcher = Self {
            broker: Broker::new(Segment::map(&broadcast, true).map_err(no_room)?, GlobalCoverage::new())?,
            campaign_shm,
            files: [campaign_file, broadcast, config],
            rand: StdRand::with_seed(plan.seed),
            seats: Vec::new(),
            orphan_reaper: OrphanReaper::adopt()?,
            wanted: plan.policy.start().clamp(1, MAX_WORKERS),
            reason: String::new(),
            plan,
            seeded: false,
            stopping: None,
            window: None,
            heard: 0,
            upkept: (Instant::now(), ticks()),
            aged: Instant::now(),
            foreign_regions: IdSet::default(),
            has_offered: false,
        };
        launcher.resize();
        Ok(launcher)
    }

    /// Waits briefly for news, deals with it, and returns what happened.
    pub fn poll(&mut self) -> Result<Vec<LauncherEvent<I>>, Error> {
        let patience = if self.stopping.is_some() { UPKEEP / 10 } else { UPKEEP };
        self.heard = self.campaign_shm.await_wakeup(self.heard, patience);
        let seeds_done =
            !self.seeded && self.active().next().is_some() && self.active().all(WorkerProcess::is_fuzzing);
        self.broker.read(|client| expel(&mut self.seats, client))?;
        if seeds_done {
            self.seeded = true;
            self.campaign_shm.declare_seeded();
        }
        let now = Instant::now();
        if now - self.upkept.0 >= patience {
            let (then, earlier) = std::mem::replace(&mut self.upkept, (now, ticks()));
            self.broker.handler().totals.worker_ticks +=
                self.upkept.1.saturating_sub(earlier) * self.wanted as u64;
            // A long gap means that the campaign was suspended.
            let passed = (now - then).min(4 * UPKEEP);
            for worker in self.seats.iter_mut().flat_map(|seat| &mut seat.worker) {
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
        if now - self.aged >= EPOCH {
            self.aged = now;
            self.board().age();
            self.board().post(&self.foreign_regions);
            if !self.campaign_shm.has_imports() && std::mem::take(&mut self.has_offered) {
                self.campaign_shm.release_import_queue();
            }
        }
        Ok(std::mem::take(&mut self.broker.handler().reports))
    }

    /// Leaves an input from elsewhere for one of the workers to [run](super::worker::connection::Link::run_imports). It is reported with
    /// `tag` if it brings something new. Says whether there was room for it.
    pub fn offer(&mut self, tag: u32, input: &[u8]) -> bool {
        self.has_offered = true;
        self.campaign_shm.import_queue().put(tag, &input[..input.len().min(MAX_INPUT_LEN)])
    }

    /// The bytes that were offered, and that no worker has taken yet.
    pub fn backlog(&self) -> usize {
        self.campaign_shm.import_queue().backlog()
    }

    /// All other campaigns count as one more worker.
    fn board(&self) -> RegionBoard {
        self.campaign_shm.region_board(MAX_WORKERS)
    }

    /// Those of the first `regions` that a worker has been on in the last `time`, in rising order.
    pub fn busy_regions(&self, regions: usize, time: Duration) -> Vec<u32> {
        self.board().posted_by_others(regions, time.div_duration_f32(EPOCH) as u32).collect()
    }

    /// From now on the workers take `regions`, in rising order, for another worker's.
    pub fn set_foreign_regions(&mut self, regions: &[u32]) {
        self.foreign_regions = regions.iter().copied().collect();
    }

    /// Tells every worker to stop. Keep polling until [`Self::is_finished`], or their last finds are lost.
    pub fn stop(&mut self) {
        self.stop_within(GRACE);
    }

    /// Like [`Self::stop`], with `grace` for the workers' last executions. Of several calls the soonest counts.
    pub fn stop_within(&mut self, grace: Duration) {
        let deadline = Instant::now() + grace;
        if self.stopping.is_none() {
            self.seats.iter_mut().flat_map(|seat| &mut seat.worker).for_each(WorkerProcess::stop);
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

    /// The share of the edges reached that have always followed from the input alone, once that has been tried.
    pub fn stability(&self) -> Option<f64> {
        let global = self.broker.handler();
        self.campaign_shm.stability().share(&global.seen, global.totals.edges)
    }

    /// The number of workers that the policy last chose.
    pub fn wanted(&self) -> usize {
        self.wanted
    }

    /// Why the policy chose it, in plain words. It is empty before the first choice.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// The workers that are neither parked nor stopping, oldest first.
    pub fn active_workers(&self) -> Vec<WorkerStatus> {
        self.active().map(WorkerProcess::status).collect()
    }

    fn workers(&self) -> impl Iterator<Item = &WorkerProcess> {
        self.seats.iter().flat_map(|seat| &seat.worker)
    }

    fn active(&self) -> impl Iterator<Item = &WorkerProcess> {
        self.workers().filter(|worker| worker.order() == WorkerCommand::Run)
    }

    fn health(&self) -> CampaignProgress {
        match self.totals().executions {
            0 => CampaignProgress::Unproven,
            _ if self.active().any(|worker| worker.shm.executions() > 1) => CampaignProgress::Fuzzing,
            _ => CampaignProgress::Idle,
        }
    }

    /// Brings the workers into line with the number wanted. The newest are retired first.
    fn resize(&mut self) {
        self.seats.resize_with(self.seats.len().max(self.wanted), RespawnState::default);
        for index in 0..self.seats.len() {
            if let Some(worker) = &mut self.seats[index].worker {
                worker.set_wanted(index < self.wanted);
            } else if index < self.wanted && self.seats[index].is_open() && self.campaign_shm.has_runs_left()
            {
                match self.spawn(index) {
                    Ok(worker) => self.seats[index].worker = Some(worker),
                    Err(error) => {
                        let (text, health) =
                            (format!("cannot start a worker: {}", reason_of(&error)), self.health());
                        let report = self.seats[index].on_failed_start(text, health);
                        self.broker.handler().reports.extend(report);
                        break;
                    }
                }
            }
        }
        if self.active().next().is_none() && !self.campaign_shm.has_runs_left() {
            self.stop();
        }
    }

    fn spawn(&mut self, index: usize) -> Result<WorkerProcess, Error> {
        let (shm, shm_file) = WorkerShm::create().map_err(no_room)?;
        let client = self.broker.add_client(shm.channel());
        self.broker.handler().clients.insert(client, shm.clone());
        let [campaign_shm, broadcast, config] = &self.files;
        WorkerProcess::spawn(
            (self.plan.command)(),
            index,
            [campaign_shm, broadcast, config, &shm_file],
            shm,
            client,
        )
        .or_else(|error| {
            self.disconnect(client)?;
            Err(Error::runtime(error.to_string()))
        })
    }

    /// Reads all that `client` has sent, and then forgets it.
    fn disconnect(&mut self, client: ClientId) -> Result<(), Error> {
        self.broker.remove_client(client, |client| expel(&mut self.seats, client))?;
        self.broker.handler().clients.remove(&client);
        Ok(())
    }

    /// Takes leave of the workers that have ended, after reading all that they sent.
    fn reap(&mut self, passed: Duration) -> Result<(), Error> {
        let overdue = self.stopping.is_some_and(|deadline| Instant::now() >= deadline);
        if overdue {
            self.seats.iter_mut().flat_map(|seat| &mut seat.worker).for_each(WorkerProcess::abort);
        }
        for index in 0..self.seats.len() {
            let Some(mut worker) =
                self.seats[index].worker.take_if(|worker| overdue || worker.has_ended(passed))
            else {
                continue;
            };
            let status = worker.end()?;
            self.disconnect(worker.client)?;
            self.window = None;
            let allowed = worker.shm.header().allowed.load(Relaxed);
            self.campaign_shm.return_runs(allowed.saturating_sub(worker.shm.executions()));
            self.broker.handler().totals.count_in(&worker.shm);
            self.orphan_reaper.sweep(self.workers().map(WorkerProcess::pid));
            let health = self.health();
            let mut global = self.broker.handler();
            global.reports.extend(self.seats[index].on_exit(&worker, status, health));
            if worker.is_expelled {
                global.reports.push(LauncherEvent::Warning(format!(
                    "worker {index} wrote over its channel, and is replaced"
                )));
            }
        }
        Ok(())
    }

    /// Closes the window if it is due, and asks the policy. Windows cover only settled numbers of workers.
    fn anneal(&mut self, now: Instant) {
        let (started, totals) = (ticks(), self.totals());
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
