//! Builds many sequences into one trial program, and judges each by what it does on samples.

use std::collections::BTreeSet;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use kraken_coverage::CallGraph;
use kraken_os::text::shell_word;
use kraken_targets::replay::Replayer;
use kraken_targets::spec::RunSpec;
use regex::Regex;

use super::Library;
use super::sequence::{Sequence, Success};
use super::source;
use crate::cover::Edges;
use crate::lab::{Framing, Input, Lab, Reach, Runner};

/// No format takes this for a valid input.
const GARBAGE: &[u8] = b"\x01\xfe}{<\"\xff\x80]%@\x02\x7f`'\\\xc0\x11";
/// The mistakes in a candidate that C only warns of.
const STRICT: &str = "-Werror=incompatible-pointer-types -Werror=int-conversion -Werror=implicit-function-declaration -Werror=nonnull";

/// The sign of a status. The notes of a run number them from 1.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Sign {
    Negative,
    Zero,
    Positive,
}
const SIGNS: [Sign; 3] = [Sign::Negative, Sign::Zero, Sign::Positive];

/// What one sequence has done on its samples.
#[derive(Debug, Clone, Default)]
pub(super) struct Survey {
    pub reach: Reach,
    /// The samples on which it is clean.
    pub clean: Vec<Input>,
    /// The number of edges in each clean run.
    pub lengths: Vec<usize>,
    /// The number of samples on which it fails or leaks.
    pub faults: usize,
    /// On how many clean samples the newest step has returned a pointer.
    pub products: usize,
    /// On how many it has had a status of each sign.
    signs: [usize; 3],
    /// The sign of its status on an invalid input.
    invalid: Option<Sign>,
}

impl Survey {
    /// The status by which the newest step seems to show its success. There is none if its status tells nothing.
    pub(super) fn success(&self) -> Option<Success> {
        let [_, zero, positive] = self.signs;
        match self.invalid {
            Some(Sign::Zero) if positive > 0 => Some(Success::Positive),
            Some(Sign::Zero) => (self.signs[0] > 0).then_some(Success::Zero),
            Some(Sign::Positive) if zero == 0 && self.signs[0] > 0 => Some(Success::Positive),
            Some(Sign::Positive) => Some(Success::Zero),
            _ if self.signs == [0; 3] => None,
            Some(Sign::Negative) | None => {
                Some(if positive > zero { Success::Positive } else { Success::Zero })
            }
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
        2 * self.faults <= successes
    }
}

/// One suggestion, and the samples to try it on.
#[derive(Debug, Clone)]
pub(super) struct Proposal {
    pub variants: Vec<Sequence>,
    pub samples: Vec<Input>,
    /// The faults that a variant may have, if none is clean.
    pub tolerance: usize,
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
        static ERROR: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"candidate_(\d+):\d+:\d+: (error|note)").expect("the pattern is valid")
        });
        let Library { built, headers, api, link, set_up, .. } = library;
        let file = built.shell.work.join("trial").with_extension(headers.language.extension());
        let object = shell_word(&file.with_extension("o"));
        let prelude = source::prelude(api, headers.language, &headers.spellings, |_| true, set_up);
        let names = String::from_iter((0..candidates.len()).map(|index| format!("candidate_{index}, ")));
        let mut refused = BTreeSet::new();
        loop {
            let candidate = |(index, text): (usize, &String)| {
                let empty = format!("{} {{ return 0; }}\n", source::head(headers.language, Some(index)));
                format!(
                    "#line 1 \"candidate_{index}\"\n{}",
                    if refused.contains(&index) { &empty } else { text }
                )
            };
            // Only the library's edges count.
            let text = format!(
                "{prelude}#pragma clang attribute push(__attribute__((no_sanitize(\"coverage\"))), apply_to = function)\n{}{}\
                 #line 1 \"table\"\nstatic KrakenCandidate *const kraken_candidates[] = {{{names}}};\n\
                 {} {{ return kraken_run_candidate(kraken_candidates, {}, data, size); }}\n\
                 #pragma clang attribute pop\n",
                include_str!("../templates/trial.inc"),
                String::from_iter(candidates.iter().enumerate().map(candidate)),
                source::head(headers.language, None),
                candidates.len()
            );
            std::fs::write(&file, text)?;
            let output =
                headers.flags.run(built, &file, &format!("{STRICT} -ferror-limit=0 -O0 -c -o {object}"))?;
            lab.check_for_stop()?;
            let earlier = refused.len();
            refused.extend(
                ERROR.captures_iter(&output.errors).filter_map(|error| error[1].parse::<usize>().ok()),
            );
            match output.is_success {
                true => break,
                false if refused.len() == earlier => {
                    bail!("cannot compile a trial of the harnesses: {}", output.cause())
                }
                false => {}
            }
        }
        let (wanted, program) = (built.shell.work.join("wanted"), built.shell.out.join("trial"));
        std::fs::write(
            &wanted,
            String::from_iter(
                symbols
                    .chain(library.called.iter().map(|symbol| &**symbol))
                    .map(|symbol| format!("-Wl,-u,{symbol}\n")),
            ),
        )?;
        // A function that needs a missing library then fails alone.
        let linked = built.shell.run(&format!(
            "rm -f {program}; $CXX $CXXFLAGS {object} @{} {} $LIB_FUZZING_ENGINE -Wl,--unresolved-symbols=ignore-in-object-files -o {program}",
            shell_word(&wanted),
            link.words,
            program = shell_word(&program),
        ))?;
        ensure!(linked.is_success, "cannot link a trial of the harnesses: {}", linked.cause());
        Ok(Self { replayer: lab.open(&program, &RunSpec::default())?, refused })
    }

    /// Builds a candidate from each of the `sequences`.
    pub(super) fn of<'a>(
        lab: &Lab,
        library: &Library,
        sequences: impl Iterator<Item = &'a Sequence>,
    ) -> Result<Self> {
        let function = |(number, sequence)| {
            source::function(&library.api, library.headers.language, sequence, Some(number))
        };
        Self::build(lab, library, &Vec::from_iter(sequences.enumerate().map(function)), [].into_iter())
    }

    pub(super) fn call_graph(&self) -> Result<CallGraph> {
        CallGraph::of(&self.replayer.linked_modules())
    }

    /// Its edges that the project's own harnesses can reach, and that so count for nothing.
    pub(super) fn known(&self, library: &Library) -> Result<Edges> {
        let called = library.called.iter().map(|symbol| &**symbol);
        Ok(if library.called.is_empty() {
            Edges::new()
        } else {
            self.call_graph()?.edges_behind(called).into_iter().collect()
        })
    }

    /// Runs `sequence`, which is this `candidate`, on the samples of `proposal`. It gives up past their tolerance.
    fn survey(
        runner: &mut Runner,
        candidate: usize,
        sequence: &Sequence,
        proposal: &Proposal,
    ) -> Result<Option<Survey>> {
        let framing = |nth| Framing { after: settings(sequence, nth), ..Framing::of_candidate(candidate) };
        let sign = |note: u8| usize::from(note).checked_sub(1).filter(|&index| index < SIGNS.len());
        // This run also has the code that a process runs only once.
        let Some(invalid) = runner.run(&framing(0), GARBAGE)?.filter(|run| run.notes[0] == 0) else {
            return Ok(None);
        };
        let mut survey =
            Survey { invalid: sign(invalid.notes[1]).map(|index| SIGNS[index]), ..Survey::default() };
        let passes = if sequence.settings_len() > 0 { 3 } else { 1 };
        for (nth, sample) in proposal.samples.iter().cycle().take(passes * proposal.samples.len()).enumerate()
        {
            let Some(run) = runner.run(&framing(nth), sample)?.filter(|run| run.notes[0] == 0) else {
                survey.faults += 1;
                if survey.faults > proposal.tolerance {
                    return Ok(None);
                }
                continue;
            };
            survey.reach.add(&run);
            survey.lengths.push(run.edges.count_ones(..));
            survey.products += usize::from(run.notes[2] > 0);
            sign(run.notes[1]).into_iter().for_each(|index| survey.signs[index] += 1);
            survey.clean.extend((nth < proposal.samples.len()).then(|| sample.clone()));
        }
        Ok(Some(survey))
    }

    /// Judges the `proposals` in their order, for as long as there is time. Returns their verdicts, and the [known](Self::known) edges.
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
                let verdict = survey.map(|survey| Verdict { sequence: sequence.clone(), survey });
                best = best.into_iter().chain(verdict).min_by_key(|verdict| verdict.survey.faults);
                if best.as_ref().is_some_and(|best| best.survey.faults == 0) {
                    break;
                }
            }
            let name =
                &library.api.functions[proposal.variants[0].at(&proposal.variants[0].newest).function].name;
            log::debug!(
                "{}: {name}: {:?}",
                what.0,
                best.as_ref().map(|best| (best.survey.reach.variable(), best.survey.faults))
            );
            Ok(best)
        };
        let verdicts = lab.each(&trial.replayer, what, &Vec::from_iter(firsts.zip(proposals)), judge)?;
        let known = trial.known(library)?;
        trial.replayer.target.close();
        Ok((verdicts, known))
    }
}

#[test]
fn success_is_the_status_that_an_invalid_input_does_not_get() {
    for (invalid, signs, expected) in [
        (Some(Sign::Zero), [0, 9, 1], Some(Success::Positive)),
        (Some(Sign::Zero), [0, 9, 0], None),
        (Some(Sign::Negative), [9, 1, 0], Some(Success::Zero)),
        (Some(Sign::Negative), [9, 1, 5], Some(Success::Positive)),
        (Some(Sign::Positive), [0, 1, 9], Some(Success::Zero)),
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
