//! Decides what the report advises the user to do next.

/// A campaign is taken to have flattened once it has found no edge in this share of its time.
const QUIET_SHARE: f64 = 0.1;

/// The advice.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum NextStep {
    /// Fix the first finding.
    Fix,
    /// Let the campaign go on.
    FuzzLonger,
    /// Open the first blocker.
    Unblock,
    /// Write a harness for the first function that none calls.
    AddHarness,
    /// Build with another sanitizer.
    AddSanitizer,
}

/// What the advice depends on.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Situation {
    pub has_open_finding: bool,
    /// The share of the campaign's time that has passed since its last new edge.
    pub quiet_share: f64,
    /// The blocks behind the first blocker, unless that is a minor one.
    pub blocked: usize,
    /// The blocks behind the first function that no harness calls.
    pub uncalled: usize,
}

impl Situation {
    pub(super) fn next_step(self) -> NextStep {
        match self {
            Self { has_open_finding: true, .. } => NextStep::Fix,
            Self { quiet_share, .. } if quiet_share < QUIET_SHARE => NextStep::FuzzLonger,
            Self { blocked: 0, uncalled: 0, .. } => NextStep::AddSanitizer,
            Self { blocked, uncalled, .. } if blocked >= uncalled => NextStep::Unblock,
            _ => NextStep::AddHarness,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bug_comes_first_and_then_whatever_brings_the_most_code() {
        for (has_open_finding, quiet_share, blocked, uncalled, expected) in [
            (true, 0.0, 9, 9, NextStep::Fix),
            (false, 0.01, 9, 9, NextStep::FuzzLonger),
            (false, 0.5, 9, 3, NextStep::Unblock),
            (false, 0.5, 3, 9, NextStep::AddHarness),
            (false, 0.5, 0, 0, NextStep::AddSanitizer),
        ] {
            assert_eq!(Situation { has_open_finding, quiet_share, blocked, uncalled }.next_step(), expected);
        }
    }
}
