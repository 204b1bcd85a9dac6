//! Rechecks a folder's findings on a new build before that is fuzzed, and updates their states.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use kraken_os::text::one_line;
use kraken_targets::conditions::Conditions;
use kraken_targets::replay::Replayer;
use kraken_targets::spec::{Choices, RunSpec};
use kraken_targets::{Permissions, build_of};
use kraken_workdir::{Finding, FindingState, StateRecord, WorkDir};

use crate::events::CampaignEvent;
use crate::recheck::{RecheckResult, Rechecker};

/// The state that a finding in `state` has after this `result`.
fn state_after(state: FindingState, result: &RecheckResult) -> FindingState {
    match (state, result) {
        (FindingState::Fixed, RecheckResult::Present) => FindingState::Regressed,
        // The other bug that its input shows now becomes a finding of its own, when the fuzzer runs that input.
        (FindingState::Open | FindingState::Regressed, RecheckResult::Gone | RecheckResult::Changed(_)) => {
            FindingState::Fixed
        }
        _ => state,
    }
}

/// Whether `target`, which has these `conditions`, is a later build of the one that showed `finding`.
pub(super) fn is_later_build(finding: &Finding, conditions: &Conditions) -> bool {
    finding.conditions().is_some_and(|own| {
        own.target_name() == conditions.target_name() && own.build_name() == conditions.build_name()
    })
}

/// What a review has found out.
#[derive(Debug, Default)]
pub struct Review {
    /// What the user should learn. A finding among them has regressed.
    pub events: Vec<CampaignEvent>,
    /// The inputs of findings that now show other bugs.
    pub seeds: Vec<Vec<u8>>,
}

/// Rechecks the findings of `folder` that have not been seen or checked on the build of `replayer`, for at most `time`.
pub fn review(folder: &WorkDir, replayer: &Replayer, time: Duration) -> Review {
    let target = &replayer.target;
    let conditions = &Conditions::of(replayer);
    let started = Instant::now();
    let all = folder.read_findings().unwrap_or_default();
    // A fix may change only a library.
    let libraries = if all.is_empty() { BTreeSet::new() } else { replayer.libraries() };
    let builds = libraries.iter().filter_map(|library| Some(build_of(&library.metadata().ok()?)));
    let build = builds.fold(target.build.clone(), |all, build| format!("{all} {build}"));
    let is_due = |Finding { details, record, .. }: &&Finding| {
        let is_known = record.checked_build == build || details.build == build && record.state.is_open();
        record.state != FindingState::Ignored && !is_known
    };
    let mut due = all
        .iter()
        .filter(is_due)
        .filter(|finding| finding.has_inputs() && is_later_build(finding, conditions));
    let Permissions { writable, .. } = target.permissions.clone();
    let is_unconfined = target.permissions.is_unconfined();
    let spec = RunSpec { variables: target.variables.clone(), writable, is_unconfined, ..RunSpec::default() };
    let mut rechecker = Rechecker::new(Some(conditions.clone()), Choices::granting(target.path(), &spec));
    let mut review = Review::default();
    while started.elapsed() < time
        && let Some(finding) = due.next()
    {
        let result = rechecker
            .recheck_on_own_build(finding, &all)
            .unwrap_or_else(|error| RecheckResult::Unknown(format!("{error:#}")));
        let state = state_after(finding.record.state, &result);
        let record = if state == finding.record.state {
            finding.record.clone()
        } else {
            StateRecord::new(state, None)
        };
        // An input that shows another bug is run again next time, in case this run ends before that is a finding.
        let is_settled = matches!(result, RecheckResult::Present | RecheckResult::Gone);
        let record =
            StateRecord { checked_build: if is_settled { build.clone() } else { String::new() }, ..record };
        // If the record cannot be saved, nor can the status, which is reported.
        _ = record.save(&finding.path);
        review
            .seeds
            .extend(matches!(result, RecheckResult::Changed(_)).then(|| finding.input().ok()).flatten());
        review.events.extend(match (finding.record.state, state, result.why_unknown()) {
            (FindingState::Fixed, FindingState::Regressed, _) => {
                Some(CampaignEvent::Finding(Box::new(Finding { record, ..finding.clone() })))
            }
            (FindingState::Fixed, ..) => None,
            (_, FindingState::Fixed, _) => {
                let rest = match &result {
                    RecheckResult::Changed(bug) => {
                        format!(", or has become {}, which its input shows now", bug.id)
                    }
                    _ => String::new(),
                };
                Some(CampaignEvent::Note(format!(
                    "fixed: {} ({}){rest}",
                    finding.id,
                    one_line(&finding.title())
                )))
            }
            (.., reason) => reason.map(|reason| {
                CampaignEvent::Note(format!(
                    "{} stays open, since it is unknown whether it is gone: {reason}",
                    finding.id
                ))
            }),
        });
    }
    let left = due.count();
    let warning = || {
        format!(
            "warning: there was no time to recheck {left} findings on this build. The next run goes on with them"
        )
    };
    review.events.extend((left > 0).then(|| CampaignEvent::Note(warning())));
    review
}

#[cfg(test)]
mod tests {
    use super::*;
    use kraken_workdir::Bug;

    #[test]
    fn only_a_certain_result_changes_a_state_and_none_ends_ignoring() {
        use FindingState::*;
        let changed = RecheckResult::Changed(Bug::example("leak", "f"));
        let results =
            [RecheckResult::Present, RecheckResult::Gone, changed, RecheckResult::Unknown(String::new())];
        for (state, expected) in [
            (Open, [Open, Fixed, Fixed, Open]),
            (Fixed, [Regressed, Fixed, Fixed, Fixed]),
            (Regressed, [Regressed, Fixed, Fixed, Regressed]),
            (Ignored, [Ignored; 4]),
        ] {
            assert_eq!(results.each_ref().map(|result| state_after(state, result)), expected);
        }
    }
}
