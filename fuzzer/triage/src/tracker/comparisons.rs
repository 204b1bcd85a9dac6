//! Decides when a finding is run on the base build, and announces it unless the base has it too.

use std::collections::{HashMap, HashSet};

use kraken_os::text::one_line;
use kraken_targets::conditions::Conditions;
use kraken_workdir::{Finding, StateRecord};

use super::CrashTracker;
use crate::events::CampaignEvent;
use crate::jobs::TriageJob;
use crate::review::is_later_build;

/// The comparisons of this run. Findings are known here by their ids.
#[derive(Debug, Default)]
pub(super) struct Comparisons {
    /// Whether there are to be any.
    pub has_base: bool,
    /// The findings whose comparison is under way.
    pending: HashSet<String>,
    /// The number of further inputs that each finding had when its latest comparison began.
    inputs: HashMap<String, u64>,
    /// The findings that the base has been seen to have.
    old: HashSet<String>,
    /// The findings that are to be announced even if their comparison gives no answer.
    unannounced: HashSet<String>,
}

impl CrashTracker {
    /// Has every open finding of the target that has these `conditions` run on the base build, and each new one too.
    pub fn compare_with_base(&mut self, conditions: &Conditions) {
        self.comparisons.has_base = true;
        let findings = self.findings.select(|_| true).into_iter();
        findings
            .filter(|finding| is_later_build(finding, conditions))
            .for_each(|finding| self.compare_if_due(&finding.id));
    }

    /// Removes what the base of an earlier run has said of each finding.
    pub fn forget_comparisons(&self) {
        for Finding { record, path, .. } in self.findings.select(|_| true) {
            if record.is_old.is_some() {
                _ = StateRecord { is_old: None, ..record }.save(&path);
            }
        }
    }

    pub(super) fn compare_before_announcing(&mut self, finding: Finding) {
        self.comparisons.unannounced.insert(finding.id.clone());
        self.compare(finding);
    }

    fn compare(&mut self, finding: Finding) {
        self.comparisons.pending.insert(finding.id.clone());
        self.comparisons.inputs.insert(finding.id.clone(), finding.details.more);
        self.enqueue(TriageJob::Compare, finding);
    }

    /// Compares the open finding `id` if this run has not, or if it is old and has since got more inputs.
    pub(super) fn compare_if_due(&mut self, id: &str) {
        let Comparisons { has_base, pending, inputs, old, .. } = &self.comparisons;
        if *has_base
            && !pending.contains(id)
            && (old.contains(id) || !inputs.contains_key(id))
            && let Some(finding) = self.findings.get(id)
            && finding.record.state.is_open()
            && !finding.details.is_held
            && finding.has_inputs()
            && inputs.get(id) != Some(&finding.details.more)
        {
            self.compare(finding);
        }
    }

    /// Takes in whether the finding `id` is old, if its comparison has had an `answer`.
    pub(super) fn on_compared(&mut self, id: &str, answer: Option<bool>) {
        self.comparisons.pending.remove(id);
        let is_unannounced = self.comparisons.unannounced.remove(id);
        let Some(mut finding) = self.findings.get(id) else { return };
        // Without an answer, an earlier one holds for as long as the finding is from this build.
        let earlier = finding.record.is_old.filter(|_| self.findings.is_from_this_build(id));
        finding.record.is_old = answer.or(earlier);
        // If this fails, the finding only lacks the mark.
        _ = finding.record.save(&finding.path);
        if finding.record.is_old == Some(true) {
            if self.comparisons.old.insert(id.into()) {
                let title = one_line(&finding.title());
                self.events.push(CampaignEvent::Note(format!(
                    "old finding, which the base has too: {id} ({title})"
                )));
            }
        } else if finding.record.is_old.is_some() || is_unannounced {
            let notes = [
                (finding.record.is_old.is_none(), "could not be run on the base, so it counts as new"),
                (
                    self.comparisons.old.remove(id),
                    "is not only old: the base passes an input in its folder `more`",
                ),
            ];
            let notes = notes.iter().filter(|(holds, _)| *holds);
            self.events.extend(notes.map(|(_, words)| CampaignEvent::Note(format!("warning: {id} {words}"))));
            self.events.push(CampaignEvent::Finding(Box::new(finding.clone())));
        }
        if is_unannounced {
            self.enqueue(TriageJob::Replay, finding);
        }
        if answer.is_some() {
            self.compare_if_due(id);
        }
    }
}
