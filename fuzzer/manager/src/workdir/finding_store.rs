//! `WORK/findings` and `WORK/suspects`: one folder for each failure.

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kraken_campaign::inputs::corpus::name_of;
use kraken_os::text::printable;
use libafl_kraken::launcher::failure::{Failure, Sequence};
use log::warn;

use super::{Bug, Details, Finding, Frame, Reproduces, WorkDir, create_private, timestamp};

/// How many later inputs are kept beside a finding's first for each build, in case two bugs share its signature.
const MAX_MORE: u64 = 16;

/// The outcome of replaying a case.
#[derive(Debug)]
pub(crate) struct ReplayOutcome {
    pub reproduces: Reproduces,
    /// A better report than the worker's.
    pub report: Option<String>,
    /// Likewise, for a failure that had no stack.
    pub frames: Vec<Frame>,
    /// The earlier inputs that it needs.
    pub earlier: Vec<Vec<u8>>,
}

impl Finding {
    /// All the inputs that its worker could recall.
    pub(crate) fn history(&self) -> Sequence {
        Sequence(fs::read(self.path.join("history")).unwrap_or_default())
    }
}

#[derive(Debug)]
struct StoredFinding {
    details: Details,
    /// Whether the details on disk are behind.
    is_stale: bool,
    /// Held until it could be written.
    unsaved: Option<Failure>,
}

#[derive(Debug)]
pub(crate) struct FindingStore {
    folder: WorkDir,
    root: PathBuf,
    build: String,
    records: HashMap<String, StoredFinding>,
}

impl FindingStore {
    /// The failures in `root`, which is in `folder`. New ones will come from `build`.
    pub(crate) fn open(folder: WorkDir, root: PathBuf, build: &str) -> Result<Self> {
        let mut records = HashMap::new();
        let entries = fs::read_dir(&root).with_context(|| format!("cannot read {}", root.display()))?;
        for (Finding { id, path, details }, is_whole) in
            entries.flatten().filter_map(|entry| Finding::read(&entry.path()))
        {
            if !is_whole {
                warn!("{} is missing or damaged, so it is rebuilt", path.join("finding.json").display());
            }
            records.insert(id, StoredFinding { details, is_stale: !is_whole, unsaved: None });
        }
        Ok(Self { folder, root, build: build.into(), records })
    }

    /// Those that are on disk, and those that are not yet.
    pub(crate) fn len(&self) -> usize {
        self.records.len()
    }

    pub(crate) fn unsaved(&self) -> usize {
        self.records.values().filter(|record| record.unsaved.is_some()).count()
    }

    fn case(&self, id: &str, details: &Details) -> Finding {
        Finding { id: id.into(), path: self.root.join(id), details: details.clone() }
    }

    /// Those whose details are `wanted`.
    pub(crate) fn select(&self, wanted: impl Fn(&Details) -> bool) -> Vec<Finding> {
        let selected = self.records.iter().filter(|(_, record)| wanted(&record.details));
        selected.map(|(id, record)| self.case(id, &record.details)).collect()
    }

    /// Counts one more failure with `input` if `id` is known, and says whether it is. One that the user has
    /// deleted is not.
    pub(crate) fn count(&mut self, id: &str, input: &[u8]) -> bool {
        let path = self.root.join(id);
        let is_there = |record: &&mut StoredFinding| record.unsaved.is_some() || path.join("input").exists();
        let Some(StoredFinding { details, is_stale, unsaved }) = self.records.get_mut(id).filter(is_there)
        else {
            return false;
        };
        (details.hits, *is_stale) = (details.hits.saturating_add(1), true);
        if details.build != self.build {
            (details.build, details.more) = (self.build.clone(), 0);
        }
        // The first input is the finding. These are worth no error.
        if details.more < MAX_MORE && unsaved.is_none() && create_private(&path.join("more")).is_ok() {
            details.more +=
                u64::from(self.folder.write(&path.join("more").join(name_of(input)), input).is_ok());
        }
        true
    }

    /// Saves a new failure. If that fails, [`Self::flush`] tries again.
    pub(crate) fn add(
        &mut self,
        Bug { kind, id, message, frames }: Bug,
        failure: Failure,
    ) -> Result<Finding> {
        let (id, cause, build) = (&id, failure.cause.to_string(), self.build.clone());
        let details = Details {
            kind,
            cause,
            message,
            frames,
            first_seen: timestamp(None),
            hits: 1,
            build,
            ..Details::default()
        };
        let saved = self.create(id, &details, &failure);
        self.records.insert(
            id.into(),
            StoredFinding { details, is_stale: false, unsaved: saved.is_err().then_some(failure) },
        );
        saved
    }

    fn create(&self, id: &str, details: &Details, failure: &Failure) -> Result<Finding> {
        let (case, output) = (self.case(id, details), String::from_utf8_lossy(&failure.output));
        let report = format!("{}\nThe process ended by: {}\n", printable(output.trim_end()), failure.cause);
        let files: [(&str, &[u8]); 5] = [
            ("input", &failure.input),
            ("original", &failure.input),
            ("report.txt", report.trim_start().as_bytes()),
            ("finding.json", &serde_json::to_vec_pretty(details)?),
            ("history", &failure.earlier.0),
        ];
        self.create_whole(&case.path, files, true)
            .with_context(|| format!("cannot save {}", case.path.display()))?;
        Ok(case)
    }

    /// Makes a folder of `files` appear whole, and if it `is_durable` safe from a power cut.
    fn create_whole<'a>(
        &self,
        path: &Path,
        files: impl IntoIterator<Item = (impl AsRef<Path>, &'a [u8])>,
        is_durable: bool,
    ) -> io::Result<()> {
        let draft = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(self.folder.scratch())?;
        for (name, content) in files {
            let mut file =
                File::options().write(true).create_new(true).mode(0o600).open(draft.path().join(name))?;
            file.write_all(content).and_then(|()| if is_durable { file.sync_data() } else { Ok(()) })?;
        }
        // What is left of a finding whose input the user deleted.
        _ = fs::remove_dir_all(path);
        fs::rename(draft.path(), path)
    }

    /// Writes what replays have shown. The history goes last, so a case that is cut short can be tried again.
    pub(crate) fn conclude(&mut self, case: &Finding, verdict: &ReplayOutcome) -> Result<()> {
        if let Some(report) = &verdict.report {
            self.folder.write(&case.path.join("report.txt"), printable(report).as_bytes())?;
        }
        if !verdict.earlier.is_empty() {
            let files =
                verdict.earlier.iter().enumerate().map(|(nth, input)| (format!("{nth:04}"), &input[..]));
            self.create_whole(&case.path.join("earlier"), files, false)?;
        }
        if let Some(StoredFinding { details, .. }) = self.records.get_mut(&case.id) {
            details.reproduces = Some(verdict.reproduces);
            if details.frames.is_empty() {
                details.frames.clone_from(&verdict.frames);
            }
            self.folder.write(&case.path.join("finding.json"), &serde_json::to_vec_pretty(details)?)?;
        }
        if verdict.reproduces != Reproduces::Never {
            _ = fs::remove_file(case.path.join("history"));
        }
        Ok(())
    }

    /// Notes that minimising has had its time.
    pub(crate) fn mark_minimised(&mut self, id: &str) {
        if let Some(record) = self.records.get_mut(id) {
            (record.details.minimised, record.is_stale) = (true, true);
        }
    }

    pub(crate) fn remove(&mut self, id: &str) {
        if self.records.remove(id).is_some() {
            _ = fs::remove_dir_all(self.root.join(id));
        }
    }

    /// Removes the oldest.
    pub(crate) fn make_room(&mut self) {
        if let Some(id) =
            self.records.iter().min_by_key(|(_, record)| &record.details.first_seen).map(|(id, _)| id.clone())
        {
            self.remove(&id);
        }
    }

    /// Writes the failures that could not be written before, which go to `saved`, and the counts that have
    /// changed. One that the user has deleted is forgotten.
    pub(crate) fn flush(&mut self, saved: &mut Vec<Finding>) -> Result<()> {
        let behind = self.records.iter().filter(|(_, record)| record.is_stale || record.unsaved.is_some());
        for id in behind.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            let (StoredFinding { details, unsaved, .. }, path) = (&self.records[&id], self.root.join(&id));
            if let Some(failure) = unsaved {
                saved.push(self.create(&id, details, failure)?);
            } else if path.join("input").exists() {
                self.folder.write(&path.join("finding.json"), &serde_json::to_vec_pretty(details)?)?;
            } else {
                self.records.remove(&id);
            }
            self.records.entry(id).and_modify(|record| (record.is_stale, record.unsaved) = (false, None));
        }
        Ok(())
    }
}
