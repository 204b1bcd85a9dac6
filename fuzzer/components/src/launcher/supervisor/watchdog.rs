//! Watches one life of a worker for hangs, and for what it uses up.

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use kraken_os::process::tree::ProcessTree;
use kraken_os::process::{CapturedOutput, OomKills, procfs, sample_stacks};
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpid};
use serde::{Deserialize, Serialize};

use super::stall::Stall;
use crate::launcher::failure::{Cause, Failure};
use crate::launcher::shm::worker::{Phase, WorkerCommand, WorkerShm, bump};

/// The longest time between two looks at a worker.
const MAX_INTERVAL: Duration = Duration::from_millis(100);

/// The time that a target gets to initialise itself.
const START_TIMEOUT: Duration = Duration::from_secs(300);
/// The time for a check after an execution, beside running the input once more.
const CHECK_TIMEOUT: Duration = Duration::from_secs(30);
/// The least time for what comes between two executions. It can hang on a lock or a heap that the target left.
const BETWEEN_TIMEOUT: Duration = Duration::from_secs(1);
/// A life is renewed when the target has left this many processes running or unreaped.
const MAX_CHILDREN: usize = 256;

/// What one execution may use.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Limits {
    /// Time, not counting any spent waiting for a CPU or suspended.
    pub timeout: Duration,
    /// Resident memory that is the process's own, in bytes.
    pub memory: Option<u64>,
}

impl Limits {
    /// Limits with the memory in MiB, where 0 means any amount.
    pub fn new(timeout: Duration, memory_mb: u64) -> Self {
        Self { timeout, memory: (memory_mb > 0).then(|| memory_mb.saturating_mul(1 << 20)) }
    }

    /// Whether the process numbered `process` uses more memory than it may.
    pub fn memory_exceeded_by(&self, process: u32) -> bool {
        self.memory_exceeded_beyond(0, Pid::from_raw(process as i32))
    }

    fn memory_exceeded_beyond(&self, excused: u64, process: Pid) -> bool {
        self.memory.is_some_and(|limit| procfs::private_memory(process).saturating_sub(excused) > limit)
    }

    fn time_for(&self, phase: Phase) -> Duration {
        match phase {
            Phase::Starting => START_TIMEOUT,
            Phase::Executing => self.timeout,
            Phase::Checking => 2 * self.timeout + CHECK_TIMEOUT,
            _ => self.timeout.max(BETWEEN_TIMEOUT),
        }
    }
}

/// How a supervisor treats its worker.
pub struct Supervision {
    /// What one execution may use.
    pub limits: Limits,
    /// Whether the worker goes on after a failure.
    pub restarts: bool,
    /// If set, a worker past a limit gets [`Self::OUT_OF_TIME`] or [`Self::OUT_OF_MEMORY`] instead of SIGABRT,
    /// and this long to report and exit. Its exit status is then the failure's cause.
    pub last_words: Option<Duration>,
    /// The process that runs the inputs, if that is not the worker itself.
    pub runner: Box<dyn Fn() -> Option<u32>>,
    /// A folder to remove when the worker ends, even if the manager has been killed.
    pub scratch: Option<PathBuf>,
}

impl Supervision {
    /// See [`Self::last_words`].
    pub const OUT_OF_TIME: Signal = Signal::SIGXCPU;
    /// See [`Self::last_words`].
    pub const OUT_OF_MEMORY: Signal = Signal::SIGSTKFLT;

    /// The number may come from memory that the target can write, so only a grandchild of `life` counts.
    fn runner(&self, life: Pid) -> Option<Pid> {
        let runner = Pid::from_raw((self.runner)()?.try_into().ok()?);
        (procfs::parent_of(procfs::parent_of(runner)?)? == life).then_some(runner)
    }

    /// The parent of the runners, or else `life`. It may have been stopped by a runner that it has already reaped.
    fn server(&self, life: Pid) -> Pid {
        (self.runner)().and_then(|_| procfs::children(life).first().copied()).unwrap_or(life)
    }

    fn interval(&self) -> Duration {
        (self.limits.timeout / 8).clamp(Duration::from_millis(1), MAX_INTERVAL)
    }
}

/// How a life ended.
pub(super) enum Ending {
    /// By itself, or by another's signal.
    Own(Cause),
    /// It passed a limit while this failure's input was running, and is to be killed if it is still there.
    Forced(Failure),
    /// It has not, but the campaign is over.
    Abandoned,
}

/// What a supervisor watches with.
pub(super) struct Watchdog<'a> {
    pub supervision: &'a Supervision,
    pub shm: &'a WorkerShm,
    pub tree: ProcessTree,
    pub output: CapturedOutput,
    pub oom_kills: OomKills,
}

impl Watchdog<'_> {
    /// Whether the manager has gone, or will wait no longer.
    pub(super) fn is_abandoned(&self) -> bool {
        self.shm.command() == WorkerCommand::Abort || self.tree.is_orphaned()
    }

    /// Waits for `life` to end, and ends it at a limit.
    pub(super) fn watch(&mut self, life: Pid) -> Ending {
        let (limits, interval, shm) = (self.supervision.limits, self.supervision.interval(), self.shm);
        let (mut stall, mut looked) = (Stall::default(), Instant::now());
        loop {
            self.oom_kills.age();
            if let Some(status) = self.tree.await_exit(life, interval.saturating_sub(looked.elapsed())) {
                return Ending::Own(Cause::of(status, &mut self.oom_kills));
            }
            if self.is_abandoned() {
                return Ending::Abandoned;
            }
            if looked.elapsed() < interval {
                continue;
            }
            // A long sleep means that the machine or the campaign was suspended.
            let passed = std::mem::replace(&mut looked, Instant::now()).elapsed().min(2 * interval);
            let (phase, runner) = (shm.phase(), self.supervision.runner(life).unwrap_or(life));
            if shm.command() == WorkerCommand::Run && phase != Phase::Starting {
                bump(&shm.header().looks, 1);
                bump(&shm.header().looks_outside, u64::from(phase != Phase::Executing));
            }
            self.output.shed();
            // A target may be worn from its start, and must still get somewhere.
            if shm.executions() > shm.header().executions_at_fork.load(Relaxed) && is_running_out(runner) {
                shm.header().needs_restart.store(1, Relaxed);
            }
            let corpus = if runner == life { shm.read(|counters| &counters.corpus_bytes) } else { 0 };
            if limits.memory_exceeded_beyond(corpus, runner) {
                let failure = shm.failure(Cause::OutOfMemory);
                self.sample(runner);
                return self.end(life, runner, failure);
            }
            if phase != Phase::Waiting
                && stall.exceeds(
                    limits.time_for(phase),
                    [life, self.supervision.server(life), runner],
                    shm,
                    phase,
                    passed,
                )
            {
                let is_doubtful = !matches!(phase, Phase::Executing | Phase::Checking);
                let (failure, made) =
                    (Failure { is_doubtful, ..shm.failure(Cause::Timeout) }, shm.executions());
                self.sample(runner);
                if shm.executions() == made {
                    return self.end(life, runner, failure);
                }
                // It has ended just after the limit, and its samples would be taken for another input's.
                _ = self.output.clear();
            }
        }
    }

    fn sample(&self, runner: Pid) {
        if self.supervision.last_words.is_none() {
            let time = (self.supervision.limits.timeout / 4).min(MAX_INTERVAL);
            sample_stacks(runner.as_raw() as u32, &self.output, time);
        }
    }

    /// Asks `runner` for a report, and waits a while for that.
    fn end(&self, life: Pid, runner: Pid, mut failure: Failure) -> Ending {
        let Supervision { limits, last_words, .. } = self.supervision;
        let (signal, patience) = match (*last_words, failure.cause) {
            // The runtime answers SIGABRT with a stack trace, unless the target is in its way.
            (None, _) => (Signal::SIGABRT, (limits.timeout / 2).min(2 * MAX_INTERVAL)),
            (Some(patience), Cause::Timeout) => (Supervision::OUT_OF_TIME, patience),
            (Some(patience), _) => (Supervision::OUT_OF_MEMORY, patience),
        };
        if runner != life {
            _ = kill(life, Signal::SIGSTOP);
        }
        // A runner may have ended by itself meanwhile.
        _ = kill(runner, signal);
        let deadline = Instant::now() + patience;
        while Instant::now() < deadline && kill(runner, None).is_ok() && !self.is_abandoned() {
            if let Some(status) = self.tree.await_exit(life, patience.min(MAX_INTERVAL) / 4) {
                failure.cause =
                    status.code().filter(|_| last_words.is_some()).map_or(failure.cause, Cause::Exit);
                break;
            }
        }
        Ending::Forced(failure)
    }
}

/// Whether the target has left so many processes or descriptors that it would soon be short of them.
fn is_running_out(runner: Pid) -> bool {
    let most = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft).min(1 << 16) / 2;
    let has_too_many = |process| procfs::children(process).len() > MAX_CHILDREN;
    has_too_many(getpid()) || has_too_many(runner) || procfs::descriptors(runner) > most
}
