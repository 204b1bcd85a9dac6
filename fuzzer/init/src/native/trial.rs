//! Judges sequences by what they do on samples, in a trial program.

use std::cmp::Ordering::{self, Equal, Greater, Less};
use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use kraken_coverage::CallGraph;
use kraken_targets::replay::Replayer;
use kraken_targets::spec::RunSpec;

use super::Library;
use super::sequence::{Sequence, Success};
use super::{source, statements, trial_program};
use crate::cover::Edges;
use crate::lab::{Framing, Input, Lab, Reach, Run, Runner};

/// No format takes this for a valid input.
const GARBAGE: &[u8] = b"\x01\xfe}{<\"\xff\x80]%@\x02\x7f`'\\\xc0\x11";
/// The fault that is never tolerated.
const SPAWNS: &str = "it starts a process";
const LEAKS: &str = "it leaks";

/// What one sequence has done on its samples.
#[derive(Debug, Clone, Default)]
pub(super) struct Survey {
    pub reach: Reach,
    /// The samples on which it is clean.
    pub clean: Vec<Input>,
    /// The number of edges in each clean run.
    pub lengths: Vec<usize>,
    /// The number of samples on which it fails, and of those on which it leaks.
    failures: usize,
    leaks: usize,
    /// Whether it fails on the empty input, which many functions do not allow.
    pub needs_bytes: bool,
    /// On how many clean samples the newest step has returned a pointer.
    pub products: usize,
    /// On how many it has had a status below 0, of 0, and above.
    signs: [usize; 3],
    /// The sign of its status on an invalid input.
    invalid: Option<Ordering>,
}

impl Survey {
    /// Adds a clean `run`, and its `sample` unless that has been run before.
    fn add(&mut self, run: &Run, sample: Option<&Input>) {
        self.reach.add(run);
        self.lengths.push(run.edges.count_ones(..));
        self.products += usize::from(run.notes.has_product);
        run.notes.status.into_iter().for_each(|sign| self.signs[(sign as i8 + 1) as usize] += 1);
        self.clean.extend(sample.cloned());
    }

    fn faults(&self) -> usize {
        self.failures + self.leaks
    }

    /// The status by which the newest step seems to show its success. There is none if its status tells nothing.
    pub(super) fn success(&self) -> Option<Success> {
        let [_, zero, positive] = self.signs;
        match self.invalid {
            Some(Equal) if positive > 0 => Some(Success::Positive),
            Some(Equal) => (self.signs[0] > 0).then_some(Success::Zero),
            Some(Greater) if zero == 0 && self.signs[0] > 0 => Some(Success::Positive),
            Some(Greater) => Some(Success::Zero),
            _ if self.signs == [0; 3] => None,
            Some(Less) | None => Some(if positive > zero { Success::Positive } else { Success::Zero }),
        }
    }

    /// Whether its faults are so few beside its successes that they may be the library's own.
    pub(super) fn is_mostly_clean(&self, has_pointer: bool) -> bool {
        let successes = match self.success() {
            _ if has_pointer => self.products,
            Some(Success::Zero) => self.signs[1],
            Some(Success::Positive) => self.signs[2],
            None => self.clean.len() / 2,
        };
        // A harness that omits a release leaks on every success. A library mostly leaks on the way out of an error.
        2 * self.failures <= successes && (self.leaks == 0 || successes >= 2)
    }
}

/// One suggestion, and the samples to try it on.
#[derive(Debug, Clone)]
pub(super) struct Proposal {
    pub variants: Vec<Sequence>,
    pub samples: Vec<Input>,
    /// The failures that a variant may have, if none is clean.
    pub tolerance: usize,
    /// Whether it may then leak too.
    pub may_leak: bool,
}

/// The variant of a proposal that is cleanest.
#[derive(Debug, Clone)]
pub(super) struct Verdict {
    pub sequence: Sequence,
    pub survey: Survey,
}

/// A program that has been built from candidates.
pub(super) struct Trial {
    pub replayer: Replayer,
    /// The candidates that do not compile.
    refused: BTreeSet<usize>,
}

/// The bytes that choose the constants of `sequence` on its `nth` sample. The first sample gets the plain ones.
fn settings(sequence: &Sequence, nth: usize) -> Vec<u8> {
    let byte =
        |index: usize| ((nth * (2 * index + 1)) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15).to_be_bytes()[0];
    (0..sequence.settings_len()).map(byte).collect()
}

impl Trial {
    /// Builds the `candidates`, each of which is the text of a function. The program also has the functions of these `symbols`.
    pub(super) fn build<'a>(
        lab: &Lab,
        library: &'a Library,
        candidates: &[String],
        symbols: impl Iterator<Item = &'a str>,
    ) -> Result<Self> {
        let refused = trial_program::compile(lab, library, candidates)?;
        let program =
            trial_program::link(library, symbols.chain(library.called.iter().map(|symbol| &**symbol)))?;
        Ok(Self { replayer: lab.open(&program, &RunSpec::default())?, refused })
    }

    /// Builds a candidate from each of the `sequences`.
    pub(super) fn of<'a>(
        lab: &Lab,
        library: &Library,
        sequences: impl Iterator<Item = &'a Sequence>,
    ) -> Result<Self> {
        let function = |(number, sequence)| {
            statements::function(&library.api, library.headers.language, sequence, Some(number))
        };
        Self::build(lab, library, &Vec::from_iter(sequences.enumerate().map(function)), [].into_iter())
    }

    pub(super) fn call_graph(&self) -> Result<CallGraph> {
        CallGraph::of(&self.replayer.linked_modules())
    }

    /// Runs `sequence`, which is this `candidate`, on the samples of `proposal`. Past their tolerance it gives up, and says why.
    fn survey(
        runner: &mut Runner,
        candidate: usize,
        sequence: &Sequence,
        proposal: &Proposal,
    ) -> Result<Result<Survey, &'static str>> {
        let mut run = |nth, sample: &[u8]| -> Result<Result<Run, &'static str>> {
            let framing = Framing { after: settings(sequence, nth), ..Framing::of_candidate(candidate) };
            Ok(match runner.run(&framing, sample)? {
                Some(run) if run.notes.has_spawned => Err(SPAWNS),
                Some(run) if run.notes.has_leaked => Err(LEAKS),
                run => run.ok_or("it fails"),
            })
        };
        // This run also has the code that a process runs only once.
        let mut survey = match run(0, GARBAGE)? {
            Ok(invalid) => Survey { invalid: invalid.notes.status, ..Survey::default() },
            Err(fault) => return Ok(Err(fault)),
        };
        let empty = (proposal.tolerance > 0).then(|| run(0, b"")).transpose()?;
        survey.needs_bytes = empty.is_some_and(|run| run.is_err());
        let passes = if sequence.settings_len() > 0 { 3 } else { 1 };
        let samples = Vec::from_iter(
            proposal.samples.iter().filter(|sample| !sample.is_empty() || !survey.needs_bytes),
        );
        for (nth, &sample) in samples.iter().cycle().take(passes * samples.len()).enumerate() {
            match run(nth, sample)? {
                Ok(run) => survey.add(&run, Some(sample).filter(|_| nth < samples.len())),
                Err(LEAKS) if proposal.may_leak => survey.leaks += 1,
                Err(fault @ (LEAKS | SPAWNS)) => return Ok(Err(fault)),
                Err(fault) if survey.failures == proposal.tolerance => {
                    return Ok(Err(fault));
                }
                Err(_) => survey.failures += 1,
            }
        }
        Ok(Ok(survey))
    }

    /// Judges the `proposals` in their order, for as long as there is time. Returns their verdicts, and the [known](Library::known_in) edges.
    pub(super) fn judge(
        lab: &Lab,
        library: &Library,
        what: (&'static str, Duration),
        proposals: &[Proposal],
    ) -> Result<(Vec<Option<Verdict>>, Edges)> {
        if proposals.is_empty() {
            return Ok(Default::default());
        }
        let trial = Self::of(lab, library, proposals.iter().flat_map(|proposal| &proposal.variants))?;
        let firsts = proposals
            .iter()
            .scan(0, |next, proposal| Some(std::mem::replace(next, *next + proposal.variants.len())));
        let judge = |runner: &mut Runner, &(first, proposal): &(usize, &Proposal)| {
            let mut best: Option<Verdict> = None;
            for (candidate, sequence) in
                (first..).zip(&proposal.variants).filter(|(candidate, _)| !trial.refused.contains(candidate))
            {
                let survey = Self::survey(runner, candidate, sequence, proposal)?;
                let outcome = survey
                    .as_ref()
                    .map(|survey| format!("{} edges depend on the input", survey.reach.variable()));
                log::debug!(
                    "{}: {}: {}",
                    what.0,
                    source::calls(&library.api, sequence),
                    outcome.unwrap_or_else(|&fault| fault.into())
                );
                let verdict = survey.ok().map(|survey| Verdict { sequence: sequence.clone(), survey });
                best = best.into_iter().chain(verdict).min_by_key(|verdict| verdict.survey.faults());
                if best.as_ref().is_some_and(|best| best.survey.faults() == 0) {
                    break;
                }
            }
            Ok(best)
        };
        let verdicts = lab.each(&trial.replayer, what, &Vec::from_iter(firsts.zip(proposals)), judge)?;
        let known =
            if library.called.is_empty() { Edges::new() } else { library.known_in(&trial.call_graph()?) };
        trial.replayer.target.close();
        Ok((verdicts, known))
    }
}

#[test]
fn success_is_the_status_that_an_invalid_input_does_not_get() {
    for (invalid, signs, expected) in [
        (Some(Equal), [0, 9, 1], Some(Success::Positive)),
        (Some(Equal), [0, 9, 0], None),
        (Some(Less), [9, 1, 0], Some(Success::Zero)),
        (Some(Less), [9, 1, 5], Some(Success::Positive)),
        (Some(Greater), [0, 1, 9], Some(Success::Zero)),
        (None, [0, 2, 9], Some(Success::Positive)),
        (None, [0, 0, 0], None),
    ] {
        assert_eq!(
            Survey { invalid, signs, ..Survey::default() }.success(),
            expected,
            "{invalid:?} {signs:?}"
        );
    }
}
