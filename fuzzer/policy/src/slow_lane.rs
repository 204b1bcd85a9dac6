//! Decides when an execution is cut short, and what then becomes of its input.
//!
//! An input that is cut at a new place in the code gets its full time. If it then hangs at a new place or has new coverage,
//! parts of it are zeroed, in search of a quick input that reaches the same code.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use crate::zeroing::Zeroing;

/// An execution may always take this many times as long as the restart that a cut would cost.
const RESTART_FACTOR: u32 = 4;
/// The shares of the time for inputs that were cut at a new place, for others, and for the searches.
const NEW_PLACE_SHARE: f64 = 0.1;
const KNOWN_PLACE_SHARE: f64 = 0.02;
const SEARCH_SHARE: f64 = 0.05;
/// Inputs that were cut at a new place may also have this many full timeouts in advance.
const ADVANCE: u32 = 3;
/// The most inputs that wait. Past it, the oldest are dropped.
const MAX_WAITING: usize = 32;

/// Returns after how long to cut short a child that is [slow](crate::slow) past `slow_above`, unless `timeout` comes about as soon.
pub fn cut_time(slow_above: Duration, restart: Duration, timeout: Duration) -> Option<Duration> {
    let time = slow_above.max(restart.saturating_mul(RESTART_FACTOR));
    (time < timeout / 2).then_some(time)
}

/// An input that the lane wants run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Turn {
    /// It is to have its full time.
    Full(Vec<u8>),
    /// It has parts zeroed, and is to be cut short if it is still slow.
    Zeroed(Vec<u8>),
}

/// How a [`Turn`] has gone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// The input has run to its end, and had nothing new.
    Passed,
    /// It has joined the corpus.
    Kept,
    /// It has ended its process.
    Ended,
}

/// The places in the code that have been on some stack.
#[derive(Debug, Default)]
struct Places(HashSet<u64>);

impl Places {
    /// Adds the places of a `stack`, and returns whether any is new. A target may have no stack to show, and then only
    /// its first counts as new.
    fn add(&mut self, stack: impl IntoIterator<Item = u64>) -> bool {
        let known = self.0.len();
        self.0.extend(stack.into_iter().chain([0]));
        self.0.len() > known
    }
}

/// The inputs that were cut short, and wait for their turns.
#[derive(Debug, Default)]
pub struct SlowLane {
    cut_places: Places,
    hang_places: Places,
    at_new_places: VecDeque<Vec<u8>>,
    /// The latest input that was cut at a known place.
    at_known_place: Option<Vec<u8>>,
    /// The first of these searches has the turns.
    searches: VecDeque<Zeroing>,
    /// The turn that has yet to be recorded.
    turn: Option<Turn>,
    /// The time that each kind of turn has taken.
    spent_in_full: Duration,
    spent_in_searches: Duration,
}

impl SlowLane {
    fn search_from(&mut self, input: Vec<u8>) {
        if self.searches.len() < MAX_WAITING {
            self.searches.push_back(Zeroing::new(input));
        }
    }

    /// Adds an input that was cut short with these `places` on its stack.
    pub fn add_cut(&mut self, input: Vec<u8>, places: impl IntoIterator<Item = u64>) {
        if self.cut_places.add(places) {
            self.at_new_places.push_front(input);
            self.at_new_places.truncate(MAX_WAITING);
        } else {
            self.at_known_place = Some(input);
        }
    }

    /// Adds an input that has run out of time or memory, with these `places` on its stack.
    pub fn add_hang(&mut self, input: &[u8], places: impl IntoIterator<Item = u64>) {
        if self.hang_places.add(places) {
            self.search_from(input.into());
        }
    }

    fn next_zeroed(&mut self) -> Option<Vec<u8>> {
        self.searches.front_mut()?.candidate().or_else(|| {
            self.searches.pop_front();
            self.next_zeroed()
        })
    }

    /// Begins the next turn that is within its share of the time that has `elapsed`. Call [`Self::record`] after it.
    pub fn take(&mut self, elapsed: Duration, timeout: Duration) -> Option<&Turn> {
        let for_new = elapsed.mul_f64(NEW_PLACE_SHARE).saturating_add(timeout.saturating_mul(ADVANCE));
        let may_search = self.spent_in_searches <= elapsed.mul_f64(SEARCH_SHARE);
        self.turn = may_search.then(|| self.next_zeroed()).flatten().map(Turn::Zeroed).or_else(|| {
            let spent = self.spent_in_full;
            let at_new_place = self.at_new_places.pop_back_if(|_| spent <= for_new);
            at_new_place
                .or_else(|| self.at_known_place.take_if(|_| spent <= elapsed.mul_f64(KNOWN_PLACE_SHARE)))
                .map(Turn::Full)
        });
        self.turn.as_ref()
    }

    /// The turn that has begun, and is not yet recorded.
    pub fn turn(&self) -> Option<&Turn> {
        self.turn.as_ref()
    }

    /// Ends the present turn, which has had this `outcome` after this `time`.
    pub fn record(&mut self, outcome: Outcome, time: Duration) {
        match self.turn.take() {
            Some(Turn::Full(input)) => {
                self.spent_in_full = self.spent_in_full.saturating_add(time);
                if outcome == Outcome::Kept {
                    self.search_from(input);
                }
            }
            Some(Turn::Zeroed(_)) => {
                self.spent_in_searches = self.spent_in_searches.saturating_add(time);
                self.searches.iter_mut().take(1).for_each(|search| search.record(outcome == Outcome::Ended));
            }
            None => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_cut_comes_once_it_is_worth_a_restart_and_well_before_the_timeout() {
        for (slow_above, restart, expected) in
            [(10, 1, Some(10)), (100, 1, Some(100)), (10, 30, Some(120)), (500, 1, None), (10, 3000, None)]
        {
            let time = cut_time(Duration::from_millis(slow_above), Duration::from_millis(restart), SECOND);
            assert_eq!(time.map(|time| time.as_millis()), expected);
        }
    }

    #[test]
    fn an_input_at_a_new_place_goes_first_and_is_searched_if_it_is_kept_or_hangs_at_a_new_place() {
        let mut lane = SlowLane::default();
        for (input, places) in [("a", [1, 2]), ("b", [1, 2]), ("c", [2, 1]), ("dd", [3, 2])] {
            lane.add_cut(input.into(), places);
        }
        lane.add_hang(b"new", [3]);
        lane.add_hang(b"known", [3]);
        let full = |input: &str| Some(Turn::Full(input.into()));
        let zeroed = |len| Some(Turn::Zeroed(vec![0; len]));
        for (seconds, expected, outcome) in [
            (1, zeroed(3), Outcome::Ended),
            (1, full("a"), Outcome::Passed),
            (1, full("dd"), Outcome::Kept),
            (19, None, Outcome::Passed),
            (21, zeroed(2), Outcome::Ended),
            (99, None, Outcome::Passed),
            (101, full("c"), Outcome::Ended),
            (999, None, Outcome::Passed),
        ] {
            assert_eq!(lane.take(seconds * SECOND, SECOND), expected.as_ref());
            lane.record(outcome, SECOND);
        }
    }

    #[test]
    fn a_search_keeps_to_its_share_though_its_inputs_pass() {
        const STEP: Duration = Duration::from_millis(10);
        let mut lane = SlowLane::default();
        lane.add_hang(&[1; 1000], [1]);
        let turns = (0..1000).filter(|&step| {
            let has_turn = lane.take(step * STEP, SECOND).is_some();
            lane.record(Outcome::Passed, STEP);
            has_turn
        });
        assert_eq!(turns.count(), 50);
    }
}
