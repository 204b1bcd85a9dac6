//! Decides which replays a failure needs, and what their results mean. The caller runs the target.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use kraken_policy::reducer::shorten;
use kraken_workdir::migrations::is_same_kind;
use kraken_workdir::{Finding, Reproduces};
use libafl_kraken::launcher::failure::{Cause, Failure, Sequence};

use crate::jobs::TriageResult;
use crate::reproducer::ReproResult;

/// How often an input is replayed alone. It gets the higher number if that takes little time.
const MIN_TRIES: usize = 3;
const MAX_TRIES: usize = 10;
const EXTRA_TRIES_TIME: Duration = Duration::from_millis(300);
/// The time for minimising an input, and for finding out which earlier inputs and which conditions it needs.
pub(super) const SHORTENING_TIME: Duration = Duration::from_secs(20);
/// Memory that has been gathered over more inputs than this is no single input's doing.
const MAX_INPUTS_TO_BLAME: usize = 16;

/// The limits of one replay, compared with the campaign's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Strictness {
    Same,
    DoubleTime,
    HalfMemory,
}

/// Runs some earlier inputs and then one more in a fresh process. It gives `None` to abandon the job.
type RunTarget<'a> = dyn FnMut(&[&[u8]], &[u8], Strictness) -> Option<ReproResult> + 'a;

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

    /// Whether `result` is a failure of the same kind. A loop that allocates may meet the limit of memory before that of time.
    fn is_repeated_by(&self, result: &ReproResult) -> bool {
        let is_alike =
            |kind| is_same_kind(self.kind, kind) || (self.kind, kind) == ("timeout", "out-of-memory");
        result.bugs().iter().any(|bug| is_alike(&bug.kind))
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
/// drops as many as it can. `elapsed` gives the time since the job began.
pub(super) fn classify(
    failing: &FailingInput,
    run: &mut RunTarget,
    elapsed: &dyn Fn() -> Duration,
) -> Option<Reproducibility> {
    let input = &failing.input;
    let mut results = Vec::new();
    if failing.kind == "timeout" {
        // An input that only just exceeds the timeout would pass on a quieter machine.
        results.push(run(&[], input, Strictness::DoubleTime)?);
        if !failing.is_repeated_by(&results[0]) {
            results.push(run(&[], input, Strictness::Same)?);
        }
    } else {
        while results.len() < MIN_TRIES || results.len() < MAX_TRIES && elapsed() < EXTRA_TRIES_TIME {
            results.push(run(&[], input, Strictness::Same)?);
        }
    }
    let tries = results.len();
    results.retain(|result| failing.is_repeated_by(result));
    let reproduces = if results.len() == tries { Reproduces::Always } else { Reproduces::Sometimes };
    if let Some(last_failure) = results.pop() {
        return Some(Reproducibility { reproduces, last_failure, earlier: Vec::new() });
    }

    let mut earlier: Vec<&[u8]> = failing.recent_inputs.iter().collect();
    let result =
        if earlier.is_empty() { ReproResult::Passed } else { run(&earlier, input, Strictness::Same)? };
    if !failing.is_repeated_by(&result) {
        let last_failure = ReproResult::Passed;
        return Some(Reproducibility { reproduces: Reproduces::Never, last_failure, earlier: Vec::new() });
    }
    _ = shorten(&mut earlier, &mut |fewer| {
        let result = if elapsed() >= SHORTENING_TIME { None } else { run(fewer, input, Strictness::Same) };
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
    let mut earlier: Vec<&[u8]> = suspect.recent_inputs.iter().collect();
    let is_out_of_memory = suspect.kind == "out-of-memory";
    if is_out_of_memory && !earlier.is_empty() {
        earlier.drain(..earlier.len().saturating_sub(MAX_INPUTS_TO_BLAME));
        if matches!(run(&earlier, &suspect.input, Strictness::HalfMemory)?, ReproResult::Passed) {
            return Some(TriageResult::MemoryGrows);
        }
    }
    let mut result = run(&[], &suspect.input, Strictness::Same)?;
    let is_confirmed = match &result {
        _ if suspect.is_repeated_by(&result) => true,
        // Whoever ends the campaign may have signalled the replay too.
        ReproResult::Failed { cause, .. } if cause.may_be_external() => return None,
        // A crash of any kind will do, since the worker may have been killed as it reported that. A timeout
        // will not, since a replay has to share the processors with the workers.
        ReproResult::Failed { cause, .. } if *cause != Cause::Timeout => true,
        _ if earlier.is_empty() => false,
        _ => {
            result = run(&earlier, &suspect.input, Strictness::Same)?;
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
            label: Default::default(),
        }),
        _ if is_out_of_memory
            && !earlier.is_empty()
            && matches!(run(&[], &suspect.input, Strictness::HalfMemory)?, ReproResult::Passed) =>
        {
            TriageResult::MemoryGrows
        }
        _ => TriageResult::NotConfirmed,
    })
}

#[cfg(test)]
mod tests {
    use nix::libc::{SIGABRT, SIGKILL, SIGSEGV, SIGTERM};

    use super::*;
    use kraken_workdir::Bug;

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
        Some(ReproResult::Failed { bugs: vec![Bug::example(word, "here")], cause, output: String::new() })
    }

    /// Calls `decide` with a target that answers by `script`, and checks that all of the script is used.
    fn scripted<T>(script: &str, decide: impl FnOnce(&mut RunTarget) -> T) -> T {
        let mut words = script.split(' ');
        let decision = decide(&mut |_, _, _| result(words.next().expect(script)));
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
            ("timeout", "", "pass timeout", Some(Sometimes)),
            ("timeout", "", "pass pass", Some(Never)),
            ("timeout", "", "out-of-memory", Some(Always)),
            ("timeout", "", "sigsegv sigsegv", Some(Never)),
            ("out-of-memory", "", "out-of-memory pass out-of-memory", Some(Sometimes)),
        ] {
            let found = scripted(script, |run| classify(&failing(kind, recent), run, &|| EXTRA_TRIES_TIME));
            assert_eq!(found.map(|found| found.reproduces), expected, "{kind}: {script}");
        }
    }

    #[test]
    fn the_earlier_inputs_that_are_not_needed_are_dropped_while_there_is_time() {
        for (elapsed, expected) in [(Duration::ZERO, "be"), (SHORTENING_TIME, "abcdef")] {
            let mut run = |earlier: &[&[u8]], _: &[u8], _| {
                let fails = [b"b", b"e"].iter().all(|needed| earlier.contains(&&needed[..]));
                result(if fails { "sigsegv" } else { "pass" })
            };
            let found = classify(&failing("sigsegv", "abcdef"), &mut run, &|| elapsed).unwrap();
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
            ("out-of-memory", "a", "pass", "grows"),
            ("out-of-memory", "a", "out-of-memory out-of-memory", "out of memory"),
            ("out-of-memory", "a", "out-of-memory pass pass pass", "grows"),
            ("out-of-memory", "a", "out-of-memory pass pass out-of-memory", "not confirmed"),
            ("out-of-memory", "", "pass", "not confirmed"),
        ] {
            let decision = match scripted(script, |run| confirm(failing(kind, recent), run)) {
                Some(TriageResult::Confirmed(failure)) if !failure.is_doubtful => failure.cause.to_string(),
                Some(TriageResult::NotConfirmed) => "not confirmed".into(),
                Some(TriageResult::MemoryGrows) => "grows".into(),
                None => "postponed".into(),
                Some(other) => panic!("{other:?}"),
            };
            assert_eq!(decision, expected, "{kind}: {script}");
        }
    }
}
