//! Runs a finding's inputs on the target as it is now.

use anyhow::Result;
use kraken_campaign::folder::{Finding, Reproduces};
use kraken_campaign::grouping::{Bug, Examiner, Showing};

use crate::conditions::slices;

/// How often an input is run that failed only sometimes.
const TRIES: usize = 10;

#[derive(Debug)]
pub(crate) enum Fate {
    Present,
    /// None of its inputs shows it, though some may show other findings.
    Gone,
    /// One of its inputs now shows this bug, which is no finding.
    Changed(Bug),
    /// It passes, but a replay never showed it before either.
    Unknown,
}

impl Fate {
    pub(crate) fn word(&self) -> &'static str {
        match self {
            Self::Present => "present",
            Self::Gone => "gone",
            Self::Changed(_) => "changed",
            Self::Unknown => "unknown",
        }
    }

    pub(crate) fn still_fails(&self) -> bool {
        matches!(self, Self::Present | Self::Changed(_))
    }
}

/// `all` are the folder's findings.
pub(crate) fn recheck(finding: &Finding, all: &[Finding], examiner: &mut Examiner) -> Result<Fate> {
    let (earlier, input, details) = (finding.earlier(), finding.input()?, &finding.details);
    let tries = if details.reproduces == Some(Reproduces::Sometimes) { TRIES } else { 1 };
    // An edit of its function, such as another bug's fix, can give a bug a new id.
    let is_moved = |bug: &Bug| {
        let [now, then] =
            [&bug.frames, &details.frames].map(|frames| frames.first().map(|frame| &frame.function));
        bug.kind == details.kind && (now == then || then.is_none())
    };
    let mut fate = if details.reproduces == Some(Reproduces::Never) { Fate::Unknown } else { Fate::Gone };
    for input in std::iter::repeat_n(input, tries).chain(finding.others()) {
        match examiner.run(&slices(&earlier), &input, &|| false)? {
            Showing::Failure(bug, ..) if bug.id == finding.id => return Ok(Fate::Present),
            Showing::Failure(bug, ..) if all.iter().any(|other| other.id == bug.id) => {}
            Showing::Failure(bug, ..) if is_moved(&bug) => return Ok(Fate::Present),
            Showing::Failure(bug, ..) => fate = Fate::Changed(bug),
            Showing::Pass | Showing::Nothing => {}
        }
    }
    Ok(fate)
}
