//! Decides how many of one target's inputs are tried on another.

use std::ops::Range;

/// So many inputs are tried before any has been kept.
const FIRST_TRIES: f64 = 64.0;
/// Each input that is kept pays for this many more tries.
const TRIES_PER_KEPT: f64 = 100.0;

/// The inputs that go from one target, the source, to another. The source numbers its inputs from 0.
#[derive(Debug, Clone, Default)]
pub struct Exchange {
    tried: usize,
    kept: usize,
    /// The number of inputs that the source had at the last call.
    known: usize,
    /// The numbers of those that have not been tried.
    untried: Vec<Range<usize>>,
}

impl Exchange {
    /// Records that an input from the source was new to the other target.
    pub fn count_kept(&mut self) {
        self.kept += 1;
    }

    /// Picks at most `most` untried inputs from those that the source still has, the newest first.
    ///
    /// The allowance also grows with the logarithm of the source's count. So a pair that has stopped paying is tried again
    /// as the source moves on, at a falling rate.
    pub fn pick(&mut self, available: Range<usize>, most: usize) -> Vec<usize> {
        let probes = FIRST_TRIES * (1.0 + available.end as f64 / FIRST_TRIES).log2().max(1.0).floor();
        let allowed =
            ((probes + TRIES_PER_KEPT * self.kept as f64) as usize).saturating_sub(self.tried).min(most);
        if allowed > 0 && available.end > self.known {
            self.untried.push(std::mem::replace(&mut self.known, available.end)..available.end);
        }
        let mut picked = Vec::new();
        while picked.len() < allowed
            && let Some(newest) = self.untried.last_mut()
        {
            match newest.next_back().filter(|number| available.contains(number)) {
                Some(number) => picked.push(number),
                None => _ = self.untried.pop(),
            }
        }
        self.tried += picked.len();
        picked
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_input_is_tried_once_with_the_newest_first() {
        let mut exchange = Exchange::default();
        for (available, most, expected) in
            [(0..4, 2, &[3, 2][..]), (0..6, 3, &[5, 4, 1]), (1..7, 9, &[6]), (1..7, 9, &[])]
        {
            assert_eq!(exchange.pick(available, most), expected);
        }
    }

    #[test]
    fn tries_go_on_only_while_inputs_are_kept_or_the_source_has_doubled() {
        let mut exchange = Exchange::default();
        for (inputs, kept, expected) in
            [(1000, 0, 256), (1500, 0, 0), (2000, 0, 64), (2000, 3, 300), (2000, 0, 0)]
        {
            (0..kept).for_each(|_| exchange.count_kept());
            assert_eq!(exchange.pick(0..inputs, usize::MAX).len(), expected, "{inputs}, {kept}");
        }
    }
}
