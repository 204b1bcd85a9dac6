//! Runs a finding's inputs on the present build of the target, to learn whether a fix has removed the bug.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

use anyhow::Result;
use kraken_targets::conditions::{Conditions, Setup};
use kraken_targets::discovery::NamedBuilds;
use kraken_targets::spec::Choices;
use kraken_targets::target_file;
use kraken_workdir::{Bug, Finding, Reproduces, Sighting, migrations};
use log::debug;

use crate::reproducer::{Reproducer, slices};

const NEVER_REPEATED: &str = "no replay has ever shown it";
const NOT_RECORDED: &str =
    "an earlier release saved it, and did not record its target's sanitizers or its environment";

/// What has become of a finding.
#[derive(Debug)]
pub enum RecheckResult {
    /// One of its inputs still shows it.
    Present,
    /// None of its inputs shows it, though some may show other bugs.
    Gone,
    /// Its input shows this other bug, which is not among the findings.
    Changed(Bug),
    /// Nothing shows it, but that proves nothing, for this reason.
    Unknown(String),
}

impl RecheckResult {
    /// The word for it in tables and in JSON.
    pub fn word(&self) -> &'static str {
        match self {
            Self::Present => "present",
            Self::Gone => "gone",
            Self::Changed(_) => "changed",
            Self::Unknown(_) => "unknown",
        }
    }

    /// Of the results on several builds, the one with the greatest weight holds.
    fn weight(&self) -> u8 {
        match self {
            Self::Gone => 0,
            Self::Unknown(_) => 1,
            Self::Changed(_) => 2,
            Self::Present => 3,
        }
    }

    /// The reason, if it is unknown.
    pub fn why_unknown(&self) -> Option<&str> {
        if let Self::Unknown(reason) = self { Some(reason) } else { None }
    }

    /// Whether there is still something to fix.
    pub fn still_fails(&self) -> bool {
        matches!(self, Self::Present | Self::Changed(_))
    }
}

/// Rechecks findings, each under the conditions that showed it.
#[derive(Debug)]
pub struct Rechecker {
    /// The conditions of the campaign's latest run, if it has only one build, which can then stand in for an earlier one.
    latest: Option<Conditions>,
    choices: Choices,
    /// The builds that the user has named in the place of the recorded ones, if each is only for the findings of its name.
    pub named: Option<NamedBuilds>,
    /// A reproducer for each target that has been opened.
    reproducers: HashMap<PathBuf, Reproducer>,
}

impl Rechecker {
    /// Makes a rechecker.
    pub fn new(latest: Option<Conditions>, choices: Choices) -> Self {
        Self { latest, choices, named: None, reproducers: HashMap::new() }
    }

    /// Opens the target that `conditions` lead to, unless it is open, and prepares to run it under them.
    fn prepare(&mut self, conditions: &Conditions) -> Result<(&mut Reproducer, Setup)> {
        let path = self.choices.choose_target(conditions, self.latest.as_ref().unwrap_or(conditions))?;
        Ok(match self.reproducers.entry(path) {
            Entry::Occupied(known) => {
                let setup = self.choices.setup(known.get().replayer.target.clone(), conditions, true)?;
                (known.into_mut(), setup)
            }
            Entry::Vacant(place) => {
                let setup = self.choices.setup(target_file::open(place.key())?, conditions, true)?;
                (place.insert(Reproducer::start(setup.replayer.clone())?), setup)
            }
        })
    }

    /// Fails if the user has named a target that cannot be run, or if there is no target for any of `findings`.
    pub fn check_target(&mut self, findings: &[Finding]) -> Result<()> {
        let mut result = Ok(());
        let Some(latest) = self.latest.clone() else { return result };
        for conditions in findings.iter().filter_map(Finding::conditions).chain([latest]) {
            result = self.prepare(&conditions).map(drop);
            if result.is_ok() {
                break;
            }
        }
        result
    }

    /// Rechecks `finding`, which is one of `all` the campaign's findings. It is gone only if it is so on every build that has shown it.
    pub fn recheck(&mut self, finding: &Finding, all: &[Finding]) -> Result<RecheckResult> {
        let mut worst = RecheckResult::Gone;
        let mut done = BTreeSet::new();
        // The first sighting of each folder is on the build that made it.
        for Sighting { target, build, path } in finding.seen_in.iter().filter(|seen| done.insert(&seen.path))
        {
            if let Some(named) = &self.named {
                self.choices.target = named.path(target, build.as_deref()).map(PathBuf::from);
            }
            let own = if self.latest.is_some() { Some(finding.clone()) } else { Finding::open(path) };
            let result = match own {
                None => RecheckResult::Unknown(format!("{} has gone", path.display())),
                Some(_) if self.named.is_some() && self.choices.target.is_none() => RecheckResult::Unknown(
                    format!("it was found in {target}, of which --target has no build"),
                ),
                Some(own) => self.recheck_on_own_build(&own, all)?,
            };
            worst = std::cmp::max_by_key(result, worst, RecheckResult::weight);
            if matches!(worst, RecheckResult::Present) {
                break;
            }
        }
        Ok(worst)
    }

    /// Rechecks the one folder of `finding`.
    pub(crate) fn recheck_on_own_build(
        &mut self,
        finding: &Finding,
        all: &[Finding],
    ) -> Result<RecheckResult> {
        let recorded = finding.conditions();
        let of_folder = || finding.folder()?.conditions().ok();
        let conditions = recorded.clone().or(self.latest.clone()).or_else(of_folder).unwrap_or_default();
        let (reproducer, setup) = match self.prepare(&conditions) {
            Ok(prepared) => prepared,
            Err(error) => return Ok(RecheckResult::Unknown(format!("{error:#}"))),
        };
        let mut doubts = setup.doubts.clone();
        doubts.extend(recorded.is_none().then(|| NOT_RECORDED.into()));
        let earlier = finding.earlier();
        let main = match finding.input() {
            Err(error) if !finding.has_inputs() => return Ok(RecheckResult::Unknown(error.to_string())),
            main => main?,
        };
        let result = decide(finding, all, doubts, &main, &finding.others(), |input, role| {
            let replayer =
                if role == Role::MainInExactEnvironment { &setup.exact_replayer } else { &setup.replayer };
            let result = reproducer.run_with(replayer.clone(), &slices(&earlier), input, &|| false)?;
            Ok(result.bug_for(Some(finding)).cloned())
        })?;
        let refusal = matches!(result, RecheckResult::Gone | RecheckResult::Changed(_))
            .then(|| setup.doubt_of_refusal(&slices(&earlier), &main));
        let result = refusal.flatten().map_or(result, RecheckResult::Unknown);
        // The latest target may have had the same bug since, and may still have it.
        let is_elsewhere = !result.still_fails()
            && self.latest.clone().is_some_and(|latest| {
                conditions.target_key() != latest.target_key() && self.shows_under(&latest, finding)
            });
        let result = if is_elsewhere { RecheckResult::Present } else { result };
        debug!("rechecked {}: {}", finding.id, result.word());
        Ok(result)
    }

    /// Whether an input of `finding` shows it under other `conditions`, if those can be had.
    fn shows_under(&mut self, conditions: &Conditions, finding: &Finding) -> bool {
        let Ok((reproducer, Setup { replayer, .. })) = self.prepare(conditions) else { return false };
        let earlier = finding.earlier();
        finding.input().into_iter().chain(finding.others()).any(|input| {
            let result = reproducer.run_with(replayer.clone(), &slices(&earlier), &input, &|| false);
            result.is_ok_and(|result| result.bugs().iter().any(|bug| finding.is(bug)))
        })
    }
}

/// Why an input is run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Role {
    Main,
    /// Another input is not minimised, so it may hold further bugs, and counts for less.
    Other,
    /// A new build may need more than the recorded variables, so only the finding itself counts here.
    MainInExactEnvironment,
}

/// Runs the finding's `main` input and then its `others`, until one shows the bug. `run` gives the bug that an
/// input shows, if any. `doubts` are the conditions that could not be had.
fn decide(
    finding: &Finding,
    all: &[Finding],
    mut doubts: Vec<String>,
    main: &[u8],
    others: &[Vec<u8>],
    mut run: impl FnMut(&[u8], Role) -> Result<Option<Bug>>,
) -> Result<RecheckResult> {
    let reproduces = finding.details.reproduces;
    if matches!(reproduces, None | Some(Reproduces::Never)) {
        doubts.insert(0, NEVER_REPEATED.into());
    }
    let mut changed = None;
    let main_as = |role| std::iter::repeat_n((main, role), Reproduces::tries(reproduces));
    let others = others.iter().map(|other| (other.as_slice(), Role::Other));
    for (input, role) in main_as(Role::Main).chain(others).chain(main_as(Role::MainInExactEnvironment)) {
        let Some(bug) = run(input, role)? else { continue };
        let known = all.iter().find(|other| other.is(&bug));
        if finding.is(&bug)
            || may_have_moved(finding, &bug) && (role == Role::Main || role == Role::Other && known.is_none())
        {
            return Ok(RecheckResult::Present);
        }
        if role == Role::Main && known.is_none() {
            changed = Some(bug);
        }
    }
    Ok(match changed {
        Some(bug) => RecheckResult::Changed(bug),
        None if doubts.is_empty() => RecheckResult::Gone,
        None => RecheckResult::Unknown(doubts.join("; ")),
    })
}

/// Whether `bug` may be `finding` under a new id. An edit of its function, such as another bug's fix, can cause that.
fn may_have_moved(finding: &Finding, bug: &Bug) -> bool {
    if finding.details.id_frames.is_none() {
        return migrations::is_shown_by_own_input(&finding.details, bug);
    }
    let old_function = finding.details.frames.first().map(|frame| &frame.function);
    let new_function = bug.frames.first().map(|frame| &frame.function);
    migrations::is_same_kind(&finding.details.kind, &bug.kind)
        && (old_function.is_none() || old_function == new_function)
}

#[cfg(test)]
mod tests {
    use super::*;
    use kraken_workdir::Details;

    /// The bug with the id `KIND-FUNCTION-LINE`.
    fn bug(id: &str) -> Option<Bug> {
        let (kind, rest) = id.split_once('-')?;
        Some(Bug { id: id.into(), ..Bug::example(kind, rest.split_once('-')?.0) })
    }

    fn finding(id: &str, reproduces: Option<Reproduces>) -> Finding {
        let Bug { id, kind, frames, .. } = bug(id).unwrap();
        let details = Details { kind, frames, reproduces, id_frames: Some(1), ..Details::default() };
        Finding { id, path: "".into(), details, record: Default::default(), seen_in: Vec::new() }
    }

    #[test]
    fn a_finding_is_gone_only_if_it_once_recurred_and_no_input_shows_it() {
        use Reproduces::{Always, Never, Sometimes};
        // A script has the results of the main input, and then that of one other input. The rest pass.
        for (reproduces, script, expected) in [
            (Some(Always), "segv-parse-1", "present"),
            (Some(Always), "pass pass", "gone"),
            (Some(Always), "pass segv-parse-1", "present"),
            // The last run has only the recorded variables.
            (Some(Always), "pass pass segv-parse-1", "present"),
            (Some(Always), "pass pass abrt-start-1", "gone"),
            (Some(Sometimes), "pass pass pass segv-parse-1", "present"),
            (Some(Never), "pass", "unknown"),
            (None, "pass", "unknown"),
            // The bug has a new id in the same function.
            (Some(Always), "segv-parse-9", "present"),
            (Some(Always), "pass segv-parse-9", "present"),
            // That id belongs to another finding.
            (Some(Always), "segv-parse-2", "present"),
            (Some(Always), "pass segv-parse-2", "gone"),
            // The input shows a bug of another kind or in another function.
            (Some(Always), "abrt-parse-1", "changed"),
            (Some(Always), "segv-print-1", "changed"),
            (Some(Always), "abrt-parse-1 segv-parse-1", "present"),
            (Some(Always), "pass abrt-parse-1", "gone"),
            (Some(Always), "fpe-divide-1", "gone"),
        ] {
            let all = ["segv-parse-1", "segv-parse-2", "fpe-divide-1"].map(|id| finding(id, reproduces));
            let mut results = script.split(' ').map(bug);
            let result = decide(&all[0], &all, Vec::new(), b"main", &[b"other".into()], |_, _| {
                Ok(results.next().flatten())
            });
            assert_eq!(result.unwrap().word(), expected, "{reproduces:?}: {script}");
        }
    }

    #[test]
    fn a_doubt_turns_only_gone_into_unknown() {
        let all = [finding("segv-parse-1", Some(Reproduces::Always))];
        for (shown, expected) in
            [("pass", "unknown"), ("segv-parse-1", "present"), ("abrt-print-1", "changed")]
        {
            let result = decide(&all[0], &all, vec!["why".into()], b"main", &[], |_, _| Ok(bug(shown)));
            assert_eq!(result.unwrap().word(), expected);
        }
    }

    #[test]
    fn a_finding_without_a_stack_is_matched_by_its_kind_alone() {
        let mut finding = finding("segv-parse-1", None);
        finding.details.frames.clear();
        assert!(may_have_moved(&finding, &Bug::example("segv", "print")));
        assert!(!may_have_moved(&finding, &Bug::example("abrt", "print")));
    }
}
