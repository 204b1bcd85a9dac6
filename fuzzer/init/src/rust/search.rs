//! Chooses the entry points and the uses of their results. Safe code cannot be misused, so every call that compiles is allowed,
//! unless it panics on many samples.

use std::time::Duration;

use anyhow::{Context, Result};
use kraken_builder::rust::{self, BuildRequest, RustSanitizer};
use kraken_targets::facts::Features;
use kraken_targets::replay::Replayer;
use kraken_targets::spec::RunSpec;

use super::api::{Access, Entry, Use};
use super::fuzz_crate::Scratch;
use super::source;
use crate::Project;
use crate::cover::{self, Edges};
use crate::lab::{Framing, Input, Reach, Runner};
use crate::names::{READING, Words};
use crate::seeds::{self, PROBES, Seeds};

/// The most entry points that are tried, and the most that get a harness.
const MAX_ENTRIES: usize = 40;
const MAX_HARNESSES: usize = 6;
/// The most uses that are tried for reading an entry point's input, that are tried in all, and that are kept.
const MAX_READERS: usize = 3;
const MAX_TRIED_USES: usize = 60;
const MAX_USES: usize = 16;
/// The most inputs from fuzzing on which the entry points are compared, and the most inputs on which a use is tried.
const MAX_FUZZED: usize = 300;
const MAX_SAMPLES: usize = 32;
const TIME: Duration = Duration::from_secs(20);

/// An entry point, and the uses that are made of its result.
#[derive(Debug, Clone)]
pub(super) struct Candidate<'a> {
    pub entry: &'a Entry,
    pub uses: Vec<&'a Use>,
}

impl Candidate<'_> {
    pub(super) fn statements(&self) -> Vec<String> {
        source::statements(self.entry, &self.uses)
    }

    /// Whether the `harnesses` seem to make all of its calls.
    fn is_in(&self, harnesses: &str) -> bool {
        let is_called = |function: &str| {
            harnesses.contains(&format!("{function}(")) || harnesses.contains(&format!("{function}::<"))
        };
        let mut parts = self.entry.name.rsplit("::");
        let function = parts.next().filter(|function| !["from_str", "try_from"].contains(function));
        let owner = parts.next().filter(|owner| owner.starts_with(char::is_uppercase));
        !harnesses.is_empty()
            && function.is_none_or(is_called)
            && owner.is_none_or(|owner| harnesses.contains(owner))
            && self.uses.iter().all(|one| harnesses.contains(&one.statement) || is_called(&one.name))
    }
}

/// An entry point alone, and then with each of these `uses`.
fn singly<'a>(entry: &'a Entry, uses: impl Iterator<Item = &'a Use>) -> impl Iterator<Item = Candidate<'a>> {
    [Vec::new()].into_iter().chain(uses.map(|one| vec![one])).map(move |uses| Candidate { entry, uses })
}

pub(super) struct Search<'a> {
    pub project: &'a Project,
    pub scratch: &'a Scratch,
    /// The text of the harnesses that the project has.
    pub existing: String,
}

impl Search<'_> {
    /// Removes the `candidates` that do not compile, and builds a trial program of the others if there are any.
    fn build(&self, candidates: &mut Vec<Candidate>) -> Result<Option<Replayer>> {
        while !candidates.is_empty() {
            let bodies = Vec::from_iter(candidates.iter().map(|candidate| candidate.statements().join(" ")));
            let errors = self.scratch.check(&source::trial(&bodies))?;
            self.project.lab.check_for_stop()?;
            let mut lines = 1..;
            candidates.retain(|_| lines.next().is_none_or(|line| !errors.contains(&line)));
            if candidates.len() == bodies.len() {
                let (folder, sanitizer) = (&self.scratch.folder, RustSanitizer::None);
                let programs = rust::build(&BuildRequest {
                    folder,
                    targets: &rust::targets_in(folder)?,
                    features: &Features::default(),
                    regions: false,
                    sanitizer,
                    is_quiet: true,
                })?;
                return self
                    .project
                    .lab
                    .open(programs.first().context("cargo built no program")?, &RunSpec::default())
                    .map(Some);
            }
        }
        Ok(None)
    }

    /// The edges that each candidate of a `trial` reaches on its `inputs`, if they depend on those and it seldom fails.
    fn reaches(&self, trial: &Replayer, what: &'static str, inputs: &[&[Input]]) -> Result<Vec<Edges>> {
        let reach = |runner: &mut Runner, &(candidate, inputs): &(usize, &&[Input])| {
            let (framing, mut reach, mut failures) = (Framing::of_candidate(candidate), Reach::default(), 0);
            for input in inputs.iter() {
                runner.run(&framing, input)?.map_or_else(|| failures += 1, |run| reach.add(&run));
                if failures > inputs.len() / 4 {
                    return Ok(Edges::new());
                }
            }
            Ok(if reach.depends_on_input() { reach.edges } else { Edges::new() })
        };
        let mut reaches =
            self.project.lab.each(trial, (what, TIME), &Vec::from_iter(inputs.iter().enumerate()), reach)?;
        reaches.resize(inputs.len(), Edges::new());
        Ok(reaches)
    }

    /// The entry points that reach most, each with the inputs that get far in it.
    fn shortlist<'a>(&self, entries: &'a [Entry]) -> Result<Vec<(&'a Entry, Vec<Input>)>> {
        // A reader may do nothing until it is asked.
        let with_readers = |entry: &'a Entry| {
            let mut changing = Vec::from_iter(entry.uses.iter().filter(|one| one.access != Access::Shared));
            changing.sort_by_key(|one| !Words::of(&one.name).has(READING));
            singly(entry, changing.into_iter().take(MAX_READERS))
        };
        let mut candidates = Vec::from_iter(entries.iter().take(MAX_ENTRIES).flat_map(with_readers));
        let Some(trial) = self.build(&mut candidates)? else { return Ok(Vec::new()) };
        let Project { lab, samples, .. } = self.project;
        let mut probes = samples.probes(PROBES);
        probes.push(b"a".as_slice().into());
        let fuzzed = lab.fuzz(
            &trial,
            &Vec::from_iter(
                (0..candidates.len()).map(|index| (Framing::of_candidate(index), probes.clone())),
            ),
        )?;
        probes.extend(fuzzed.iter().step_by(1 + fuzzed.len() / MAX_FUZZED).cloned());
        let sets = self.reaches(&trial, "entry points tried", &vec![&probes[..]; candidates.len()])?;
        let sets = Vec::from_iter(&sets);
        let least = cover::least_gain(&sets, &Edges::new());
        let score = |index: usize, gain: usize, chosen: &[usize]| {
            let entry = candidates[index].entry;
            let is_taken = chosen.iter().any(|&other| candidates[other].entry.call == entry.call);
            // Of two that parse the same, the one whose result has more uses wins.
            let weight = if entry.takes_text { 0.95 } else { 1.0 } + entry.uses.len().min(20) as f64 / 100.0;
            if is_taken { 0.0 } else { gain as f64 * weight / least }
        };
        let pool = [samples.probes(samples.all.len()), fuzzed].concat();
        let with_inputs = |index: usize| {
            let runs = seeds::run_all(lab, &trial, &Framing::of_candidate(index), &pool)?;
            let best = seeds::best(&runs, MAX_SAMPLES, |_| 1.0).into_iter().map(|index| pool[index].clone());
            Ok((candidates[index].entry, best.chain([b"".as_slice().into()]).collect()))
        };
        cover::choose(&sets, &Edges::new(), MAX_HARNESSES, score).into_iter().map(with_inputs).collect()
    }

    /// The edges of the `candidates` whose calls the project's harnesses make.
    fn known(&self, candidates: &[Candidate], sets: &[Edges]) -> Edges {
        let mut known = Edges::new();
        candidates
            .iter()
            .zip(sets)
            .filter(|(candidate, _)| candidate.is_in(&self.existing))
            .for_each(|(_, set)| known.union_with(set));
        known
    }

    /// Chooses the harnesses, and their seeds.
    pub(super) fn run<'a>(&self, entries: &'a [Entry]) -> Result<Vec<(Candidate<'a>, Seeds)>> {
        log::info!("building the library, and trying {} of its functions", entries.len().min(MAX_ENTRIES));
        let shortlist = self.shortlist(entries)?;
        let inputs_of = |candidate: &Candidate| {
            shortlist.iter().find(|one| one.0.call == candidate.entry.call).map_or(&[][..], |one| &one.1)
        };
        let mut singles = Vec::from_iter(
            shortlist.iter().flat_map(|(entry, _)| singly(entry, entry.uses.iter().take(MAX_TRIED_USES))),
        );
        let Some(trial) = self.build(&mut singles)? else { return Ok(Vec::new()) };
        let sets = self.reaches(&trial, "calls tried", &Vec::from_iter(singles.iter().map(inputs_of)))?;
        let known = self.known(&singles, &sets);

        // Each entry point gets its best uses. In case those panic together, it is also tried with fewer.
        let (mut candidates, mut first) = (Vec::new(), 0);
        for group in singles.chunk_by(|a, b| a.entry.call == b.entry.call) {
            let own = Vec::from_iter(&sets[first..][..group.len()]);
            first += group.len();
            let is_consuming =
                |index: usize| group[index].uses.iter().any(|one| one.access == Access::Consuming);
            let score = |index: usize, gain: usize, chosen: &[usize]| {
                if is_consuming(index) && chosen.iter().any(|&other| is_consuming(other)) {
                    0.0
                } else {
                    gain as f64 / 3.0
                }
            };
            let best = cover::choose(&own, &(&known | own[0]), MAX_USES, score)
                .into_iter()
                .flat_map(|index| group[index].uses.clone());
            let mut all = Vec::from_iter(best);
            let main = all.iter().find(|one| one.access != Access::Shared).map(|one| &one.name);
            let mut fewer = Vec::from_iter(
                all.iter().copied().filter(|one| one.access == Access::Shared || Some(&one.name) == main),
            );
            [&mut all, &mut fewer].into_iter().for_each(|uses| uses.sort_by_key(|one| one.access));
            candidates.extend([all, fewer].map(|uses| Candidate { entry: group[0].entry, uses }));
        }
        candidates.extend(singles.iter().filter(|single| single.is_in(&self.existing)).cloned());
        let Some(trial) = self.build(&mut candidates)? else { return Ok(Vec::new()) };
        let sets =
            self.reaches(&trial, "harnesses checked", &Vec::from_iter(candidates.iter().map(inputs_of)))?;
        let chosen = cover::choose_targets(
            &Vec::from_iter(&sets),
            &self.known(&candidates, &sets),
            MAX_HARNESSES,
            |_| 1.0,
        );
        let with_seeds = |index: usize| {
            Ok((
                candidates[index].clone(),
                Seeds { edges: None, ..Seeds::choose(self.project, &trial, &Framing::of_candidate(index))? },
            ))
        };
        chosen.into_iter().map(with_seeds).collect()
    }
}
