//! Decides which of the managers' findings are news to the user, who hears of each bug once.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use kraken_workdir::{Finding, FindingState};

/// The folders of the findings that the user has heard of.
#[derive(Debug, Default)]
pub(super) struct Announcements {
    /// Those that the user knows to be there.
    known: HashSet<PathBuf>,
    /// Those of them that this run has announced.
    announced: HashSet<PathBuf>,
}

/// A finding that one build has just reported.
#[derive(Debug, Clone, Copy)]
struct Arrival<'a> {
    /// Its own folder.
    path: &'a Path,
    /// The folders of its bug in all builds.
    sightings: &'a [&'a Path],
    /// Whether it counts though an earlier run has had it, as one does that has come back or that a change is to blame for.
    counts_again: bool,
    is_ignored: bool,
}

impl Announcements {
    /// Takes the `findings` of earlier runs as known. One that is held was never announced, and its manager will do so.
    pub(super) fn after(findings: &[Finding]) -> Self {
        let known = findings
            .iter()
            .filter(|finding| !finding.details.is_held && finding.record.state != FindingState::Fixed);
        let known = known.flat_map(|finding| &finding.seen_in).map(|sighting| sighting.path.clone());
        Self { known: known.collect(), announced: HashSet::new() }
    }

    /// Records that a build has reported the finding in the folder `path`, whose bug is `merged`. Returns whether to announce it.
    /// In a run that `has_base`, a manager reports only what the change may be to blame for.
    pub(super) fn is_news(&mut self, path: &Path, merged: &Finding, has_base: bool) -> bool {
        let own = Finding::open(path).map(|own| own.record).unwrap_or_default();
        self.record(Arrival {
            path,
            sightings: &Vec::from_iter(merged.seen_in.iter().map(|sighting| &*sighting.path)),
            counts_again: own.state == FindingState::Regressed || has_base,
            is_ignored: merged.record.state == FindingState::Ignored,
        })
    }

    /// Whether a manager that has been killed may have saved `finding` without reporting it.
    pub(super) fn may_lack(&self, finding: &Finding) -> bool {
        finding.record.state.is_open()
            && finding.record.is_old != Some(true)
            && !self.known.contains(&finding.path)
    }

    fn record(&mut self, Arrival { path, sightings, counts_again, is_ignored }: Arrival) -> bool {
        // A finding that the user has deleted is new when it comes again.
        self.known.remove(path);
        let earlier = if counts_again { &self.announced } else { &self.known };
        let is_news = !is_ignored && !sightings.iter().any(|&sighting| earlier.contains(sighting));
        self.known.insert(path.into());
        self.announced.extend(is_news.then(|| path.into()));
        is_news
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_bug_is_announced_once() {
        let mut announcements =
            Announcements { known: ["old", "deleted"].map(PathBuf::from).into(), ..Announcements::default() };
        // The rows happen in order. The first sighting of each is the finding that has come.
        for (sightings, counts_again, is_ignored, expected) in [
            ("a", false, false, true),
            ("a-in-asan a", false, false, false),
            ("old-in-asan old", false, false, false),
            ("old old-in-asan", true, false, true),
            ("old-in-asan old", true, false, false),
            ("deleted", false, false, true),
            ("ignored", false, true, false),
        ] {
            let paths = Vec::from_iter(sightings.split(' ').map(Path::new));
            let arrival = Arrival { path: paths[0], sightings: &paths, counts_again, is_ignored };
            assert_eq!(announcements.record(arrival), expected, "{sightings}");
        }
    }
}
