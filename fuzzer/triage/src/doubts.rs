//! The reasons, in a build itself, why it proves nothing that a finding's input passes on it.

use std::collections::BTreeSet;
use std::path::Path;

use kraken_targets::conditions::{Conditions, lost_sanitizers};
use kraken_targets::replay::Replayer;
use kraken_targets::{FailureKind, crash_report};
use kraken_workdir::{Code, Finding, Frame, Signature};

use crate::reproducer::Reproducer;

/// The word among a file's checks which says that it was compiled without `NDEBUG`.
const ASSERTIONS: &str = "assert";
/// The one which says that the target has no suppressions of its own.
pub(super) const UNSUPPRESSED: &str = "+unsuppressed reports";

/// A hash of the code of `replayer`, as far as that may matter to a bug that has these `frames`.
pub(super) fn code_of(replayer: &Replayer, frames: &[Frame]) -> Option<String> {
    replayer.code_for(frames.iter().map(|frame| Path::new(&frame.file)))
}

/// Whether an input that has failed with this `stack`, and now runs the functions that it has `entered`, runs in the same program.
/// Every harness has an entry point, so in a target at another path that counts only if the stack has nothing else.
fn is_same_program(stack: &[Frame], entered: &[Frame], is_same_path: bool) -> bool {
    let is_entry = |frame: &Frame| ["LLVMFuzzerTestOneInput", "main"].contains(&frame.name());
    let has_only_entry = stack.iter().all(is_entry);
    let is_entered = |then: &Frame, now: &Frame| {
        then.name() == now.name()
            && if is_entry(then) && !is_same_path {
                has_only_entry && !then.file.is_empty() && then.file == now.file
            } else {
                is_same_path || then.file_name() == now.file_name()
            }
    };
    stack.iter().any(|then| entered.iter().any(|now| is_entered(then, now)))
}

/// Says why the build of `reproducer` may be another program than the one that showed `finding` under the `recorded` conditions.
pub(super) fn about_program(
    reproducer: &mut Reproducer,
    finding: &Finding,
    recorded: &Conditions,
) -> Option<String> {
    let target = reproducer.replayer.target.clone();
    let is_same_path = target.path() == Path::new(&recorded.target);
    let is_missing = !Path::new(&recorded.target).exists();
    let stack = &finding.details.frames;
    let entered = reproducer.functions(Some(&finding.input().ok()?));
    let is_same = match (&recorded.script, &target.facts.script) {
        (Some(then), Some(now)) => {
            then == now || is_missing && target.path().ends_with(recorded.target_name())
        }
        _ if stack.iter().any(Frame::is_named) && entered.iter().any(Frame::is_named) => {
            is_same_program(stack, &entered, is_same_path)
        }
        // Nothing tells which functions it has.
        _ => target.path().ends_with(recorded.target_name()),
    };
    let rest = if is_missing { ", which is missing: name its new build with --target" } else { "" };
    (!is_same).then(|| {
        format!(
            "{} seems to be another program, and it was found in {}{rest}",
            target.file.display(),
            recorded.target
        )
    })
}

/// The checks that a file had `then` and lacks `now`, as far as they matter to `bug`.
fn lost_checks(then: &BTreeSet<String>, now: &BTreeSet<String>, bug: &Signature) -> Vec<String> {
    let is_assertion = crash_report::is_assertion(&bug.message);
    let is_undefined = !bug.kind.is_deliberate() && !bug.kind.is_over_limit();
    let matters = |check: &&String| match check.as_str() {
        ASSERTIONS => is_assertion,
        // The optimiser may remove an access or an allocation that nothing depends on.
        "+-O0" => is_undefined,
        UNSUPPRESSED => is_undefined && !bug.kind.is_signal(),
        check => check.strip_prefix('+').is_some_and(|kind| bug.kind.word().ends_with(kind)),
    };
    let sanitizers = |all: &BTreeSet<String>| {
        all.iter().filter(|word| *word != ASSERTIONS && !word.starts_with('+')).cloned().collect()
    };
    let lost = if is_assertion { Vec::new() } else { lost_sanitizers(&sanitizers(then), &sanitizers(now)) };
    if lost.is_empty() {
        then.difference(now).filter(matters).map(|check| check.trim_start_matches('+').into()).collect()
    } else {
        lost
    }
}

/// Says why the code of `reproducer` cannot have a fix for `finding`, or why it would not notice the bug.
pub(super) fn about_code(reproducer: &mut Reproducer, finding: &Finding) -> Option<String> {
    let Code { hash, file, checks, .. } = finding.details.code.as_ref()?;
    let target = reproducer.replayer.target.file.display().to_string();
    if hash.is_some() && *hash == code_of(&reproducer.replayer, &finding.details.frames) {
        return Some(match reproducer.replayer.target.facts.script {
            Some(_) => "no module has changed in the packages on its stack".into(),
            None => format!("{target} has the very code that has shown it"),
        });
    }
    let now = reproducer.checks_in(file, finding.details.frames.first()?)?;
    let lost = lost_checks(checks, &now, finding.signature());
    (!lost.is_empty()).then(|| {
        format!("in {target}, its code in {file} is built without these checks: {}", lost.join(", "))
    })
}

/// Says so if `replayer` allows more than the `recorded` limit that `finding` has passed.
pub(super) fn about_limits(replayer: &Replayer, finding: &Finding, recorded: &Conditions) -> Option<String> {
    let Conditions { timeout_seconds, rss_limit_mb, .. } = *recorded;
    match finding.details.kind {
        FailureKind::Timeout
            if timeout_seconds > 0.0 && replayer.limits.timeout.as_secs_f64() > timeout_seconds =>
        {
            Some(format!("it was found with --timeout {timeout_seconds}s"))
        }
        FailureKind::OutOfMemory
            if rss_limit_mb > 0 && replayer.limits.memory.is_none_or(|bytes| bytes >> 20 > rss_limit_mb) =>
        {
            Some(format!("it was found with --rss-limit {rss_limit_mb}"))
        }
        _ => None,
    }
}

/// Warns if a source file among `frames` has been changed since the target of `replayer` was built.
pub(super) fn staleness(replayer: &Replayer, frames: &[Frame]) -> Option<String> {
    let modified = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
    let target = &replayer.target;
    let is_newer = |built| {
        move |frame: &&Frame| {
            Path::new(&frame.file).is_absolute() && modified(frame.file.as_ref()) > Some(built)
        }
    };
    frames.iter().find(is_newer(modified(&target.pinned).filter(|_| target.facts.script.is_none())?))?;
    let built =
        replayer.libraries().iter().chain([&target.pinned]).filter_map(|file| modified(file)).max()?;
    let newer = frames.iter().find(is_newer(built))?;
    Some(format!("{} is older than its source {}: build it again", target.file.display(), newer.file))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_is_the_same_if_the_input_still_gets_into_a_function_of_its_stack() {
        for (stack, entered, is_same_path, expected) in [
            ("value:1 parse:2 main:3", "main:1 parse:1", false, true),
            ("value:1 main:3", "main:1", true, true),
            ("value:1 main:3", "main:1 other:1", false, false),
            ("file=json.c parse:1 main:3", "file=xml.c parse:1", false, false),
            ("file=/a/h.c main:3", "file=/a/h.c main:1", false, true),
            ("file=/a/h.c main:3", "file=/b/h.c main:1", false, false),
        ] {
            let [then, now] = [stack, entered].map(|text| Signature::example(&format!("kind {text}")).frames);
            assert_eq!(is_same_program(&then, &now, is_same_path), expected, "{stack} and {entered}");
        }
    }

    #[test]
    fn only_the_checks_that_can_have_shown_a_bug_are_missed() {
        for (then, now, bug, expected) in [
            ("address assert +leak", "assert", "leak", "address"),
            ("address assert", "address", "leak", ""),
            ("address assert", "address", "sigabrt says=Assertion", "assert"),
            ("address assert +-O0", "assert", "sigabrt says=Assertion", ""),
            ("", "address", "sigsegv", ""),
            ("+-O0", "", "sigsegv", "-O0"),
            ("+use-after-scope +leak", "", "stack-use-after-scope", "use-after-scope"),
            ("+use-after-scope +leak", "", "heap-buffer-overflow", ""),
        ] {
            let set = |text: &str| text.split_whitespace().map(String::from).collect();
            assert_eq!(
                lost_checks(&set(then), &set(now), &Signature::example(bug)).join(" "),
                expected,
                "{then} -> {now}"
            );
        }
    }
}
