//! Finds the entry points that are worth a harness, and the samples that get far in each.

use std::cmp::Reverse;
use std::time::Duration;

use anyhow::Result;

use super::Library;
use super::api::types::Base;
use super::arguments::feeds;
use super::sequence::{Argument, Sequence, Step, Way};
use super::trial::{Proposal, Trial, Verdict};
use crate::Project;
use crate::cover::{self, Edges};
use crate::lab::Input;
use crate::names::READING;
use crate::seeds::{self, PROBES};

/// The most functions that are tried as entry points, and the time for that.
const MAX_FUNCTIONS: usize = 60;
const TIME: Duration = Duration::from_secs(30);
/// The most entry points that only keep their input, and the most functions that are tried for reading it from each.
const MAX_LAZY: usize = 12;
const MAX_READERS: usize = 8;
/// The most harnesses.
pub(super) const MAX_HARNESSES: usize = 6;
/// The most entry points that are fuzzed before those are chosen.
const MAX_FUZZED: usize = 9;
/// The most samples that a harness keeps for its trials.
const MAX_SAMPLES: usize = 40;

/// A harness in the making.
#[derive(Debug, Clone)]
pub(super) struct Sketch {
    pub sequence: Sequence,
    /// The way to the step that reads the input. What follows it may use every object that has been made by then.
    pub spine: Way,
    /// It is clean on these.
    pub samples: Vec<Input>,
}

impl Library {
    /// The functions that are wanted. Those that read come first, and then those with most new code behind them.
    pub(super) fn ranked(&self, is_wanted: impl Fn(usize) -> bool) -> Vec<usize> {
        let mut functions = Vec::from_iter((0..self.api.functions.len()).filter(|&index| is_wanted(index)));
        let weight = |index: usize| if self.api.functions[index].words.has(READING) { 8 } else { 1 };
        functions.sort_by_key(|&index| Reverse((1 + self.sizes[index]) * weight(index)));
        functions
    }

    /// The names of the functions that seem to read an input, and have far more code behind them than any that the `sequences` or
    /// the project's own harnesses call.
    pub(super) fn missed_entry_points(&self, sequences: &[Sequence]) -> Vec<&str> {
        const MOST: usize = 3;
        let reached = sequences
            .iter()
            .flat_map(Sequence::steps)
            .map(|step| self.sizes[step.function])
            .max()
            .unwrap_or(0);
        let is_missed = |index: usize| {
            let function = &self.api.functions[index];
            self.sizes[index] > 2 * reached.max(self.known_edges).max(20)
                && function.words.has(READING)
                && !feeds(function).is_empty()
        };
        self.ranked(is_missed).into_iter().take(MOST).map(|index| &*self.api.functions[index].name).collect()
    }

    /// The names of the few functions that lead to most of the code which neither the `sequences` nor the project's own harnesses can reach.
    pub(super) fn largest_uncalled(&self, sequences: &[Sequence]) -> Vec<String> {
        const MOST: usize = 5;
        let mut reached = Edges::new();
        let called = sequences.iter().flat_map(Sequence::steps).flat_map(Step::functions);
        called.chain(self.set_up.iter().copied()).for_each(|index| reached.union_with(&self.behind[index]));
        let sets = Vec::from_iter(&self.behind);
        let least = cover::least_gain(&sets, &Edges::new()) / 2.0;
        let name = |index: usize| self.api.functions[index].full_name();
        let score = |index, gain, chosen: &[usize]| {
            let is_overload = chosen.iter().any(|&other| name(other) == name(index));
            if is_overload { 0.0 } else { gain as f64 / least }
        };
        cover::choose(&sets, &reached, MOST, score).into_iter().map(name).collect()
    }

    /// The types of the objects that `sequence` makes, and the most edges behind a function that takes one of them.
    fn promise(&self, sequence: &Sequence) -> (Vec<Base>, usize) {
        let way = (&sequence.newest[..], true);
        let sizes = (0..self.sizes.len())
            .filter(|&index| !self.api.consumers(sequence, way, index).is_empty())
            .map(|index| self.sizes[index]);
        (
            sequence.steps().filter_map(|step| Some(step.product.as_ref()?.ty.base.clone())).collect(),
            sizes.max().unwrap_or(0),
        )
    }

    /// Chooses among `verdicts`. An entry point counts by its own edges, and by what can be done with an object that no other makes.
    fn shortlist(&self, verdicts: &[Option<Verdict>], known: &Edges) -> Vec<usize> {
        let usable = Vec::from_iter(verdicts.iter().enumerate().filter_map(|(index, verdict)| {
            verdict
                .as_ref()
                .filter(|verdict| verdict.survey.reach.depends_on_input())
                .map(|verdict| (index, verdict))
        }));
        let sets = Vec::from_iter(usable.iter().map(|(_, verdict)| verdict.survey.reach.variable_edges()));
        let sets = Vec::from_iter(&sets);
        let promises = Vec::from_iter(usable.iter().map(|(_, verdict)| self.promise(&verdict.sequence)));
        let least = cover::least_gain(&sets, known);
        let score = |index: usize, gain: usize, chosen: &[usize]| {
            let (Verdict { sequence, survey }, (types, behind)) = (usable[index].1, &promises[index]);
            let is_new = chosen.iter().all(|&other| promises[other].0 != *types);
            let bonus = if is_new { survey.reach.variable().min(*behind) } else { 0 };
            // A file is slow, and a string cannot hold a zero.
            let forms = [(Argument::Path, 0.8), (Argument::Stream, 0.9), (Argument::Text, 0.95)];
            let weight = forms.iter().find(|form| sequence.has(&form.0)).map_or(1.0, |form| form.1);
            // A function that does not say that it reads is likelier to have a contract for its bytes, so it must add far more.
            let reads = sequence.steps().any(|step| self.api.functions[step.function].words.has(READING));
            let least = if reads || chosen.is_empty() { least } else { 4.0 * least };
            // Of two that reach nearly the same, the plainer is taken.
            let words: usize =
                sequence.steps().map(|step| self.api.functions[step.function].words.0.len()).sum();
            (gain + bonus) as f64 * weight / least / (1.0 + words as f64 / 100.0)
        };
        cover::choose(&sets, known, MAX_HARNESSES, score).into_iter().map(|index| usable[index].0).collect()
    }

    /// Proposes an entry point, whose faults may be the library's own. Its leaks are not, if it is given a pointer that it never frees.
    fn proposal(&self, variants: Vec<Sequence>, samples: Vec<Input>, tolerance: usize) -> Proposal {
        let drops_pointer = |step: &Step| {
            let parameters = &self.api.functions[step.function].parameters;
            let is_product = |index| step.product.as_ref().is_some_and(|made| made.parameter == Some(index));
            (0..parameters.len()).any(|index| {
                step.arguments[index] == Argument::Output
                    && parameters[index].ty.pointers > 1
                    && !is_product(index)
            })
        };
        let may_leak = !variants[0].steps().any(drops_pointer);
        Proposal { variants, samples, tolerance, may_leak }
    }

    /// The suggestions to read the input that `sequence` has only kept.
    fn readers(&self, sequence: &Sequence) -> Vec<Vec<Sequence>> {
        let suggest = |index| self.api.consumers(sequence, (&sequence.newest, true), index);
        let readers =
            self.ranked(|index| self.api.functions[index].words.has(READING) && !suggest(index).is_empty());
        let suggestions = readers.into_iter().take(MAX_READERS).flat_map(suggest);
        suggestions
            .map(|steps| steps.into_iter().map(|step| sequence.with(&sequence.newest, step)).collect())
            .collect()
    }
}

/// Tries the likeliest entry points on a few samples, and returns the variants of the best.
fn first_choice(project: &Project, library: &Library) -> Result<Vec<(Sequence, Vec<Sequence>)>> {
    let mut samples = project.samples.probes(PROBES);
    samples.extend([&b""[..], b"a", b"0", &[0; 64], &[b'A'; 300]].map(Input::from));
    let propose = |variants| library.proposal(variants, samples.clone(), 3);
    let functions = library.ranked(|index| !library.api.entries(index).is_empty());
    let suggestions = functions.into_iter().take(MAX_FUNCTIONS).flat_map(|index| library.api.entries(index));
    let mut proposals = Vec::from_iter(suggestions.map(propose));
    let (mut verdicts, mut known) =
        Trial::judge(&project.lab, library, ("entry points tried", TIME), &proposals)?;
    let lazy = verdicts.iter().flatten().filter(|verdict| !verdict.survey.reach.depends_on_input());
    let mut seen = Vec::new();
    let lazy = lazy.filter(|verdict| {
        let step = verdict.sequence.at(&verdict.sequence.newest);
        let is_usable = verdict.survey.products > 0
            || step.product.as_ref().is_none_or(|product| product.ty.pointers == 0);
        let is_new = is_usable && !seen.contains(&step.function);
        seen.extend(is_new.then_some(step.function));
        is_new
    });
    let readers =
        lazy.map(|verdict| library.readers(&verdict.sequence)).filter(|readers| !readers.is_empty());
    let readers = Vec::from_iter(readers.take(MAX_LAZY).flatten().map(propose));
    if !readers.is_empty() {
        // The edges of two programs cannot be compared, so the best so far are tried again.
        proposals = library
            .shortlist(&verdicts, &known)
            .into_iter()
            .map(|index| proposals[index].clone())
            .chain(readers)
            .collect();
        (verdicts, known) = Trial::judge(&project.lab, library, ("readers tried", TIME), &proposals)?;
    }
    let mut chosen = library.shortlist(&verdicts, &known);
    // A check of a magic number may be all that these samples get to. Fuzzing will tell.
    let mut functions = Vec::from_iter(
        chosen
            .iter()
            .flat_map(|&index| &verdicts[index])
            .map(|verdict| verdict.sequence.at(&verdict.sequence.newest).function),
    );
    for (index, verdict) in
        verdicts.iter().enumerate().filter_map(|(index, verdict)| Some((index, verdict.as_ref()?)))
    {
        let function = verdict.sequence.at(&verdict.sequence.newest).function;
        let is_untold = 3 * verdict.survey.reach.variable() < library.sizes[function]
            && library.api.functions[function].words.has(READING)
            || chosen.is_empty();
        if is_untold
            && verdict.survey.reach.variable() > 0
            && chosen.len() < MAX_FUZZED
            && !functions.contains(&function)
        {
            functions.push(function);
            chosen.push(index);
        }
    }
    Ok(chosen
        .into_iter()
        .filter_map(|index| Some((verdicts[index].take()?.sequence, proposals[index].variants.clone())))
        .collect())
}

/// Finds the entry points of `library`.
pub(super) fn find(project: &Project, library: &Library) -> Result<Vec<Sketch>> {
    let (lab, chosen) = (&project.lab, first_choice(project, library)?);
    if chosen.is_empty() {
        return Ok(Vec::new());
    }
    let trial = Trial::of(lab, library, chosen.iter().map(|(sequence, _)| sequence))?;
    let pools = seeds::grow(project, &trial.replayer, chosen.len(), MAX_SAMPLES)?;
    trial.replayer.target.close();
    let propose = |((_, variants), samples): ((Sequence, _), Vec<Input>)| {
        let tolerance = 1 + samples.len() / 3;
        library.proposal(variants, samples, tolerance)
    };
    let proposals = Vec::from_iter(chosen.into_iter().zip(pools).map(propose));
    let (mut verdicts, known) = Trial::judge(lab, library, ("entry points checked", TIME), &proposals)?;
    for verdict in &mut verdicts {
        let has_pointer = |sequence: &Sequence| {
            sequence.at(&sequence.newest).product.as_ref().is_some_and(|product| product.ty.pointers > 0)
        };
        verdict.take_if(|Verdict { sequence, survey }| !survey.is_mostly_clean(has_pointer(sequence)));
    }
    let sketch = |Verdict { mut sequence, survey }| {
        let spine = sequence.newest.clone();
        sequence.needs_bytes = survey.needs_bytes;
        let step = sequence.at_mut(&spine);
        step.success = step.success.or(survey.success());
        Sketch { sequence, spine, samples: survey.clean }
    };
    Ok(library
        .shortlist(&verdicts, &known)
        .into_iter()
        .filter_map(|index| verdicts[index].clone())
        .map(sketch)
        .collect())
}
