//! Runs a finding's inputs on the present build of the target, to learn whether a fix has removed the bug.

use anyhow::Result;
use log::debug;

use super::reproducer::{ReproResult, Reproducer, slices};
use crate::workdir::{Bug, Finding, Reproduces};

/// How often an input is run that fails only sometimes.
const TRIES: usize = 10;

/// What has become of a finding.
#[derive(Debug)]
pub enum RecheckResult {
    /// One of its inputs still shows it.
    Present,
    /// None of its inputs shows it, though some may show other bugs.
    Gone,
    /// Its input shows this other bug, which is not among the findings.
    Changed(Bug),
    /// Its inputs pass, but that proves nothing, since no replay has ever shown it.
    Unknown,
}

impl RecheckResult {
    /// The word for it in tables and in JSON.
    pub fn word(&self) -> &'static str {
        match self {
            Self::Present => "present",
            Self::Gone => "gone",
            Self::Changed(_) => "changed",
            Self::Unknown => "unknown",
        }
    }

    /// Whether there is still something to fix.
    pub fn still_fails(&self) -> bool {
        matches!(self, Self::Present | Self::Changed(_))
    }
}

/// Rechecks `finding`, which is one of `all` the campaign's findings.
pub fn recheck(finding: &Finding, all: &[Finding], reproducer: &mut Reproducer) -> Result<RecheckResult> {
    let earlier = finding.earlier();
    let result = decide(finding, all, &finding.input()?, &finding.others(), |input| {
        Ok(match reproducer.run(&slices(&earlier), input, &|| false)? {
            ReproResult::Failed { bug, .. } => Some(bug),
            ReproResult::Passed | ReproResult::Cancelled => None,
        })
    })?;
    debug!("rechecked {}: {}", finding.id, result.word());
    Ok(result)
}

/// Runs the finding's `main` input and then its `others`, until one shows the bug. `run` gives the bug that an
/// input shows, if any.
fn decide(
    finding: &Finding,
    all: &[Finding],
    main: &[u8],
    others: &[Vec<u8>],
    mut run: impl FnMut(&[u8]) -> Result<Option<Bug>>,
) -> Result<RecheckResult> {
    let reproduces = finding.details.reproduces;
    let tries = if reproduces == Some(Reproduces::Sometimes) { TRIES } else { 1 };
    let has_recurred = reproduces.is_some_and(|reproduces| reproduces != Reproduces::Never);
    let mut result = if has_recurred { RecheckResult::Gone } else { RecheckResult::Unknown };
    // The other inputs are not minimised, so they may hold further bugs, and count for less.
    let others = others.iter().map(|other| (other.as_slice(), false));
    for (input, is_main) in std::iter::repeat_n((main, true), tries).chain(others) {
        let Some(bug) = run(input)? else { continue };
        let is_known = all.iter().any(|other| other.id == bug.id);
        if bug.id == finding.id || may_have_moved(finding, &bug) && (is_main || !is_known) {
            return Ok(RecheckResult::Present);
        }
        if is_main && !is_known {
            result = RecheckResult::Changed(bug);
        }
    }
    Ok(result)
}

/// Whether `bug` may be `finding` under a new id. An edit of its function, such as another bug's fix, can cause that.
fn may_have_moved(finding: &Finding, bug: &Bug) -> bool {
    let old_function = finding.details.frames.first().map(|frame| &frame.function);
    let new_function = bug.frames.first().map(|frame| &frame.function);
    bug.kind == finding.details.kind && (old_function.is_none() || old_function == new_function)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workdir::Details;

    /// The bug with the id `KIND-FUNCTION-LINE`.
    fn bug(id: &str) -> Option<Bug> {
        let (kind, rest) = id.split_once('-')?;
        Some(Bug { id: id.into(), ..Bug::example(kind, rest.split_once('-')?.0) })
    }

    fn finding(id: &str, reproduces: Option<Reproduces>) -> Finding {
        let Bug { id, kind, frames, .. } = bug(id).unwrap();
        let mut details = Details::default();
        details.kind = kind;
        details.frames = frames;
        details.reproduces = reproduces;
        Finding { id, path: "".into(), details }
    }

    #[test]
    fn a_finding_is_gone_only_if_it_once_recurred_and_no_input_shows_it() {
        use Reproduces::{Always, Never, Sometimes};
        // A script has the results of the main input, and then that of one other input. The rest pass.
        for (reproduces, script, expected) in [
            (Some(Always), "segv-parse-1", "present"),
            (Some(Always), "pass pass", "gone"),
            (Some(Always), "pass segv-parse-1", "present"),
            (Some(Always), "pass pass segv-parse-1", "gone"),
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
            let result = decide(&all[0], &all, b"main", &[b"other".into()], |_| Ok(results.next().flatten()));
            assert_eq!(result.unwrap().word(), expected, "{reproduces:?}: {script}");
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
