//! Decides whether a program goes on being rewound after each input, in the place of a fork for each.
//!
//! A *check* runs one input in a rewound process and in forked ones, and compares the results.

use std::time::Duration;

/// A process that cannot be rewound costs about as much as this many that can have saved.
const COST_OF_REPLACEMENT: i32 = 4;
/// The balance at which rewinding ends, and the highest. A run of inputs with an obstacle must not end it for all others.
const BALANCES: [i32; 2] = [-64, 4096];
/// The fewest and the most inputs between two checks.
const CHECK_INTERVALS: [u32; 2] = [8, 8192];
/// A check that goes against rewinding adds the first to a count, any other takes 1 off, and the second ends rewinding.
const MISMATCH_WEIGHTS: [u32; 2] = [4, 10];
const SLOWNESS_WEIGHTS: [u32; 2] = [1, 5];
/// A rewound input counts as slower if it takes this many times as long as a forked one.
const SLOWER: f64 = 1.2;

/// Why a program is no longer rewound.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// Too many of its inputs do what cannot be undone.
    Obstructed,
    /// It behaves otherwise than when it is forked.
    Differs,
    /// Forks are faster.
    Slower,
}

/// What a check has shown.
#[derive(Debug, Clone, Copy)]
pub enum Check {
    /// The results are the same, and have taken these times.
    Same {
        /// The time in the rewound process.
        rewound: Duration,
        /// The time in a forked one.
        forked: Duration,
    },
    /// The rewound process has given a result that the forked ones agree is wrong.
    Different,
    /// The forked ones differ from each other.
    Flaky,
}

/// What is known of one worker's rewinding. It is plain numbers, all 0 at first, so that it can lie in shared memory.
#[derive(Debug, Clone, Copy, Default)]
#[repr(C)]
pub struct Rewinding {
    balance: i32,
    since_check: u32,
    check_interval: u32,
    mismatches: u32,
    slowness: u32,
}

/// Counts one check, which may be `is_against` rewinding. Returns whether `count` has reached its limit.
fn weigh(count: &mut u32, is_against: bool, [weight, limit]: [u32; 2]) -> bool {
    *count = if is_against { count.saturating_add(weight) } else { count.saturating_sub(1) };
    *count >= limit
}

impl Rewinding {
    /// Counts an input, after which its process `was_rewound` or had to be replaced.
    pub fn on_input(&mut self, was_rewound: bool) -> Option<Verdict> {
        let gain = if was_rewound { 1 } else { -COST_OF_REPLACEMENT };
        self.balance = self.balance.saturating_add(gain).min(BALANCES[1]);
        self.since_check = self.since_check.saturating_add(1);
        (self.balance <= BALANCES[0]).then_some(Verdict::Obstructed)
    }

    /// Whether the last input should be checked.
    pub fn is_check_due(&self) -> bool {
        self.since_check >= self.check_interval.max(CHECK_INTERVALS[0])
    }

    /// Counts a `check`. Checks get rarer for as long as none goes against rewinding.
    pub fn on_check(&mut self, check: Check) -> Option<Verdict> {
        let differs = matches!(check, Check::Different);
        let is_slower = matches!(check, Check::Same { rewound, forked } if rewound > forked.mul_f64(SLOWER));
        let interval = if differs || is_slower { 0 } else { self.since_check.saturating_mul(2) };
        (self.since_check, self.check_interval) = (0, interval.min(CHECK_INTERVALS[1]));
        match check {
            Check::Flaky => None,
            _ if weigh(&mut self.mismatches, differs, MISMATCH_WEIGHTS) => Some(Verdict::Differs),
            _ => weigh(&mut self.slowness, is_slower, SLOWNESS_WEIGHTS).then_some(Verdict::Slower),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn obstacles_end_rewinding_only_if_they_are_the_rule() {
        let stretch = |was_rewound, len| std::iter::repeat_n(was_rewound, len);
        let one_in = |period: usize| Vec::from_iter((0..10_000).map(|nth| nth % period != 0));
        for (inputs, expected) in [
            (one_in(1), Some(15)),
            (one_in(3), Some(90)),
            (one_in(10), None),
            (stretch(true, 5000).chain(stretch(false, 500)).collect(), None),
            (stretch(true, 5000).chain(stretch(false, 2000)).collect(), Some(6039)),
        ] {
            let mut rewinding = Rewinding::default();
            assert_eq!(inputs.iter().position(|&input| rewinding.on_input(input).is_some()), expected);
        }
    }

    #[test]
    fn one_bad_check_proves_nothing_and_several_do() {
        let same = |rewound| Check::Same {
            rewound: Duration::from_micros(rewound),
            forked: Duration::from_micros(100),
        };
        for (checks, expected) in [
            ("dqqqqdqqqqd", None),
            ("ddd", Some(Verdict::Differs)),
            ("dfdfd", Some(Verdict::Differs)),
            ("ffffff", None),
            ("sqsqsqsqsq", None),
            ("sssss", Some(Verdict::Slower)),
        ] {
            let mut rewinding = Rewinding::default();
            let verdict = checks.chars().find_map(|letter| {
                rewinding.on_check(match letter {
                    'd' => Check::Different,
                    'f' => Check::Flaky,
                    's' => same(200),
                    _ => same(30),
                })
            });
            assert_eq!(verdict, expected, "{checks}");
        }
    }

    #[test]
    fn checks_get_rarer_and_never_end() {
        let mut rewinding = Rewinding::default();
        let is_checked = |_: &u32| {
            rewinding.on_input(true);
            rewinding.is_check_due().then(|| rewinding.on_check(Check::Flaky)).is_some()
        };
        let checked = Vec::from_iter((1..=30_000).filter(is_checked));
        assert_eq!(checked[..4], [8, 24, 56, 120]);
        assert_eq!(checked[checked.len() - 1] - checked[checked.len() - 2], 8192);
    }
}
