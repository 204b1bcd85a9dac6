//! Records a worker's failures from outside its process, and restarts it.
//!
//! The supervisor holds a whole fuzzer that never runs the target. It keeps that up to date from the
//! broadcast and forks it for each life of the worker, so a restart serialises nothing and costs little
//! more than the fork.

use std::io::{self, Write};
use std::sync::atomic::Ordering::Relaxed;

use libafl::Error;
use libafl::inputs::Input;
use libafl_bolts::HasLen;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::sys::time::TimeValLike;
use nix::unistd::{ForkResult, Pid, fork, getpid, getppid};

use super::messages::Failure;
use super::output::Output;
use super::slot::{Order, Phase, bump};
use super::watchdog::{Supervision, watch};
use super::{EventState, Link, WorkerEvents};

/// The supervisor's exit status when its output says why the campaign cannot go on.
pub(super) const FATAL: i32 = 3;
/// Its exit status when the worker's channel cannot be used any more, and it wants replacing.
const CHANNEL_LOST: i32 = 4;
/// A worker gives up if its first executions, this many after the seeds, all fail.
const HOPELESS: u64 = 200;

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
    let mut lives = || {
        let output = Output::of_this_process()?;
        // SAFETY: the default action is no handler. Were the signal ignored, no status could be collected.
        unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }.map_err(io::Error::from)?;
        let mut failures_in_a_row = 0;
        while link.slot.order() != Order::Stop {
            catch_up(&mut fuzzer, &mut events)?;
            let Some(child) = start_life(&link)? else {
                drop(output);
                end_life(&link, fuzz(&mut fuzzer, &mut events));
            };
            let (cause, stopped_at) = watch(child, &link.slot, &output, supervision)?;
            account_for_life(&link)?;
            match link.slot.phase() {
                Phase::Finished if stopped_at.is_none() => break,
                Phase::Broken => return Ok(FATAL),
                Phase::Sending => return Ok(CHANNEL_LOST),
                Phase::Starting => {
                    return Err(Error::runtime(format!(
                        "the target ended in LLVMFuzzerInitialize ({cause})"
                    )));
                }
                Phase::Executing | Phase::Checking | Phase::Between | Phase::Finished => {}
            }
            let input = stopped_at.unwrap_or_else(|| link.slot.input());
            if events.report_failure(&Failure { cause, input, output: output.tail() }).is_err() {
                link.slot.enter(Phase::Executing);
                return Ok(CHANNEL_LOST);
            }
            let header = link.slot.header();
            bump(&header.restarts, 1);
            failures_in_a_row += u64::from(header.ready.load(Relaxed) != 0);
            if failures_in_a_row >= HOPELESS && header.executions.load(Relaxed) == link.restarts() {
                return Err(Error::runtime(format!("the target fails on every input ({cause})")));
            }
            output.clear()?;
            events.await_verdicts();
            if !supervision.restarts {
                link.slot.await_stop();
            }
        }
        Ok(0)
    };
    let status = lives().unwrap_or_else(|error: Error| {
        complain(&error);
        FATAL
    });
    link.commons.ring();
    exit(status)
}

/// Forks. Returns the child in the supervisor, and `None` in the child.
fn start_life(link: &Link) -> io::Result<Option<Pid>> {
    let (supervisor, child_signal) = (getpid(), SigSet::from(Signal::SIGCHLD));
    link.slot.enter(Phase::Starting);
    child_signal.thread_block()?;
    // SAFETY: the supervisor has one thread, so the child finds no lock held.
    if let ForkResult::Parent { child } = unsafe { fork() }? {
        link.slot.header().pid.store(child.as_raw() as u32, Relaxed);
        return Ok(Some(child));
    }
    child_signal.thread_unblock()?;
    set_pdeathsig(Signal::SIGKILL)?;
    if getppid() != supervisor {
        exit(0);
    }
    Ok(None)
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

/// Ends a worker's life, and the campaign, for a `reason` that is not the target's fault.
pub fn give_up(link: &Link, reason: &str) -> ! {
    end_life(link, Err(Error::runtime(reason)))
}

fn account_for_life(link: &Link) -> io::Result<()> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    link.slot.header().pid.store(0, Relaxed);
    link.slot
        .header()
        .past_cpu
        .store((usage.user_time() + usage.system_time()).num_nanoseconds() as u64, Relaxed);
    Ok(())
}

fn complain(error: &Error) {
    _ = match error {
        Error::Runtime(message, _) => writeln!(io::stderr(), "\n{message}"),
        _ => writeln!(io::stderr(), "\n{error}"),
    };
}

/// Ends the process without the target's exit handlers, which could crash, hang or report leaks.
fn exit(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}
