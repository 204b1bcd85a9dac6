//! Watches one life of a worker for hangs and for its use of memory.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{fs, io};

use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::time::TimeSpec;
use nix::unistd::{Pid, getpgid, getpgrp, getpid};
use serde::{Deserialize, Serialize};

use super::messages::Cause;
use super::output::Output;
use super::slot::{Order, Phase, Slot, bump};

/// The longest time between two looks at a worker.
const MAX_INTERVAL: Duration = Duration::from_millis(100);

/// The time that a target gets to initialise itself.
const START_TIMEOUT: Duration = Duration::from_secs(300);
/// The time for a check after an execution, beside running the input once more.
const CHECK_TIMEOUT: Duration = Duration::from_secs(30);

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
        self.memory.is_some_and(|limit| private_memory(Pid::from_raw(process as i32)) > limit)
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
}

impl Supervision {
    /// See [`Self::last_words`].
    pub const OUT_OF_TIME: Signal = Signal::SIGXCPU;
    /// See [`Self::last_words`].
    pub const OUT_OF_MEMORY: Signal = Signal::SIGSTKFLT;

    /// The number may come from memory that the target can write, so only our own process group counts.
    fn runner(&self) -> Option<Pid> {
        let runner = Pid::from_raw((self.runner)()?.try_into().ok().filter(|&id| id > 0)?);
        (runner != getpid() && getpgid(Some(runner)) == Ok(getpgrp())).then_some(runner)
    }

    fn interval(&self) -> Duration {
        (self.limits.timeout / 8).clamp(Duration::from_millis(1), MAX_INTERVAL)
    }
}

/// Waits for `child` to end. If it has to end it at a limit, it also returns the input that was running then.
/// SIGCHLD must be blocked.
pub(super) fn watch(
    child: Pid,
    slot: &Slot,
    output: &Output,
    supervision: &Supervision,
) -> io::Result<(Cause, Option<Vec<u8>>)> {
    let (limits, interval, mut stall) = (supervision.limits, supervision.interval(), Stall::default());
    let (cause, runner) = loop {
        let asleep = Instant::now();
        if let Some(status) = await_exit(child, interval)? {
            return Ok((status.into(), None));
        }
        let phase = slot.phase();
        if slot.order() == Order::Run && phase != Phase::Starting {
            bump(&slot.header().looks, 1);
            bump(&slot.header().looks_outside, u64::from(phase != Phase::Executing));
        }
        output.shed();
        let runner = supervision.runner().unwrap_or(child);
        if limits.memory_exceeded_by(runner.as_raw() as u32) {
            break (Cause::OutOfMemory, runner);
        }
        let timeout = match phase {
            Phase::Starting => START_TIMEOUT,
            Phase::Checking => 2 * limits.timeout + CHECK_TIMEOUT,
            _ => limits.timeout,
        };
        // A long sleep means that the machine or the campaign was suspended.
        if stall.extend(runner, slot, phase, asleep.elapsed().min(2 * interval)) >= timeout {
            break (Cause::Timeout, runner);
        }
    };
    let input = slot.input();
    Ok((end(child, runner, cause, supervision)?, Some(input)))
}

/// Asks `runner` for a report, and then ends `child`.
fn end(child: Pid, runner: Pid, cause: Cause, supervision: &Supervision) -> io::Result<Cause> {
    let (signal, patience) = match (supervision.last_words, cause) {
        // The runtime answers SIGABRT with a stack trace, unless the target is in its way.
        (None, _) => (Signal::SIGABRT, (supervision.limits.timeout / 2).min(2 * MAX_INTERVAL)),
        (Some(patience), Cause::Timeout) => (Supervision::OUT_OF_TIME, patience),
        (Some(patience), _) => (Supervision::OUT_OF_MEMORY, patience),
    };
    if runner != child {
        kill(child, Signal::SIGSTOP)?;
    }
    // A runner may have ended by itself meanwhile.
    _ = kill(runner, signal);
    let deadline = Instant::now() + patience;
    loop {
        if let Some(status) = await_exit(child, supervision.interval())? {
            return Ok(status.code().filter(|_| supervision.last_words.is_some()).map_or(cause, Cause::Exit));
        }
        if Instant::now() >= deadline || kill(runner, None).is_err() {
            kill(child, Signal::SIGKILL)?;
        }
    }
}

/// How long the current execution, or the initialisation, has gone on.
#[derive(Debug, Default)]
struct Stall {
    execution: u64,
    length: Duration,
    /// The child's total wait for a CPU at the last look, once the execution has been seen twice.
    queued: Option<Duration>,
}

impl Stall {
    fn extend(&mut self, child: Pid, slot: &Slot, phase: Phase, by: Duration) -> Duration {
        let execution = slot.header().executions.load(Relaxed);
        if execution != self.execution
            || !matches!(phase, Phase::Starting | Phase::Executing | Phase::Checking)
        {
            *self = Self { execution, ..Self::default() };
            return Duration::ZERO;
        }
        let queued = Duration::from_nanos(proc_numbers(child, "schedstat").get(1).copied().unwrap_or(0));
        self.length += by;
        self.length.saturating_sub(queued.saturating_sub(*self.queued.get_or_insert(queued)))
    }
}

fn proc_numbers(process: Pid, file: &str) -> Vec<u64> {
    let text = fs::read_to_string(format!("/proc/{process}/{file}")).unwrap_or_default();
    text.split_whitespace().map_while(|number| number.parse().ok()).collect()
}

/// Shared pages are left out: most are the campaign's corpus, which the target did not ask for.
fn private_memory(process: Pid) -> u64 {
    let [_, resident, shared, ..] = proc_numbers(process, "statm")[..] else { return 0 };
    // SAFETY: `sysconf` has no preconditions.
    resident.saturating_sub(shared) * unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64
}

/// The child's status, if it has ended or does so within `timeout`.
fn await_exit(child: Pid, timeout: Duration) -> io::Result<Option<ExitStatus>> {
    let (signals, timeout, mut status) = (SigSet::from(Signal::SIGCHLD), TimeSpec::from(timeout), 0);
    // SAFETY: the pointers are valid throughout the calls. nix has no `sigtimedwait`, and its `waitpid`
    // loses the status of a child that a real-time signal killed.
    let ended = unsafe {
        libc::sigtimedwait(signals.as_ref(), std::ptr::null_mut(), timeout.as_ref());
        libc::waitpid(child.as_raw(), &raw mut status, libc::WNOHANG)
    };
    Ok((nix::errno::Errno::result(ended)? != 0).then(|| ExitStatus::from_raw(status)))
}
