//! Hands optional inputs to a campaign's workers in portions, so that they take no more than a part of its time.
//!
//! What an input costs is not known beforehand: one that hits a known bug costs a restart.

/// A portion that is done in this many seconds was too small to be timed.
const QUICK: f64 = 0.08;
const FIRST_SIZE: usize = 32;
const MAX_SIZE: usize = 4096;

/// The size of the next portion, and when it is due.
#[derive(Debug, Clone, Copy)]
pub struct Portions {
    /// The part of the time that they may take.
    share: f64,
    size: usize,
    /// When the portion that is being run was handed out.
    handed_out: Option<f64>,
    due: f64,
}

impl Portions {
    /// Makes portions that take at most this `share` of the time.
    pub fn new(share: f64) -> Self {
        Self { share, size: FIRST_SIZE, handed_out: None, due: 0.0 }
    }

    /// Returns how many of the `waiting` inputs to hand out at the second `now`. Call it whenever the workers have taken
    /// all that they were given.
    pub fn next(&mut self, now: f64, waiting: usize) -> usize {
        if let Some(since) = self.handed_out.take() {
            let took = now - since;
            self.size = if took <= QUICK { 2 * self.size } else { self.size / 2 }.clamp(1, MAX_SIZE);
            self.due = since + took / self.share;
        }
        let size = if now >= self.due { self.size.min(waiting) } else { 0 };
        if size > 0 {
            self.handed_out = Some(now);
            // A portion that was not full says nothing for a larger one.
            self.size = size.max(FIRST_SIZE.min(self.size));
        }
        size
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn portions_grow_while_they_are_quick_and_a_slow_one_is_followed_by_a_long_rest() {
        let mut portions = Portions::new(0.25);
        for (now, waiting, expected) in [
            (0.0, 999, 32),
            (0.0625, 999, 0),
            (0.25, 999, 64),
            (1.25, 999, 0),
            (4.0, 999, 0),
            (4.25, 0, 0),
            (4.25, 999, 32),
        ] {
            assert_eq!(portions.next(now, waiting), expected, "at {now}");
        }
    }
}
