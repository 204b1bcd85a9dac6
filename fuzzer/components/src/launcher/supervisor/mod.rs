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

use kraken_os::process::tree::{Family, State, state_of};
use kraken_os::process::{OomKills, Output, exit};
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
use super::shm::worker::{Order, Phase, bump};
use super::worker::connection::Link;

/// The supervisor's exit status when its output says why the campaign cannot go on.
pub(crate) const FATAL: i32 = 3;
/// Its exit status when it wants replacing, mostly since the worker's shared memory cannot be used any more.
pub(crate) const SPOILT: i32 = 4;
/// Its exit status when its output says why this worker could not go on, though another might.
pub(crate) const FALSE_START: i32 = 5;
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
    let link = events.link.clone();
    let mut supervisor =
        Supervisor::new(&link, supervision).unwrap_or_else(|error| exit(complain(&error.into())));
    let mut lives = || {
        while matches!(link.slot.order(), Order::Run | Order::Park) && !supervisor.watchdog.is_abandoned() {
            catch_up(&mut fuzzer, &mut events)?;
            events.post_corpus_bytes();
            let Some(life) = supervisor.start_life()? else {
                end_life(&link, fuzz(&mut fuzzer, &mut events))
            };
            if let Break(status) = supervisor.see_out(life, &mut events)? {
                return Ok(status);
            }
            supervisor.watchdog.output.clear()?;
            events.await_verdicts(|| supervisor.watchdog.is_abandoned());
        }
        Ok(0)
    };
    let status = lives().unwrap_or_else(|error: Error| complain(&error));
    supervisor.watchdog.family.dissolve();
    if let Some(scratch) = &supervision.scratch {
        _ = std::fs::remove_dir_all(scratch);
    }
    link.commons.ring();
    exit(status)
}

struct Supervisor<'a> {
    link: &'a Link,
    watchdog: Watchdog<'a>,
    /// The failures after the seeds, and the time of the first.
    failures: Option<(u64, Instant)>,
}

impl<'a> Supervisor<'a> {
    fn new(link: &'a Link, supervision: &'a Supervision) -> io::Result<Self> {
        let (family, output, oom_kills) =
            (Family::found()?, Output::of_this_process()?, OomKills::from_now());
        let watchdog = Watchdog { supervision, slot: &link.slot, family, output, oom_kills };
        Ok(Self { link, watchdog, failures: None })
    }

    /// Forks. Returns the life in the supervisor, and `None` in the life.
    fn start_life(&self) -> io::Result<Option<Pid>> {
        const TRIES: usize = 100;
        let (slot, header) = (&self.link.slot, self.link.slot.header());
        slot.enter(Phase::Starting);
        header.born_at.store(slot.executions(), Relaxed);
        header.life.store(self.link.commons.next_life(), Relaxed);
        header.worn.store(0, Relaxed);
        // SAFETY: the supervisor has one thread, so the child finds no lock held.
        let fork = || unsafe { self.watchdog.family.fork() };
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
            None => self.link.guard(),
        }
        Ok(life)
    }

    /// Waits for the end of `life`, and reports its failure. Breaks with an exit status if no other is to follow.
    fn see_out<I: Input + HasLen, S: EventState<I>>(
        &mut self,
        life: Pid,
        events: &mut WorkerEvents<I, S>,
    ) -> Result<ControlFlow<i32>, Error> {
        let (ending, slot) = (self.watchdog.watch(life), &self.link.slot);
        self.bury(life)?;
        let is_overwritten = !slot.is_intact() || slot.phase() == Phase::Overwritten;
        let failure = match (ending, slot.phase()) {
            (Ending::Abandoned, _) => return Ok(Break(0)),
            (_, Phase::Broken) => return Ok(Break(FATAL)),
            (_, Phase::Stuck) => return Ok(Break(FALSE_START)),
            (Ending::Own(Cause::Exit(0)), Phase::Sending) => return Ok(Break(SPOILT)),
            (_, Phase::Sending) => return Ok(Break(self.leave_failure_to_manager())),
            (Ending::Own(cause) | Ending::Forced(Failure { cause, .. }), Phase::Starting) => {
                complain(&Error::runtime(format!("the target ended in LLVMFuzzerInitialize ({cause})")));
                return Ok(Break(if cause.may_be_external() { SPOILT } else { FALSE_START }));
            }
            _ if is_overwritten => slot.failure(Cause::WildWrite),
            (Ending::Own(_), Phase::Finished) if slot.header().worn.load(Relaxed) == 0 => {
                return Ok(Break(0));
            }
            (Ending::Own(_), Phase::Finished) => return events.take_over().map(Continue),
            (Ending::Own(cause), _) => slot.failure(cause),
            (Ending::Forced(failure), _) => failure,
        };
        let failure = Failure { output: self.watchdog.output.tail(), ..failure };
        if is_overwritten {
            slot.reseal(slot.executions());
            self.link.commons.wipe();
        }
        if events.report_failure(&failure).is_err() {
            return Ok(Break(self.leave_failure_to_manager()));
        }
        bump(&slot.header().restarts, 1);
        self.check_hope(failure.cause)?;
        while !self.watchdog.supervision.restarts
            && slot.order() == Order::Run
            && !self.watchdog.is_abandoned()
        {
            slot.sleep_under(Order::Run, PAUSE);
        }
        Ok(if is_overwritten { Break(SPOILT) } else { Continue(()) })
    }

    /// Has the manager take the input from the journal, and returns the exit status for that.
    fn leave_failure_to_manager(&self) -> i32 {
        self.link.slot.enter(Phase::Executing);
        SPOILT
    }

    /// Ends `life` if need be, and all that it has started.
    fn bury(&self, life: Pid) -> io::Result<()> {
        // Without the kernel's list of children, the sweep would miss it.
        if state_of(life) != State::Ended {
            _ = kill(life, Signal::SIGKILL);
            while self.watchdog.family.await_exit(life, PAUSE).is_none() {}
        }
        self.watchdog.family.sweep();
        let (usage, header) = (getrusage(UsageWho::RUSAGE_CHILDREN)?, self.link.slot.header());
        header.pid.store(0, Relaxed);
        header.past_cpu.store((usage.user_time() + usage.system_time()).num_nanoseconds() as u64, Relaxed);
        Ok(())
    }

    fn check_hope(&mut self, cause: Cause) -> Result<(), Error> {
        let header = self.link.slot.header();
        if header.ready.load(Relaxed) == 0 || self.link.slot.executions() > header.restarts.load(Relaxed) {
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

fn end_life(link: &Link, result: Result<(), Error>) -> ! {
    match result {
        Ok(()) | Err(Error::ShuttingDown) => link.slot.enter(Phase::Finished),
        Err(_) if link.slot.phase() == Phase::Sending => {}
        Err(error) => {
            complain(&error);
            link.slot.enter(Phase::Broken);
        }
    }
    exit(0)
}

/// Ends a worker for a `reason` that is not the target's fault. The campaign ends if others do no better.
pub fn give_up(link: &Link, reason: &str) -> ! {
    complain(&Error::runtime(reason));
    link.slot.enter(Phase::Stuck);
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
