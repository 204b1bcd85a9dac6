//! The coordinator's decisions that need no process or clock. Those about shares of time are in `kraken_policy::project`.

/// The exit status of a manager whose error the user must correct.
pub(super) const USAGE_STATUS: i32 = 2;

/// What the end of a manager means for its build.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
    /// It was meant to end.
    Done,
    /// It has ended in good order, as on a signal to all processes, and is started again without a word.
    Signalled,
    /// It is started again, with a warning.
    Unasked,
    /// It is left out.
    Failed { is_usage: bool },
}

/// Judges a manager that has ended with this exit `status`. An error `may_recover` while the work folder cannot be written.
pub(super) fn judge_end(status: Option<i32>, has_error: bool, is_done: bool, may_recover: bool) -> End {
    let is_usage = status == Some(USAGE_STATUS);
    match has_error {
        true if is_usage || !may_recover => End::Failed { is_usage },
        false if is_done => End::Done,
        false if status == Some(0) => End::Signalled,
        _ => End::Unasked,
    }
}

/// The most cores that a build has a use for, once its annealer has chosen so many `workers` on so many `cores`. One that has
/// chosen fewer keeps room to try twice as many.
pub(super) fn next_ceiling(ceiling: usize, workers: usize, cores: usize) -> usize {
    if workers < cores { 2 * workers } else { ceiling.saturating_mul(2) }
}

/// The `nth` of so many nearly equal `parts` of `total`.
pub(super) fn part_of(total: u64, parts: u64, nth: u64) -> u64 {
    total / parts + u64::from(nth < total % parts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_build_is_left_out_only_for_an_error_that_will_not_pass() {
        for (status, has_error, is_done, may_recover, expected) in [
            (Some(0), false, true, false, End::Done),
            (None, false, true, false, End::Done),
            (Some(0), false, false, false, End::Signalled),
            (None, false, false, false, End::Unasked),
            (Some(1), true, true, false, End::Failed { is_usage: false }),
            (Some(1), true, false, true, End::Unasked),
            (Some(2), true, false, true, End::Failed { is_usage: true }),
        ] {
            assert_eq!(
                judge_end(status, has_error, is_done, may_recover),
                expected,
                "{status:?} {has_error}"
            );
        }
    }

    #[test]
    fn a_ceiling_follows_an_annealer_down_and_doubles_while_it_binds() {
        for (ceiling, workers, cores, expected) in
            [(usize::MAX, 2, 8, 4), (4, 4, 4, 8), (usize::MAX, 8, 8, usize::MAX)]
        {
            assert_eq!(next_ceiling(ceiling, workers, cores), expected);
        }
    }

    #[test]
    fn no_execution_is_lost_between_the_builds() {
        assert_eq!([0, 1, 2].map(|nth| part_of(11, 3, nth)), [4, 4, 3]);
    }
}
