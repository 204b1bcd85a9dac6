//! Decides which replays a failure needs, and what their results mean. The caller runs the target.

use std::ops::ControlFlow::{Break, Continue};

use kraken_policy::reducer::shorten;
use libafl_kraken::launcher::failure::{Cause, Failure, Sequence};

use super::jobs::TriageResult;
use super::reproducer::ReproResult;
use crate::workdir::{Finding, Reproduces};

/// How often an input is replayed alone. One that exceeds a limit is slow, and is replayed only once.
const TRIES: usize = 3;

/// Runs some earlier inputs and then one more in a fresh process. It gives `None` to abandon the job.
type RunTarget<'a> = dyn FnMut(&[&[u8]], &[u8]) -> Option<ReproResult> + 'a;

/// An input on which a worker failed.
#[derive(Debug)]
pub(super) struct FailingInput<'a> {
    /// The kind of the failure, such as `timeout`.
    kind: &'a str,
    input: Vec<u8>,
    /// The inputs that the same process ran before it.
    recent_inputs: Sequence,
}

impl<'a> FailingInput<'a> {
    /// Reads what else is known of `input`, which belongs to `finding`.
    pub(super) fn of(finding: &'a Finding, input: Vec<u8>) -> Self {
        Self { kind: &finding.details.kind, input, recent_inputs: finding.recent_inputs() }
    }

    /// Whether `result` is a failure of the same kind.
    fn is_repeated_by(&self, result: &ReproResult) -> bool {
        matches!(result, ReproResult::Failed { bug, .. } if bug.kind == self.kind)
    }
}

/// How reliably a failure reproduces.
#[derive(Debug)]
pub(super) struct Reproducibility {
    pub reproduces: Reproduces,
    /// The replay to take a report from. It is [`ReproResult::Passed`] if none repeated the failure.
    pub last_failure: ReproResult,
    /// The earlier inputs that the failure needs.
    pub earlier: Vec<Vec<u8>>,
}

/// Replays a finding alone, and if that does not repeat it, after its worker's recent inputs. Of those it then
/// drops as many as it can, until `is_late` says to stop.
pub(super) fn classify(
    failing: &FailingInput,
    run: &mut RunTarget,
    is_late: &mut dyn FnMut() -> bool,
) -> Option<Reproducibility> {
    let input = &failing.input;
    let tries = if ["timeout", "out-of-memory"].contains(&failing.kind) { 1 } else { TRIES };
    let mut failures = (0..tries).map(|_| run(&[], input)).collect::<Option<Vec<_>>>()?;
    failures.retain(|result| failing.is_repeated_by(result));
    let reproduces = if failures.len() == tries { Reproduces::Always } else { Reproduces::Sometimes };
    if let Some(last_failure) = failures.pop() {
        return Some(Reproducibility { reproduces, last_failure, earlier: Vec::new() });
    }

    let mut earlier: Vec<&[u8]> = failing.recent_inputs.iter().collect();
    let result = if earlier.is_empty() { ReproResult::Passed } else { run(&earlier, input)? };
    if !failing.is_repeated_by(&result) {
        let last_failure = ReproResult::Passed;
        return Some(Reproducibility { reproduces: Reproduces::Never, last_failure, earlier: Vec::new() });
    }
    _ = shorten(&mut earlier, &mut |fewer| {
        let result = if is_late() { None } else { run(fewer, input) };
        result.map_or(Break(()), |result| Continue(failing.is_repeated_by(&result)))
    });
    Some(Reproducibility {
        reproduces: if earlier.is_empty() { Reproduces::Sometimes } else { Reproduces::AfterEarlierInputs },
        last_failure: result,
        earlier: earlier.into_iter().map(Vec::from).collect(),
    })
}

/// Replays a suspect, and decides whether the target itself fails on it.
pub(super) fn confirm(suspect: FailingInput, run: &mut RunTarget) -> Option<TriageResult> {
    let earlier: Vec<&[u8]> = suspect.recent_inputs.iter().collect();
    let mut result = run(&[], &suspect.input)?;
    let is_confirmed = match &result {
        _ if suspect.is_repeated_by(&result) => true,
        // Whoever ends the campaign may have signalled the replay too.
        ReproResult::Failed { cause, .. } if cause.may_be_external() => return None,
        // A crash of any kind will do, since the worker may have been killed as it reported that. A timeout
        // will not, since a replay has to share the processors with the workers.
        ReproResult::Failed { cause, .. } if *cause != Cause::Timeout => true,
        _ if earlier.is_empty() => false,
        _ => {
            result = run(&earlier, &suspect.input)?;
            suspect.is_repeated_by(&result)
        }
    };
    Some(match result {
        ReproResult::Failed { cause, output, .. } if is_confirmed => TriageResult::Confirmed(Failure {
            cause,
            input: suspect.input,
            earlier: suspect.recent_inputs,
            output: output.into(),
            is_doubtful: false,
        }),
        _ => TriageResult::NotConfirmed,
    })
}

#[cfg(test)]
mod tests {
    use nix::libc::{SIGABRT, SIGKILL, SIGSEGV, SIGTERM};

    use super::*;
    use crate::workdir::Bug;

    /// The result that a word of a script stands for.
    fn result(word: &str) -> Option<ReproResult> {
        let cause = match word {
            "cancelled" => return None,
            "pass" => return Some(ReproResult::Passed),
            "sigsegv" => Cause::Signal(SIGSEGV),
            "sigabrt" => Cause::Signal(SIGABRT),
            "sigkill" => Cause::Signal(SIGKILL),
            "sigterm" => Cause::Signal(SIGTERM),
            "timeout" => Cause::Timeout,
            "out-of-memory" => Cause::OutOfMemory,
            _ => panic!("{word} is no result"),
        };
        Some(ReproResult::Failed { bug: Bug::example(word, "here"), cause, output: String::new() })
    }

    /// Calls `decide` with a target that answers by `script`, and checks that all of the script is used.
    fn scripted<T>(script: &str, decide: impl FnOnce(&mut RunTarget) -> T) -> T {
        let mut words = script.split(' ');
        let decision = decide(&mut |_, _| result(words.next().expect(script)));
        assert_eq!(words.next(), None, "{script}");
        decision
    }

    /// Each byte of `recent` stands for one input.
    fn failing<'a>(kind: &'a str, recent: &str) -> FailingInput<'a> {
        FailingInput { kind, input: b"input".into(), recent_inputs: recent.as_bytes().chunks(1).collect() }
    }

    #[test]
    fn a_finding_is_classified_by_the_replays_that_fail_in_its_way() {
        use Reproduces::{AfterEarlierInputs, Always, Never, Sometimes};
        for (kind, recent, script, expected) in [
            ("sigsegv", "a", "sigsegv sigsegv sigsegv", Some(Always)),
            ("sigsegv", "a", "pass sigsegv pass", Some(Sometimes)),
            ("sigsegv", "", "sigsegv sigabrt sigsegv", Some(Sometimes)),
            ("sigsegv", "", "sigabrt sigabrt sigabrt", Some(Never)),
            ("sigsegv", "a", "pass pass pass pass", Some(Never)),
            ("sigsegv", "a", "pass pass pass sigsegv pass", Some(AfterEarlierInputs)),
            ("sigsegv", "a", "pass pass pass sigsegv cancelled", Some(AfterEarlierInputs)),
            ("sigsegv", "a", "pass pass pass sigsegv sigsegv", Some(Sometimes)),
            ("sigsegv", "a", "sigsegv cancelled", None),
            ("sigsegv", "a", "pass pass pass cancelled", None),
            ("timeout", "", "timeout", Some(Always)),
            ("out-of-memory", "", "pass", Some(Never)),
        ] {
            let found = scripted(script, |run| classify(&failing(kind, recent), run, &mut || false));
            assert_eq!(found.map(|found| found.reproduces), expected, "{kind}: {script}");
        }
    }

    #[test]
    fn the_earlier_inputs_that_are_not_needed_are_dropped_while_there_is_time() {
        for (is_late, expected) in [(false, "be"), (true, "abcdef")] {
            let mut run = |earlier: &[&[u8]], _: &[u8]| {
                let fails = [b"b", b"e"].iter().all(|needed| earlier.contains(&&needed[..]));
                result(if fails { "sigsegv" } else { "pass" })
            };
            let found = classify(&failing("sigsegv", "abcdef"), &mut run, &mut || is_late).unwrap();
            assert_eq!(found.earlier.concat(), expected.as_bytes());
        }
    }

    #[test]
    fn a_suspect_is_confirmed_only_by_a_failure_that_the_target_caused() {
        for (kind, recent, script, expected) in [
            ("sigkill", "", "sigkill", "SIGKILL"),
            ("sigkill", "", "sigsegv", "SIGSEGV"),
            ("sigkill", "", "pass", "not confirmed"),
            ("sigkill", "", "timeout", "not confirmed"),
            ("sigkill", "a", "sigterm", "postponed"),
            ("sigkill", "a", "pass sigkill", "SIGKILL"),
            ("sigkill", "a", "pass sigsegv", "not confirmed"),
            ("sigkill", "a", "pass cancelled", "postponed"),
            ("timeout", "", "timeout", "timeout"),
        ] {
            let decision = match scripted(script, |run| confirm(failing(kind, recent), run)) {
                Some(TriageResult::Confirmed(failure)) if !failure.is_doubtful => failure.cause.to_string(),
                Some(TriageResult::NotConfirmed) => "not confirmed".into(),
                None => "postponed".into(),
                Some(other) => panic!("{other:?}"),
            };
            assert_eq!(decision, expected, "{kind}: {script}");
        }
    }
}
