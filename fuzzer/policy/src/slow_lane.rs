//! Decides when an execution is cut short, and what then becomes of its input.
//!
//! An input that is cut at a new place in the code gets its full time, in case it hangs. Then parts of it are
//! zeroed, in search of a quick input that reaches the same code.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use crate::zeroing::Zeroing;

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

/// An input that the lane wants run.
#[derive(Debug, PartialEq, Eq)]
pub enum Turn {
    /// It is to have its full time.
    Full(Vec<u8>),
    /// It has parts zeroed, and is to be cut short if it is still slow.
    Zeroed(Vec<u8>),
}

/// The inputs that were cut short, and wait for their turns.
#[derive(Debug, Default)]
pub struct SlowLane {
    /// Each place in the code that has been on the stack at a cut.
    places: HashSet<u64>,
    at_new_places: VecDeque<Vec<u8>>,
    /// The latest input that was cut at a known place.
    at_known_place: Option<Vec<u8>>,
    /// The first of these searches has the turns.
    searches: VecDeque<Zeroing>,
    /// The time that the lane's inputs have taken.
    pub spent: Duration,
}

impl SlowLane {
    /// Returns whether any of the `places` on the stack of a slow `input` is new. If so, a search starts from the input.
    fn search_if_new(&mut self, input: &[u8], places: impl IntoIterator<Item = u64>) -> bool {
        let known = self.places.len();
        // A target may have no stack to show, and then its first cut counts as new.
        self.places.extend(places.into_iter().chain([0]));
        let is_new = self.places.len() > known;
        if is_new && self.searches.len() < MAX_WAITING {
            self.searches.push_back(Zeroing::new(input.into()));
        }
        is_new
    }

    /// Adds an input that was cut short with these `places` on its stack.
    pub fn add_cut(&mut self, input: Vec<u8>, places: impl IntoIterator<Item = u64>) {
        if self.search_if_new(&input, places) {
            self.at_new_places.push_front(input);
            self.at_new_places.truncate(MAX_WAITING);
        } else {
            self.at_known_place = Some(input);
        }
    }

    /// Adds an input that has run out of time or memory without being cut first, as a seed may.
    pub fn add_hang(&mut self, input: &[u8], places: impl IntoIterator<Item = u64>) {
        self.search_if_new(input, places);
    }

    /// Takes the next turn, if the lane is within its share of the time that has `elapsed`.
    pub fn take(&mut self, elapsed: Duration, timeout: Duration) -> Option<Turn> {
        if self.spent <= elapsed.mul_f64(NEW_PLACE_SHARE).saturating_add(timeout.saturating_mul(ADVANCE)) {
            // Each input has its full time and then its search, before the next input's turn comes.
            if self.at_new_places.len() >= self.searches.len()
                && let Some(input) = self.at_new_places.pop_back()
            {
                return Some(Turn::Full(input));
            }
            if let Some(search) = self.searches.front_mut() {
                return search.candidate().map(Turn::Zeroed).or_else(|| {
                    self.searches.pop_front();
                    self.take(elapsed, timeout)
                });
            }
        }
        self.at_known_place.take_if(|_| self.spent <= elapsed.mul_f64(KNOWN_PLACE_SHARE)).map(Turn::Full)
    }

    /// Takes in whether the input of the last [`Turn::Zeroed`] has ended its process too.
    pub fn record_zeroed(&mut self, is_slow: bool) {
        self.searches.front_mut().into_iter().for_each(|search| search.record(is_slow));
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
            lane.add_cut(input.into(), places);
        }
        lane.add_hang(b"known", [3]);
        lane.spent = 2 * SECOND;
        let full = |input: &str| Some(Turn::Full(input.into()));
        let zeroed = || Some(Turn::Zeroed(vec![0]));
        for (seconds, expected) in [
            (1, full("a")),
            (1, zeroed()),
            (1, full("d")),
            (1, zeroed()),
            (99, None),
            (101, full("c")),
            (999, None),
        ] {
            assert_eq!(lane.take(seconds * SECOND, SECOND), expected);
            if expected == zeroed() {
                lane.record_zeroed(false);
            }
        }
    }
}
