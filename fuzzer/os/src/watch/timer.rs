//! Decides from samples whether an execution has timed out. It reads no clock and no file.
//!
//! An execution is charged the time that it would have taken on an idle machine, as far as samples can tell. That is
//! the time that has passed, less the time that its threads have waited for a CPU.
//!
//! Threads may wait for each other's CPUs, so their waits can add up to all of the time. Therefore the charge is never
//! less than the CPU time of the busiest thread, nor less than that of all threads divided by the number of CPUs.

use std::time::Duration;

use crate::process::procfs::ThreadTimes;

/// The most time that an execution is excused while a sanitizer symbolises a stack, as it must for suppressions.
const MAX_SYMBOLISING: Duration = Duration::from_secs(30);

/// The state of an execution's processes at one moment.
#[derive(Debug)]
pub(super) struct Sample {
    /// The time since the previous sample, or since the execution began.
    pub passed: Duration,
    /// Whether a signal or a debugger has stopped any of the processes.
    pub is_stopped: bool,
    /// Whether a sanitizer's symboliser is at work for them.
    pub is_symbolising: bool,
    pub threads: Vec<ThreadTimes>,
}

/// What the watcher is to do after a sample.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum TimerDecision {
    Wait,
    /// Send SIGCONT, since whoever stopped the processes may never continue them.
    ContinueProcesses,
    TimeOut,
}

/// A thread as the previous sample showed it.
#[derive(Debug, Clone, Copy)]
struct KnownThread {
    times: ThreadTimes,
    /// Its CPU time during this execution.
    cpu: Duration,
}

/// The sums over the samples of one execution.
#[derive(Debug, Default)]
struct Sums {
    /// The time that has passed, without gaps and stops.
    elapsed: Duration,
    stopped: Duration,
    symbolising: Duration,
    /// The waits for a CPU of all threads. The sum never exceeds `elapsed`, so it cannot excuse a later hang.
    waited: Duration,
    /// The length of a wait that is still going on. The kernel reports a wait only when it ends.
    still_waiting: Duration,
    cpu: Duration,
    busiest_thread_cpu: Duration,
    /// Whether there has been a sample, against which the next one can be measured.
    has_baseline: bool,
}

/// Adds up the time that one execution is charged.
#[derive(Debug)]
pub(super) struct Timer {
    /// A longer time between two samples means that the watcher was suspended, and counts as only this much.
    max_gap: Duration,
    cpus: u32,
    sums: Sums,
    /// Sorted by id. The vector is allocated once, since a watcher that runs inside a target must not change the
    /// number of live allocations, by which leaks are noticed.
    threads: Vec<KnownThread>,
}

impl Timer {
    pub(super) fn new(max_gap: Duration, cpus: u32) -> Self {
        Self { max_gap, cpus, sums: Sums::default(), threads: Vec::with_capacity(4) }
    }

    pub(super) fn reset(&mut self) {
        self.sums = Sums::default();
        self.threads.clear();
    }

    /// Returns the time that counts towards the timeout.
    pub(super) fn charged(&self) -> Duration {
        let sums = &self.sums;
        let not_waiting = sums.elapsed.saturating_sub(sums.waited + sums.still_waiting);
        let floor = sums.busiest_thread_cpu.max(sums.cpu / self.cpus);
        not_waiting.max(floor).min(sums.elapsed)
    }

    /// Takes the next sample into account.
    pub(super) fn advance(&mut self, sample: &Sample, timeout: Duration) -> TimerDecision {
        let passed = sample.passed.min(self.max_gap);
        // Stops are excused for one timeout in all. A target that keeps stopping itself is hanging.
        if sample.is_stopped && self.sums.stopped < timeout {
            self.sums.stopped += passed;
            let is_overdue = self.sums.stopped >= timeout;
            return if is_overdue { TimerDecision::ContinueProcesses } else { TimerDecision::Wait };
        }
        if sample.is_symbolising && self.sums.symbolising < MAX_SYMBOLISING {
            self.sums.symbolising += passed;
            return TimerDecision::Wait;
        }
        self.sums.elapsed += passed;
        self.add_threads(&sample.threads, passed);
        if self.charged() >= timeout { TimerDecision::TimeOut } else { TimerDecision::Wait }
    }

    fn add_threads(&mut self, threads: &[ThreadTimes], passed: Duration) {
        let sums = &mut self.sums;
        let mut is_any_waiting = false;
        let mut known = Vec::new();
        for &times in threads {
            let previous = match self.threads.binary_search_by_key(&times.id, |thread| thread.times.id) {
                Ok(index) => self.threads[index],
                // The thread has started since the previous sample, so all of its times belong to this execution.
                Err(_) if sums.has_baseline => KnownThread {
                    times: ThreadTimes { cpu: Duration::ZERO, waited: Duration::ZERO, ..times },
                    cpu: Duration::ZERO,
                },
                Err(_) => KnownThread { times, cpu: Duration::ZERO },
            };
            let ran = times.cpu.saturating_sub(previous.times.cpu);
            sums.cpu += ran;
            sums.busiest_thread_cpu = sums.busiest_thread_cpu.max(previous.cpu + ran);
            sums.waited += times.waited.saturating_sub(previous.times.waited);
            is_any_waiting |= sums.has_baseline && times.is_runnable && ran.is_zero();
            known.push(KnownThread { times, cpu: previous.cpu + ran });
        }
        // A kernel that keeps no such statistics shows only zeros, which must not look like an endless wait.
        let has_statistics = threads.iter().any(|thread| !thread.cpu.is_zero());
        sums.still_waiting =
            if is_any_waiting && has_statistics { sums.still_waiting + passed } else { Duration::ZERO };
        sums.waited = sums.waited.min(sums.elapsed);
        sums.has_baseline = true;
        known.sort_unstable_by_key(|thread| thread.times.id);
        self.threads.clear();
        self.threads.extend(known);
    }
}

#[cfg(test)]
mod tests {
    use nix::unistd::Pid;

    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(1);
    const CPUS: u32 = 4;

    /// A thread with its total times in milliseconds.
    fn runnable(id: u64, cpu: u64, waited: u64) -> ThreadTimes {
        ThreadTimes {
            id: Pid::from_raw(id as i32),
            is_runnable: true,
            cpu: Duration::from_millis(cpu),
            waited: Duration::from_millis(waited),
        }
    }

    fn asleep(id: u64, cpu: u64, waited: u64) -> ThreadTimes {
        ThreadTimes { is_runnable: false, ..runnable(id, cpu, waited) }
    }

    /// A sample that comes 100 ms after the previous one.
    fn sample(threads: impl IntoIterator<Item = ThreadTimes>) -> Sample {
        Sample {
            passed: Duration::from_millis(100),
            is_stopped: false,
            is_symbolising: false,
            threads: threads.into_iter().collect(),
        }
    }

    /// Gives the sample with each number, counted from 1.
    type Samples = fn(u64) -> Sample;

    /// The number of the first sample that leads to `decision`.
    fn first(decision: TimerDecision, samples: Samples) -> Option<u64> {
        let mut timer = Timer::new(Duration::from_millis(200), CPUS);
        (1..=1000).find(|&n| timer.advance(&samples(n), TIMEOUT) == decision)
    }

    #[test]
    fn an_execution_times_out_once_it_has_had_its_time() {
        let table: [(&str, Samples, Option<u64>); 17] = [
            (
                "it symbolises for 5 s",
                |n| Sample { is_symbolising: n <= 50, ..sample([asleep(1, 5, 0)]) },
                Some(60),
            ),
            (
                "it symbolises for ever",
                |_| Sample { is_symbolising: true, ..sample([asleep(1, 5, 0)]) },
                Some(310),
            ),
            ("it spins", |n| sample([runnable(1, 100 * n, 0)]), Some(10)),
            ("it sleeps", |_| sample([asleep(1, 5, 0)]), Some(10)),
            ("it ran and waited before it began", |_| sample([asleep(1, 9000, 9000)]), Some(10)),
            ("it gets a tenth of a CPU", |n| sample([runnable(1, 10 * n, 90 * n)]), Some(91)),
            (
                "its second thread gets a tenth of a CPU",
                |n| sample([asleep(1, 5, 0), runnable(2, 10 * n, 90 * n)]),
                Some(91),
            ),
            (
                "one thread after another gets a tenth of a CPU",
                |n| sample([asleep(1, 5, 0), runnable(1 + n, 10, 90)]),
                Some(91),
            ),
            ("it never gets a CPU", |_| sample([runnable(1, 5, 0)]), None),
            (
                "it gets a CPU after three seconds, and spins",
                |n| sample([if n <= 30 { runnable(1, 5, 0) } else { runnable(1, 5 + 100 * (n - 30), 3000) }]),
                Some(40),
            ),
            (
                "40 threads spin on all CPUs",
                |n| sample((1..=40).map(|id| runnable(id, 10 * n, 90 * n))),
                Some(11),
            ),
            (
                "two threads spin on half a CPU each",
                |n| sample([1, 2].map(|id| runnable(id, 50 * n, 50 * n))),
                Some(21),
            ),
            (
                "40 threads wait for each other briefly, and then deadlock",
                |n| sample((1..=40).map(|id| asleep(id, 10 * n.min(3), 90 * n.min(3)))),
                Some(13),
            ),
            ("the kernel shows only zeros", |_| sample([runnable(1, 0, 0)]), Some(10)),
            ("the kernel shows no threads", |_| sample([]), Some(10)),
            (
                "the watcher is suspended for an hour",
                |n| Sample {
                    passed: Duration::from_millis(if n == 2 { 3_600_000 } else { 100 }),
                    ..sample([asleep(1, 5, 0)])
                },
                Some(9),
            ),
            (
                "it is stopped for half a second",
                |n| Sample { is_stopped: n <= 5, ..sample([asleep(1, 5, 0)]) },
                Some(15),
            ),
        ];
        for (case, samples, expected) in table {
            assert_eq!(first(TimerDecision::TimeOut, samples), expected, "{case}");
            assert_eq!(first(TimerDecision::ContinueProcesses, samples), None, "{case}");
        }
    }

    #[test]
    fn a_stopped_process_is_continued_once_and_then_times_out() {
        let stopped: Samples = |_| Sample { is_stopped: true, ..sample([asleep(1, 5, 0)]) };
        assert_eq!(first(TimerDecision::ContinueProcesses, stopped), Some(10));
        assert_eq!(first(TimerDecision::TimeOut, stopped), Some(20));
    }

    #[test]
    fn the_next_execution_is_charged_from_zero() {
        let mut timer = Timer::new(TIMEOUT, CPUS);
        (1..=9).for_each(|n| _ = timer.advance(&sample([runnable(1, 100 * n, 0)]), TIMEOUT));
        timer.reset();
        timer.advance(&sample([runnable(1, 1000, 5000)]), TIMEOUT);
        assert_eq!(timer.charged(), Duration::from_millis(100));
    }
}
