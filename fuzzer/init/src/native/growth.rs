//! Adds calls to the sketches of harnesses, and lets the input choose their constants.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::Result;

use super::Library;
use super::entries::{MAX_HARNESSES, Sketch};
use super::sequence::{Argument, Sequence, Step, Way};
use super::trial::{Proposal, Trial, Verdict};
use crate::cover::{self, Edges};
use crate::lab::Lab;
use crate::names::READING;

/// The most calls that each round adds to a sketch.
const ADDITIONS: [usize; 3] = [6, 3, 2];
/// The most functions that a round tries on a sketch, and the time for a round.
const MAX_FUNCTIONS: usize = 80;
const TIME: Duration = Duration::from_secs(15);
/// A call must add a hundredth to a sketch's edges, within this range. One that only returns a field does not.
const MIN_GAIN: RangeInclusive<usize> = 4..=12;
/// The most constants that are tried for one parameter.
const MAX_CONSTANTS: usize = 24;

fn proposal(sketch: &Sketch, variants: Vec<Sequence>) -> Proposal {
    Proposal { variants, samples: sketch.samples.clone(), tolerance: 0, may_leak: false }
}

/// The verdicts on one sketch: that on itself, and those on its proposals.
struct Judged {
    /// Its own edges, and those that count for nothing.
    known: Edges,
    verdicts: Vec<Option<Verdict>>,
}

impl Judged {
    fn least_gain(&self) -> usize {
        (self.known.count_ones(..) / 100).clamp(*MIN_GAIN.start(), *MIN_GAIN.end())
    }
}

/// Judges each of the `sketches` with its `suggestions`. The sketches take turns, so that a lack of time falls on all alike.
fn judge(
    lab: &Lab,
    library: &Library,
    what: &'static str,
    sketches: &[Sketch],
    suggestions: Vec<Vec<Vec<Sequence>>>,
) -> Result<Vec<Judged>> {
    let mut all = Vec::new();
    for (owner, (sketch, own)) in sketches.iter().zip(suggestions).enumerate() {
        let own = [vec![sketch.sequence.clone()]].into_iter().chain(own);
        all.extend(own.enumerate().map(|(turn, variants)| ((turn, owner), proposal(sketch, variants))));
    }
    all.sort_by_key(|(place, _)| *place);
    let (places, proposals): (Vec<_>, Vec<_>) = all.into_iter().unzip();
    let (verdicts, known) = Trial::judge(lab, library, (what, TIME), &proposals)?;
    let mut judged =
        Vec::from_iter(sketches.iter().map(|_| Judged { known: known.clone(), verdicts: Vec::new() }));
    for ((turn, owner), verdict) in places.into_iter().zip(verdicts) {
        match verdict {
            Some(own) if turn == 0 => judged[owner].known.union_with(&own.survey.reach.edges),
            verdict => judged[owner].verdicts.extend((turn > 0).then_some(verdict)),
        }
    }
    Ok(judged)
}

/// The calls that may be added to `sketch`, each after the way to the step that it would follow.
fn additions(
    library: &Library,
    Sketch { sequence, spine, .. }: &Sketch,
    useless: &HashSet<(Way, usize)>,
) -> Vec<(Way, Vec<Step>)> {
    let used = HashSet::<usize>::from_iter(sequence.steps().map(|step| step.function));
    let ways = Vec::from_iter(sequence.ways().into_iter().filter(|way| way.starts_with(spine)));
    let of_function = |index: usize| {
        let mut ways = ways.iter().filter(|way| !useless.contains(&((*way).clone(), index)));
        ways.find_map(|way| {
            let suggestions =
                library.api.consumers(sequence, (way, way == spine || sequence.at(way).repeats), index);
            (!suggestions.is_empty())
                .then(|| Vec::from_iter(suggestions.into_iter().map(|steps| (way.clone(), steps))))
        })
    };
    let functions =
        library.ranked(|index| !used.contains(&index) && library.sizes[index] >= *MIN_GAIN.start());
    functions.into_iter().filter_map(of_function).take(MAX_FUNCTIONS).flatten().collect()
}

/// The steps among `judged` that add most together, each after the way to the step that it follows.
fn best_steps(
    library: &Library,
    judged @ Judged { known, verdicts }: &Judged,
    most: usize,
) -> Vec<(Way, Step)> {
    let step_of = |Verdict { sequence, survey }: &Verdict| {
        let step = sequence.at(&sequence.newest);
        // If it has never returned its pointer, nothing shows who must free that.
        let is_unproved = survey.products == 0
            && step.product.as_ref().is_some_and(|made| made.ty.pointers > 0 && !made.ty.is_const);
        let way = sequence.newest[..sequence.newest.len() - 1].to_vec();
        (!is_unproved).then(|| (way, Step { success: step.success.or(survey.success()), ..step.clone() }))
    };
    let (steps, sets): (Vec<_>, Vec<_>) =
        verdicts.iter().flatten().filter_map(|one| Some((step_of(one)?, &one.survey.reach.edges))).unzip();
    let score = |index: usize, gain: usize, chosen: &[usize]| {
        // A second call that reads waits for the next round, which knows whether it may follow the first.
        let reads = |index: usize| library.api.may_read(&steps[index].1);
        let is_repeat = chosen
            .iter()
            .any(|&other| steps[other].1.function == steps[index].1.function || reads(other) && reads(index));
        if is_repeat { 0.0 } else { gain as f64 / judged.least_gain() as f64 }
    };
    cover::choose(&sets, known, most, score).into_iter().map(|index| steps[index].clone()).collect()
}

/// Whether a call has changed the state of an object, if the runs have so many edges with it `once`, and `twice`.
fn has_effect(once: &[usize], twice: &[usize]) -> bool {
    // A random seed for a hash table makes a few runs differ.
    let differing = once.iter().zip(twice).filter(|(once, twice)| **twice >= **once + 2).count();
    8 * differing > once.len()
}

/// Removes the `steps` that change an object, though their names do not say that they read. Such a call is mostly right only at
/// one point of a protocol, which no header tells. It shows by doing something else when it is made again.
fn drop_stateful(
    lab: &Lab,
    library: &Library,
    sketches: &[Sketch],
    steps: &mut [Vec<(Way, Step)>],
) -> Result<()> {
    let is_suspect = |step: &Step| {
        library.api.may_change(step) && !library.api.functions[step.function].words.has(READING)
    };
    let pairs = |(sketch, steps): (&Sketch, &Vec<(Way, Step)>)| {
        let pair = |(way, step): &(Way, Step)| {
            let once = sketch.sequence.with(way, step.clone());
            [vec![once.clone()], vec![once.with(way, step.clone())]]
        };
        steps.iter().filter(|(_, step)| is_suspect(step)).flat_map(pair).collect()
    };
    let suggestions = Vec::from_iter(sketches.iter().zip(&*steps).map(pairs));
    if suggestions.iter().all(Vec::is_empty) {
        return Ok(());
    }
    for (steps, Judged { verdicts, .. }) in
        steps.iter_mut().zip(judge(lab, library, "calls repeated", sketches, suggestions)?)
    {
        let mut pairs = verdicts.chunks(2);
        let mut is_harmless = || matches!(pairs.next(), Some([Some(once), Some(twice)]) if !has_effect(&once.survey.lengths, &twice.survey.lengths));
        steps.retain(|(_, step)| !is_suspect(step) || is_harmless());
    }
    Ok(())
}

/// Adds the `steps` of each of the `sketches`, as far as they are clean together and still add something after each other.
fn combine(
    lab: &Lab,
    library: &Library,
    sketches: &mut [Sketch],
    mut steps: Vec<Vec<(Way, Step)>>,
) -> Result<()> {
    while steps.iter().any(|steps| !steps.is_empty()) {
        let prefixes = |(sketch, steps): (&Sketch, &Vec<(Way, Step)>)| {
            let longer = |sequence: &mut Sequence, (way, step): &(Way, Step)| {
                *sequence = sequence.with(way, step.clone());
                Some(vec![sequence.clone()])
            };
            steps.iter().scan(sketch.sequence.clone(), longer).collect()
        };
        let judged = judge(
            lab,
            library,
            "calls combined",
            sketches,
            sketches.iter().zip(&steps).map(prefixes).collect(),
        )?;
        for ((sketch, steps), Judged { mut known, verdicts }) in
            sketches.iter_mut().zip(&mut steps).zip(judged)
        {
            let clean = Vec::from_iter(verdicts.into_iter().map_while(|verdict| verdict));
            for (Verdict { survey, .. }, (way, step)) in clean.iter().zip(&*steps) {
                if survey.reach.edges.difference_count(&known) > 0 {
                    sketch.sequence = sketch.sequence.with(way, step.clone());
                    known.union_with(&survey.reach.edges);
                }
            }
            // The step that has failed is left out, and those after it are tried again.
            steps.drain(..steps.len().min(clean.len() + 1));
        }
    }
    Ok(())
}

/// Adds the calls that make use of what the `sketches` have made.
pub(super) fn add_calls(lab: &Lab, library: &Library, sketches: &mut [Sketch]) -> Result<()> {
    let mut useless = vec![HashSet::new(); sketches.len()];
    for most in ADDITIONS {
        let all = Vec::from_iter(
            sketches.iter().zip(&useless).map(|(sketch, useless)| additions(library, sketch, useless)),
        );
        if all.iter().all(Vec::is_empty) {
            break;
        }
        let suggestions = |(sketch, all): (&Sketch, &Vec<(Way, Vec<Step>)>)| {
            all.iter()
                .map(|(way, steps)| {
                    steps.iter().map(|step| sketch.sequence.with(way, step.clone())).collect()
                })
                .collect()
        };
        let judged = judge(
            lab,
            library,
            "calls tried",
            sketches,
            sketches.iter().zip(&all).map(suggestions).collect(),
        )?;
        for ((all, judged), useless) in all.iter().zip(&judged).zip(&mut useless) {
            let tried = all.iter().map(|(way, steps)| (way.clone(), steps[0].function)).zip(&judged.verdicts);
            let adds = |verdict: &Verdict| {
                verdict.survey.reach.edges.difference_count(&judged.known) >= judged.least_gain()
            };
            let (useful, others): (Vec<_>, Vec<_>) =
                tried.partition(|(_, verdict)| verdict.as_ref().is_some_and(adds));
            useless.extend(
                others
                    .into_iter()
                    .map(|(call, _)| call)
                    .filter(|call| useful.iter().all(|(other, _)| other != call)),
            );
        }
        let chosen = Vec::from_iter(judged.iter().map(|judged| best_steps(library, judged, most)));
        let mut steps = chosen.clone();
        drop_stateful(lab, library, sketches, &mut steps)?;
        // No step is chosen twice, whether or not it is added.
        useless.iter_mut().zip(chosen).for_each(|(useless, chosen)| {
            useless.extend(chosen.into_iter().map(|(way, step)| (way, step.function)))
        });
        combine(lab, library, sketches, steps)?;
    }
    Ok(())
}

/// One constant that a parameter might have.
struct Alternative {
    way: Way,
    parameter: usize,
    constant: String,
}

fn alternatives(sequence: &Sequence) -> Vec<Alternative> {
    let mut all = Vec::new();
    for way in sequence.ways() {
        for (parameter, argument) in sequence.at(&way).arguments.iter().enumerate() {
            let Argument::Setting { others, .. } = argument else { continue };
            let others = others.iter().take(MAX_CONSTANTS).cloned();
            all.extend(others.map(|constant| Alternative { way: way.clone(), parameter, constant }));
        }
    }
    all
}

/// `sequence`, with the input's choice among the `clean` constants for each parameter. Flags are joined if they `combine`.
fn widened(sequence: &Sequence, clean: &[&Alternative], combine: bool) -> Sequence {
    let mut wide = sequence.clone();
    for group in clean.chunk_by(|a, b| (&a.way, a.parameter) == (&b.way, b.parameter)) {
        let argument = &mut wide.at_mut(&group[0].way).arguments[group[0].parameter];
        let constants = group.iter().map(|one| one.constant.clone());
        if let Argument::Setting { first, are_flags, .. } = argument {
            *argument = match *are_flags && combine {
                true => Argument::AnyOf(constants.collect()),
                false => Argument::OneOf([first.clone()].into_iter().chain(constants).collect()),
            };
        }
    }
    wide
}

/// Lets the input choose each flag and each enum that makes a difference, among the constants that are clean. Returns the
/// sequences of the `sketches` that are then worth a harness.
pub(super) fn finish(lab: &Lab, library: &Library, sketches: &[Sketch]) -> Result<Vec<Sequence>> {
    let all = Vec::from_iter(sketches.iter().map(|sketch| alternatives(&sketch.sequence)));
    let suggestions = |(sketch, all): (&Sketch, &Vec<Alternative>)| {
        let with = |Alternative { way, parameter, constant }: &Alternative| {
            let mut sequence = sketch.sequence.clone();
            sequence.at_mut(way).arguments[*parameter] = Argument::Constant(constant.clone());
            vec![sequence]
        };
        all.iter().map(with).collect()
    };
    let judged = judge(
        lab,
        library,
        "constants tried",
        sketches,
        sketches.iter().zip(&all).map(suggestions).collect(),
    )?;
    let mut proposals = Vec::new();
    for ((sketch, all), Judged { known, verdicts }) in sketches.iter().zip(&all).zip(&judged) {
        let clean = Vec::from_iter(
            all.iter().zip(verdicts).filter_map(|(one, verdict)| Some((one, verdict.as_ref()?))),
        );
        let matters = |one: &Alternative| {
            let mut siblings =
                clean.iter().filter(|(other, _)| (&other.way, other.parameter) == (&one.way, one.parameter));
            siblings.any(|(_, verdict)| verdict.survey.reach.edges.difference_count(known) > 0)
        };
        let clean = Vec::from_iter(clean.iter().map(|(one, _)| *one).filter(|one| matters(one)));
        let variants = vec![
            widened(&sketch.sequence, &clean, true),
            widened(&sketch.sequence, &clean, false),
            sketch.sequence.clone(),
        ];
        proposals.push(proposal(sketch, variants));
    }
    let (verdicts, known) = Trial::judge(lab, library, ("harnesses checked", 2 * TIME), &proposals)?;
    let verdicts = Vec::from_iter(verdicts.into_iter().flatten());
    let sets = Vec::from_iter(verdicts.iter().map(|verdict| &verdict.survey.reach.edges));
    let weight = |index: usize| if verdicts[index].sequence.has(&Argument::Path) { 0.8 } else { 1.0 };
    Ok(cover::choose_targets(&sets, &known, MAX_HARNESSES, weight)
        .into_iter()
        .map(|index| verdicts[index].sequence.clone())
        .collect())
}

#[test]
fn a_call_has_an_effect_if_a_second_one_often_goes_elsewhere() {
    let once = [10; 9];
    for (twice, expected) in [
        ([10; 9], false),
        ([11; 9], false),
        ([10, 10, 10, 10, 10, 10, 10, 10, 30], false),
        ([10, 14, 10, 10, 10, 10, 10, 10, 12], true),
    ] {
        assert_eq!(has_effect(&once, &twice), expected, "{twice:?}");
    }
}
