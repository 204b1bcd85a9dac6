//! Watches a fuzz process for hangs, and for the memory, processes, descriptors and scratch area that it uses up.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use kraken_os::confinement::Scratch;
use kraken_os::process::tree::{ChildState, state_of};
use kraken_os::process::{procfs, sample_stacks};
use kraken_os::watch::{Exceeded, Limits, Watched, Watcher};
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpid};

use super::Supervisor;
use super::decisions::time_limit;
use super::settings::Supervision;
use crate::launcher::failure::{Cause, Failure};
use crate::launcher::shm::worker::{Phase, WorkerCommand, bump};

/// The longest time for which the stack of a hanging process is sampled.
const MAX_SAMPLING_TIME: Duration = Duration::from_millis(100);
/// The longest time that a process gets to print its stack after SIGABRT.
const MAX_TRACE_TIME: Duration = Duration::from_millis(200);
/// The longest time between two checks of whether a signalled process has ended.
const MAX_POLL: Duration = Duration::from_millis(25);
/// How often the supervisor looks whether an execution should be cut short.
const CUT_POLL: Duration = Duration::from_millis(5);
/// The longest time that a process which is cut short gets to print its stack.
const CUT_TRACE_TIME: Duration = Duration::from_millis(20);
const SHORT_PAUSE: Duration = Duration::from_micros(200);
/// The first line of a report has one of these marks, or of [`Supervision::report_marks`], and is followed by fewer lines than this.
const REPORT_LINES: usize = 400;
const REPORT_MARKS: [&str; 3] = ["Sanitizer:", "ERROR: Kraken: ", ": runtime error: "];
/// The fuzz process is restarted when the target has left this many processes running or unreaped.
const MAX_CHILDREN: usize = 256;

/// How a fuzz process ended.
pub(super) enum Ending {
    /// It ended by itself, or by another process's signal.
    Own(Cause),
    /// It passed a limit while this failure's input was running, and must be killed if it is still there.
    Forced(Failure),
    /// It took far longer than its parent on this input, and must be killed if it is still there.
    Cut(Failure),
    /// It is still running, but the manager has stopped.
    Abandoned,
}

/// How far a fuzz process has got. Its time limit starts again whenever this changes.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Progress {
    phase: Phase,
    executions: u64,
    imports: u64,
}

impl Supervisor<'_> {
    /// Whether the manager has gone, or will wait no longer.
    pub(super) fn is_abandoned(&self) -> bool {
        self.connection.shm.command() == WorkerCommand::Abort || self.tree.is_orphaned()
    }

    /// Waits for `fuzz_process` to end, and ends it if it passes a limit.
    pub(super) fn watch(&mut self, fuzz_process: Pid) -> Ending {
        let limits = self.supervision.limits;
        let shm = &self.connection.shm;
        let mut watcher = Watcher::new(limits);
        let mut last_progress = None;
        let mut cut_watcher = Watcher::new(Limits::time_only(8 * CUT_POLL));
        let mut last_execution = None;
        let mut scratch = None;
        self.running_since = Instant::now();
        loop {
            self.oom_kills.forget_old();
            let longest_wait = if self.supervision.keeps_pace && shm.command() == WorkerCommand::Run {
                CUT_POLL
            } else {
                Duration::MAX
            };
            if let Some(status) =
                self.tree.await_exit(fuzz_process, watcher.time_to_next_sample().min(longest_wait))
            {
                if last_execution != Some(shm.executions()) {
                    self.running_since = Instant::now();
                }
                return Ending::Own(Cause::of(status, &mut self.oom_kills));
            }
            if self.is_abandoned() {
                return Ending::Abandoned;
            }
            self.pacer.tend();
            let execution =
                Some(shm.executions()).filter(|_| matches!(shm.phase(), Phase::Executing | Phase::Checking));
            if std::mem::replace(&mut last_execution, execution) != execution || execution.is_none() {
                self.running_since = Instant::now();
                cut_watcher.restart(Limits::time_only(self.pacer.cut_time().unwrap_or(Duration::MAX)));
            } else if let Some(cut) = self.cut_if_due(fuzz_process, &mut cut_watcher) {
                return Ending::Cut(cut);
            }
            if !watcher.time_to_next_sample().is_zero() {
                continue;
            }
            let phase = shm.phase();
            let runner = self.supervision.runner(fuzz_process);
            self.count_sample(phase);
            self.output.free_old_output();
            let server = self.supervision.fork_server(fuzz_process);
            scratch = scratch.or_else(|| Scratch::of(server));
            let is_short_of_room = scratch.as_mut().is_some_and(Scratch::is_running_out);
            // Restart for leaked descriptors only after one execution, or we would loop.
            if shm.executions() > shm.header().executions_at_fork.load(Relaxed)
                && (is_short_of_room || is_running_out(runner))
            {
                shm.header().needs_restart.store(1, Relaxed);
            }
            let progress = Progress {
                phase,
                executions: shm.executions(),
                imports: shm.read(|counters| &counters.imports),
            };
            if last_progress.replace(progress) != Some(progress) || phase == Phase::Waiting {
                watcher.restart(Limits { timeout: time_limit(phase, limits.timeout), ..limits });
            }
            let others = &[fuzz_process, server];
            let fuzzer_memory =
                if runner == fuzz_process { shm.read(|counters| &counters.corpus_bytes) } else { 0 };
            match watcher.check(Watched { runner, others, fuzzer_memory }) {
                None => {}
                Some(Exceeded::Memory) => {
                    let failure = shm.failure(Cause::OutOfMemory);
                    self.sample_stacks(runner);
                    return self.end(fuzz_process, runner, failure);
                }
                Some(Exceeded::Time) => {
                    let is_traced = shm.read(|counters| &counters.is_traced) != 0;
                    let is_doubtful = is_traced || !matches!(phase, Phase::Executing | Phase::Checking);
                    let failure = Failure { is_doubtful, ..shm.failure(Cause::Timeout) };
                    self.sample_stacks(runner);
                    if shm.executions() == progress.executions {
                        return self.end(fuzz_process, runner, failure);
                    }
                    // The input has ended just after the limit, and its samples would be taken for another's. But a
                    // later input may have failed meanwhile, and its report must stay.
                    if !self.has_begun_report() {
                        _ = self.output.clear();
                    }
                }
            }
        }
    }

    fn has_begun_report(&self) -> bool {
        let marks = || REPORT_MARKS.iter().chain(&self.supervision.report_marks);
        let begins_report = |line: &str| marks().any(|mark| line.contains(mark));
        String::from_utf8_lossy(&self.output.tail()).lines().rev().take(REPORT_LINES).any(begins_report)
    }

    /// Ends the present execution if it has run for as long as `watcher` allows.
    fn cut_if_due(&mut self, fuzz_process: Pid, watcher: &mut Watcher) -> Option<Failure> {
        let shm = &self.connection.shm;
        let execution = shm.executions();
        if execution == shm.header().executions_at_fork.load(Relaxed) + 1 {
            self.pacer.first_execution_time = self.running_since.elapsed();
            return None;
        }
        self.pacer.cut_time()?;
        let runner = self.supervision.runner(fuzz_process);
        let others = &[fuzz_process, self.supervision.fork_server(fuzz_process)];
        watcher.check(Watched { runner, others, fuzzer_memory: 0 })?;
        // A report that has begun must be finished.
        if self.has_begun_report() {
            return None;
        }
        // The process is stopped first, so that it cannot go on to another input or to a message.
        _ = kill(fuzz_process, Signal::SIGSTOP);
        let deadline = Instant::now() + CUT_TRACE_TIME;
        while state_of(fuzz_process) == ChildState::Running && Instant::now() < deadline {
            std::thread::sleep(SHORT_PAUSE);
        }
        if state_of(fuzz_process) != ChildState::Stopped
            || shm.executions() != execution
            || shm.phase() != Phase::Executing
        {
            _ = kill(fuzz_process, Signal::SIGCONT);
            return None;
        }
        let cut = shm.failure(Cause::Timeout);
        _ = self.output.clear();
        _ = kill(runner, Signal::SIGABRT);
        _ = kill(runner, Signal::SIGCONT);
        let deadline = Instant::now() + CUT_TRACE_TIME;
        while Instant::now() < deadline
            && state_of(fuzz_process) != ChildState::Ended
            && kill(runner, None).is_ok()
        {
            std::thread::sleep(SHORT_PAUSE);
        }
        Some(Failure { output: self.output.tail(), ..cut })
    }

    /// Counts whether the target was running, from which the manager estimates the fuzzer's overhead.
    fn count_sample(&self, phase: Phase) {
        if self.connection.shm.command() == WorkerCommand::Run && phase != Phase::Starting {
            bump(&self.connection.shm.header().looks, 1);
            bump(&self.connection.shm.header().looks_outside, u64::from(phase != Phase::Executing));
        }
    }

    fn sample_stacks(&self, runner: Pid) {
        if self.supervision.report_time.is_none() {
            sample_stacks(runner, &self.output, (self.supervision.limits.timeout / 4).min(MAX_SAMPLING_TIME));
        }
    }

    /// Signals `runner` to print a report and end, and waits a while for that.
    fn end(&self, fuzz_process: Pid, runner: Pid, mut failure: Failure) -> Ending {
        let Supervision { limits, report_time, .. } = self.supervision;
        let (signal, time) = match (*report_time, failure.cause) {
            // The runtime answers SIGABRT with a stack trace, unless the target blocks or handles that signal.
            (None, _) => (Signal::SIGABRT, (limits.timeout / 2).min(MAX_TRACE_TIME)),
            (Some(time), Cause::Timeout) => (Supervision::OUT_OF_TIME, time),
            (Some(time), _) => (Supervision::OUT_OF_MEMORY, time),
        };
        if runner != fuzz_process {
            _ = kill(fuzz_process, Signal::SIGSTOP);
        }
        // The runner may have ended by itself meanwhile.
        _ = kill(runner, signal);
        let deadline = Instant::now() + time;
        while Instant::now() < deadline && kill(runner, None).is_ok() && !self.is_abandoned() {
            if let Some(status) = self.tree.await_exit(fuzz_process, (time / 4).min(MAX_POLL)) {
                failure.cause =
                    status.code().filter(|_| report_time.is_some()).map_or(failure.cause, Cause::Exit);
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
