//! Decides when a campaign tells the user that it is doing less than it seems to.

use kraken_campaign::target::{Kind, Target};

use crate::workdir::Status;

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

/// The warning for a run that has ended with this `status`, if it did not get through its seeds.
pub(super) fn seeds_left(Status { seeds, seeds_run, .. }: &Status) -> Option<String> {
    (seeds_run < seeds).then(|| {
        format!(
            "warning: the run ended after {seeds_run} of its {seeds} seeds, so nothing was fuzzed. The same command \
             begins with the others; give it more time, or fewer seeds with `kraken merge`"
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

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
