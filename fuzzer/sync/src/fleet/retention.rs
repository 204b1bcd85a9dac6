//! Decides what a compaction keeps. These functions read no clock and do no I/O.

use std::collections::BTreeSet;

use crate::format::runs::Run;

/// Returns the age in seconds below which a compaction leaves a batch alone, because a running node may not have
/// read it yet. `age` gives the age of a run's latest heartbeat.
pub(super) fn grace_seconds<'a>(runs: impl Iterator<Item = &'a Run>, age: impl Fn(&Run) -> f64) -> f64 {
    runs.filter(|run| run.is_running(age(run))).map(Run::timeout_seconds).fold(0.0, f64::max)
}

/// Returns whether the heartbeat of `run`, which is `age` seconds old, may be deleted.
pub(super) fn is_retired(run: &Run, age: f64, grace_seconds: f64) -> bool {
    !run.is_running(age) && age >= grace_seconds
}

/// Adds the vote of `build` on an input that the builds in `needless_for` have voted against. It returns the builds
/// that are then against the input, or `None` if all `voters` are and the input is dropped.
pub(super) fn vote(
    mut needless_for: BTreeSet<String>,
    build: &str,
    is_needed: bool,
    voters: &BTreeSet<String>,
) -> Option<BTreeSet<String>> {
    needless_for.retain(|other| other != build && voters.contains(other));
    if !is_needed {
        needless_for.insert(build.into());
    }
    (is_needed || !needless_for.is_superset(voters)).then_some(needless_for)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(pause_seconds: f64, has_ended: bool) -> Run {
        Run { pause_seconds, has_ended, ..Run::default() }
    }

    #[test]
    fn the_grace_is_the_longest_timeout_of_a_running_node() {
        let runs = [run(10.0, false), run(20.0, false), run(60.0, true)];
        for (age, expected) in [(0.0, 70.0), (70.0, 70.0), (71.0, 0.0)] {
            assert_eq!(grace_seconds(runs.iter(), |_| age), expected, "{age}");
        }
    }

    #[test]
    fn a_heartbeat_goes_once_its_run_is_over_and_the_grace_has_passed() {
        for (has_ended, age, grace, expected) in [
            (true, 0.0, 0.0, true),
            (true, 69.0, 70.0, false),
            (false, 40.0, 0.0, false),
            (false, 41.0, 70.0, false),
            (false, 70.0, 70.0, true),
        ] {
            assert_eq!(is_retired(&run(10.0, has_ended), age, grace), expected, "{has_ended} {age} {grace}");
        }
    }

    #[test]
    fn an_input_is_dropped_only_when_every_build_has_voted_against_it() {
        // Each letter is a build, and `a` is merging.
        let set = |builds: &str| builds.chars().map(String::from).collect::<BTreeSet<_>>();
        for (against, is_needed, voters, expected) in [
            ("", false, "a", None),
            ("", true, "a", Some("")),
            ("", false, "ab", Some("a")),
            ("b", false, "ab", None),
            ("b", true, "ab", Some("b")),
            ("a", true, "ab", Some("")),
            ("c", false, "ab", Some("a")),
            ("b", true, "b", Some("b")),
        ] {
            assert_eq!(
                vote(set(against), "a", is_needed, &set(voters)),
                expected.map(set),
                "{against} {voters}"
            );
        }
    }
}
