//! The manager: an LLMP broker that starts and retires its own workers.

use std::cell::RefCell;
use std::fs::File;
use std::io::Write;
use std::process::Command;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use kraken_policy::parallelism::{Decision, Parallelism};
use libafl::Error;
use libafl::inputs::Input;
use libafl_bolts::llmp::{LlmpBroker, LlmpSender, LlmpSharedMap, Tag};
use libafl_bolts::rands::StdRand;
use libafl_bolts::{ClientId, HasLen};
use nix::sys::signal::{Signal, raise};

use super::commons::Commons;
use super::hook::{Hook, Ledger};
use super::messages::Failure;
use super::slot::{Order, Phase, Slot};
use super::supervisor::FATAL;
use super::window::Window;
use super::worker::{Worker, WorkerStatus};
use crate::clock::ticks;
use crate::shared::{Pages, Segment, new_file};

/// Room for every input that one run broadcasts, with its features.
const BROADCAST_LEN: usize = 64 << 30;
/// How often the workers' processes and the window are looked at.
const UPKEEP: Duration = Duration::from_millis(50);
/// The length of an epoch on the region board.
const EPOCH: Duration = Duration::from_millis(250);
/// How long workers get to finish their last execution.
const GRACE: Duration = Duration::from_millis(1200);
/// LLMP's own request to a broker to drop a client. The crate does not export it.
const CLIENT_EXIT: Tag = Tag(0xC11_E472);

/// What a [`Launcher`] is to run.
pub struct Plan {
    /// Makes the command of a worker, which must find its campaign with [`Link::from_env`](super::Link::from_env).
    pub command: Box<dyn Fn() -> Command>,
    /// Bytes for every worker to read, such as its settings and the seeds. Not empty.
    pub briefing: Vec<u8>,
    /// Chooses the number of workers.
    pub policy: Box<dyn Parallelism>,
    /// The most executions, over all workers.
    pub runs: Option<u64>,
    /// Seeds the policy's random choices.
    pub seed: u64,
}

/// Something that happened in a campaign.
#[derive(Debug)]
pub enum Report<I> {
    /// An input joined the corpus, in the place of any earlier one with the same `serial`.
    Input {
        /// Its number in this run.
        serial: u32,
        /// The input.
        input: I,
        /// Whether it is one of the seeds.
        is_seed: bool,
        /// The edges that it added to the campaign's.
        edges: u64,
        /// The features that it added. A replacement adds none.
        features: u64,
    },
    /// An input ran for a second or more, and did not fail.
    Slow {
        /// The bytes that the target was given.
        input: Vec<u8>,
        /// How long it took.
        time: Duration,
    },
    /// The target failed, and its worker was restarted.
    Failure(Failure),
    /// The policy changed the number of workers.
    Resized {
        /// The number before.
        from: usize,
        /// The new number, and why.
        decision: Decision,
    },
    /// A worker cannot go on, and another would do no better. The text ends with the reason.
    Fatal(String),
}

/// Counts since the launcher started.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Totals {
    /// Executions by all workers.
    pub executions: u64,
    /// Those that were new to the campaign, seeds aside.
    pub new: u64,
    /// Those that were new to their worker only, seeds aside.
    pub collisions: u64,
    /// Edges reached.
    pub edges: u64,
    /// Features reached.
    pub features: u64,
    /// Regions entered.
    pub regions: u64,
    /// [`ticks`] spent on selecting inputs.
    pub selection_ticks: u64,
    /// [`ticks`] spent on choosing the number of workers.
    pub annealing_ticks: u64,
    /// [`ticks`] that have passed, times the number of workers then.
    pub worker_ticks: u64,
    /// Looks at workers, taken at even intervals.
    pub looks: u64,
    /// Those at which the worker was not running the target.
    pub looks_outside: u64,
}

impl Totals {
    fn count_in(&mut self, worker: &Worker) {
        let header = worker.slot.header();
        self.executions = self.executions.saturating_add(header.executions.load(Relaxed));
        self.selection_ticks = self.selection_ticks.saturating_add(header.selection_ticks.load(Relaxed));
        self.looks = self.looks.saturating_add(header.looks.load(Relaxed));
        self.looks_outside = self.looks_outside.saturating_add(header.looks_outside.load(Relaxed));
    }
}

/// Runs a campaign's workers and passes their finds between them. It never runs target code.
///
/// Workers are killed when it is dropped, or when the thread that polls it ends.
pub struct Launcher<I> {
    broker: LlmpBroker<(Hook<I>, ()), Segment, Pages>,
    ledger: Rc<RefCell<Ledger<I>>>,
    /// The manager's own client, since only a client can have the broker drop another.
    control: LlmpSender<Segment, Pages>,
    commons: Commons,
    /// The commons, the broadcast and the briefing.
    files: [File; 3],
    plan: Plan,
    rand: StdRand,
    workers: Vec<Option<Worker>>,
    wanted: usize,
    seeded: bool,
    /// When the workers that are left will be killed.
    stopping: Option<Instant>,
    window: Option<Window>,
    heard: u32,
    upkept: (Instant, u64),
    aged: Instant,
}

impl<I: Input + HasLen> Launcher<I> {
    /// Sets up the shared memory and starts the first workers.
    pub fn start(mut plan: Plan) -> Result<Self, Error> {
        let (commons, commons_file) = Commons::create(plan.runs)?;
        let (broadcast, mut briefing) = (new_file(BROADCAST_LEN)?, new_file(0)?);
        briefing.write_all(&std::mem::take(&mut plan.briefing))?;
        let ledger = Rc::new(RefCell::new(Ledger::new()));
        let pages = Pages::for_sender(Segment::map(&broadcast, true)?);
        let mut broker = LlmpBroker::new(pages, (Hook(Rc::clone(&ledger)), ()))?;
        let control_page = Segment::anonymous(1 << 30)?;
        let control = LlmpSender::new(Pages::for_sender(control_page.clone()), ClientId(0), true)?;
        broker.inner_mut().register_client(LlmpSharedMap::existing(control_page));
        let mut launcher = Self {
            broker,
            ledger,
            control,
            commons,
            files: [commons_file, broadcast, briefing],
            rand: StdRand::with_seed(plan.seed),
            workers: Vec::new(),
            wanted: plan.policy.start(),
            plan,
            seeded: false,
            stopping: None,
            window: None,
            heard: 0,
            upkept: (Instant::now(), ticks()),
            aged: Instant::now(),
        };
        launcher.staff()?;
        Ok(launcher)
    }

    /// Waits briefly for news, deals with it, and returns what happened.
    pub fn poll(&mut self) -> Result<Vec<Report<I>>, Error> {
        let patience = if self.stopping.is_some() { UPKEEP / 10 } else { UPKEEP };
        self.heard = self.commons.await_ring(self.heard, patience);
        let seeds_done =
            !self.seeded && self.active().next().is_some() && self.active().all(Worker::is_fuzzing);
        self.broker.broker_once()?;
        if seeds_done {
            self.seeded = true;
            self.commons.declare_seeded();
        }
        let now = Instant::now();
        if now - self.upkept.0 >= patience {
            let (_, earlier) = std::mem::replace(&mut self.upkept, (now, ticks()));
            self.ledger.borrow_mut().totals.worker_ticks +=
                self.upkept.1.saturating_sub(earlier) * self.wanted as u64;
            for worker in self.workers.iter_mut().flatten() {
                let slow = worker.stopwatch.look(&worker.slot, now);
                self.ledger
                    .borrow_mut()
                    .reports
                    .extend(slow.map(|(input, time)| Report::Slow { input, time }));
            }
            self.reap()?;
            if self.stopping.is_none() {
                self.anneal(now);
                self.staff()?;
            }
        }
        if now - self.aged >= EPOCH {
            self.aged = now;
            self.commons.region_board(0).age();
        }
        Ok(std::mem::take(&mut self.ledger.borrow_mut().reports))
    }

    /// Tells every worker to stop. Keep polling until [`Self::is_finished`], or their last finds are lost.
    pub fn stop(&mut self) {
        self.stop_within(GRACE);
    }

    /// Like [`Self::stop`], with `grace` for the workers' last executions. Of several calls the soonest counts.
    pub fn stop_within(&mut self, grace: Duration) {
        let deadline = Instant::now() + grace;
        if self.stopping.is_none() {
            self.workers.iter_mut().flatten().for_each(|worker| worker.give(Order::Stop));
        }
        self.stopping = Some(self.stopping.map_or(deadline, |earlier| earlier.min(deadline)));
    }

    /// Whether all workers are gone, after [`Self::stop`] or the last of [`Plan::runs`].
    pub fn is_finished(&self) -> bool {
        self.stopping.is_some() && self.workers.iter().all(Option::is_none)
    }

    /// Whether every seed has been run.
    pub fn is_seeded(&self) -> bool {
        self.seeded
    }

    /// Suspends the workers and this process until it is continued. Ctrl-Z does not reach the workers.
    pub fn suspend(&self) {
        self.workers.iter().flatten().for_each(|worker| worker.signal(Signal::SIGSTOP));
        _ = raise(Signal::SIGSTOP);
        self.workers.iter().flatten().for_each(|worker| worker.signal(Signal::SIGCONT));
    }

    /// The counts so far.
    pub fn totals(&self) -> Totals {
        let mut totals = self.ledger.borrow().totals;
        self.workers.iter().flatten().for_each(|worker| totals.count_in(worker));
        totals
    }

    /// The number of workers that the policy last chose.
    pub fn wanted(&self) -> usize {
        self.wanted
    }

    /// The workers that are neither parked nor stopping, oldest first.
    pub fn active_workers(&self) -> Vec<WorkerStatus> {
        self.active().map(Worker::status).collect()
    }

    fn active(&self) -> impl Iterator<Item = &Worker> {
        self.workers.iter().flatten().filter(|worker| worker.order() == Order::Run)
    }

    /// Brings the workers into line with the number wanted. The newest are retired first.
    fn staff(&mut self) -> Result<(), Error> {
        self.workers.resize_with(self.workers.len().max(self.wanted), || None);
        for index in 0..self.workers.len() {
            match &mut self.workers[index] {
                Some(worker) => worker.set_wanted(index < self.wanted),
                None if index < self.wanted && self.commons.has_runs_left() => {
                    self.workers[index] = Some(self.spawn(index)?);
                }
                None => {}
            }
        }
        if self.active().next().is_none() && !self.commons.has_runs_left() {
            self.stop();
        }
        Ok(())
    }

    fn spawn(&mut self, index: usize) -> Result<Worker, Error> {
        let (slot, slot_file) = Slot::create()?;
        // A client skips broadcasts that carry its own number, and the broker's carry 0.
        let client = self.broker.inner_mut().register_client(LlmpSharedMap::new(ClientId(1), slot.channel()));
        self.ledger.borrow_mut().enrol(client, slot.clone());
        let [commons, broadcast, briefing] = &self.files;
        Ok(Worker::spawn(
            (self.plan.command)(),
            index,
            [commons, broadcast, briefing, &slot_file],
            slot,
            client,
        )?)
    }

    /// Takes leave of the workers that have ended, after reading all that they sent.
    fn reap(&mut self) -> Result<(), Error> {
        let overdue = self.stopping.is_some_and(|deadline| Instant::now() >= deadline);
        for place in &mut self.workers {
            let Some(mut worker) = place.take_if(|worker| overdue || worker.has_ended()) else { continue };
            let status = worker.end()?;
            self.control.send_buf(CLIENT_EXIT, &u64::from(worker.client.0).to_le_bytes())?;
            self.broker.broker_once()?;
            self.window = None;
            let mut ledger = self.ledger.borrow_mut();
            ledger.dismiss(worker.client);
            ledger.totals.count_in(&worker);
            let (phase, output) = (worker.slot.phase(), worker.output.tail());
            if status.success() && worker.slot.phase() != Phase::Starting || overdue {
                continue;
            }
            if status.code() == Some(FATAL) {
                ledger.reports.push(Report::Fatal(String::from_utf8_lossy(&output).into()));
            } else if phase == Phase::Executing {
                ledger.reports.push(Report::Failure(Failure {
                    cause: status.into(),
                    input: worker.slot.input(),
                    output,
                }));
            } else if worker.status().executions == 0 && worker.order() == Order::Run {
                let output = String::from_utf8_lossy(&output);
                ledger
                    .reports
                    .push(Report::Fatal(format!("{output}\nthe target ended as it started ({status})")));
            }
        }
        Ok(())
    }

    /// Closes the window if it is due, and asks the policy. Windows cover only settled numbers of workers.
    fn anneal(&mut self, now: Instant) {
        let (started, totals) = (ticks(), self.totals());
        let window = self.window.take().and_then(|window| window.unbroken(now));
        let cpu = || self.active().map(Worker::cpu_time).sum();
        let seen = window.as_ref().and_then(|window| window.observation(totals, cpu));
        let settled = self.active().filter(|worker| worker.is_fuzzing()).count() == self.wanted;
        self.window = match window {
            Some(window) if seen.is_none() => Some(window),
            _ => settled.then(|| Window::open(now, self.wanted, totals, cpu())),
        };
        let mut ledger = self.ledger.borrow_mut();
        if let Some(seen) = seen {
            let decision = self.plan.policy.step(&seen, &mut self.rand);
            if decision.workers != self.wanted {
                let from = std::mem::replace(&mut self.wanted, decision.workers);
                self.window = None;
                ledger.reports.push(Report::Resized { from, decision });
            }
        }
        ledger.totals.annealing_ticks += ticks().saturating_sub(started);
    }
}
