//! Takes the failing inputs out of a work folder that others will be able to read, such as a public CI cache.
//!
//! Each finding keeps its id, its place and its state. So it is still known when it is found again, and then has inputs again.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use kraken_targets::inputs::corpus::name_of;
use kraken_targets::inputs::stored;
use walkdir::WalkDir;

use crate::files::timestamp;
use crate::finding::INPUT_FILES;
use crate::{Details, Finding, FindingState, KeptSignature, StateRecord, WorkDir, Workspace};

/// No run can tell that a finding without inputs has been fixed. So it is forgotten if it stays away for this long.
const MEMORY: Duration = Duration::from_hours(30 * 24);

/// What [`Workspace::drop_failing_inputs`] has done.
#[derive(Debug, Default)]
pub struct Dropped {
    /// The number of findings that have lost their inputs.
    pub findings: usize,
    /// The number of failing inputs that have been taken out of the corpus and the inbox.
    pub others: usize,
    /// The ids of the findings that have been forgotten.
    pub forgotten: Vec<String>,
}

/// Removes the file or folder at `path`, if there is one.
fn remove(path: &Path) -> Result<()> {
    let removed: io::Result<()> =
        if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    let removed =
        removed.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) });
    removed.with_context(|| format!("cannot remove {}", path.display()))
}

fn remove_input(path: &Path) -> Result<()> {
    remove(path).and_then(|()| remove(&stored::arguments_of(path)))
}

/// Whether a finding in this `state`, whose inputs were `dropped` at that time, is to be forgotten `now`.
fn is_forgotten(state: FindingState, dropped: &str, now: SystemTime) -> bool {
    state.is_open() && humantime::parse_rfc3339(dropped).is_ok_and(|then| then + MEMORY <= now)
}

/// The findings or the suspects in `folder`.
fn findings_in(folder: &Path) -> Vec<Finding> {
    Finding::read_each(folder).into_iter().flatten().map(|(finding, _)| finding).collect()
}

impl WorkDir {
    fn drop_inputs_of(&self, Finding { path, details, record, signatures, .. }: &Finding) -> Result<()> {
        // The details come first, since a folder that has neither them nor an input is no finding.
        let inputs_dropped = details.inputs_dropped.clone().or_else(|| Some(timestamp(None)));
        let details = Details { inputs_dropped, is_held: false, ..details.clone() };
        self.save_details(path, &details)?;
        INPUT_FILES.iter().try_for_each(|name| remove(&path.join(name)))?;
        // The hash in the name of a short input would give it away.
        let nameless = |kept: &KeptSignature| KeptSignature { inputs: Vec::new(), ..kept.clone() };
        KeptSignature::save(&Vec::from_iter(signatures.iter().map(nameless)), path)?;
        // No later run can compare it with a base.
        if record.is_old.is_some() {
            StateRecord { is_old: None, ..record.clone() }.save(path)
        } else {
            Ok(())
        }
    }
}

impl Workspace {
    /// Deletes every failing input. A finding keeps only a few of its inputs, so `failing` is asked which of a target's other inputs
    /// fail on the build of each work folder. It gives their indices.
    pub fn drop_failing_inputs(
        &self,
        mut failing: impl FnMut(&WorkDir, &[Vec<u8>]) -> Result<BTreeSet<usize>>,
    ) -> Result<Dropped> {
        let folders = self.folders_by_target().concat();
        let is_in_use = self.root.has_coordinator() || folders.iter().any(WorkDir::is_locked);
        ensure!(!is_in_use, "a campaign is running in {}", self.path().display());
        let failures = folders
            .iter()
            .flat_map(|folder| [folder.findings(), folder.suspects()])
            .flat_map(|path| findings_in(&path));
        let inputs = failures.flat_map(|finding| finding.input().into_iter().chain(finding.others()));
        let mut names: BTreeSet<String> = inputs.map(|input| name_of(&input)).collect();
        let mut dropped = Dropped::default();
        for builds in self.folders_by_target() {
            let places = builds.iter().flat_map(|build| [build.corpus(), build.inbox(), build.inbox_taken()]);
            let entries = places.flat_map(WalkDir::new).flatten().filter(|entry| entry.file_type().is_file());
            let paths = Vec::from_iter(entries.map(walkdir::DirEntry::into_path));
            let inputs = paths
                .iter()
                .map(|path| stored::read(path))
                .collect::<io::Result<Vec<_>>>()
                .context("cannot read the corpus")?;
            let mut doomed =
                BTreeSet::from_iter((0..inputs.len()).filter(|&nth| names.contains(&name_of(&inputs[nth]))));
            for build in &builds {
                doomed.extend(failing(build, &inputs)?);
            }
            names.extend(doomed.iter().map(|&nth| name_of(&inputs[nth])));
            doomed.iter().try_for_each(|&nth| remove_input(&paths[nth]))?;
            dropped.others += doomed.len();
        }
        names.iter().try_for_each(|name| remove(&self.root.inbox_taken().join(name)))?;
        for folder in &folders {
            names.iter().try_for_each(|name| remove_input(&folder.corpus().join(name)))?;
            remove_input(&folder.slow_input())?;
            findings_in(&folder.suspects()).iter().try_for_each(|suspect| remove(&suspect.path))?;
            for finding in findings_in(&folder.findings()) {
                let since = finding.details.inputs_dropped.as_deref();
                if since.is_some_and(|since| is_forgotten(finding.record.state, since, SystemTime::now())) {
                    remove(&finding.path)?;
                    dropped.forgotten.push(finding.id);
                } else {
                    folder.drop_inputs_of(&finding)?;
                    dropped.findings += usize::from(since.is_none());
                }
            }
        }
        Ok(dropped)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_open_finding_is_forgotten_and_only_after_thirty_days() {
        let now = humantime::parse_rfc3339("2030-01-31T00:00:00Z").unwrap();
        for (state, dropped, expected) in [
            (FindingState::Open, "2030-01-01T00:00:01Z", false),
            (FindingState::Regressed, "2030-01-01T00:00:00Z", true),
            (FindingState::Ignored, "2001-01-01T00:00:00Z", false),
            (FindingState::Fixed, "2001-01-01T00:00:00Z", false),
            (FindingState::Open, "damaged", false),
        ] {
            assert_eq!(is_forgotten(state, dropped, now), expected, "{state:?} {dropped}");
        }
    }
}
