//! Searches for a quick input that goes the way of a slow one.
//!
//! An input that is cut short leaves no coverage, and may be the only one to have passed some check. What makes it slow
//! is nearly always a large number. So the search zeroes parts of it, from halves down to bytes, and keeps each change
//! after which it is still slow. That removes the causes one by one, and the input without the last of them is quick.

use std::collections::VecDeque;
use std::ops::Range;

/// A search ends after this many runs, or after the second number of slow ones, each of which costs a restart.
const MAX_RUNS: u32 = 512;
const MAX_SLOW_RUNS: u32 = 48;

/// See the [module](self).
#[derive(Debug)]
pub struct Zeroing {
    /// The slow input, with the parts zeroed that it can do without.
    input: Vec<u8>,
    /// The parts that are left to try. The first is that of the present candidate.
    parts: VecDeque<Range<usize>>,
    runs: u32,
    slow_runs: u32,
}

impl Zeroing {
    /// Starts from the slow `input`.
    pub fn new(input: Vec<u8>) -> Self {
        Self { parts: std::iter::once(0..input.len()).collect(), input, runs: 0, slow_runs: 0 }
    }

    /// Returns the input to run next, unless the search has ended. Call [`Self::record`] once that has run.
    pub fn candidate(&mut self) -> Option<Vec<u8>> {
        (self.runs < MAX_RUNS && self.slow_runs < MAX_SLOW_RUNS).then_some(())?;
        while self.input[self.parts.front()?.clone()].iter().all(|&byte| byte == 0) {
            self.parts.pop_front();
        }
        let mut candidate = self.input.clone();
        candidate[self.parts.front()?.clone()].fill(0);
        Some(candidate)
    }

    /// Takes in whether the candidate `is_slow` too.
    pub fn record(&mut self, is_slow: bool) {
        let Some(part) = self.parts.pop_front() else { return };
        self.runs += 1;
        if is_slow {
            self.slow_runs += 1;
            self.input[part].fill(0);
        } else if part.len() > 1 {
            let middle = part.start.midpoint(part.end);
            self.parts.extend([part.start..middle, middle..part.end]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quick_input_with_the_same_header_is_found_whatever_the_number_of_causes() {
        for (len, causes) in [(40, &[9][..]), (40, &[3, 21, 39]), (60_000, &[5, 17_001])] {
            let mut slow = vec![0x55; len];
            (slow[1], slow[20]) = (b'M', b'v');
            let has_header = |input: &[u8]| input[1] == b'M' && input[20] == b'v';
            let (mut search, mut is_found) = (Zeroing::new(slow), false);
            while let Some(input) = search.candidate() {
                let is_slow = has_header(&input) && causes.iter().any(|&at| input[at] != 0);
                is_found |= has_header(&input) && !is_slow;
                search.record(is_slow);
            }
            assert!(is_found, "{len} {causes:?}");
        }
    }

    #[test]
    fn a_search_ends_if_every_byte_matters_or_none() {
        for (input, is_slow, expected) in
            [(vec![1; 9999], false, MAX_RUNS), (vec![1; 9], true, 1), (vec![], true, 0)]
        {
            let mut search = Zeroing::new(input);
            while search.candidate().is_some() {
                search.record(is_slow);
            }
            assert_eq!(search.runs, expected);
        }
    }
}
