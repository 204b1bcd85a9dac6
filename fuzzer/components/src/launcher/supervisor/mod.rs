//! Records a worker's failures from outside its process, and restarts it.
//!
//! The supervisor holds a whole fuzzer that never runs the target. It keeps that up to date from the
//! broadcast and forks it for each life of the worker, so a restart serialises nothing and costs little
//! more than the fork.

mod stall;
pub mod watchdog;

use std::io::{self, Write};
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use kraken_os::process::tree::{ProcessTree, State, state_of};
use kraken_os::process::{CapturedOutput, OomKills, exit};
use libafl::Error;
use libafl::inputs::Input;
use libafl_bolts::HasLen;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{Signal, kill};
use nix::sys::time::TimeValLike;
use nix::unistd::Pid;
use watchdog::{Ending, Supervision, Watchdog};

use super::WorkerEvents;
use super::failure::{Cause, Failure};
use super::llmp::client::EventState;
use super::shm::worker::{Phase, WorkerCommand, bump};
use super::worker::connection::ManagerConnection;

/// The supervisor's exit status when its output says why the campaign cannot go on.
pub(crate) const FATAL: i32 = 3;
/// Its exit status when it wants replacing, mostly since the worker's shared memory cannot be used any more.
pub(crate) const REPLACE_ME: i32 = 4;
/// Its exit status when its output says why this worker could not go on, though another might.
pub(crate) const FAILED_START: i32 = 5;
/// A worker gives up if all its executions fail: this many after the seeds, or that many that took that long.
const HOPELESS: u64 = 200;
const HOPELESS_IF_SLOW: (u64, Duration) = (10, Duration::from_secs(5));
const PAUSE: Duration = Duration::from_millis(100);

/// Runs `fuzz` in a child process, and again after each failure, until the manager stops the worker.
///
/// Before each fork it calls `catch_up`, which should import into `fuzzer` what has been broadcast.
/// The process must have no other threads: a fork would lose them.
pub fn supervise<I: Input + HasLen, S: EventState<I>, W>(
    mut events: WorkerEvents<I, S>,
    supervision: &Supervision,
    mut fuzzer: W,
    catch_up: impl Fn(&mut W, &mut WorkerEvents<I, S>) -> Result<(), Error>,
    fuzz: impl Fn(&mut W, &mut WorkerEvents<I, S>) -> Result<(), Error>,
) -> ! {
    let connection = events.connection.clone();
    let mut supervisor =
        Supervisor::new(&connection, supervision).unwrap_or_else(|error| exit(complain(&error.into())));
    let mut lives = || {
        while matches!(connection.shm.command(), WorkerCommand::Run | WorkerCommand::Park)
            && !supervisor.watchdog.is_abandoned()
        {
            catch_up(&mut fuzzer, &mut events)?;
            events.post_corpus_bytes();
            let Some(life) = supervisor.start_life()? else {
                end_life(&connection, fuzz(&mut fuzzer, &mut events))
            };
            if let Break(status) = supervisor.wait_and_report(life, &mut events)? {
                return Ok(status);
            }
            supervisor.watchdog.output.clear()?;
            events.await_broadcast(|| supervisor.watchdog.is_abandoned());
        }
        Ok(0)
    };
    let status = lives().unwrap_or_else(|error: Error| complain(&error));
    supervisor.watchdog.tree.dissolve();
    if let Some(scratch) = &supervision.scratch {
        _ = std::fs::remove_dir_all(scratch);
    }
    connection.campaign_shm.wake_manager();
    exit(status)
}

struct Supervisor<'a> {
    connection: &'a ManagerConnection,
    watchdog: Watchdog<'a>,
    /// The failures after the seeds, and the time of the first.
    failures: Option<(u64, Instant)>,
}

impl<'a> Supervisor<'a> {
    fn new(connection: &'a ManagerConnection, supervision: &'a Supervision) -> io::Result<Self> {
        let (tree, output, oom_kills) =
            (ProcessTree::found()?, CapturedOutput::of_this_process()?, OomKills::from_now());
        let watchdog = Watchdog { supervision, shm: &connection.shm, tree, output, oom_kills };
        Ok(Self { connection, watchdog, failures: None })
    }

    /// Forks. Returns the life in the supervisor, and `None` in the life.
    fn start_life(&self) -> io::Result<Option<Pid>> {
        const TRIES: usize = 100;
        let (shm, header) = (&self.connection.shm, self.connection.shm.header());
        shm.enter(Phase::Starting);
        header.executions_at_fork.store(shm.executions(), Relaxed);
        header.process_number.store(self.connection.campaign_shm.next_process_number(), Relaxed);
        header.needs_restart.store(0, Relaxed);
        // SAFETY: the supervisor has one thread, so the child finds no lock held.
        let fork = || unsafe { self.watchdog.tree.fork() };
        // The machine may be short of processes or memory for a while.
        let retry = |error| {
            if self.watchdog.is_abandoned() {
                Err(error)
            } else {
                std::thread::sleep(PAUSE);
                fork()
            }
        };
        let life = (0..TRIES).fold(fork(), |forked, _| forked.or_else(retry))?;
        match life {
            Some(life) => header.pid.store(life.as_raw() as u32, Relaxed),
            None => self.connection.guard(),
        }
        Ok(life)
    }

    /// Waits for the end of `life`, and reports its failure. Breaks with an exit status if no other is to follow.
    fn wait_and_report<I: Input + HasLen, S: EventState<I>>(
        &mut self,
        life: Pid,
        events: &mut WorkerEvents<I, S>,
    ) -> Result<ControlFlow<i32>, Error> {
        let (ending, shm) = (self.watchdog.watch(life), &self.connection.shm);
        self.kill_and_reap(life)?;
        let is_overwritten = !shm.is_intact() || shm.phase() == Phase::Overwritten;
        let failure = match (ending, shm.phase()) {
            (Ending::Abandoned, _) => return Ok(Break(0)),
            (_, Phase::FatalError) => return Ok(Break(FATAL)),
            (_, Phase::GaveUp) => return Ok(Break(FAILED_START)),
            (Ending::Own(Cause::Exit(0)), Phase::Sending) => return Ok(Break(REPLACE_ME)),
            (_, Phase::Sending) => return Ok(Break(self.leave_failure_to_manager())),
            (Ending::Own(cause) | Ending::Forced(Failure { cause, .. }), Phase::Starting) => {
                complain(&Error::runtime(format!("the target ended in LLVMFuzzerInitialize ({cause})")));
                return Ok(Break(if cause.may_be_external() { REPLACE_ME } else { FAILED_START }));
            }
            _ if is_overwritten => shm.failure(Cause::WildWrite),
            (Ending::Own(_), Phase::Finished) if shm.header().needs_restart.load(Relaxed) == 0 => {
                return Ok(Break(0));
            }
            (Ending::Own(_), Phase::Finished) => return events.take_over().map(Continue),
            (Ending::Own(cause), _) => shm.failure(cause),
            (Ending::Forced(failure), _) => failure,
        };
        let failure = Failure { output: self.watchdog.output.tail(), ..failure };
        if is_overwritten {
            shm.reset_counters(shm.executions());
            self.connection.campaign_shm.clear_unguarded();
        }
        if events.report_failure(&failure).is_err() {
            return Ok(Break(self.leave_failure_to_manager()));
        }
        bump(&shm.header().restarts, 1);
        self.fail_if_always_crashing(failure.cause)?;
        while !self.watchdog.supervision.restarts
            && shm.command() == WorkerCommand::Run
            && !self.watchdog.is_abandoned()
        {
            shm.sleep_while(WorkerCommand::Run, PAUSE);
        }
        Ok(if is_overwritten { Break(REPLACE_ME) } else { Continue(()) })
    }

    /// Has the manager take the input from the journal, and returns the exit status for that.
    fn leave_failure_to_manager(&self) -> i32 {
        self.connection.shm.enter(Phase::Executing);
        REPLACE_ME
    }

    /// Ends `life` if need be, and all that it has started.
    fn kill_and_reap(&self, life: Pid) -> io::Result<()> {
        // Without the kernel's list of children, the sweep would miss it.
        if state_of(life) != State::Ended {
            _ = kill(life, Signal::SIGKILL);
            while self.watchdog.tree.await_exit(life, PAUSE).is_none() {}
        }
        self.watchdog.tree.sweep();
        let (usage, header) = (getrusage(UsageWho::RUSAGE_CHILDREN)?, self.connection.shm.header());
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
        if *count < HOPELESS && (*count < HOPELESS_IF_SLOW.0 || since.elapsed() < HOPELESS_IF_SLOW.1) {
            return Ok(());
        }
        let hint = match cause {
            Cause::Timeout | Cause::OutOfMemory => "it may need a higher limit, or be waiting for something",
            _ => "it may lack a file, an argument or a variable, or expect longer inputs without checking",
        };
        Err(Error::runtime(format!("the target fails on every input ({cause}): {hint}")))
    }
}

fn end_life(connection: &ManagerConnection, result: Result<(), Error>) -> ! {
    match result {
        Ok(()) | Err(Error::ShuttingDown) => connection.shm.enter(Phase::Finished),
        Err(_) if connection.shm.phase() == Phase::Sending => {}
        Err(error) => {
            complain(&error);
            connection.shm.enter(Phase::FatalError);
        }
    }
    exit(0)
}

/// Ends a worker for a `reason` that is not the target's fault. The campaign ends if others do no better.
pub fn give_up(connection: &ManagerConnection, reason: &str) -> ! {
    complain(&Error::runtime(reason));
    connection.shm.enter(Phase::GaveUp);
    exit(0)
}

/// An error's message, without the words that LibAFL puts before one of ours.
pub(crate) fn reason_of(error: &Error) -> String {
    if let Error::Runtime(message, _) = error { message.to_string() } else { error.to_string() }
}

/// Prints `error` where the manager will find it, and returns the exit status that tells it so.
fn complain(error: &Error) -> i32 {
    _ = writeln!(io::stderr(), "\n{}", reason_of(error));
    FATAL
}
