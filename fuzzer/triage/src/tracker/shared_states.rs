//! Gives findings the states that other nodes have left in a store.

use kraken_workdir::{Finding, FindingState, KeptSignature, StateRecord};

use super::CrashTracker;
use super::claims::claim;

impl CrashTracker {
    /// Takes the findings that a store has states for.
    pub fn adopt_states(&mut self, shared: Vec<Finding>) {
        self.shared = shared;
        let ids = Vec::from_iter(
            self.findings.iter().filter(|finding| !finding.details.is_held).map(|finding| finding.id.clone()),
        );
        ids.iter().for_each(|id| self.adopt_state(id));
    }

    /// Gives the finding `id` the state that follows from the store's. Only this build's own recheck says whether it is fixed here.
    pub(super) fn adopt_state(&mut self, id: &str) {
        let Some(finding) = self.findings.get(id) else { return };
        let Finding { record, details, path, .. } = &finding;
        let build = self.findings.build.clone();
        let covers = |shared: &Finding, kept: &KeptSignature| {
            claim(shared, shared.record.state, &kept.signature, &build).is_some()
        };
        let same = self.shared.iter().filter(|shared| covers(shared, &finding.signatures[0]));
        let Some(shared) = same.max_by_key(|shared| &shared.record.changed).cloned() else { return };
        let is_ignored = [shared.record.state, record.state].contains(&FindingState::Ignored);
        let adopted = match shared.record.state {
            FindingState::Fixed if details.is_held => StateRecord::new(FindingState::Regressed, None),
            FindingState::Fixed => return,
            _ if shared.record.changed <= record.changed || !details.is_held && !is_ignored => return,
            _ => StateRecord { is_old: None, checked_build: String::new(), ..shared.record.clone() },
        };
        // Whoever has ignored it has not seen the other signatures.
        let is_unseen =
            |kept: &KeptSignature| adopted.state == FindingState::Ignored && !covers(&shared, kept);
        let Ok(split) = self.findings.split(id, record.clone(), is_unseen) else { return };
        _ = adopted.save(path);
        match split {
            Some(split) if details.is_held => self.judge_further(&split.id),
            split => split.iter().for_each(|split| self.go_on_with(&split.id)),
        }
    }
}
