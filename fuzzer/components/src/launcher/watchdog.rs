//! Watches one life of a worker for hangs and for its use of memory.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{fs, io};

use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::time::TimeSpec;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::messages::Cause;
use super::output::Output;
use super::slot::{Order, Phase, Slot, bump};

/// The longest time between two looks at a worker.
const MAX_INTERVAL: Duration = Duration::from_millis(100);

/// The time that a target gets to initialise itself.
const START_TIMEOUT: Duration = Duration::from_secs(300);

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

/// Waits for `child` to end, and ends it if it passes a limit. SIGCHLD must be blocked.
pub(super) fn watch(child: Pid, slot: &Slot, output: &Output, limits: Limits) -> io::Result<Cause> {
    let interval = (limits.timeout / 8).clamp(Duration::from_millis(1), MAX_INTERVAL);
    let mut stall = Stall::default();
    let cause = loop {
        let asleep = Instant::now();
        if let Some(status) = await_exit(child, interval)? {
            return Ok(status.into());
        }
        let phase = slot.phase();
        if slot.order() == Order::Run && phase != Phase::Starting {
            bump(&slot.header().looks, 1);
            bump(&slot.header().looks_outside, u64::from(phase != Phase::Executing));
        }
        output.shed();
        if limits.memory_exceeded_by(child.as_raw() as u32) {
            break Cause::OutOfMemory;
        }
        let timeout = if phase == Phase::Starting { START_TIMEOUT } else { limits.timeout };
        // A long sleep means that the machine or the campaign was suspended.
        if stall.extend(child, slot, phase, asleep.elapsed().min(2 * interval)) >= timeout {
            break Cause::Timeout;
        }
    };
    // The sanitizer runtime answers SIGABRT with a stack trace, unless the target is in its way.
    kill(child, Signal::SIGABRT)?;
    let deadline = Instant::now() + (limits.timeout / 2).min(2 * MAX_INTERVAL);
    while await_exit(child, interval)?.is_none() {
        if Instant::now() >= deadline {
            kill(child, Signal::SIGKILL)?;
        }
    }
    Ok(cause)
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
        if execution != self.execution || !matches!(phase, Phase::Starting | Phase::Executing) {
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
