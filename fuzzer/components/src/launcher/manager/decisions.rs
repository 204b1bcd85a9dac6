//! The manager's decisions that need no process or clock. `respawn` has those about a worker that has ended.

use super::respawn::CampaignProgress;

/// How far a campaign has got that has made so many `executions`, of which its `active` workers have each made so many.
pub(super) fn progress(executions: u64, mut active: impl Iterator<Item = u64>) -> CampaignProgress {
    match executions {
        0 => CampaignProgress::NothingRun,
        // A worker's first execution may be the one that it fails on.
        _ if active.any(|executions| executions > 1) => CampaignProgress::Fuzzing,
        _ => CampaignProgress::Idle,
    }
}

/// Whether the worker at `index` is to run, when the policy wants so many `workers`. The newest are retired first.
pub(super) fn is_wanted(index: usize, workers: usize, is_paused: bool) -> bool {
    !is_paused && index < workers
}

/// Whether every seed has been run, given for each active worker whether it has found none left.
pub(super) fn are_seeds_done(active: impl Iterator<Item = bool>) -> bool {
    active.reduce(|all, is_done| all && is_done).unwrap_or(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_campaign_is_fuzzing_once_a_worker_has_got_past_one_input() {
        use CampaignProgress::{Fuzzing, Idle, NothingRun};
        for (executions, active, expected) in
            [(0, &[0][..], NothingRun), (9, &[], Idle), (9, &[1, 0], Idle), (9, &[0, 2], Fuzzing)]
        {
            assert_eq!(progress(executions, active.iter().copied()), expected, "{active:?}");
        }
    }

    #[test]
    fn the_oldest_workers_run_unless_all_are_paused() {
        for (is_paused, expected) in [(false, [true, true, false]), (true, [false; 3])] {
            assert_eq!([0, 1, 2].map(|index| is_wanted(index, 2, is_paused)), expected);
        }
    }

    #[test]
    fn the_seeds_are_not_done_while_no_worker_is_active() {
        for (active, expected) in [(&[][..], false), (&[true, false], false), (&[true, true], true)] {
            assert_eq!(are_seeds_done(active.iter().copied()), expected, "{active:?}");
        }
    }
}
