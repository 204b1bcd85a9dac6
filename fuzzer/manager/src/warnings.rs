//! Decides when a campaign tells the user that it is doing less than it seems to.

use kraken_targets::gaps::{self, Gaps};
use kraken_targets::{Kind, Target};
use kraken_workdir::{Status, TimeUse};

/// The advice for a program whose coverage does not depend on its input.
pub const PROGRAM_IGNORES_INPUT: &str =
    "give @@ after -- where it wants a file's name, and check its other arguments";
/// The same for a harness.
pub const HARNESS_IGNORES_INPUT: &str =
    "hand `data` to code that is compiled with kraken-cc, and give seeds with -i if it first checks a header";
/// The warning for a target in which some code was built for another fuzzer's instrumentation.
pub const PC_GUARDS: &str = "some of its code was built with trace-pc-guard, which gives Kraken no coverage: compile all of it with kraken-cc";
pub(super) const SKIPS_LEAK_SEARCHES: &str = "warning: the target keeps memory from many inputs without leaking it, so not \
    every such input is now searched for leaks, and a leak may be found without its input. Free that memory after each input";

/// The input is taken to have no effect only after this many executions.
const MIN_EXECUTIONS: u64 = 100;
/// While the run goes on, it must also have taken this many seconds.
const MIN_SECONDS: f64 = 3.0;

/// What one run has seen of the effect of its inputs.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Effects {
    /// The inputs that were new to the run, or that failed.
    pub distinct_outcomes: u64,
    pub executions: u64,
    pub seconds: f64,
    pub has_ended: bool,
}

impl Effects {
    /// Whether all inputs so far have done the same, and there have been enough of them to say so.
    pub(super) fn are_lacking(self) -> bool {
        self.distinct_outcomes <= 1
            && self.executions >= MIN_EXECUTIONS
            && (self.has_ended || self.seconds >= MIN_SECONDS)
    }
}

pub(super) fn input_has_no_effect(target: &Target) -> String {
    let remedy = if target.kind == Kind::Program { PROGRAM_IGNORES_INPUT } else { HARNESS_IGNORES_INPUT };
    format!("warning: every input so far has had the same coverage: {remedy}")
}

/// The warning for a target of which only a part has the sanitizer or line numbers.
pub(super) fn about_gaps(gaps: &Gaps) -> Option<String> {
    let sanitizer = gaps.of_sanitizer().map(|fact| format!("{fact}, so bugs there go unseen"));
    let lines = gaps.of_lines().filter(|_| gaps.has_lines).map(|fact| format!("line numbers are {fact}"));
    let facts = Vec::from_iter(sanitizer.into_iter().chain(lines)).join("; ");
    (!facts.is_empty()).then(|| format!("warning: {facts}: {}", gaps::REMEDY))
}

/// The note for a run that ends after this `time` on a plateau.
pub(crate) fn plateau(time: std::time::Duration) -> String {
    format!("no new edge or finding has come in {}, so the run ends", humantime::format_duration(time))
}

/// The warning for a run that has ended with this `status`, if it did not get through its seeds.
pub(super) fn seeds_left(Status { seeds, seeds_run, .. }: &Status) -> Option<String> {
    (seeds_run < seeds).then(|| {
        format!(
            "warning: the run ended after {seeds_run} of its {seeds} seeds, so nothing was fuzzed. The same command \
             begins with the others; give it more time, or fewer seeds with `kraken merge`"
        )
    })
}

/// Says what has taken much of the `time`, if anything has. `worst` names the finding that has had the most hits.
pub(super) fn time_lost(time: &TimeUse, worst: impl FnOnce() -> Option<String>) -> Option<String> {
    /// The first slow inputs and failures may take a few seconds in any campaign.
    const MIN_LOST_SECONDS: f64 = 10.0;
    const MAX_LOST_SHARE: f64 = 0.3;
    let lost = time.slow_inputs + time.failures + time.restarts;
    if lost < MIN_LOST_SECONDS || lost < MAX_LOST_SHARE * (lost + time.fuzzing) {
        return None;
    }
    let remedy = match worst().filter(|_| time.failures > time.slow_inputs || time.inputs_cut_short == 0) {
        Some(id) => format!("Most failures are {id}: fix that first"),
        None => "The latest slow input is the file slow-input in the work folder: limit sizes and counts in the harness".into(),
    };
    Some(format!("warning: much of the time is not spent on fuzzing ({}). {remedy}", time.in_words()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn much_lost_time_is_put_down_to_a_finding_or_to_slow_inputs() {
        for (fuzzing, slow_inputs, failures, expected) in [
            (100.0, 10.0, 10.0, "None"),
            (1.0, 2.0, 2.0, "None"),
            (20.0, 1.0, 19.0, "(fuzzing 50%, slow inputs 2%, failures 48%). Most failures are bug"),
            (20.0, 19.0, 1.0, "slow-input"),
        ] {
            let time = TimeUse { fuzzing, slow_inputs, failures, inputs_cut_short: 1, ..TimeUse::default() };
            let warning = format!("{:?}", time_lost(&time, || Some("bug".into())));
            assert!(warning.contains(expected), "{warning}");
        }
    }

    #[test]
    fn the_input_has_no_effect_once_many_have_had_one_outcome() {
        for (distinct_outcomes, executions, seconds, has_ended, expected) in [
            (1, 5000, 4.0, false, true),
            (2, 5000, 4.0, false, false),
            (1, 5000, 1.0, false, false),
            (1, 5000, 1.0, true, true),
            (1, 20, 60.0, true, false),
        ] {
            let effects = Effects { distinct_outcomes, executions, seconds, has_ended };
            assert_eq!(effects.are_lacking(), expected, "{effects:?}");
        }
    }
}
