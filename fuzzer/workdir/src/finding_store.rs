//! Writes `WORK/findings` and `WORK/suspects`, which have one folder for each finding or suspect.

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kraken_os::text::printable;
use kraken_targets::conditions::{self, Conditions};
use kraken_targets::inputs::corpus::name_of;
use kraken_targets::secrets::Secrets;
use libafl_kraken::launcher::failure::{Failure, Sequence};
use log::warn;

use crate::files::{create_private, timestamp};
use crate::finding::{INPUT_FILES, STAGING_PREFIX};
use crate::{Bug, Details, Finding, FindingState, Frame, Reproduces, StateRecord, WorkDir, migrations};

/// How many later inputs are kept beside a finding's first for each build, in case two bugs share its signature.
const MAX_MORE: u64 = 16;

/// What the replays of a finding or a suspect have shown.
#[derive(Debug)]
pub struct ReplaySummary {
    /// How reliably it fails.
    pub reproduces: Reproduces,
    /// A replay's report, to replace the worker's.
    pub report: Option<String>,
    /// That replay's stack, which is used if the worker's report had none.
    pub frames: Vec<Frame>,
    /// The earlier inputs that it needs.
    pub earlier: Vec<Vec<u8>>,
    /// The conditions that it needs, if they have been narrowed down.
    pub conditions: Option<Conditions>,
    /// What to say about a write that the target is refused on the way.
    pub refusal: Option<String>,
}

impl ReplaySummary {
    /// A summary that says only how reliably the failure reproduces.
    pub fn new(reproduces: Reproduces) -> Self {
        Self {
            reproduces,
            report: None,
            frames: Vec::new(),
            earlier: Vec::new(),
            conditions: None,
            refusal: None,
        }
    }
}

/// What is held in memory for one finding.
#[derive(Debug)]
struct StoredFinding {
    details: Details,
    /// Whether `finding.json` is out of date.
    is_stale: bool,
    /// The first failure, for as long as it could not be written.
    unsaved: Option<Failure>,
}

/// The findings of a work folder, or its suspects. It holds what it cannot write, and tries again later.
#[derive(Debug)]
pub struct FindingStore {
    folder: WorkDir,
    root: PathBuf,
    build: String,
    /// The conditions of this run.
    conditions: Conditions,
    /// The values that this run's target is given.
    secrets: Secrets,
    findings: HashMap<String, StoredFinding>,
}

impl FindingStore {
    /// Reads the findings in `root`, which is a part of `folder`. New failures will come from `build`, under
    /// `conditions`.
    pub fn open(
        folder: WorkDir,
        root: PathBuf,
        build: &str,
        conditions: Conditions,
        secrets: Secrets,
    ) -> Result<Self> {
        let mut findings = HashMap::new();
        for (Finding { id, path, details, .. }, has_details) in Finding::read_each(&root)? {
            if !has_details {
                warn!("{} is missing or damaged, so it is rebuilt", path.join("finding.json").display());
            }
            findings.insert(id, StoredFinding { details, is_stale: !has_details, unsaved: None });
        }
        Ok(Self { folder, root, build: build.into(), conditions, secrets, findings })
    }

    /// The number of findings, including those that could not be written yet.
    pub fn count(&self) -> usize {
        self.findings.len()
    }

    /// The number of findings that could not be written yet.
    pub fn unsaved(&self) -> usize {
        self.findings.values().filter(|stored| stored.unsaved.is_some()).count()
    }

    /// The number of findings that have been written and announced.
    pub fn announced(&self) -> usize {
        self.findings.values().filter(|stored| stored.unsaved.is_none() && !stored.details.is_held).count()
    }

    /// The id of the finding that `bug` belongs to, if there is one.
    pub fn id_of(&self, bug: &Bug) -> Option<String> {
        let is_earlier_id =
            |details: &Details| details.aliases.contains(&bug.id) || migrations::has_frames_of(details, bug);
        let earlier = || {
            self.findings.iter().filter(|(_, stored)| is_earlier_id(&stored.details)).map(|(id, _)| id).min()
        };
        self.findings.get_key_value(&bug.id).map(|(id, _)| id).or_else(earlier).cloned()
    }

    /// Whether this build has shown the finding `id`.
    pub fn is_from_this_build(&self, id: &str) -> bool {
        self.findings.get(id).is_some_and(|stored| stored.details.build == self.build)
    }

    /// Whether the finding `id` has been marked as fixed.
    pub fn is_fixed(&self, id: &str) -> bool {
        StateRecord::read(&self.root.join(id)).state == FindingState::Fixed
    }

    /// Whether the inputs of the finding `id` have been dropped.
    pub fn lacks_inputs(&self, id: &str) -> bool {
        self.findings.get(id).is_some_and(|stored| stored.details.inputs_dropped.is_some())
    }

    /// Makes `failure` the one that shows the finding `id`. Its old inputs are kept, and a fixed one has regressed.
    pub fn renew(&mut self, id: &str, bug: Bug, failure: &Failure) -> Result<Finding> {
        let path = self.root.join(id);
        let old = Finding::open(&path).context("its folder has gone")?;
        create_private(&path.join("more"))?;
        for input in old.input().into_iter().chain(fs::read(path.join("original"))) {
            self.folder.write(&path.join("more").join(name_of(&input)), &input)?;
        }
        _ = fs::remove_dir_all(path.join("earlier"));
        let secret = self.secrets.secret_in(&failure.input).map(String::from);
        // The mark comes first, since the thread that syncs may read the input at any moment.
        self.update(id, |details| {
            details.secret = secret.or(details.secret.take().filter(|_| old.has_inputs()))
        });
        self.files_of(failure)
            .iter()
            .try_for_each(|(name, content)| self.folder.write(&path.join(name), content))?;
        if old.record.state == FindingState::Fixed {
            StateRecord::new(FindingState::Regressed, None).save(&path)?;
        }
        let build = self.build.clone();
        let change = |details: &mut Details| {
            let Bug { message, frames, id_frames, .. } = bug;
            *details = Details {
                message,
                frames,
                id_frames: Some(id_frames),
                hits: details.hits.saturating_add(1),
                build,
                more: 0,
                reproduces: None,
                minimised: false,
                inputs_dropped: None,
                ..details.clone()
            };
        };
        self.update(id, change).context("it is no finding")
    }

    /// The files that describe `failure`.
    fn files_of(&self, failure: &Failure) -> [(&'static str, Vec<u8>); 5] {
        let output = String::from_utf8_lossy(&failure.output);
        let report = format!("{}\nThe process ended by: {}\n", printable(output.trim_end()), failure.cause);
        let history = Sequence::from_iter(
            failure.earlier.iter().filter(|input| self.secrets.secret_in(input).is_none()),
        );
        [
            ("input", failure.input.clone()),
            ("original", failure.input.clone()),
            ("report.txt", report.trim_start().into()),
            ("history", history.0),
            (conditions::FILE, self.conditions.to_json()),
        ]
    }

    /// Whether the leak `other` was in the first input of the finding `id`.
    pub fn has_companion(&self, id: &str, other: &String) -> bool {
        self.findings.get(id).is_some_and(|stored| stored.details.companions.contains(other))
    }

    /// Changes the details of the finding `id`, writes them, and returns the finding.
    pub fn update(&mut self, id: &str, change: impl FnOnce(&mut Details)) -> Option<Finding> {
        let stored = self.findings.get_mut(id)?;
        change(&mut stored.details);
        let json = serde_json::to_vec_pretty(&stored.details).ok()?;
        // If this fails, the next flush tries again and reports the error.
        stored.is_stale = self.folder.write(&self.root.join(id).join("finding.json"), &json).is_err();
        Some(self.finding(id, &self.findings[id].details))
    }

    /// Replaces the conditions of `finding`.
    pub fn save_conditions(&self, finding: &Finding, conditions: &Conditions) -> Result<()> {
        self.folder.write(&finding.path.join(conditions::FILE), &conditions.to_json())
    }

    fn finding(&self, id: &str, details: &Details) -> Finding {
        let path = self.root.join(id);
        Finding {
            id: id.into(),
            record: StateRecord::read(&path),
            path,
            details: details.clone(),
            seen_in: Vec::new(),
        }
    }

    /// The finding `id`, if there is one.
    pub fn get(&self, id: &str) -> Option<Finding> {
        self.findings.get(id).map(|stored| self.finding(id, &stored.details))
    }

    /// The findings whose details are `wanted`.
    pub fn select(&self, wanted: impl Fn(&Details) -> bool) -> Vec<Finding> {
        let selected = self.findings.iter().filter(|(_, stored)| wanted(&stored.details));
        selected.map(|(id, stored)| self.finding(id, &stored.details)).collect()
    }

    /// Counts one more failure of the finding `id`, and keeps its `input` if there is room. Returns false if there
    /// is no such finding, or if the user has deleted it.
    pub fn count_hit(&mut self, id: &str, input: &[u8]) -> bool {
        let path = self.root.join(id);
        let is_there = |stored: &&mut StoredFinding| stored.unsaved.is_some() || path.join("input").exists();
        let Some(StoredFinding { details, is_stale, unsaved }) = self.findings.get_mut(id).filter(is_there)
        else {
            return false;
        };
        details.hits = details.hits.saturating_add(1);
        *is_stale = true;
        if details.build != self.build {
            details.build = self.build.clone();
            details.more = 0;
        }
        // The first input is enough to show the bug, so an error in saving a later one is ignored.
        let has_room = details.more < MAX_MORE && unsaved.is_none();
        if has_room && self.secrets.secret_in(input).is_none() && create_private(&path.join("more")).is_ok() {
            details.more +=
                u64::from(self.folder.write(&path.join("more").join(name_of(input)), input).is_ok());
        }
        true
    }

    /// Saves a new failure, which has these `companions` and may be held. If that fails, [`Self::flush`] tries again.
    pub fn add(
        &mut self,
        bug: Bug,
        companions: Vec<String>,
        is_held: bool,
        failure: Failure,
    ) -> Result<Finding> {
        let Bug { kind, id, message, frames, id_frames } = bug;
        let details = Details {
            kind,
            cause: failure.cause.to_string(),
            message,
            frames,
            id_frames: Some(id_frames),
            companions,
            is_held,
            first_seen: timestamp(None),
            hits: 1,
            build: self.build.clone(),
            secret: self.secrets.secret_in(&failure.input).map(String::from),
            ..Details::default()
        };
        let saved = self.create(&id, &details, &failure);
        self.findings.insert(
            id,
            StoredFinding { details, is_stale: false, unsaved: saved.is_err().then_some(failure) },
        );
        saved
    }

    fn create(&self, id: &str, details: &Details, failure: &Failure) -> Result<Finding> {
        let finding = Finding { record: StateRecord::default(), ..self.finding(id, details) };
        let json = serde_json::to_vec_pretty(details)?;
        let files = self.files_of(failure);
        let files =
            files.iter().map(|(name, content)| (*name, &content[..])).chain([("finding.json", &json[..])]);
        self.create_atomically(&finding.path, files, true)
            .with_context(|| format!("cannot save {}", finding.path.display()))?;
        Ok(finding)
    }

    /// Makes a folder of `files` appear whole or not at all. If it `is_durable`, the files are synced to the disk.
    fn create_atomically<'a>(
        &self,
        path: &Path,
        files: impl IntoIterator<Item = (impl AsRef<Path>, &'a [u8])>,
        is_durable: bool,
    ) -> io::Result<()> {
        // A rename cannot reach another file system, which the user may have linked or mounted here.
        let scratch = self.folder.scratch();
        let is_same_device = fs::metadata(&scratch)?.dev() == fs::metadata(&self.root)?.dev();
        let temporary = tempfile::Builder::new()
            .prefix(STAGING_PREFIX)
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(if is_same_device { &scratch } else { &self.root })?;
        for (name, content) in files {
            let mut file =
                File::options().write(true).create_new(true).mode(0o600).open(temporary.path().join(name))?;
            file.write_all(content).and_then(|()| if is_durable { file.sync_data() } else { Ok(()) })?;
        }
        if fs::rename(temporary.path(), path).is_ok() {
            return Ok(());
        }
        // The user may have deleted a finding's input, and left the rest of its folder with notes of their own.
        let earlier_files =
            INPUT_FILES.iter().chain(&["state.json", "builds.json"]).map(|name| path.join(name));
        earlier_files.for_each(|path| _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)));
        let mut names = fs::read_dir(temporary.path())?
            .map(|entry| Ok(entry?.file_name()))
            .collect::<io::Result<Vec<_>>>()?;
        // The input comes last, since that makes the folder a finding.
        names.sort_by_key(|name| name == "input");
        names.iter().try_for_each(|name| fs::rename(temporary.path().join(name), path.join(name)))
    }

    /// Writes what replays have shown. The recent inputs are deleted last, so that the next run can replay the
    /// finding again if this is cut short.
    pub fn save_replay(&mut self, finding: &Finding, summary: &ReplaySummary) -> Result<()> {
        if let Some(report) = &summary.report {
            self.folder.write(&finding.path.join("report.txt"), printable(report).as_bytes())?;
        }
        if let Some(conditions) = &summary.conditions {
            self.save_conditions(finding, conditions)?;
        }
        if !summary.earlier.is_empty() {
            let files =
                summary.earlier.iter().enumerate().map(|(nth, input)| (format!("{nth:04}"), &input[..]));
            _ = fs::remove_dir_all(finding.path.join("earlier"));
            self.create_atomically(&finding.path.join("earlier"), files, false)?;
        }
        if let Some(StoredFinding { details, .. }) = self.findings.get_mut(&finding.id) {
            details.reproduces = Some(summary.reproduces);
            if details.frames.is_empty() {
                details.frames.clone_from(&summary.frames);
            }
            self.folder.save_details(&finding.path, details)?;
        }
        if summary.reproduces != Reproduces::Never {
            _ = fs::remove_file(finding.path.join("history"));
        }
        Ok(())
    }

    /// Saves a copy of `finding`, which is from another store and did not recur.
    pub fn copy_in(&mut self, finding: &Finding) -> Result<()> {
        let details =
            Details { is_held: false, reproduces: Some(Reproduces::Never), ..finding.details.clone() };
        let files = [
            ("input", finding.input()?),
            ("report.txt", finding.report().into()),
            ("finding.json", serde_json::to_vec_pretty(&details)?),
        ];
        self.create_atomically(
            &self.root.join(&finding.id),
            files.iter().map(|(name, content)| (name, &content[..])),
            false,
        )?;
        self.findings.insert(finding.id.clone(), StoredFinding { details, is_stale: false, unsaved: None });
        Ok(())
    }

    /// Deletes the finding `id` and its folder.
    pub fn remove(&mut self, id: &str) {
        if self.findings.remove(id).is_some() {
            _ = fs::remove_dir_all(self.root.join(id));
        }
    }

    /// Deletes the finding that was seen first.
    pub fn remove_oldest(&mut self) {
        if let Some(id) = self
            .findings
            .iter()
            .min_by_key(|(_, stored)| &stored.details.first_seen)
            .map(|(id, _)| id.clone())
        {
            self.remove(&id);
        }
    }

    /// Writes the details that have changed, and the findings that could not be written before, which it adds to
    /// `saved`. It forgets a finding that the user has deleted.
    pub fn flush(&mut self, saved: &mut Vec<Finding>) -> Result<()> {
        let outdated = self.findings.iter().filter(|(_, stored)| stored.is_stale || stored.unsaved.is_some());
        for id in outdated.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            let StoredFinding { details, unsaved, .. } = &self.findings[&id];
            let path = self.root.join(&id);
            if let Some(failure) = unsaved {
                saved.push(self.create(&id, details, failure)?);
            } else if path.join("input").exists() {
                self.folder.save_details(&path, details)?;
            } else {
                self.findings.remove(&id);
            }
            self.findings.entry(id).and_modify(|stored| (stored.is_stale, stored.unsaved) = (false, None));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use libafl_kraken::launcher::failure::Cause;

    use super::*;

    const ID: &str = "heap-overflow-parse";

    fn open(folder: &WorkDir, build: &str) -> FindingStore {
        FindingStore::open(
            folder.clone(),
            folder.findings(),
            build,
            Conditions::default(),
            Secrets::default(),
        )
        .unwrap()
    }

    fn add(store: &mut FindingStore, bug: Bug) -> Finding {
        let earlier = [&b"recent"[..]].into_iter().collect();
        let input = b"first".into();
        let failure = Failure {
            cause: Cause::Exit(1),
            input,
            earlier,
            output: b"raw".into(),
            is_doubtful: false,
            label: Default::default(),
        };
        store.add(bug, Vec::new(), false, failure).unwrap()
    }

    fn with_one_finding(folder: &WorkDir) -> (FindingStore, Finding) {
        let mut store = open(folder, "old");
        let finding = add(&mut store, Bug::example("heap-overflow", "parse"));
        (store, finding)
    }

    fn details_on_disk(finding: &Finding) -> Details {
        serde_json::from_slice(&fs::read(finding.path.join("finding.json")).unwrap()).unwrap()
    }

    #[test]
    fn every_hit_is_counted_and_a_few_inputs_are_kept_for_each_build() {
        let (_root, folder) = WorkDir::temporary();
        let (_, finding) = with_one_finding(&folder);
        for (run, build, hits, kept) in
            [(0, "old", 21, MAX_MORE), (1, "old", 41, MAX_MORE), (2, "new", 61, 2 * MAX_MORE)]
        {
            let mut store = open(&folder, build);
            assert!((0..20).all(|nth| store.count_hit(ID, &[run, nth])));
            store.flush(&mut Vec::new()).unwrap();
            assert_eq!(details_on_disk(&finding).hits, hits);
            assert_eq!(fs::read_dir(finding.path.join("more")).unwrap().count() as u64, kept);
        }
    }

    #[test]
    fn a_finding_whose_input_was_deleted_is_forgotten_and_can_be_found_again() {
        let (_root, folder) = WorkDir::temporary();
        let (mut store, finding) = with_one_finding(&folder);
        assert!(store.count_hit(ID, b"second"));
        fs::remove_file(finding.path.join("input")).unwrap();
        fs::write(finding.path.join("notes"), "mine").unwrap();
        assert!(!store.count_hit(ID, b"third"));
        store.flush(&mut Vec::new()).unwrap();
        assert_eq!(store.count(), 0);
        assert_eq!(add(&mut store, Bug::example("heap-overflow", "parse")).others(), [b"first"]);
        assert!(finding.path.join("notes").exists());
    }

    #[test]
    fn damaged_details_are_rebuilt_from_the_id() {
        let (_root, folder) = WorkDir::temporary();
        let (_, finding) = with_one_finding(&folder);
        for damaged in [&b"{\"kind\": \"he"[..], b"", b"\xff\0[[7"] {
            fs::write(finding.path.join("finding.json"), damaged).unwrap();
            open(&folder, "old").flush(&mut Vec::new()).unwrap();
            let details = details_on_disk(&finding);
            assert_eq!((&*details.kind, details.hits, details.reproduces), ("heap-overflow", 1, None));
        }
    }

    #[test]
    fn a_replay_adds_its_report_and_earlier_inputs_but_replaces_no_stack() {
        let replayed_frames = Bug::example("", "replayed").frames;
        for (frames, function) in [(Vec::new(), "replayed"), (Bug::example("", "parse").frames, "parse")] {
            let (_root, folder) = WorkDir::temporary();
            let mut store = open(&folder, "old");
            let finding = add(&mut store, Bug { frames, ..Bug::example("heap-overflow", "parse") });
            let summary = ReplaySummary {
                reproduces: Reproduces::AfterEarlierInputs,
                report: Some("better".into()),
                frames: replayed_frames.clone(),
                earlier: (0..12).rev().map(|byte| vec![byte]).collect(),
                conditions: None,
                refusal: None,
            };
            store.save_replay(&finding, &summary).unwrap();
            assert_eq!((finding.report(), finding.earlier()), ("better".into(), summary.earlier));
            assert_eq!(details_on_disk(&finding).frames[0].function, function);
        }
    }

    #[test]
    fn the_recent_inputs_stay_only_if_no_replay_repeated_the_failure() {
        for (reproduces, kept) in
            [(Reproduces::Never, 1), (Reproduces::Sometimes, 0), (Reproduces::Always, 0)]
        {
            let (_root, folder) = WorkDir::temporary();
            let (mut store, finding) = with_one_finding(&folder);
            store.save_replay(&finding, &ReplaySummary::new(reproduces)).unwrap();
            assert_eq!(finding.recent_inputs().iter().count(), kept, "{reproduces:?}");
            assert_eq!(details_on_disk(&finding).reproduces, Some(reproduces));
        }
    }

    #[test]
    fn the_oldest_is_the_one_that_was_seen_first() {
        let (_root, folder) = WorkDir::temporary();
        let (mut store, _) = with_one_finding(&folder);
        let oldest = add(&mut store, Bug::example("timeout", "spin"));
        store.findings.get_mut(&oldest.id).unwrap().details.first_seen = "2001-01-01T00:00:00Z".into();
        store.remove_oldest();
        assert_eq!(Vec::from_iter(folder.read_findings().unwrap().iter().map(|finding| &finding.id)), [ID]);
    }
}
