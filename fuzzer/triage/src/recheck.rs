//! Runs a finding's inputs on a build, to learn whether a fix has removed the bug.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;
use kraken_targets::conditions::{Conditions, Setup};
use kraken_targets::discovery::NamedBuilds;
use kraken_targets::spec::Choices;
use kraken_targets::{Target, target_file};
use kraken_workdir::{Finding, MAIN_INPUT, Sighting};
use log::debug;

use crate::doubts;
use crate::probe::{Answer, Build, probe, runs_needed};
use crate::reproducer::{Reproducer, slices};

const NEVER_REPEATED: &str = "no replay has ever shown it";
const NOT_RECORDED: &str =
    "an earlier release saved it, and did not record its target's sanitizers or its environment";

/// What a build has made of the inputs of a finding.
#[derive(Debug, Default)]
pub struct Judgement {
    /// For each signature, the answers for its inputs by their names, up to the first that shows it.
    pub answers: Vec<Vec<(String, Answer)>>,
    /// The name of the build, for the user.
    pub build: String,
    /// The runs that an input has had to pass, summed over the inputs.
    runs: u32,
    /// A warning that the build is older than the source of a bug that it shows.
    pub staleness: Option<String>,
}

impl Judgement {
    /// Probes each signature of `finding` on `build`, which has this `name`.
    pub fn of(build: &mut dyn Build, name: &str, finding: &Finding) -> Self {
        let needed = finding.details.rate().and_then(runs_needed);
        let earlier = finding.earlier();
        let mut judgement = Self { build: name.into(), ..Self::default() };
        for kept in &finding.signatures {
            let mut inputs = finding.inputs_of(kept);
            inputs.sort_by_key(|(name, _)| name != MAIN_INPUT);
            let mut answers = Vec::new();
            for (nth, (name, input)) in inputs.iter().enumerate() {
                // Only the rate of the first input is known, so the others add little to its runs.
                let tries = needed
                    .map_or(1, |needed| if nth == 0 { needed } else { needed.div_ceil(inputs.len() as u32) });
                let answer = match probe(build, &kept.signature, &slices(&earlier), input, tries) {
                    Answer::Present(shown) if kept.is_replaced_by(&shown.signature) => {
                        Answer::Other(Box::new(shown.signature))
                    }
                    answer => answer,
                };
                judgement.runs += tries;
                // The inputs of a migrated finding have yet to be sorted into their signatures.
                let is_settled = answer.shown().is_some() && !kept.signature.key.is_empty();
                answers.push((name.clone(), answer));
                if is_settled {
                    break;
                }
            }
            if answers.is_empty() {
                let reason = finding.input().map_or_else(
                    |error| error.to_string(),
                    |_| "one of its signatures has lost its inputs".into(),
                );
                answers.push((String::new(), Answer::Unknown(reason)));
            }
            judgement.answers.push(answers);
        }
        judgement.doubt(needed.is_none().then(|| NEVER_REPEATED.into()));
        judgement
    }

    /// A judgement that is unknown for this `reason`, since nothing could be run.
    fn unknown(reason: String) -> Self {
        Self { answers: vec![vec![(String::new(), Answer::Unknown(reason))]], ..Self::default() }
    }

    fn each(&self) -> impl Iterator<Item = &(String, Answer)> {
        self.answers.iter().flatten()
    }

    /// Makes each input that has passed prove nothing, if there are any `reasons`.
    pub fn doubt(&mut self, reasons: impl IntoIterator<Item = String>) {
        let reasons = Vec::from_iter(reasons).join("; ");
        for (_, answer) in self.answers.iter_mut().flatten().filter(|_| !reasons.is_empty()) {
            match answer {
                Answer::Gone => *answer = Answer::Unknown(reasons.clone()),
                Answer::Unknown(earlier) if earlier == NEVER_REPEATED => *earlier += &format!("; {reasons}"),
                _ => {}
            }
        }
    }

    /// The answer for the whole finding, and the name of the input that has given it.
    fn weightiest(&self) -> &(String, Answer) {
        let all = Vec::from_iter(self.each());
        all.into_iter().rev().max_by_key(|(_, answer)| answer.weight()).expect("a finding has a signature")
    }

    /// The answer for the whole finding.
    pub fn answer(&self) -> &Answer {
        &self.weightiest().1
    }

    /// The experiment behind that answer, in a line.
    pub fn evidence(&self) -> String {
        let Self { build, runs, .. } = self;
        match self.weightiest() {
            (_, Answer::Gone) => {
                format!(
                    "its inputs ran to their end on {build} (inputs: {}, runs: {runs})",
                    self.each().count()
                )
            }
            (_, Answer::Unknown(reason)) => reason.clone(),
            (name, Answer::Other(other)) => {
                format!("on {build}, its `{name}` stops at another bug: {}", other.id)
            }
            (name, Answer::Present(_)) => format!("its `{name}` shows it on {build}"),
        }
    }
}

/// Rechecks findings, each under the conditions that showed it.
#[derive(Debug, Default)]
pub struct Rechecker {
    /// The conditions of the campaign's latest run, if it has only one build, which can then stand in for an earlier one.
    pub latest: Option<Conditions>,
    /// What the user has chosen.
    pub choices: Choices,
    /// The builds that the user has named in the place of the recorded ones, if each is only for the findings of its name.
    pub named: Option<NamedBuilds>,
    /// No run goes on after this.
    pub(super) deadline: Option<Instant>,
    /// Each target that has been opened, as it was then, and its reproducer.
    pub(super) builds: HashMap<PathBuf, (Target, Reproducer)>,
}

impl Rechecker {
    /// Makes a rechecker.
    pub fn new(latest: Option<Conditions>, choices: Choices) -> Self {
        Self { latest, choices, ..Self::default() }
    }

    /// Opens the target at `path`, unless it is open, and prepares to run it under `conditions`.
    pub(super) fn prepare(
        &mut self,
        path: &Path,
        conditions: &Conditions,
    ) -> Result<(&mut Reproducer, Setup)> {
        let (target, reproducer) = match self.builds.entry(path.into()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let target = target_file::open(path)?;
                let replayer = self.choices.setup(target.clone(), conditions, true)?.replayer;
                place.insert((target, Reproducer::start(replayer)?))
            }
        };
        let setup = self.choices.setup(target.clone(), conditions, true)?;
        reproducer.replayer = setup.replayer.clone();
        reproducer.deadline = self.deadline;
        Ok((reproducer, setup))
    }

    /// Fails if the user has named a target that cannot be run, or if there is no target for any of `findings`.
    pub fn check_target(&mut self, findings: &[Finding]) -> Result<()> {
        let mut result = Ok(());
        let Some(latest) = self.latest.clone() else { return result };
        for conditions in findings.iter().filter_map(Finding::conditions).chain([latest.clone()]) {
            result = self
                .choices
                .choose_target(&conditions, &latest)
                .and_then(|path| self.prepare(&path, &conditions).map(drop));
            if result.is_ok() {
                break;
            }
        }
        result
    }

    /// Rechecks `finding`. It is gone only if it is so on every build that has shown it.
    pub fn recheck(&mut self, finding: &Finding) -> Judgement {
        let mut done = BTreeSet::new();
        // The first sighting of each folder is on the build that made it.
        let sightings = finding.seen_in.iter().filter(|seen| done.insert(&seen.path));
        let mut judgements = Vec::new();
        for Sighting { target, build, path } in sightings {
            let named =
                self.named.as_ref().map(|named| named.path(target, build.as_deref()).map(PathBuf::from));
            let own = if self.latest.is_some() { Some(finding.clone()) } else { Finding::open(path) };
            let judgement = match (own, named) {
                (None, _) => Judgement::unknown(format!("{} has gone", path.display())),
                // The bug that has explained a late crash answers for it.
                (Some(own), _) if !judgements.is_empty() && own.is_explained() => continue,
                (_, Some(None)) => {
                    Judgement::unknown(format!("it was found in {target}, of which --target has no build"))
                }
                (Some(own), named) => {
                    self.recheck_folder(&own, named.flatten().or(self.choices.target.clone()))
                }
            };
            if judgement.answer().shown().is_some() {
                return judgement;
            }
            judgements.push(judgement);
        }
        let worst = judgements.into_iter().rev().max_by_key(|judgement| judgement.answer().weight());
        worst.unwrap_or_else(|| Judgement::unknown("no build is known to have shown it".into()))
    }

    /// The shortest input of `finding` that shows it on its own target, if that can be run.
    pub fn shortest_failing(&mut self, finding: &Finding) -> Option<Vec<u8>> {
        let conditions = finding.conditions()?;
        let (reproducer, _) = self.prepare(conditions.target.as_ref(), &conditions).ok()?;
        reproducer.shortest_failing(finding).map(|(input, _)| input)
    }

    /// See [`typed_value::for_go_test`](crate::typed_value::for_go_test). The target of `finding` is asked.
    pub fn for_go_test(&mut self, finding: &Finding, input: &[u8]) -> Option<Vec<u8>> {
        let conditions = finding.conditions()?;
        crate::typed_value::for_go_test(
            &self.prepare(conditions.target.as_ref(), &conditions).ok()?.1.replayer,
            input,
        )
    }

    /// Rechecks the one folder of `finding`, on the build that the user has `named` or else on its own.
    fn recheck_folder(&mut self, finding: &Finding, named: Option<PathBuf>) -> Judgement {
        let of_folder = || finding.folder()?.conditions().ok();
        let conditions = finding.conditions().or(self.latest.clone()).or_else(of_folder).unwrap_or_default();
        let latest = self.latest.clone().unwrap_or_else(|| conditions.clone());
        let judgement =
            match named.clone().map_or_else(|| self.choices.choose_target(&conditions, &latest), Ok) {
                Ok(path) => self.judge(finding, &path, &conditions, named.is_some()),
                Err(error) => Judgement::unknown(format!("{error:#}")),
            };
        // The latest target may have had the same bug since, and may still have it.
        let may_be_elsewhere =
            judgement.answer().shown().is_none() && conditions.target_key() != latest.target_key();
        let path = named.unwrap_or(latest.target.clone().into());
        let elsewhere = may_be_elsewhere.then(|| self.judge(finding, &path, &latest, true));
        elsewhere.filter(|elsewhere| elsewhere.answer().shown().is_some()).unwrap_or(judgement)
    }

    /// Judges `finding` on the build at `path`, under `conditions`. If that `is_vouched_for`, it is taken for the same program.
    pub(super) fn judge(
        &mut self,
        finding: &Finding,
        path: &Path,
        conditions: &Conditions,
        is_vouched_for: bool,
    ) -> Judgement {
        let (reproducer, setup) = match self.prepare(path, conditions) {
            Ok(prepared) => prepared,
            Err(error) => return Judgement::unknown(format!("{error:#}")),
        };
        let mut judgement = Judgement::of(reproducer, &path.display().to_string(), finding);
        let (earlier, input) = (finding.earlier(), finding.input().unwrap_or_default());
        if judgement.answer().shown().is_none() && finding.has_inputs() {
            // A variable that has been set since may hide it. A new build may need one, so only the bug itself counts here.
            reproducer.replayer = setup.exact_replayer.clone();
            let tries = finding.details.rate().and_then(runs_needed).unwrap_or(1);
            let exact = probe(reproducer, finding.signature(), &slices(&earlier), &input, tries);
            reproducer.replayer = setup.replayer.clone();
            if exact.shown().is_some_and(|shown| !finding.signatures[0].is_replaced_by(&shown.signature)) {
                judgement.answers[0] = vec![(MAIN_INPUT.into(), exact)];
            }
        }
        let mut doubts = Vec::from_iter(finding.conditions().is_none().then(|| NOT_RECORDED.into()));
        doubts.extend(setup.doubts.clone());
        doubts.extend(doubts::about_limits(&setup.replayer, finding, conditions));
        if judgement.each().any(|(_, answer)| matches!(answer, Answer::Gone)) {
            doubts.splice(
                ..0,
                doubts::about_program(reproducer, finding, conditions).filter(|_| !is_vouched_for),
            );
            doubts.extend(setup.doubt_of_refusal(&slices(&earlier), &input));
            if doubts.is_empty() {
                doubts.extend(doubts::about_code(reproducer, finding));
            }
        }
        judgement.doubt(doubts);
        judgement.staleness = judgement
            .answer()
            .shown()
            .and_then(|shown| doubts::staleness(&setup.replayer, &shown.signature.frames));
        debug!("rechecked {}: {}", finding.id, judgement.evidence());
        judgement
    }
}
