//! Takes the managers' findings to the user.

use std::path::{Path, PathBuf};

use kraken_triage::events::CampaignEvent;
use kraken_workdir::{Finding, WorkDir};

use super::Coordinator;

impl Coordinator<'_> {
    /// Reports the findings that the manager of `build` has saved, and has ended without reporting. Those that are still held are
    /// left to its next start, unless the run `is_over`.
    pub(super) fn report_for(&mut self, build: usize, is_over: bool) {
        let saved = WorkDir::open(&self.members[build].folder).and_then(|folder| folder.read_findings());
        for finding in saved.into_iter().flatten().filter(|finding| finding.details.is_held == is_over) {
            if self.announcements.may_lack(&finding) && !self.cross_checking.contains(&finding.path) {
                self.on_finding(build, finding.path);
            }
        }
    }

    /// Has a new finding of `build` run on the target's other builds, and announces it after that.
    pub(super) fn on_finding(&mut self, build: usize, path: PathBuf) {
        let Some(finding) = Finding::open(&path) else { return };
        let target = self.members[build].target;
        self.router.on_finding(target, build, &finding.input().unwrap_or_default());
        let others = self.targets[target]
            .builds
            .clone()
            .filter(|&other| other != build)
            .map(|other| &self.members[other]);
        let others = others.filter(|other| other.failure.is_none()).map(|other| other.build.clone());
        self.cross_checking.push(path);
        self.cross_checker.send(build, finding, others.collect(), self.plan.targets[target].spec.clone());
    }

    /// Announces the finding of `build` that is in the folder `path`, unless the user knows its bug already.
    pub(super) fn announce(&mut self, build: usize, path: &Path) {
        self.cross_checking
            .iter()
            .position(|pending| pending == path)
            .map(|index| self.cross_checking.remove(index));
        self.read_findings();
        let has_path = |finding: &&Finding| finding.seen_in.iter().any(|sighting| sighting.path == path);
        let Some(finding) = self.findings.iter().find(has_path).cloned().or_else(|| Finding::open(path))
        else {
            return;
        };
        if self.announcements.is_news(path, &finding, self.plan.options.base.is_some()) {
            let target = &mut self.targets[self.members[build].target];
            target.found.record_finding();
            target.quiet_seconds = 0.0;
            self.must_stop |= self.plan.options.stop_on_finding;
            self.folder.log(&format!(
                "{} {} in {}: {}",
                finding.news(),
                finding.id,
                finding.sightings_in_words(),
                finding.title()
            ));
            (self.on_event)(CampaignEvent::Finding(Box::new(finding)));
        }
    }

    pub(super) fn read_findings(&mut self) {
        if let Ok(findings) = self.folder.workspace.findings() {
            self.folder.link_findings(&findings);
            self.findings = findings;
            self.are_findings_stale = false;
        }
    }
}
