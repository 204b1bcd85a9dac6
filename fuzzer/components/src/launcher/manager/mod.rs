//! The manager: an LLMP broker that starts and retires its own workers.

mod annealing;
mod decisions;
pub mod events;
mod exchange;
mod global_coverage;
mod pool;
pub mod process;
mod respawn;
#[cfg(feature = "self-fuzzing")]
pub mod self_fuzzing;
mod slow_inputs;
mod statistics;
pub mod user_stats;
mod window;

use std::fs::File;
use std::io::{self, Write};
use std::process::Command;
use std::time::{Duration, Instant};

use events::LauncherEvent;
use global_coverage::GlobalCoverage;
use kraken_os::clock::ticks;
use kraken_os::process::tree::OrphanReaper;
use kraken_os::shm::{Segment, new_file};
use kraken_os::signals::SignalFlags;
use kraken_policy::parallelism::Parallelism;
use libafl::Error;
use libafl::inputs::Input;
use libafl_bolts::HasLen;
use libafl_bolts::rands::StdRand;
use nix::sys::signal::{Signal, raise};
use pool::{WorkerSlot, kill_client};
use process::WorkerProcess;
use window::Window;

use super::llmp::broker::Broker;
use super::shm::campaign::CampaignShm;
use crate::coverage::IdSet;
use crate::limits::MAX_WORKERS;

/// The size of the broadcast, which must hold every input of one run, with its features.
const BROADCAST_LEN: usize = 64 << 30;
/// How often the manager checks the workers' processes and the annealer's window.
const CHECK_INTERVAL: Duration = Duration::from_millis(50);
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

/// Explains an error in making shared memory by its usual causes.
fn shared_memory_error(error: io::Error) -> Error {
    Error::runtime(format!(
        "cannot make shared memory: {error}. It is sparse, but needs 70 GiB of address space and 5 GiB for each \
         worker, and no limit on the size of files: see `ulimit -v` and `ulimit -f`"
    ))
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
                self.broker.handler().reports.extend(slow);
            }
            self.reap(passed)?;
            if self.stopping.is_none() {
                self.anneal(now);
                self.resize();
            }
        }
        self.begin_epoch_if_due(now);
        Ok(std::mem::take(&mut self.broker.handler().reports))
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
}
