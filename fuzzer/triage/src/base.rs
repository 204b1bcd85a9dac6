//! Runs a finding on the *base* build, which is the target without a change, to learn whether the change has caused it.

use std::collections::BTreeSet;

use anyhow::Result;
use kraken_targets::Target;
use kraken_targets::replay::Replayer;
use kraken_workdir::migrations::is_same_kind;
use kraken_workdir::{Bug, Finding, Reproduces};

use crate::reproducer::{ReproResult, Reproducer, slices};

/// A finding that is not known to fail every time is run this often.
const TRIES: usize = 3;

/// Whether `bug`, which a build has shown on an input of `finding`, is that finding. The change may have moved or renamed its place.
fn is_same(finding: &Finding, bug: &Bug) -> bool {
    let without_numbers = |message: &str| message.replace(|c: char| c.is_ascii_digit(), "");
    finding.is(bug)
        || is_same_kind(&finding.details.kind, &bug.kind)
            && without_numbers(&bug.message) == without_numbers(&finding.details.message)
}

/// Whether an input has more `leaks` than `on_base`, and one that `is_own` is in a function that has gained one.
fn has_gained_leak(leaks: &[Bug], on_base: &[Bug], is_own: impl Fn(&Bug) -> bool) -> bool {
    let function = |bug: &Bug| bug.frames.first().map(|frame| frame.function.clone());
    let beside = |bugs: &[Bug], leak| bugs.iter().filter(|bug| function(bug) == function(leak)).count();
    leaks.len() > on_base.len()
        && leaks.iter().any(|leak| is_own(leak) && beside(leaks, leak) > beside(on_base, leak))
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

/// Whether an input of `finding` shows it every time on the `changed` build, and never on the `base`. A change that adds a bug
/// beside an old one, or lets more inputs reach that, may leave its id as it was.
pub(super) fn has_new_input(
    changed: &mut Reproducer,
    base: &mut Reproducer,
    finding: &Finding,
    cancelled: &dyn Fn() -> bool,
) -> Result<bool> {
    // These depend on chance, or on how near an input is to a limit.
    let is_certain = matches!(finding.details.reproduces, None | Some(Reproduces::Always));
    if !is_certain || ["timeout", "out-of-memory"].contains(&&*finding.details.kind) {
        return Ok(false);
    }
    let is_own = |bug: &Bug| finding.is(bug) || finding.details.companions.contains(&bug.id);
    'inputs: for input in BTreeSet::from_iter(finding.others().into_iter().chain([finding.input()?])) {
        for _ in 0..TRIES {
            let on_base = base.run(&[], &input, cancelled)?;
            let has_leaked = on_base.bugs().iter().any(|bug| bug.kind == "leak");
            let is_new = (has_leaked || matches!(on_base, ReproResult::Passed)) && {
                let result = changed.run(&[], &input, cancelled)?;
                if has_leaked && finding.details.kind == "leak" {
                    has_gained_leak(result.bugs(), on_base.bugs(), is_own)
                } else {
                    result.bugs().iter().any(is_own)
                }
            };
            if !is_new {
                continue 'inputs;
            }
        }
        return Ok(true);
    }
    Ok(false)
}

/// Makes a replayer that runs `base` as `replayer` runs the changed target.
pub(super) fn replayer_for(base: &Target, replayer: &Replayer, finding: &Finding) -> Replayer {
    let mut replayer = replayer.for_build(base);
    // An input that only just passes the limit on the base is no fault of the change.
    match &*finding.details.kind {
        "timeout" => replayer.limits.timeout /= 2,
        "out-of-memory" => replayer.limits.memory = replayer.limits.memory.map(|bytes| bytes / 2),
        _ => {}
    }
    replayer
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_leak_is_gained_only_if_there_are_more_and_its_own_function_has_more() {
        let leaks =
            |functions: &str| Vec::from_iter(functions.split(' ').map(|name| Bug::example("leak", name)));
        for (now, on_base, own, expected) in [
            ("f g", "f", "g", true),
            ("f g", "f", "f", false),
            ("f f", "f", "f", true),
            ("renamed", "f", "renamed", false),
        ] {
            let is_own = |bug: &Bug| bug.frames[0].function == own;
            assert_eq!(has_gained_leak(&leaks(now), &leaks(on_base), is_own), expected, "{now} {own}");
        }
    }
}
