//! The one experiment behind every verdict: does this input still show this bug on that build?

use anyhow::Result;
use kraken_targets::FailureKind;
use kraken_workdir::{Finding, Frame, Lateness, Likeness, Rate, Signature};

use crate::reproducer::{ReproResult, slices};

/// Passing runs prove that a bug is absent once they would be less likely than this with the bug.
const CHANCE: f64 = 1e-3;
/// The share of all bugs that is taken to show only by chance, at any rate from 0 to 1.
const BY_CHANCE: f64 = 0.1;

/// A build that can be experimented on.
pub trait Build {
    /// Runs `earlier` and then `input` in a fresh process.
    fn run(&mut self, earlier: &[&[u8]], input: &[u8]) -> Result<ReproResult>;

    /// Whether it is known to have no function with the name that `frame` has.
    fn lacks(&mut self, frame: &Frame) -> bool;
}

/// A bug as a build has shown it.
#[derive(Debug, Clone)]
pub struct Shown {
    /// Its signature on that build.
    pub signature: Signature,
    /// How many of the failure's signatures may be that bug. Only leaks can be several.
    pub count: usize,
    /// What the target printed.
    pub output: String,
}

/// What a [`probe`] has found out.
#[derive(Debug, Clone)]
pub enum Answer {
    /// The input runs to its end.
    Gone,
    /// Nothing is proved, for this reason.
    Unknown(String),
    /// The input stops at this other bug, which may hide the one in question.
    Other(Box<Signature>),
    /// The input shows the bug.
    Present(Box<Shown>),
}

impl Answer {
    /// The word for it in tables and in JSON.
    pub fn word(&self) -> &'static str {
        ["gone", "unknown", "changed", "present"][self.weight()]
    }

    /// Of several answers about one bug, that with the greatest weight holds.
    pub fn weight(&self) -> usize {
        match self {
            Self::Gone => 0,
            Self::Unknown(_) => 1,
            Self::Other(_) => 2,
            Self::Present(_) => 3,
        }
    }

    /// The bug, if it is present.
    pub fn shown(&self) -> Option<&Shown> {
        if let Self::Present(shown) = self { Some(shown) } else { None }
    }

    /// The reason, if it is unknown.
    pub fn why_unknown(&self) -> Option<&str> {
        if let Self::Unknown(reason) = self { Some(reason) } else { None }
    }
}

/// Runs `input` after `earlier` on `build`, until it shows the bug that it has shown as `signature`, but at most `tries` times.
pub fn probe(
    build: &mut dyn Build,
    signature: &Signature,
    earlier: &[&[u8]],
    input: &[u8],
    tries: u32,
) -> Answer {
    let mut answer = Answer::Gone;
    for _ in 0..tries {
        let (mut signatures, output) = match build.run(earlier, input) {
            Ok(ReproResult::Passed) => continue,
            Ok(ReproResult::Failed { signatures, output, .. }) => (signatures, output),
            Ok(ReproResult::Cancelled) => return Answer::Unknown("there was no time to run it".into()),
            Err(error) => return Answer::Unknown(format!("{error:#}")),
        };
        let first = signatures[0].clone();
        signatures.retain(|other| match signature.compare(other) {
            Likeness::SameIfRenamed(index) => build.lacks(&signature.frames[index]),
            likeness => likeness == Likeness::Same,
        });
        let count = signatures.len();
        let distance = |other: &Signature| {
            (other.key != signature.key, signature.has_text_of(other) != Some(true), other.id != signature.id)
        };
        if let Some(signature) = signatures.into_iter().min_by_key(distance) {
            return Answer::Present(Box::new(Shown { signature, count, output }));
        }
        // A leak is reported once the input has run to its end, and so hides nothing.
        if first.kind != FailureKind::Leak
            && let Answer::Other(_) = std::mem::replace(&mut answer, Answer::Other(Box::new(first)))
        {
            break;
        }
    }
    answer
}

/// The signature that `finding` has on another `build` of its target, which has other sanitizers.
///
/// Without ASan, one input may write over the heap and a later one crash. So if the finding's own input passes on `build`, a bad
/// access among the inputs that its worker had run before it is taken for the cause.
pub fn cause_on(build: &mut dyn Build, finding: &Finding) -> Result<Option<Signature>> {
    // A replay deletes these once it has saved the earlier inputs.
    let recent = finding.recent_inputs();
    let (earlier, input, own) = (finding.earlier(), finding.input()?, finding.signature());
    let answer = probe(build, own, &slices(&earlier), &input, 1);
    if let Answer::Present(shown) = answer {
        return Ok(Some(shown.signature));
    }
    let is_alone = earlier.is_empty()
        && (recent.0.is_empty() || finding.details.replays.is_some_and(|rate| rate.failures > 0));
    let cause = match answer {
        _ if own.lateness == Lateness::No || own.lateness == Lateness::Possibly && is_alone => None,
        Answer::Other(other) => Some(*other),
        _ => build.run(&Vec::from_iter(recent.iter()), &input)?.signatures().first().cloned(),
    };
    Ok(cause.filter(|cause| cause.kind.is_checked_access()))
}

/// How often an input that has failed at this `rate` must pass, before that is unlikely to be chance. No number will do for
/// one that has never failed.
pub fn runs_needed(Rate { failures, runs }: Rate) -> Option<u32> {
    (1..=runs).contains(&failures).then_some(())?;
    let by_chance = BY_CHANCE / f64::from(runs.saturating_add(1));
    let mut chance = if failures < runs { 1.0 } else { by_chance / (by_chance + 1.0 - BY_CHANCE) };
    // This is Laplace's rule of succession, for one more pass after each.
    (1..100_000).find(|&passes| {
        chance *=
            (f64::from(runs - failures) + f64::from(passes)) / (f64::from(runs) + f64::from(passes) + 1.0);
        chance < CHANCE
    })
}

/// A build whose runs have the results in a script, with `;` between them. Each is `pass`, `cancelled`, or the
/// [examples](Signature::example) of a failure with `+` between them. Once the script has ended, its last result repeats.
#[cfg(test)]
pub(crate) struct Scripted<'a> {
    pub script: &'a str,
    pub runs: usize,
}

#[cfg(test)]
impl Build for Scripted<'_> {
    fn run(&mut self, _: &[&[u8]], _: &[u8]) -> Result<ReproResult> {
        self.runs += 1;
        Ok(ReproResult::example(self.script.split(';').take(self.runs).last().unwrap().trim()))
    }

    fn lacks(&mut self, frame: &Frame) -> bool {
        frame.function.starts_with("renamed")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bug_is_gone_only_if_every_run_gets_to_its_end() {
        for (bug, script, expected, runs) in [
            ("sigsegv f:1", "pass", "gone", 5),
            ("sigsegv f:1", "pass; pass; sigsegv f:7", "present", 3),
            ("sigsegv f:1", "sigabrt f:1; pass", "changed", 5),
            ("sigsegv f:1", "sigsegv g:1", "changed", 2),
            ("sigsegv renamed:1", "sigsegv g:1", "present", 1),
            ("sigsegv f:1", "leak f:1", "gone", 5),
            ("leak f:1", "leak g:2 + leak f:3", "present", 1),
            ("sigsegv f:1", "pass; cancelled", "unknown", 2),
        ] {
            let mut build = Scripted { script, runs: 0 };
            let answer = probe(&mut build, &Signature::example(bug), &[], b"", 5);
            assert_eq!((answer.word(), build.runs), (expected, runs), "{bug}: {script}");
        }
    }

    #[test]
    fn the_rarer_a_bug_was_and_the_less_it_was_run_the_more_runs_are_needed() {
        for (failures, runs, expected) in [
            (10, 10, Some(1)),
            (3, 3, Some(3)),
            (1, 1, Some(9)),
            (5, 10, Some(18)),
            (1, 10, Some(322)),
            (0, 10, None),
            (2, 1, None),
        ] {
            assert_eq!(runs_needed(Rate { failures, runs }), expected, "{failures} of {runs}");
        }
    }
}
