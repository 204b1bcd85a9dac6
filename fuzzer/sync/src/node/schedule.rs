//! Decides when a node syncs, and when it tries again. These functions read no clock and do no I/O.

use std::ops::Range;
use std::time::Duration;

use crate::store::StoreError;

/// How long the start waits for the store's first answer.
pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long the start waits for the store's corpus.
pub(super) const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(5);
/// How long the end keeps trying while no batch gets through.
pub(super) const FINAL_PUSH_TIMEOUT: Duration = Duration::from_secs(20);
/// The first pause between those tries. It doubles after each one.
pub(super) const FINAL_PUSH_PAUSE: Duration = Duration::from_millis(250);
/// A pause is multiplied by a random number in this range. Staying below 1 leaves time to send, fetch and run a new
/// input within two intervals.
pub(super) const JITTER: Range<f64> = 0.75..0.95;
/// The pause after a failure is multiplied by a random number in this range.
pub(super) const BACKOFF_JITTER: Range<f64> = 0.5..1.0;
/// An outage stretches the pause to this many intervals, but not past [`MAX_BACKOFF`].
const MAX_BACKOFF_INTERVALS: u32 = 8;
const MAX_BACKOFF: Duration = Duration::from_secs(300);

/// Returns the pause between two rounds. A young campaign finds many inputs and a small fleet costs few requests, so
/// they sync sooner than `interval` asks.
pub(super) fn pause(interval: Duration, age: Duration, peers: u64) -> Duration {
    (age / 4).max(Duration::from_millis(1000 + 500 * peers)).min(interval)
}

/// Returns the wait after a round that `took` so long. However slow the store is, half a pause is left for fetching.
pub(super) fn wait_after_round(pause: Duration, took: Duration) -> Duration {
    pause.saturating_sub(took).max(pause / 2)
}

/// Returns the wait after a failure that follows `earlier_failures` others in a row.
pub(super) fn backoff(pause: Duration, interval: Duration, earlier_failures: u32) -> Duration {
    let longest = (MAX_BACKOFF_INTERVALS * interval).min(MAX_BACKOFF).max(interval);
    pause.saturating_mul(1 << earlier_failures.min(16)).min(longest)
}

/// What a node does next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Step {
    /// It runs a round.
    Round,
    /// It reads some of the batches that a round has queued.
    Fetch,
    /// It sends a new finding without waiting for the next round.
    EarlyPush,
    /// It has nothing to do.
    Wait,
}

/// The facts on which the next [`Step`] depends.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct NodeState {
    pub is_round_due: bool,
    pub can_fetch: bool,
    pub has_new_finding: bool,
    pub is_backing_off: bool,
    /// The time since the last early push, if there has been one.
    pub since_early_push: Option<Duration>,
}

/// Chooses the next step. There is at most one early push in an `interval`.
pub(super) fn next_step(state: NodeState, interval: Duration) -> Step {
    let may_push_early = !state.is_backing_off && state.since_early_push.is_none_or(|time| time >= interval);
    if state.is_round_due {
        Step::Round
    } else if state.can_fetch {
        Step::Fetch
    } else if state.has_new_finding && may_push_early {
        Step::EarlyPush
    } else {
        Step::Wait
    }
}

/// What a node that is ending does after a push has failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum FinalRetry {
    /// It tries again at once, with a new deadline.
    ExtendDeadline,
    /// It tries again after a pause.
    AfterPause,
    /// It reports what was not sent.
    GiveUp,
}

/// Decides how to go on after `error`, given whether that try sent a batch and whether there is time for a pause.
pub(super) fn final_retry(error: &StoreError, has_sent_batch: bool, has_time: bool) -> FinalRetry {
    match error {
        StoreError::Unavailable(_) if has_sent_batch => FinalRetry::ExtendDeadline,
        StoreError::Unavailable(_) | StoreError::Missing if has_time => FinalRetry::AfterPause,
        _ => FinalRetry::GiveUp,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    #[test]
    fn the_pause_grows_with_age_and_peers_up_to_the_interval() {
        for (age, peers, expected) in [(0, 0, 1), (40, 2, 10), (0, 64, 33), (9999, 0, 60)] {
            assert_eq!(pause(seconds(60), seconds(age), peers), seconds(expected), "{age} {peers}");
        }
    }

    #[test]
    fn a_slow_round_leaves_half_a_pause() {
        for (took, expected) in [(0, 60), (10, 50), (45, 30), (500, 30)] {
            assert_eq!(wait_after_round(seconds(60), seconds(took)), seconds(expected), "{took}");
        }
    }

    #[test]
    fn the_backoff_doubles_up_to_eight_intervals_or_five_minutes() {
        for (interval, failures, expected) in
            [(10, 0, 2), (10, 3, 16), (10, 9, 80), (60, 9, 300), (3600, 20, 3600), (10, u32::MAX, 80)]
        {
            assert_eq!(
                backoff(seconds(2), seconds(interval), failures),
                seconds(expected),
                "{interval} {failures}"
            );
        }
    }

    #[test]
    fn a_round_goes_before_a_fetch_and_that_before_an_early_push() {
        let finding = NodeState { has_new_finding: true, ..NodeState::default() };
        for (state, expected) in [
            (NodeState::default(), Step::Wait),
            (NodeState { is_round_due: true, can_fetch: true, ..finding }, Step::Round),
            (NodeState { can_fetch: true, ..finding }, Step::Fetch),
            (finding, Step::EarlyPush),
            (NodeState { is_backing_off: true, ..finding }, Step::Wait),
            (NodeState { since_early_push: Some(seconds(59)), ..finding }, Step::Wait),
            (NodeState { since_early_push: Some(seconds(60)), ..finding }, Step::EarlyPush),
        ] {
            assert_eq!(next_step(state, seconds(60)), expected, "{state:?}");
        }
    }

    #[test]
    fn the_last_push_is_retried_while_it_makes_progress_or_has_time() {
        let down = StoreError::Unavailable(String::new());
        for (error, has_sent_batch, has_time, expected) in [
            (&down, true, false, FinalRetry::ExtendDeadline),
            (&down, false, true, FinalRetry::AfterPause),
            (&down, false, false, FinalRetry::GiveUp),
            (&StoreError::Missing, false, true, FinalRetry::AfterPause),
            (&StoreError::Refused(String::new()), true, true, FinalRetry::GiveUp),
        ] {
            assert_eq!(final_retry(error, has_sent_batch, has_time), expected, "{error:?}");
        }
    }
}
