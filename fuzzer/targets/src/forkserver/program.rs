//! Runs inputs through a fork server: in a process that is rewound after each, or else in a fork for each.

use std::fs::File;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use kraken_os::confinement::Leftovers;
use kraken_os::shm::SharedCells;
use kraken_os::watch::{Limits, Watched, Watcher};
use kraken_policy::rewinding::Check;
use nix::unistd::Pid;

use super::client::{Order, Outcome, Parent, Server};
use super::fallback::{Executor, Fallback, Obstacle};
use super::shm::ForkserverShm;
use crate::input_file::InputFile;
use crate::start::substituted;
use crate::{Kind, Target};

/// A process is warm, and has shown what an input leaves behind, once it has been rewound this often.
const REWINDS_BEFORE_CHECK: u32 = 3;
/// A check runs an input three times within one timeout, so it needs one that takes less than this share of that.
const MAX_CHECKED_SHARE: f64 = 0.125;

/// A fork server that is ready for inputs.
#[derive(Debug)]
pub(super) struct Running {
    pub server: Server,
    input: InputFile,
    /// A program that has taken its last input in `__AFL_LOOP` may still need its files.
    pub is_in_loop: bool,
    leftovers: Option<Leftovers>,
}

/// A target that takes its inputs through a fork server.
#[derive(Debug)]
pub struct Program {
    pub(super) target: Target,
    /// Where its processes leave their coverage.
    pub shm: ForkserverShm,
    shm_file: File,
    /// Where its input file is, unless in memory.
    folder: Option<PathBuf>,
    /// Each fuzz process starts a server of its own.
    pub(super) running: Option<Running>,
    /// See [`Fallback`].
    pub fallback: Fallback,
    limits: Limits,
    /// Whether another process enforces the limits.
    pub is_supervised: bool,
}

impl Program {
    /// Prepares to run `target`, with its input file in `folder`.
    pub fn new(target: Target, limits: Limits, folder: Option<PathBuf>) -> Result<Self> {
        let (shm, shm_file) = ForkserverShm::create()?;
        let fallback = Fallback(SharedCells::new(Fallback::CELLS)?);
        Ok(Self { target, shm, shm_file, folder, running: None, fallback, limits, is_supervised: false })
    }

    fn launch(&self, errors: Stdio, parent: Parent) -> Result<Running> {
        let mut input = InputFile::for_server(&self.target, self.folder.as_deref())?;
        let server = Server::start(&self.target, &mut input, &self.shm_file, errors, parent)?;
        let leftovers = Leftovers::of(server.id()).filter(|_| self.target.kind == Kind::Program);
        Ok(Running { server, input, is_in_loop: false, leftovers })
    }

    /// Starts the program and ends it again, so that the shared memory shows what it is made of.
    pub fn survey(&self, errors: Stdio, parent: Parent) -> Result<()> {
        let _lock = self.target.lock_input_file();
        self.launch(errors, parent).map(drop)
    }

    /// Starts a fork server, which writes its reports to `errors`.
    pub fn start(&mut self, errors: Stdio, parent: Parent) -> Result<()> {
        self.running = None;
        let _lock = self.target.lock_input_file();
        self.running = Some(self.launch(errors, parent)?);
        Ok(())
    }

    /// Runs `input` once, as `order` says.
    fn run(&mut self, input: &[u8], order: Order) -> Result<Outcome> {
        let running = self.running.as_mut().context("the program has not been started")?;
        let (file, arguments) = self.target.parts_of(input);
        running.input.fill(file)?;
        running.leftovers.iter_mut().filter(|_| !running.is_in_loop).for_each(Leftovers::remove);
        if self.target.options.is_some() {
            let words = arguments.lines().map(|word| substituted(word.as_ref(), &running.input.path));
            self.shm.set_arguments(self.target.place_for_options(), words);
        }
        let server = &mut running.server;
        server.order(order);
        if !self.is_supervised {
            let mut watcher = Watcher::new(self.limits);
            while !server.answers_within(watcher.time_to_next_sample()).unwrap_or(true) {
                let runner = Pid::from_raw(self.shm.runner() as i32);
                if watcher.check(Watched { runner, others: &[server.id()], fuzzer_memory: 0 }).is_some() {
                    return Ok(Outcome::OverLimit);
                }
            }
        }
        let outcome = server.outcome();
        let outcome = if self.is_supervised {
            outcome.context("the program's fork server has stopped")?
        } else {
            outcome.unwrap_or(Outcome::OverLimit)
        };
        running.is_in_loop = outcome == Outcome::Looped;
        Ok(outcome)
    }

    fn is_rewound(&self) -> bool {
        self.target.kind == Kind::Program
            && self.target.executor == Executor::Auto
            && !self.shm.has_threads()
            && self.fallback.get().is_none()
    }

    /// Runs `input`, and logs its comparisons if it `is_traced`. A signal is the outcome only if a forked process has met it.
    pub fn execute(&mut self, input: &[u8], is_traced: bool) -> Result<Outcome> {
        if !self.is_rewound() {
            return self.run(input, Order { is_traced, rewinds: false });
        }
        let started = Instant::now();
        let mut outcome = self.run(input, Order { is_traced, rewinds: true })?;
        let time = started.elapsed();
        let (obstacle, rewinds, mut record) = (self.shm.obstacle(), self.shm.rewinds(), self.shm.rewinding());
        let mut verdict = None;
        match outcome {
            _ if [Obstacle::LOOPS, Obstacle::NO_MEANS].contains(&obstacle) => self.fallback.set(obstacle),
            Outcome::Signal(signal) if signal != libc::SIGKILL => {
                outcome = self.run(input, Order { is_traced, rewinds: false })?;
                verdict = outcome.has_passed().then(|| record.on_check(Check::Different)).flatten();
            }
            Outcome::Exit(_) if obstacle != Obstacle::NONE => verdict = record.on_input(false),
            Outcome::Exit(_) => {
                record.on_input(true);
                let is_quick = time < self.limits.timeout.mul_f64(MAX_CHECKED_SHARE);
                if record.is_check_due() && rewinds >= REWINDS_BEFORE_CHECK && is_quick && !is_traced {
                    let check;
                    (outcome, check) = self.check(input, outcome, time)?;
                    verdict = record.on_check(check);
                }
            }
            Outcome::Signal(_) | Outcome::Looped | Outcome::OverLimit => {}
        }
        self.shm.set_rewinding(record);
        verdict.into_iter().for_each(|verdict| self.fallback.set(obstacle.or(verdict)));
        Ok(outcome)
    }

    /// Runs `input` in two forked processes, after it has had this `outcome` and `time` in a rewound one. What the last of them
    /// has done is left as the input's result.
    fn check(&mut self, input: &[u8], outcome: Outcome, time: Duration) -> Result<(Outcome, Check)> {
        let forking = Order { is_traced: false, rewinds: false };
        let rewound = (outcome, self.shm.take_counters());
        // This one also waits for the rewound process to end, so it is not timed.
        let first = (self.run(input, forking)?, self.shm.take_counters());
        if !first.0.has_passed() {
            return Ok((first.0, Check::Different));
        }
        let started = Instant::now();
        let outcome = self.run(input, forking)?;
        let forked = started.elapsed();
        let last = (outcome, self.shm.modules_and_counters()[1].to_vec());
        // A fork hands over no coverage if a shared library ends it by `_exit`.
        let check = match () {
            () if last == rewound => Check::Same { rewound: time, forked },
            () if last == first && last.1.iter().any(|&count| count != 0) => Check::Different,
            () => Check::Flaky,
        };
        Ok((outcome, check))
    }
}
