//! Runs a finding's inputs on the target as it is now.

use anyhow::Result;

use super::reproducer::{ReproResult, Reproducer, slices};
use crate::workdir::{Bug, Finding, Reproduces};

/// How often an input is run that failed only sometimes.
const TRIES: usize = 10;

#[derive(Debug)]
pub enum RecheckResult {
    Present,
    /// None of its inputs shows it, though some may show other bugs.
    Gone,
    /// Its input now shows this bug, which is no finding.
    Changed(Bug),
    /// It passes, but no replay has ever shown it.
    Unknown,
}

impl RecheckResult {
    pub fn word(&self) -> &'static str {
        match self {
            Self::Present => "present",
            Self::Gone => "gone",
            Self::Changed(_) => "changed",
            Self::Unknown => "unknown",
        }
    }

    pub fn still_fails(&self) -> bool {
        matches!(self, Self::Present | Self::Changed(_))
    }
}

/// `all` are the folder's findings.
pub fn recheck(finding: &Finding, all: &[Finding], reproducer: &mut Reproducer) -> Result<RecheckResult> {
    let (earlier, input, details) = (finding.earlier(), finding.input()?, &finding.details);
    let tries = if details.reproduces == Some(Reproduces::Sometimes) { TRIES } else { 1 };
    // An edit of its function, such as another bug's fix, can give a bug a new id.
    let is_moved = |bug: &Bug| {
        let [now, then] =
            [&bug.frames, &details.frames].map(|frames| frames.first().map(|frame| &frame.function));
        bug.kind == details.kind && (now == then || then.is_none())
    };
    let has_recurred = details.reproduces.is_some_and(|reproduces| reproduces != Reproduces::Never);
    let mut fate = if has_recurred { RecheckResult::Gone } else { RecheckResult::Unknown };
    // The others were not minimised, and may hold further bugs.
    let others = finding.others().into_iter().map(|other| (other, false));
    for (input, is_main) in std::iter::repeat_n((input, true), tries).chain(others) {
        let ReproResult::Failure(bug, ..) = reproducer.run(&slices(&earlier), &input, &|| false)? else {
            continue;
        };
        let is_known = all.iter().any(|other| other.id == bug.id);
        if bug.id == finding.id || is_moved(&bug) && (is_main || !is_known) {
            return Ok(RecheckResult::Present);
        }
        if is_main && !is_known {
            fate = RecheckResult::Changed(bug);
        }
    }
    Ok(fate)
}
