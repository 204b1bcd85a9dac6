//! Decides when an execution is cut short, and which of those inputs then get their full time.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

/// An execution may take this many times as long as its parent's.
const PARENT_FACTOR: u32 = 50;
/// It may take this many times as long as the restart that a cut would cost.
const RESTART_FACTOR: u32 = 4;
const MIN_CUT: Duration = Duration::from_millis(10);

/// The lane may have this share of the time for inputs that were cut at a new place, and the second for others.
const NEW_PLACE_SHARE: f64 = 0.1;
const KNOWN_PLACE_SHARE: f64 = 0.02;
/// Inputs that were cut at a new place may also have this many full timeouts in advance.
const ADVANCE: u32 = 3;
/// The most inputs that wait. Past it, the oldest are dropped.
const MAX_WAITING: usize = 32;

/// Returns after how long to cut short a child of an input that took `parent`, unless `timeout` comes about as soon.
pub fn cut_time(parent: Duration, restart: Duration, timeout: Duration) -> Option<Duration> {
    let time = parent.saturating_mul(PARENT_FACTOR).max(restart.saturating_mul(RESTART_FACTOR)).max(MIN_CUT);
    (time < timeout / 2).then_some(time)
}

/// The inputs that were cut short, and wait for their full time.
#[derive(Debug, Default)]
pub struct SlowLane {
    /// Each place in the code that has been on the stack at a cut.
    places: HashSet<u64>,
    at_new_places: VecDeque<Vec<u8>>,
    /// The latest input that was cut at a known place.
    at_known_place: Option<Vec<u8>>,
    /// The time that the lane's inputs have taken.
    pub spent: Duration,
}

impl SlowLane {
    /// Adds an input that was cut short with these `places` on its stack.
    pub fn add(&mut self, input: Vec<u8>, places: impl IntoIterator<Item = u64>) {
        let known = self.places.len();
        // A target may have no stack to show, and then its first cut counts as new.
        self.places.extend(places.into_iter().chain([0]));
        if self.places.len() > known {
            self.at_new_places.push_front(input);
            self.at_new_places.truncate(MAX_WAITING);
        } else {
            self.at_known_place = Some(input);
        }
    }

    /// Takes the next input to run in full, if the lane is within its share of the time that has `elapsed`.
    pub fn take(&mut self, elapsed: Duration, timeout: Duration) -> Option<Vec<u8>> {
        if self.spent <= elapsed.mul_f64(NEW_PLACE_SHARE).saturating_add(timeout.saturating_mul(ADVANCE))
            && let Some(input) = self.at_new_places.pop_back()
        {
            return Some(input);
        }
        self.at_known_place.take_if(|_| self.spent <= elapsed.mul_f64(KNOWN_PLACE_SHARE))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_cut_comes_long_after_the_parents_time_and_well_before_the_timeout() {
        for (parent, restart, expected) in
            [(0, 1, Some(10)), (2, 1, Some(100)), (0, 30, Some(120)), (10, 1, None), (0, 3000, None)]
        {
            let time = cut_time(Duration::from_millis(parent), Duration::from_millis(restart), SECOND);
            assert_eq!(time.map(|time| time.as_millis()), expected);
        }
    }

    #[test]
    fn an_input_at_a_new_place_goes_first_and_gets_more_of_the_time() {
        let mut lane = SlowLane::default();
        for (input, places) in [("a", [1, 2]), ("b", [1, 2]), ("c", [2, 1]), ("d", [3, 2])] {
            lane.add(input.into(), places);
        }
        lane.spent = 2 * SECOND;
        let taken = [1, 1, 99, 101, 999].map(|seconds| lane.take(seconds * SECOND, SECOND));
        assert_eq!(taken, [Some("a"), Some("d"), None, Some("c"), None].map(|input| input.map(Vec::from)));
    }
}
