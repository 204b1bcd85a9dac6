//! What a supervisor does when its fuzz process has ended, and how long it lets each phase take.

use std::time::Duration;

use crate::launcher::failure::Cause;
use crate::launcher::shm::worker::Phase;

/// The supervisor's exit status when its output says why the campaign cannot go on.
pub(crate) const FATAL: i32 = 3;
/// Its exit status when it wants to be replaced, mostly since the worker's shared memory is no longer usable.
pub(crate) const REPLACE_ME: i32 = 4;
/// Its exit status when its output says why this worker could not go on, though another might.
pub(crate) const FAILED_START: i32 = 5;
/// Its exit status when it cannot restore its scratch area, so that fuzz processes must be started by `exec`.
pub(crate) const NEEDS_EXEC: i32 = 6;

/// The time that a target gets to initialise itself.
const START_TIMEOUT: Duration = Duration::from_secs(300);
/// The time for a check after an execution, beside running the input once more.
const CHECK_TIMEOUT: Duration = Duration::from_secs(30);
/// The least time for the work between two executions, which can hang on a lock or a heap that the target has left.
const BETWEEN_TIMEOUT: Duration = Duration::from_secs(1);

/// Returns how long a fuzz process may stay in `phase` without progress, if an execution may take `timeout`.
pub(super) fn time_limit(phase: Phase, timeout: Duration) -> Duration {
    match phase {
        Phase::Starting => START_TIMEOUT,
        Phase::Executing => timeout,
        Phase::Checking => timeout.saturating_mul(2).saturating_add(CHECK_TIMEOUT),
        Phase::Waiting => Duration::MAX,
        _ => timeout.max(BETWEEN_TIMEOUT),
    }
}

/// What the supervisor knows of a fuzz process that has ended.
#[derive(Debug, Clone, Copy)]
pub(super) struct EndedProcess {
    pub cause: Cause,
    /// Whether the supervisor ended it, for passing a limit.
    pub was_killed: bool,
    pub phase: Phase,
    /// Whether the target has written over the worker's counters.
    pub is_overwritten: bool,
    /// Whether the supervisor had asked it to end, so that a fresh one can be forked.
    pub needs_restart: bool,
}

/// What a supervisor does after a fuzz process has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum NextStep {
    /// Exit with this status.
    Exit(i32),
    /// Say that the target ended while it was initialised, and exit with this status.
    ExitAfterFailedStart(i32),
    /// Exit, and let the manager report the failure, since the channel to it is unusable.
    LeaveFailureToManager,
    /// Fork again. Nothing has failed.
    Restart,
    /// Report that the latest input has failed.
    ReportFailure,
    /// Report that the target has written over the counters, and exit.
    ReportWildWrite,
}

pub(super) fn next_step(process: EndedProcess) -> NextStep {
    let EndedProcess { cause, was_killed, phase, is_overwritten, needs_restart } = process;
    match phase {
        Phase::FatalError => NextStep::Exit(FATAL),
        Phase::GaveUp => NextStep::Exit(FAILED_START),
        // The fuzz process exits in this way when its channel is full.
        Phase::Sending if !was_killed && cause == Cause::Exit(0) => NextStep::Exit(REPLACE_ME),
        Phase::Sending => NextStep::LeaveFailureToManager,
        Phase::Starting if cause.may_be_external() => NextStep::ExitAfterFailedStart(REPLACE_ME),
        Phase::Starting => NextStep::ExitAfterFailedStart(FAILED_START),
        _ if is_overwritten => NextStep::ReportWildWrite,
        Phase::Finished if !was_killed && needs_restart => NextStep::Restart,
        Phase::Finished if !was_killed => NextStep::Exit(0),
        _ => NextStep::ReportFailure,
    }
}

/// Returns whether to give up on a target whose executions have all failed: `failures` of them within `time`.
pub(super) fn is_always_failing(failures: u64, time: Duration) -> bool {
    const ENOUGH: u64 = 200;
    const ENOUGH_IF_SLOW: u64 = 10;
    const SLOW: Duration = Duration::from_secs(5);
    failures >= ENOUGH || failures >= ENOUGH_IF_SLOW && time >= SLOW
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_step_follows_from_how_and_when_the_process_ended() {
        let ended = |cause, phase| EndedProcess {
            cause,
            phase,
            was_killed: false,
            is_overwritten: false,
            needs_restart: false,
        };
        let killed = |phase| EndedProcess { was_killed: true, ..ended(Cause::Timeout, phase) };
        let crash = Cause::Signal(libc::SIGSEGV);
        let finished = ended(Cause::Exit(0), Phase::Finished);
        let table = [
            (ended(crash, Phase::Executing), NextStep::ReportFailure),
            (ended(Cause::Exit(0), Phase::Executing), NextStep::ReportFailure),
            (ended(Cause::Exit(1), Phase::Checking), NextStep::ReportFailure),
            (ended(crash, Phase::Between), NextStep::ReportFailure),
            (killed(Phase::Executing), NextStep::ReportFailure),
            (killed(Phase::Finished), NextStep::ReportFailure),
            (finished, NextStep::Exit(0)),
            (EndedProcess { needs_restart: true, ..finished }, NextStep::Restart),
            (EndedProcess { is_overwritten: true, ..finished }, NextStep::ReportWildWrite),
            (EndedProcess { is_overwritten: true, ..killed(Phase::Executing) }, NextStep::ReportWildWrite),
            (ended(Cause::Exit(0), Phase::FatalError), NextStep::Exit(FATAL)),
            (ended(Cause::Exit(0), Phase::GaveUp), NextStep::Exit(FAILED_START)),
            (ended(Cause::Exit(0), Phase::Sending), NextStep::Exit(REPLACE_ME)),
            (ended(crash, Phase::Sending), NextStep::LeaveFailureToManager),
            (killed(Phase::Sending), NextStep::LeaveFailureToManager),
            (ended(crash, Phase::Starting), NextStep::ExitAfterFailedStart(FAILED_START)),
            (killed(Phase::Starting), NextStep::ExitAfterFailedStart(FAILED_START)),
            (
                ended(Cause::Signal(libc::SIGKILL), Phase::Starting),
                NextStep::ExitAfterFailedStart(REPLACE_ME),
            ),
        ];
        for (process, expected) in table {
            assert_eq!(next_step(process), expected, "{process:?}");
        }
    }

    #[test]
    fn only_an_execution_is_held_to_a_short_timeout() {
        let table = [
            (Phase::Executing, 50),
            (Phase::Between, 1_000),
            (Phase::Sending, 1_000),
            (Phase::Checking, 30_100),
            (Phase::Starting, 300_000),
        ];
        for (phase, millis) in table {
            assert_eq!(time_limit(phase, Duration::from_millis(50)).as_millis(), millis, "{phase:?}");
        }
        assert_eq!(time_limit(Phase::Waiting, Duration::ZERO), Duration::MAX);
        assert_eq!(time_limit(Phase::Checking, Duration::MAX), Duration::MAX);
    }

    #[test]
    fn a_slow_target_is_given_up_after_fewer_failures() {
        let table = [(199, 1, false), (200, 1, true), (9, 60, false), (10, 4, false), (10, 5, true)];
        for (failures, seconds, expected) in table {
            assert_eq!(
                is_always_failing(failures, Duration::from_secs(seconds)),
                expected,
                "{failures} in {seconds} s"
            );
        }
    }
}
