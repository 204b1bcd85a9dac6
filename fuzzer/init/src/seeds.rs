//! Chooses a target's seeds among the samples, and its dictionary among the project's.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use kraken_targets::inputs::dictionary;
use kraken_targets::replay::Replayer;

use crate::Project;
use crate::cover::{self, Edges};
use crate::lab::{Framing, Input, Lab, Reach, Run, Runner};
use crate::names::Words;
use crate::samples::Sample;

/// The most seeds of one target, and the time for finding them.
const MAX_SEEDS: usize = 48;
const TIME: Duration = Duration::from_secs(5);
/// The numbers of bytes that a harness commonly takes from an input for its settings.
const PADDINGS: [usize; 7] = [1, 2, 3, 4, 8, 12, 16];
/// The number of samples on which a way to run a target is judged.
pub(crate) const PROBES: usize = 48;

/// The seeds of one target.
#[derive(Debug, Default)]
pub(crate) struct Seeds {
    /// Each has its padding.
    pub samples: Vec<Sample>,
    /// The first few, without it.
    pub best_samples: Vec<Input>,
    /// The edges that they reach, unless those have been counted on another build than the target.
    pub edges: Option<usize>,
    /// How many samples the target has failed on.
    pub failures: usize,
}

/// Runs `inputs` until too many have failed, and returns what the others reach.
pub(crate) fn probe(runner: &mut Runner, framing: &Framing, inputs: &[Input]) -> Result<Reach> {
    let (mut reach, mut failures) = (Reach::default(), 0);
    // The first run also has the code that a process runs only once.
    runner.run(framing, b"\n")?;
    for input in inputs {
        runner.run(framing, input)?.map_or_else(|| failures += 1, |run| reach.add(&run));
        if failures > 2 + inputs.len() / 8 {
            return Ok(Reach::default());
        }
    }
    Ok(reach)
}

/// Runs all `inputs` for which there is time. One that fails has no run.
pub(crate) fn run_all(
    lab: &Lab,
    target: &Replayer,
    framing: &Framing,
    inputs: &[Input],
) -> Result<Vec<Option<Run>>> {
    lab.each(target, ("samples tried", TIME), inputs, |runner, input| runner.run(framing, input))
}

/// The indices of up to `most` of the `runs` that together reach most. `weight` says how welcome each is.
pub(crate) fn best(runs: &[Option<Run>], most: usize, weight: impl Fn(usize) -> f64) -> Vec<usize> {
    let none = Edges::new();
    let sets = Vec::from_iter(runs.iter().map(|run| run.as_ref().map_or(&none, |run| &run.edges)));
    let speed = |index: usize| {
        runs[index].as_ref().map_or(0.0, |run| if run.time.as_millis() < 50 { 1.0 } else { 0.1 })
    };
    cover::choose(&sets, &none, most, |index, gain, _| gain as f64 * weight(index) * speed(index))
}

impl Seeds {
    /// Chooses the seeds of `target`, which wants this `framing`.
    pub(crate) fn choose(project: &Project, target: &Replayer, framing: &Framing) -> Result<Self> {
        let all = &project.samples.all;
        let runs = run_all(&project.lab, target, framing, &project.samples.probes(all.len()))?;
        let weight = |index: usize| {
            let Sample { bytes, is_likely, .. } = &all[index];
            (if *is_likely { 1.0 } else { 0.1 }) / (1.0 + (bytes.len() >> 14) as f64)
        };
        let (mut seeds, mut reach) = (Self::default(), Reach::default());
        for index in best(&runs, MAX_SEEDS, weight) {
            runs[index].iter().for_each(|run| reach.add(run));
            seeds.best_samples.extend((seeds.samples.len() < 2).then(|| all[index].bytes.clone()));
            seeds.samples.push(Sample { bytes: framing.pad(&all[index].bytes).into(), ..all[index].clone() });
        }
        Ok(Self {
            edges: Some(reach.edges.count_ones(..)),
            failures: runs.iter().filter(|run| run.is_none()).count(),
            ..seeds
        })
    }

    /// Like [`Self::choose`], for a harness that may take settings from either end of its input.
    pub(crate) fn choose_with_padding(project: &Project, target: &Replayer) -> Result<Self> {
        let both_ends = |len| {
            [
                Framing { before: vec![0; len], ..Framing::default() },
                Framing { after: vec![0; len], ..Framing::default() },
            ]
        };
        let framings =
            Vec::from_iter([Framing::default()].into_iter().chain(PADDINGS.into_iter().flat_map(both_ends)));
        let probes = project.samples.probes(PROBES);
        let reaches = project.lab.each(target, ("paddings tried", TIME), &framings, |runner, framing| {
            probe(runner, framing, &probes)
        })?;
        // Padding must gain a tenth, or it is only noise.
        let worth = |index: &usize| reaches[*index].edges.count_ones(..) * if *index == 0 { 11 } else { 10 };
        Self::choose(project, target, &framings[(0..reaches.len()).rev().max_by_key(worth).unwrap_or(0)])
    }

    /// The project's dictionary whose name fits that of the `target` best, or else whose tokens are most common in these seeds.
    pub(crate) fn dictionary(&self, project: &Project, target: &str) -> Option<PathBuf> {
        let fit = |path: &PathBuf| {
            let file = project.tree.root.join(path);
            // A list of words for a spelling checker has the same extension.
            let has_quotes = project.tree.text(path).contains('"');
            let tokens = has_quotes
                .then(|| dictionary::load(&file).ok())
                .flatten()
                .filter(|tokens| !tokens.is_empty())?;
            let is_used = |token: &&Vec<u8>| {
                token.len() > 1
                    && self
                        .samples
                        .iter()
                        .any(|seed| seed.bytes.windows(token.len()).any(|part| part == *token))
            };
            let is_named = Words::of(&path.file_stem()?.to_string_lossy())
                .0
                .iter()
                .all(|word| Words::of(target).has(word));
            Some((is_named, 100 * tokens.iter().take(100).filter(is_used).count() / tokens.len().min(100)))
        };
        let fits = project.tree.with_extension("dict").filter_map(|path| Some((fit(path)?, path)));
        fits.filter(|&((is_named, share), _)| is_named || share >= 5 || self.samples.is_empty())
            .max_by_key(|(fit, _)| *fit)
            .map(|(_, path)| path.clone())
    }
}

/// Finds up to `most` inputs for each of the first `candidates` in a trial program, among the samples and by fuzzing. Inputs on
/// which a candidate fails are among its own, in their proportion.
pub(crate) fn grow(
    project: &Project,
    trial: &Replayer,
    candidates: usize,
    most: usize,
) -> Result<Vec<Vec<Input>>> {
    let choose = |framing: &Framing, inputs: &[Input]| -> Result<(Vec<Input>, Vec<Input>)> {
        let runs = run_all(&project.lab, trial, framing, inputs)?;
        let is_faulty = |index: &usize| {
            runs[*index].as_ref().is_none_or(|run| run.notes.has_leaked || run.notes.has_spawned)
        };
        let faulty = Vec::from_iter((0..runs.len()).filter(is_faulty));
        let share = (faulty.len() * most).div_ceil(runs.len().max(1));
        let best = best(&runs, most, |index| 1.0 / (1.0 + (inputs[index].len() >> 14) as f64));
        let pick = |indices: &[usize]| indices.iter().map(|&index| inputs[index].clone()).collect();
        Ok((pick(&best), pick(&faulty[..share.min(faulty.len())])))
    };
    let samples = project.samples.probes(project.samples.all.len());
    let (mut seeds, mut faulty) = (Vec::new(), Vec::new());
    for framing in (0..candidates).map(Framing::of_candidate) {
        let (mut best, failing) = choose(&framing, &samples)?;
        best.push(b"a".as_slice().into());
        seeds.push((framing, best));
        faulty.push(failing);
    }
    let fuzzed = project.lab.fuzz(trial, &seeds)?;
    let pool = |((framing, own), faulty): (&(Framing, Vec<Input>), Vec<Input>)| {
        let (best, failing) = choose(framing, &[&own[..], &fuzzed].concat())?;
        // The cover has few inputs that are valid, and the project's own samples are the likeliest to be.
        let valid = Vec::from_iter(own.iter().filter(|input| !best.contains(input)).take(most / 4).cloned());
        Ok([best, valid, faulty, failing].concat())
    };
    seeds.iter().zip(faulty).map(pool).collect()
}
