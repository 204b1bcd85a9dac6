//! Decides which replays a failure needs, and what their results mean. The caller runs the target.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use kraken_policy::reducer::shorten;
use kraken_targets::FailureKind;
use kraken_workdir::{Finding, Likeness, Rate, Reproduces, Signature};
use libafl_kraken::launcher::failure::{Cause, Failure, Sequence};

use crate::jobs::TriageResult;
use crate::reproducer::ReproResult;

/// How often an input is replayed alone. It gets the higher number if that takes little time.
const MIN_TRIES: usize = 3;
const MAX_TRIES: usize = 10;
const EXTRA_TRIES_TIME: Duration = Duration::from_millis(300);
/// One that has not failed yet gets these, since a bug that no replay has shown can never be called fixed.
const MAX_SEARCH_TRIES: usize = 100;
const SEARCH_TIME: Duration = Duration::from_secs(1);
/// A target that is slow to start gets fewer, once they have taken this long. The search for earlier inputs ends then too.
const MAX_TRIES_TIME: Duration = Duration::from_secs(5);
/// The time for minimising an input, and for finding out which conditions it needs.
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
    signature: &'a Signature,
    /// The replays that it has had.
    rate: Rate,
    input: Vec<u8>,
    /// The inputs that the same process ran before it.
    recent_inputs: Sequence,
}

impl<'a> FailingInput<'a> {
    /// Reads what else is known of `input`, which belongs to `finding`.
    pub(super) fn of(finding: &'a Finding, input: Vec<u8>) -> Self {
        Self {
            signature: finding.signature(),
            rate: finding.details.replays.unwrap_or_default(),
            input,
            recent_inputs: finding.recent_inputs(),
        }
    }

    /// Whether `result` shows the same bug.
    fn is_repeated_by(&self, result: &ReproResult) -> bool {
        result.signatures().iter().any(|shown| self.signature.compare_places(shown) == Likeness::Same)
    }
}

/// How reliably a failure reproduces.
#[derive(Debug)]
pub struct Reproducibility {
    /// The word for it.
    pub reproduces: Reproduces,
    /// The replays that this comes from.
    pub rate: Rate,
    /// The earlier inputs that the failure needs.
    pub earlier: Vec<Vec<u8>>,
}

/// Replays a finding alone, and if that does not repeat it, after its worker's recent inputs. Of those it then
/// drops as many as it can. `elapsed` gives the time since the job began. It also returns the last replay that has repeated it.
pub(super) fn classify(
    failing: &FailingInput,
    run: &mut RunTarget,
    elapsed: &dyn Fn() -> Duration,
) -> Option<(Reproducibility, Option<ReproResult>)> {
    let input = &failing.input;
    let is_hang = failing.signature.kind == FailureKind::Timeout;
    let mut rate = failing.rate;
    let mut last_failure = None;
    for tries in 0..MAX_SEARCH_TRIES {
        // A hang takes long, and one that only just exceeds the timeout would pass on a quieter machine.
        let strictness = if is_hang && tries == 0 { Strictness::DoubleTime } else { Strictness::Same };
        let time = match tries {
            ..MIN_TRIES => MAX_TRIES_TIME,
            _ if rate.failures == 0 => SEARCH_TIME,
            MIN_TRIES..MAX_TRIES => EXTRA_TRIES_TIME,
            _ => Duration::ZERO,
        };
        if is_hang && last_failure.is_some() || tries > 0 && elapsed() >= time {
            break;
        }
        // What is known when the campaign ends is better than nothing.
        let Some(result) = run(&[], input, strictness) else {
            (rate.failures > 0).then_some(())?;
            break;
        };
        rate.runs += 1;
        if failing.is_repeated_by(&result) {
            rate.failures += 1;
            last_failure = Some(result);
        }
    }
    if rate.failures > 0 {
        let reproduces = if rate.failures == rate.runs { Reproduces::Always } else { Reproduces::Sometimes };
        return Some((Reproducibility { reproduces, rate, earlier: Vec::new() }, last_failure));
    }

    let mut earlier: Vec<&[u8]> = failing.recent_inputs.iter().collect();
    let result =
        if earlier.is_empty() { ReproResult::Passed } else { run(&earlier, input, Strictness::Same)? };
    if !failing.is_repeated_by(&result) {
        return Some((Reproducibility { reproduces: Reproduces::Never, rate, earlier: Vec::new() }, None));
    }
    _ = shorten(&mut earlier, &mut |fewer| {
        let result = if elapsed() >= MAX_TRIES_TIME { None } else { run(fewer, input, Strictness::Same) };
        result.map_or(Break(()), |result| Continue(failing.is_repeated_by(&result)))
    });
    let (reproduces, runs) = if earlier.is_empty() {
        (Reproduces::Sometimes, rate.runs + 1)
    } else {
        (Reproduces::AfterEarlierInputs, 1)
    };
    let earlier = earlier.into_iter().map(Vec::from).collect();
    Some((Reproducibility { reproduces, rate: Rate { failures: 1, runs }, earlier }, Some(result)))
}

/// Replays a suspect, and decides whether the target itself fails on it.
pub(super) fn confirm(suspect: FailingInput, run: &mut RunTarget) -> Option<TriageResult> {
    let mut earlier: Vec<&[u8]> = suspect.recent_inputs.iter().collect();
    let is_out_of_memory = suspect.signature.kind == FailureKind::OutOfMemory;
    // A worker that was killed has printed no stack.
    let is_repeated =
        |result: &ReproResult| result.signatures().iter().any(|shown| shown.kind == suspect.signature.kind);
    if is_out_of_memory && !earlier.is_empty() {
        earlier.drain(..earlier.len().saturating_sub(MAX_INPUTS_TO_BLAME));
        if matches!(run(&earlier, &suspect.input, Strictness::HalfMemory)?, ReproResult::Passed) {
            return Some(TriageResult::MemoryGrows);
        }
    }
    let mut result = run(&[], &suspect.input, Strictness::Same)?;
    let is_confirmed = match &result {
        _ if is_repeated(&result) => true,
        // Whoever ends the campaign may have signalled the replay too.
        ReproResult::Failed { cause, .. } if cause.may_be_external() => return None,
        // A crash of any kind will do, since the worker may have been killed as it reported that. A timeout
        // will not, since a replay has to share the processors with the workers.
        ReproResult::Failed { cause, .. } if *cause != Cause::Timeout => true,
        _ if earlier.is_empty() => false,
        _ => {
            result = run(&earlier, &suspect.input, Strictness::Same)?;
            is_repeated(&result)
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
    use super::*;

    /// The result that a word of a script stands for.
    fn result(word: &str) -> Option<ReproResult> {
        Some(ReproResult::example(word)).filter(|_| word != "cancelled")
    }

    /// Calls `decide` with a target that answers by `script`, and checks that all of the script is used.
    fn scripted<T>(script: &str, decide: impl FnOnce(&mut RunTarget) -> T) -> T {
        let mut words = script.split(' ');
        let decision = decide(&mut |_, _, _| result(words.next().expect(script)));
        assert_eq!(words.next(), None, "{script}");
        decision
    }

    /// Each byte of `recent` stands for one input.
    fn failing(kind: &str, recent: &str) -> FailingInput<'static> {
        let signature = Box::leak(Box::new(Signature::example(kind)));
        FailingInput {
            signature,
            rate: Rate::default(),
            input: b"input".into(),
            recent_inputs: recent.as_bytes().chunks(1).collect(),
        }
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
            ("sigsegv", "a", "sigsegv cancelled", Some(Always)),
            ("sigsegv", "a", "pass cancelled", None),
            ("sigsegv", "a", "pass pass pass cancelled", None),
            ("timeout", "", "timeout", Some(Always)),
            ("timeout", "", "pass timeout", Some(Sometimes)),
            ("timeout", "", "pass pass pass", Some(Never)),
            ("timeout", "", "out-of-memory", Some(Always)),
            ("timeout", "", "sigsegv sigsegv sigsegv", Some(Never)),
            ("out-of-memory", "", "out-of-memory pass out-of-memory", Some(Sometimes)),
        ] {
            let found = scripted(script, |run| classify(&failing(kind, recent), run, &|| SEARCH_TIME));
            assert_eq!(found.map(|(found, _)| found.reproduces), expected, "{kind}: {script}");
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
            assert_eq!(found.0.earlier.concat(), expected.as_bytes());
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
