//! Decides when a finding is run on the base build, and announces it unless the base has it too.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use kraken_os::text::one_line;
use kraken_workdir::{Finding, KeptSignature, StateRecord};

use super::CrashTracker;
use crate::base::Verdict;
use crate::jobs::TriageJob;

/// The comparisons of this run. Findings are known here by their ids.
#[derive(Debug, Default)]
pub(super) struct Comparisons {
    /// The findings whose comparison is under way.
    pending: HashSet<String>,
    /// The numbers of signatures and of inputs that each finding had when its latest comparison began.
    sizes: HashMap<String, [usize; 2]>,
    /// Whether each finding that has had a verdict is old.
    verdicts: HashMap<String, bool>,
}

impl CrashTracker {
    /// Compares the open finding `id`, if this run has not. It does so again for a new signature, or for any input of an old finding.
    pub(super) fn compare_if_due(&mut self, id: &str) {
        let Comparisons { pending, sizes, verdicts } = &self.comparisons;
        let has_grown = |finding: &&Finding| {
            let [signatures, inputs] = sizes_of(finding);
            sizes.get(id).is_none_or(|then| {
                then[0] != signatures || then[1] != inputs && verdicts.get(id) == Some(&true)
            })
        };
        if self.has_base
            && !pending.contains(id)
            && self.findings.peek(id).filter(has_grown).is_some()
            && let Some(finding) = self.findings.get(id)
            && finding.record.state.is_open()
            && !finding.details.is_held
            && finding
                .signatures
                .iter()
                .any(|kept| kept.build == self.findings.build && !kept.inputs.is_empty())
        {
            self.compare(finding);
        }
    }

    pub(super) fn compare(&mut self, finding: Finding) {
        self.comparisons.pending.insert(finding.id.clone());
        self.comparisons.sizes.insert(finding.id.clone(), sizes_of(&finding));
        self.enqueue(TriageJob::Compare, finding);
    }

    /// Takes in the `verdicts` on the signatures of the finding `id`. If only some are old, then they are two bugs.
    pub(super) fn on_compared(&mut self, id: &str, verdicts: &[(String, Verdict)]) -> Result<()> {
        self.comparisons.pending.remove(id);
        let Some(finding) = self.findings.get(id) else { return Ok(()) };
        let verdict_on = |kept: &KeptSignature| {
            verdicts.iter().find(|(key, _)| *key == kept.signature.key).map(|(_, verdict)| verdict)
        };
        let unjudged = Verdict::new(None, "there was no time to run it");
        let own = finding.signatures.iter().find_map(verdict_on).unwrap_or(&unjudged);
        let is_old = |verdict: &Verdict| verdict.is_old == Some(true);
        let differs =
            |kept: &KeptSignature| verdict_on(kept).is_some_and(|verdict| is_old(verdict) != is_old(own));
        let other = finding.signatures.iter().find(|kept| differs(kept)).and_then(verdict_on);
        let split = self.findings.split(id, finding.record.clone(), differs);
        let other = split.as_ref().ok().and_then(Option::as_ref).zip(other);
        // A bug that cannot be split off must not pass for old.
        let own = if split.is_err() { &unjudged } else { own };
        if let Some((split, verdict)) = other {
            self.note(format!(
                "{id} was two bugs, of which the base has only one. The other is now {}",
                split.id
            ));
            self.comparisons.sizes.insert(split.id.clone(), sizes_of(split));
            let split = self.findings.update(&split.id, |details| details.is_held = true);
            split.into_iter().for_each(|split| self.conclude(split, verdict));
        }
        self.findings.get(id).into_iter().for_each(|finding| self.conclude(finding, own));
        self.compare_if_due(id);
        split.map(drop)
    }

    /// Records the `verdict` on `finding`, and announces that unless it is old.
    fn conclude(&mut self, finding: Finding, Verdict { is_old, evidence }: &Verdict) {
        let Finding { id, path, record, .. } = &finding;
        // If this fails, the finding only lacks the mark.
        _ = StateRecord { is_old: *is_old, evidence: Some(evidence.clone()), ..record.clone() }.save(path);
        let is_news = *is_old != Some(true);
        let was_old = self.comparisons.verdicts.insert(id.clone(), !is_news);
        self.note(match is_old {
            _ if was_old == Some(!is_news) => return,
            Some(true) => format!(
                "old finding, which the base has too: {id} ({}): {evidence}",
                one_line(&finding.title())
            ),
            Some(false) if was_old.is_some() => format!("warning: {id} is not only old: {evidence}"),
            Some(false) => format!("{id} comes with the change: {evidence}"),
            None => format!("warning: {id} counts as new, since it is unknown whether it is old: {evidence}"),
        });
        self.release(&finding, is_news);
    }
}

fn sizes_of(finding: &Finding) -> [usize; 2] {
    [finding.signatures.len(), finding.signatures.iter().map(|kept| kept.inputs.len()).sum()]
}
