//! Runs a finding on the *base* build, which is the target without a change, to learn whether the change has caused it.

use anyhow::Result;
use kraken_campaign::target::Target;
use kraken_campaign::target::replay::Replayer;

use super::recheck::may_have_moved;
use super::reproducer::{Reproducer, slices};
use crate::workdir::{Bug, Finding, Reproduces};

/// A finding that is not known to fail every time is run this often.
const TRIES: usize = 3;

/// Whether `bug`, which the base build has shown, is `finding`. The change may have moved it within its function.
fn is_same(finding: &Finding, bug: &Bug) -> bool {
    let without_numbers = |message: &str| message.replace(|c: char| c.is_ascii_digit(), "");
    finding.is(bug)
        || may_have_moved(finding, bug)
            && without_numbers(&bug.message) == without_numbers(&finding.details.message)
}

/// Whether `reproducer` shows `finding` on its input, or on one of its other inputs.
pub(super) fn shows(
    reproducer: &mut Reproducer,
    finding: &Finding,
    cancelled: &dyn Fn() -> bool,
) -> Result<bool> {
    let tries = match finding.details.reproduces {
        Some(Reproduces::Always) => 1,
        reproduces => TRIES.max(Reproduces::tries(reproduces)),
    };
    let input = finding.input()?;
    let others = finding.others();
    let earlier = finding.earlier();
    let recent = finding.recent_inputs();
    let runs = std::iter::repeat_n((slices(&earlier), &input), tries)
        .chain(others.iter().filter(|other| **other != input).map(|other| (slices(&earlier), other)))
        // It is not yet known whether a new finding needs the inputs before it.
        .chain(Some((recent.iter().collect::<Vec<_>>(), &input)).filter(|(recent, _)| !recent.is_empty()));
    for (earlier, input) in runs {
        if reproducer.run(&earlier, input, cancelled)?.bugs().iter().any(|bug| is_same(finding, bug)) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Makes a replayer that runs `base` as `replayer` runs the changed target.
pub(super) fn replayer_for(base: &Target, replayer: &Replayer, finding: &Finding) -> Replayer {
    let Target { file, kind, facts, build, pinned, .. } = base.clone();
    let mut replayer = Replayer {
        target: Target { file, kind, facts, build, pinned, ..replayer.target.clone() },
        ..replayer.clone()
    };
    // An input that only just passes the limit on the base is no fault of the change.
    match &*finding.details.kind {
        "timeout" => replayer.limits.timeout /= 2,
        "out-of-memory" => replayer.limits.memory = replayer.limits.memory.map(|bytes| bytes / 2),
        _ => {}
    }
    replayer
}
