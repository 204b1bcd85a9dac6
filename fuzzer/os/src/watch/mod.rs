//! Watches the time and the memory of an execution. Everything in Kraken that enforces a limit uses this.
//!
//! A [`Watcher`] reads `/proc` and the clock. The module `timer` decides from those samples how much of the time was
//! the target's own.

mod timer;

use std::num::NonZero;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, gettid};
use serde::{Deserialize, Serialize};
use timer::{Sample, Timer, TimerDecision};

use crate::process::procfs;

/// A watcher takes this many samples within a timeout, as far as the two bounds below allow.
const SAMPLES_PER_TIMEOUT: u32 = 8;
const MIN_INTERVAL: Duration = Duration::from_millis(1);
const MAX_INTERVAL: Duration = Duration::from_millis(100);

/// The number of CPUs that this process may use. The target inherits the same affinity and quota.
static CPUS: LazyLock<u32> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZero::get) as u32);

/// What one execution may use.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Limits {
    /// Its time, not counting any that it spends suspended or waiting for a CPU.
    pub timeout: Duration,
    /// Its resident memory in bytes, not counting shared pages. `None` allows any amount.
    pub memory: Option<u64>,
}

impl Limits {
    /// Makes limits with the memory in MiB, where 0 allows any amount.
    pub fn new(timeout: Duration, memory_mb: u64) -> Self {
        Self { timeout, memory: (memory_mb > 0).then(|| memory_mb.saturating_mul(1 << 20)) }
    }

    /// Makes limits that allow any amount of memory.
    pub fn time_only(timeout: Duration) -> Self {
        Self { timeout, memory: None }
    }
}

/// The limit that an execution has passed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exceeded {
    /// It has passed [`Limits::timeout`].
    Time,
    /// It has passed [`Limits::memory`].
    Memory,
}

/// The processes that take part in an execution.
#[derive(Debug, Clone, Copy)]
pub struct Watched<'a> {
    /// The process that runs the input. Only its memory counts.
    pub runner: Pid,
    /// Other processes without which the execution cannot go on, such as a fork server. They may include the runner.
    pub others: &'a [Pid],
    /// The bytes of the runner's memory that are the fuzzer's, and so do not count.
    pub fuzzer_memory: u64,
}

impl Watched<'_> {
    /// Describes an execution that has only one process, all of whose memory counts.
    pub fn process(runner: Pid) -> Self {
        Self { runner, others: &[], fuzzer_memory: 0 }
    }

    fn distinct_processes(&self) -> Vec<Pid> {
        let mut processes = [self.others, &[self.runner]].concat();
        processes.sort_unstable();
        processes.dedup();
        processes
    }
}

/// Tells when an execution has passed its [`Limits`].
///
/// Its owner waits for the execution to end, for at most [`Self::time_to_next_sample`], and then calls
/// [`Self::check`]. The owner decides what to do to an execution that has passed a limit.
#[derive(Debug)]
pub struct Watcher {
    limits: Limits,
    /// The usual time between two samples.
    interval: Duration,
    last_sample: Instant,
    timer: Timer,
}

impl Watcher {
    /// Begins to watch an execution. The timeout also fixes how often this watcher takes samples.
    pub fn new(limits: Limits) -> Self {
        let interval = (limits.timeout / SAMPLES_PER_TIMEOUT).clamp(MIN_INTERVAL, MAX_INTERVAL);
        Self { limits, interval, last_sample: Instant::now(), timer: Timer::new(2 * interval, *CPUS) }
    }

    /// Counts the time from zero, for another execution or another part of this one.
    pub fn restart(&mut self, limits: Limits) {
        self.limits = limits;
        self.last_sample = Instant::now();
        self.timer.reset();
    }

    /// Returns how long the owner may wait before it calls [`Self::check`].
    pub fn time_to_next_sample(&self) -> Duration {
        let time_left = self.limits.timeout.saturating_sub(self.timer.charged());
        time_left.clamp(MIN_INTERVAL, self.interval).saturating_sub(self.last_sample.elapsed())
    }

    /// Checks the memory, and also the time if a sample is due.
    ///
    /// Processes that have been stopped for as long as the timeout are continued.
    pub fn check(&mut self, watched: Watched) -> Option<Exceeded> {
        let memory = || procfs::private_memory(watched.runner).saturating_sub(watched.fuzzer_memory);
        if self.limits.memory.is_some_and(|limit| memory() > limit) {
            return Some(Exceeded::Memory);
        }
        if !self.time_to_next_sample().is_zero() {
            return None;
        }
        let processes = watched.distinct_processes();
        let sample = self.sample(&processes);
        match self.timer.advance(&sample, self.limits.timeout) {
            TimerDecision::Wait => None,
            TimerDecision::ContinueProcesses => {
                processes.into_iter().for_each(|process| _ = kill(process, Signal::SIGCONT));
                None
            }
            TimerDecision::TimeOut => Some(Exceeded::Time),
        }
    }

    fn sample(&mut self, processes: &[Pid]) -> Sample {
        let now = Instant::now();
        // The watcher may be a thread of the process that it watches.
        let own_thread = gettid();
        let threads = processes.iter().flat_map(|&process| procfs::threads(process));
        let children = processes.iter().flat_map(|&process| procfs::all_children(process));
        let mut symbolisers =
            children.filter(|&child| procfs::is_symboliser(child)).flat_map(procfs::threads);
        Sample {
            is_symbolising: symbolisers.any(|thread| thread.is_runnable),
            passed: now - std::mem::replace(&mut self.last_sample, now),
            is_stopped: processes.iter().copied().any(procfs::is_stopped),
            threads: threads.filter(|thread| thread.id != own_thread).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use nix::unistd::getpid;

    use super::*;

    #[test]
    fn only_memory_that_is_not_the_fuzzers_counts() {
        let check = |memory, fuzzer_memory| {
            let mut watcher = Watcher::new(Limits { timeout: Duration::MAX, memory });
            watcher.check(Watched { fuzzer_memory, ..Watched::process(getpid()) })
        };
        assert_eq!(check(Some(1), 0), Some(Exceeded::Memory));
        assert_eq!(check(Some(1), u64::MAX), None);
        assert_eq!(check(Some(1 << 40), 0), None);
        assert_eq!(check(None, 0), None);
    }
}
