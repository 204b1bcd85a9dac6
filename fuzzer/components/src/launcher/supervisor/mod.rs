//! Records a worker's failures from outside its process, and restarts it.
//!
//! The supervisor holds a whole fuzzer that never runs the target. It keeps that fuzzer up to date from the
//! broadcast, and forks it to make each *fuzz process*. So a restart serialises nothing, and costs little more
//! than the fork. A target that has threads before `main` would lose them in a fork, so its fuzz processes are
//! started by `exec`, and each reads the whole broadcast.

pub(crate) mod decisions;
mod pacer;
mod settings;
mod watchdog;

use std::io::{self, Write};
use std::ops::ControlFlow::{self, Break, Continue};
use std::process::Command;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use decisions::{EndedProcess, FATAL, NEEDS_EXEC, NextStep, REPLACE_ME, is_always_failing, next_step};
use kraken_os::confinement::Scratch;
use kraken_os::files::{lock_folder_of, remove_tree};
use kraken_os::process::tree::{ChildState, ProcessTree, state_of};
use kraken_os::process::{CapturedOutput, OomKills, exit};
use libafl::Error;
use libafl::inputs::Input;
use libafl_bolts::HasLen;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{Signal, kill};
use nix::sys::time::TimeValLike;
use nix::unistd::{Pid, getpid};
use pacer::Pacer;
pub use settings::Supervision;
use watchdog::Ending;

use super::failure::{Cause, Failure};
use super::llmp::client::EventState;
use super::messages::Notice;
use super::shm::worker::{Phase, WorkerCommand, bump};
use super::worker::{ManagerConnection, WorkerEvents};

const PAUSE: Duration = Duration::from_millis(100);

/// Runs `fuzz` in a child process, and again after each failure, until the manager stops the worker.
///
/// Before each fork it calls `catch_up`, which should import into `fuzzer` what has been broadcast.
/// The process must have no other threads, unless [`supervise_by_exec`] has started it. Then this only runs `fuzz`.
pub(super) fn supervise<I: Input + HasLen, S: EventState<I>, W>(
    mut events: WorkerEvents<I, S>,
    supervision: &Supervision,
    mut fuzzer: W,
    catch_up: impl Fn(&mut W, &mut WorkerEvents<I, S>) -> Result<(), Error>,
    fuzz: impl Fn(&mut W, &mut WorkerEvents<I, S>) -> Result<(), Error>,
) -> ! {
    let connection = events.connection.clone();
    connection.files.take();
    if connection.is_fuzz_process {
        let caught_up = events.take_over().and_then(|()| catch_up(&mut fuzzer, &mut events));
        events.post_corpus_bytes();
        connection.guard();
        end_fuzz_process(&connection, caught_up.and_then(|()| fuzz(&mut fuzzer, &mut events)));
    }
    let scratch = Scratch::of(getpid()).filter(|_| supervision.restores_scratch);
    let mut snapshot = None;
    run_supervisor(events, supervision, |supervisor, events| {
        if let Some((scratch, snapshot)) = scratch.as_ref().zip(snapshot.take())
            && !io::Result::is_ok_and(snapshot, |snapshot| scratch.restore(&snapshot))
        {
            return Ok(Break(NEEDS_EXEC));
        }
        catch_up(&mut fuzzer, events)?;
        events.post_corpus_bytes();
        // What the target has made before the fork, as in its constructors, must be there for each fuzz process.
        snapshot = scratch.as_ref().map(Scratch::snapshot);
        // SAFETY: the supervisor has one thread, so the child finds no lock held.
        #[allow(unsafe_code)]
        let forked = supervisor.start(|tree| unsafe { tree.fork() })?;
        Ok(Continue(forked.unwrap_or_else(|| {
            connection.guard();
            end_fuzz_process(&connection, fuzz(&mut fuzzer, events))
        })))
    })
}

/// Like `supervise`, but starts each fuzz process by `command`. Its program must connect and call that.
pub fn supervise_by_exec<I: Input + HasLen, S: EventState<I>>(
    events: WorkerEvents<I, S>,
    supervision: &Supervision,
    command: impl Fn() -> io::Result<Command>,
) -> ! {
    run_supervisor(events, supervision, |supervisor, _| {
        Ok(Continue(supervisor.start(|tree| {
            let mut command = command()?;
            supervisor.connection.pass_on(&mut command);
            tree.spawn(command)
        })?))
    })
}

/// Calls `start` for one fuzz process after another, and ends this process when the worker ends, or when `start` breaks
/// with an exit status.
fn run_supervisor<I: Input + HasLen, S: EventState<I>>(
    mut events: WorkerEvents<I, S>,
    supervision: &Supervision,
    mut start: impl FnMut(&Supervisor, &mut WorkerEvents<I, S>) -> Result<ControlFlow<i32, Pid>, Error>,
) -> ! {
    let connection = events.connection.clone();
    let mut supervisor =
        Supervisor::new(&connection, supervision).unwrap_or_else(|error| exit(print_fatal(&error.into())));
    let mut restart_until_stopped = || {
        while matches!(connection.shm.command(), WorkerCommand::Run | WorkerCommand::Park)
            && !supervisor.is_abandoned()
        {
            let fuzz_process = match start(&supervisor, &mut events)? {
                Continue(fuzz_process) => fuzz_process,
                Break(status) => return Ok(status),
            };
            connection.shm.header().pid.store(fuzz_process.as_raw() as u32, Relaxed);
            if let Break(status) = supervisor.wait_and_report(fuzz_process, &mut events)? {
                return Ok(status);
            }
            supervisor.output.clear()?;
            events.await_broadcast(|| supervisor.is_abandoned());
        }
        Ok(0)
    };
    let status = restart_until_stopped().unwrap_or_else(|error: Error| print_fatal(&error));
    supervisor.tree.kill_all_descendants();
    if let Some(path) = &supervision.input_files {
        // A replay may be reading a fixed input file.
        let _lock = lock_folder_of(path);
        remove_tree(path);
    }
    connection.campaign_shm.wake_manager();
    exit(status)
}

struct Supervisor<'a> {
    connection: &'a ManagerConnection,
    supervision: &'a Supervision,
    tree: ProcessTree,
    output: CapturedOutput,
    oom_kills: OomKills,
    pacer: Pacer<'a>,
    /// Since when the latest execution is known to have been running.
    running_since: Instant,
    /// The failures after the seeds, and the time of the first.
    failures: Option<(u64, Instant)>,
}

impl<'a> Supervisor<'a> {
    fn new(connection: &'a ManagerConnection, supervision: &'a Supervision) -> io::Result<Self> {
        Ok(Self {
            connection,
            supervision,
            tree: ProcessTree::become_root()?,
            output: CapturedOutput::of_this_process()?,
            oom_kills: OomKills::from_now(),
            pacer: Pacer::new(&connection.shm, supervision.keeps_pace, supervision.limits.timeout),
            running_since: Instant::now(),
            failures: None,
        })
    }

    /// Prepares the shared memory for a new fuzz process, which `create` then makes.
    fn start<T>(&self, create: impl Fn(&ProcessTree) -> io::Result<T>) -> io::Result<T> {
        const TRIES: usize = 100;
        let shm = &self.connection.shm;
        let header = shm.header();
        shm.enter(Phase::Starting);
        header.executions_at_fork.store(shm.executions(), Relaxed);
        let number = self.connection.campaign_shm.header().next_process_number.fetch_add(1, Relaxed);
        header.process_number.store(number, Relaxed);
        header.needs_restart.store(0, Relaxed);
        shm.counters().is_running_offer.store(0, Relaxed);
        // The machine may be short of processes or memory for a while.
        let retry = |error| {
            if self.is_abandoned() {
                return Err(error);
            }
            std::thread::sleep(PAUSE);
            create(&self.tree)
        };
        (0..TRIES).fold(create(&self.tree), |created, _| created.or_else(retry))
    }

    /// Waits for the end of `fuzz_process`, and reports its failure. Breaks with an exit status if no other is to follow.
    fn wait_and_report<I: Input + HasLen, S: EventState<I>>(
        &mut self,
        fuzz_process: Pid,
        events: &mut WorkerEvents<I, S>,
    ) -> Result<ControlFlow<i32>, Error> {
        let shm = &self.connection.shm;
        let ending = self.watch(fuzz_process);
        let time = self.running_since.elapsed();
        self.kill_and_reap(fuzz_process)?;
        self.pacer.on_end(time);
        let (cause, forced) = match ending {
            // A target that handles SIGABRT may have gone on to a message, which is now half written.
            Ending::Cut(_) if shm.phase() == Phase::Sending || !shm.is_intact() => {
                shm.enter(Phase::Between);
                return Ok(Break(REPLACE_ME));
            }
            Ending::Cut(cut) => {
                events.take_over()?;
                if (shm.header().cuts.load(Relaxed) + 1).is_power_of_two() {
                    events.send_notice(&Notice::Cut(cut.input.clone()))?;
                }
                self.pacer.on_cut(cut, time);
                return Ok(Continue(()));
            }
            Ending::Abandoned => return Ok(Break(0)),
            Ending::Own(cause) => (cause, None),
            Ending::Forced(failure) => (failure.cause, Some(failure)),
        };
        let is_overwritten = !shm.is_intact() || shm.phase() == Phase::Overwritten;
        let needs_restart = shm.header().needs_restart.load(Relaxed) != 0;
        let ended = EndedProcess {
            cause,
            was_killed: forced.is_some(),
            phase: shm.phase(),
            is_overwritten,
            needs_restart,
        };
        let failure = match next_step(ended) {
            NextStep::Exit(status) => return Ok(Break(status)),
            NextStep::ExitAfterFailedStart(status) => {
                print_fatal(&Error::runtime(format!("the target ended in LLVMFuzzerInitialize ({cause})")));
                return Ok(Break(status));
            }
            NextStep::LeaveFailureToManager => return Ok(Break(self.leave_failure_to_manager())),
            NextStep::Restart => return events.take_over().map(Continue),
            NextStep::ReportWildWrite => shm.failure(Cause::WildWrite),
            NextStep::ReportFailure => forced.unwrap_or_else(|| shm.failure(cause)),
        };
        let failure = Failure { output: self.output.report(), ..failure };
        if is_overwritten {
            shm.reset_counters(shm.executions());
            self.connection.campaign_shm.clear_unguarded();
        }
        if events.take_over().and_then(|()| events.send_notice(&Notice::Failure(failure.clone()))).is_err() {
            return Ok(Break(self.leave_failure_to_manager()));
        }
        shm.counters().finish_offer();
        bump(&shm.header().restarts, 1);
        self.pacer.on_failure(&failure, time);
        self.fail_if_always_crashing(failure.cause)?;
        while !self.supervision.restarts && shm.command() == WorkerCommand::Run && !self.is_abandoned() {
            shm.sleep_while(WorkerCommand::Run, PAUSE);
        }
        Ok(if is_overwritten { Break(REPLACE_ME) } else { Continue(()) })
    }

    /// Has the manager take the input from the recent inputs, and returns the exit status for that.
    fn leave_failure_to_manager(&self) -> i32 {
        self.connection.shm.enter(Phase::Executing);
        REPLACE_ME
    }

    /// Ends `fuzz_process` if need be, and all that it has started.
    fn kill_and_reap(&self, fuzz_process: Pid) -> io::Result<()> {
        // Without the kernel's list of children, the search for descendants would miss it.
        if state_of(fuzz_process) != ChildState::Ended {
            _ = kill(fuzz_process, Signal::SIGKILL);
            while self.tree.await_exit(fuzz_process, PAUSE).is_none() {}
        }
        self.tree.kill_new_descendants();
        let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
        let header = self.connection.shm.header();
        header.pid.store(0, Relaxed);
        header.past_cpu.store((usage.user_time() + usage.system_time()).num_nanoseconds() as u64, Relaxed);
        Ok(())
    }

    fn fail_if_always_crashing(&mut self, cause: Cause) -> Result<(), Error> {
        let header = self.connection.shm.header();
        if header.ready.load(Relaxed) == 0 || self.connection.shm.executions() > header.restarts.load(Relaxed)
        {
            return Ok(());
        }
        let (count, since) = self.failures.get_or_insert((0, Instant::now()));
        *count += 1;
        if !is_always_failing(*count, since.elapsed()) {
            return Ok(());
        }
        let hint = match cause {
            Cause::Timeout | Cause::OutOfMemory => "it may need a higher limit, or be waiting for something",
            _ => "it may lack a file, an argument or a variable, or expect longer inputs without checking",
        };
        Err(Error::runtime(format!("the target fails on every input ({cause}): {hint}")))
    }
}

fn end_fuzz_process(connection: &ManagerConnection, result: Result<(), Error>) -> ! {
    match result {
        Ok(()) | Err(Error::ShuttingDown) => connection.shm.enter(Phase::Finished),
        Err(_) if connection.shm.phase() == Phase::Sending => {}
        Err(error) => {
            print_fatal(&error);
            connection.shm.enter(Phase::FatalError);
        }
    }
    exit(0)
}

/// Ends a worker for a `reason` that is not the target's fault. The campaign ends if others do no better.
pub fn give_up(connection: &ManagerConnection, reason: &str) -> ! {
    print_fatal(&Error::runtime(reason));
    connection.shm.enter(Phase::GaveUp);
    exit(0)
}

/// An error's message, without the words that LibAFL puts before one of ours.
pub(crate) fn reason_of(error: &Error) -> String {
    if let Error::Runtime(message, _) = error { message.to_string() } else { error.to_string() }
}

/// Prints `error` where the manager will find it, and returns the exit status that tells it so.
fn print_fatal(error: &Error) -> i32 {
    _ = writeln!(io::stderr(), "\n{}", reason_of(error));
    FATAL
}
