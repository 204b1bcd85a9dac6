//! Reads a finding from its folder in `WORK/findings`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kraken_os::atomic_file::AtomicWriter;
use kraken_os::text::printable;
use kraken_targets::conditions::Conditions;
use kraken_targets::inputs::seeds::read_all;
use kraken_targets::inputs::stored;
use kraken_targets::{FailureKind, crash_report};
use libafl_kraken::arguments::split;
use libafl_kraken::launcher::failure::Sequence;
use serde::{Deserialize, Serialize};

use crate::files::timestamp;
use crate::{
    FindingState, Frame, KeptSignature, Lateness, MAIN_INPUT, Signature, StateRecord, WorkDir, migrations,
};

/// A folder whose name begins with this is still being written.
pub(super) const STAGING_PREFIX: &str = ".tmp";
/// The file in a finding's folder that names the other builds on which its input shows the same bug.
const OTHER_BUILDS: &str = "builds.json";
/// An empty file in the folder of a finding that has been judged to be news, until that has been printed.
const UNANNOUNCED: &str = "unannounced";

/// The files and folders of a finding that hold its inputs, or may show them.
pub(super) const INPUT_FILES: [&str; 10] = [
    "input",
    "original",
    "more",
    "history",
    "earlier",
    "report.txt",
    "value.txt",
    "input.arguments",
    "original.arguments",
    "more.arguments",
];
/// Why a finding has no input.
const DROPPED: &str = "its inputs have been dropped, and it has not been found again since";

/// What replays of a failure have shown.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reproduces {
    /// Every time.
    Always,
    /// Some of the times.
    Sometimes,
    /// Only after other inputs in the same process.
    AfterEarlierInputs,
    /// Not once.
    Never,
}

impl Reproduces {
    /// The words that complete "it reproduces".
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Always => "always",
            Self::Sometimes => "sometimes",
            Self::AfterEarlierInputs => "after earlier inputs",
            Self::Never => "never",
        }
    }
}

/// How often an input has failed in fresh processes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rate {
    /// The runs that have shown the bug.
    pub failures: u32,
    /// All runs.
    pub runs: u32,
}

/// The code that has shown a bug, as far as that tells whether a later build can have a fix, and would notice the bug.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Code {
    /// See [`Replayer::code`](kraken_targets::replay::Replayer::code).
    pub hash: Option<String>,
    /// The name of the compiled file that has the bug's place, if that is known.
    pub file: String,
    /// The sanitizers of that file, and `assert` if it has its assertions.
    pub checks: BTreeSet<String>,
    /// The state of the repository that has the bug's sources, if none of those was newer than the build.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<Revision>,
}

/// The state of a working tree of git's.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Revision {
    /// The hash of the commit that was checked out.
    pub commit: String,
    /// Whether any file that git knows differed from it.
    pub is_modified: bool,
}

/// The contents of `finding.json`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Details {
    /// The kind of failure.
    pub kind: FailureKind,
    /// How the process ended.
    pub cause: String,
    /// One line of what the target printed.
    pub message: String,
    /// The target's own frames, from the one that failed outwards.
    pub frames: Vec<Frame>,
    /// How many of those frames its id depends on. Absent in an [early](crate::migrations) finding.
    pub id_frames: Option<usize>,
    /// Other ids by which it has been known.
    pub aliases: Vec<String>,
    /// The ids of the other leaks that its first input had.
    pub companions: Vec<String>,
    /// Whether it is still being judged.
    pub is_held: bool,
    /// When it first happened, in RFC 3339.
    pub first_seen: String,
    /// How often it has happened.
    pub hits: u64,
    /// How reliably it reproduces. This is `None` until it has been replayed.
    pub reproduces: Option<Reproduces>,
    /// What its replays have counted. Absent if it has had none, or had them before they were counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replays: Option<Rate>,
    /// The code that has last shown it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<Code>,
    /// Whether the variables and files that it needs are yet to be found.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub needs_narrowing: bool,
    /// Whether the minimiser has finished with it, or has used all its time.
    pub minimised: bool,
    /// The build of the target on which it last happened.
    pub build: String,
    /// How many of the inputs in the folder `more` come from that build.
    pub more: u64,
    /// The name of a credential of which its input has a piece. That input never leaves the work folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    /// When its inputs were deleted by `kraken findings --drop-inputs`, in RFC 3339, unless it has got new ones.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inputs_dropped: Option<String>,
}

/// What a target says when it fails on one input.
#[derive(Debug, Clone)]
pub struct FailureWords {
    /// See [`Details::message`].
    pub message: String,
    /// All that it has printed, with symbols.
    pub report: String,
}

impl Details {
    /// Takes the message of a shorter input from its `words`, and notes whether that is as short as it gets.
    pub fn note_shortening(&mut self, words: Option<FailureWords>, is_final: bool) {
        self.minimised |= is_final;
        if let Some(words) = words {
            self.message = words.message;
        }
    }

    /// Takes the kind, the message and the frames of `signature`.
    #[must_use]
    pub fn with_place_of(self, signature: &Signature) -> Self {
        let Signature { kind, message, frames, id_frames, .. } = signature.clone();
        Self { kind, message, frames, id_frames: Some(id_frames), ..self }
    }

    /// How often its input has failed, if it has been replayed.
    pub fn rate(&self) -> Option<Rate> {
        self.replays.or(self.reproduces.map(migrations::rate_of))
    }
}

/// A group of signatures that is saved in a folder, and shown as one bug. A suspect is saved in the same form.
#[derive(Debug, Clone, Default)]
pub struct Finding {
    /// The name of its folder.
    pub id: String,
    /// Its folder.
    pub path: PathBuf,
    /// Its details, as they were when this was read.
    pub details: Details,
    /// Its signatures. There is at least one.
    pub signatures: Vec<KeptSignature>,
    /// Its state, as it was then.
    pub record: StateRecord,
    /// The targets and builds that show it. It is empty until [`Self::seen_in_target`] has been called.
    pub seen_in: Vec<Sighting>,
}

/// One build of one target that shows a finding.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sighting {
    /// The target's name.
    pub target: String,
    /// The build's name. Absent for an early finding.
    pub build: Option<String>,
    /// The folder of the finding whose input shows it there.
    pub path: PathBuf,
}

/// Whether `path` is a link that a coordinator has made to a finding of a target or a build.
pub(super) fn is_link_to_part(path: &Path) -> bool {
    fs::read_link(path).is_ok_and(|to| to.starts_with("../builds") || to.starts_with("../targets"))
}

impl Finding {
    /// Reads the finding in the folder `path`, if that has an input or has had it dropped. The flag is false if `finding.json` could not
    /// be read, so that the details had to be guessed.
    pub(super) fn read(path: &Path) -> Option<(Self, bool)> {
        let id = path.file_name()?.to_string_lossy().into_owned();
        (!id.starts_with(STAGING_PREFIX) && !is_link_to_part(path)).then_some(())?;
        let input = fs::metadata(path.join("input")).ok();
        let written: Option<Details> =
            fs::read(path.join("finding.json")).ok().and_then(|text| serde_json::from_slice(&text).ok());
        (input.is_some() || written.as_ref()?.inputs_dropped.is_some()).then_some(())?;
        let has_details = written.is_some();
        let details = written.unwrap_or_else(|| Details {
            kind: id.rsplit_once('-').map_or(&*id, |(kind, _)| kind).to_owned().into(),
            first_seen: timestamp(input.and_then(|input| input.modified().ok())),
            hits: 1,
            ..Details::default()
        });
        let mut finding =
            Self { id, path: path.into(), details, record: StateRecord::read(path), ..Self::default() };
        finding.signatures = KeptSignature::read(path).unwrap_or_else(|| migrations::signatures_of(&finding));
        Some((finding, has_details))
    }

    /// Does [`Self::read`] for each entry of `folder`.
    pub(super) fn read_each(folder: &Path) -> Result<Vec<(Self, bool)>> {
        let entries = fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))?;
        Ok(entries.flatten().filter_map(|entry| Self::read(&entry.path())).collect())
    }

    /// Reads the finding in the folder `path`, if that has an input.
    pub fn open(path: &Path) -> Option<Self> {
        let path = if is_link_to_part(path) { &fs::canonicalize(path).ok()? } else { path };
        Self::read(path).map(|(finding, _)| finding)
    }

    /// The work folder that it lies in.
    pub fn folder(&self) -> Option<WorkDir> {
        WorkDir::open(self.path.parent()?.parent()?).ok()
    }

    /// Adds the builds of its own `target` that show it.
    pub fn seen_in_target(mut self, target: &str) -> Self {
        let own = self.conditions().map(|conditions| conditions.build_name());
        let builds = [own].into_iter().chain(self.other_builds().into_keys().map(Some));
        self.seen_in =
            builds.map(|build| Sighting { target: target.into(), build, path: self.path.clone() }).collect();
        self
    }

    /// The id that its input gives on each other build that shows the same bug, by the build's name.
    pub(crate) fn other_builds(&self) -> BTreeMap<String, String> {
        serde_json::from_slice(&fs::read(self.path.join(OTHER_BUILDS)).unwrap_or_default())
            .unwrap_or_default()
    }

    /// Whether it is a crash that its input does not always repeat, and of which another build has shown the cause.
    pub fn is_explained(&self) -> bool {
        (self.details.kind.is_signal() || self.signature().lateness != Lateness::No)
            && self.details.reproduces != Some(Reproduces::Always)
            && !self.other_builds().is_empty()
    }

    /// Whether a harness that `kraken init` has written has found it.
    pub fn is_from_generated_harness(&self) -> bool {
        self.conditions().is_some_and(|conditions| conditions.is_generated)
    }

    /// Whether it is news that has not reached the user.
    pub fn is_unannounced(&self) -> bool {
        self.path.join(UNANNOUNCED).exists()
    }

    /// Records that it is news. If that cannot be written, nor can the status, which is reported.
    pub fn mark_unannounced(&self) {
        _ = fs::write(self.path.join(UNANNOUNCED), "");
    }

    /// Records that the user has been told of it.
    pub fn mark_announced(&self) {
        _ = fs::remove_file(self.path.join(UNANNOUNCED));
    }

    /// Records the id that its input gives on each other build, by the build's name.
    pub fn save_other_builds(&self, ids: &BTreeMap<String, String>) -> Result<()> {
        let writer = AtomicWriter { folder: self.path.clone(), mode: 0o600 };
        writer.write(&self.path.join(OTHER_BUILDS), &serde_json::to_vec_pretty(ids)?)
    }

    /// The names of the targets that show it.
    pub fn targets(&self) -> BTreeSet<&str> {
        self.seen_in.iter().map(|sighting| &*sighting.target).collect()
    }

    /// The names of the builds that show it.
    pub fn builds(&self) -> BTreeSet<&str> {
        self.seen_in.iter().filter_map(|sighting| sighting.build.as_deref()).collect()
    }

    /// Those targets and builds, in words.
    pub fn sightings_in_words(&self) -> String {
        const MAX_TARGETS: usize = 3;
        let targets = Vec::from_iter(self.targets());
        let mut words = targets[..targets.len().min(MAX_TARGETS)].join(", ");
        if targets.len() > MAX_TARGETS {
            words += &format!(" and {} more", targets.len() - MAX_TARGETS);
        }
        let builds = Vec::from_iter(self.builds()).join(", ");
        if builds.is_empty() { words } else { format!("{words} ({builds})") }
    }

    /// How many of `findings` the target called `name` shows.
    pub fn count_in(findings: &[Self], name: &str) -> u64 {
        findings.iter().filter(|finding| finding.targets().contains(name)).count() as u64
    }

    /// Whether it has inputs, which it does unless they have been dropped.
    pub fn has_inputs(&self) -> bool {
        self.details.inputs_dropped.is_none()
    }

    /// Says why its input cannot go into a report, an export or a store, if it cannot.
    pub fn why_input_stays(&self) -> Option<String> {
        let holds_secret = |name| format!("its input has a part of {name}, and so stays in the work folder");
        (!self.has_inputs())
            .then(|| DROPPED.into())
            .or_else(|| self.details.secret.as_ref().map(holds_secret))
    }

    /// Its shortest known input.
    pub fn input(&self) -> Result<Vec<u8>> {
        ensure!(self.has_inputs(), "{} cannot be run: {DROPPED}", self.id);
        self.read_input(MAIN_INPUT)
    }

    /// The arguments that its input adds to a program's command line.
    pub fn arguments(&self) -> Vec<String> {
        let input = self.input().ok().filter(|_| self.why_input_stays().is_none()).unwrap_or_default();
        split(&input).1.lines().map(String::from).collect()
    }

    /// The inputs that must run before its own in the same process, as far as they are known.
    pub fn earlier(&self) -> Vec<Vec<u8>> {
        read_all(&self.path.join("earlier")).unwrap_or_default()
    }

    /// All the inputs that its worker is known to have run before it. They are deleted once a replay has repeated
    /// the failure.
    pub fn recent_inputs(&self) -> Sequence {
        Sequence(fs::read(self.path.join("history")).unwrap_or_default())
    }

    /// The other inputs that have failed in the same way: the first, and some later ones.
    pub fn others(&self) -> Vec<Vec<u8>> {
        let read = |name| read_all(&self.path.join(name)).unwrap_or_default();
        [read("original"), read("more")].concat()
    }

    /// What the target printed.
    pub fn report(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.path.join("report.txt")).unwrap_or_default()).into()
    }

    /// The conditions that showed it. An early finding has none.
    pub fn conditions(&self) -> Option<Conditions> {
        Conditions::read(&self.path)
    }

    /// Whether its report is from the file that its target is now, so that its lines still hold.
    pub fn is_from_present_build(&self) -> bool {
        let modified = |path: &Path| fs::metadata(path).and_then(|file| file.modified()).ok();
        let built = self.conditions().and_then(|conditions| modified(conditions.target.as_ref()));
        built.is_some() && built <= modified(&self.path.join("report.txt"))
    }

    /// Its id, and its aliases.
    pub fn ids(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.id).chain(&self.details.aliases)
    }

    /// Its kind and its place.
    pub fn title(&self) -> String {
        let Details { kind, frames, .. } = &self.details;
        if frames.is_empty() {
            kind.to_string()
        } else {
            format!("{kind} in {}", self.place(1, Frame::to_string))
        }
    }

    /// Says where it is: by the frames that its id depends on, but at least by `min_frames`, each as `show` has it.
    /// The message of an assertion, a panic or an exception follows. Without frames, there is only the message.
    pub fn place(&self, min_frames: usize, show: impl Fn(&Frame) -> String) -> String {
        let Details { kind, message, frames, id_frames, .. } = &self.details;
        let shown: Vec<String> =
            frames.iter().take(id_frames.unwrap_or(0).max(min_frames)).map(show).collect();
        match shown.join(", from ") {
            place if place.is_empty() => message.clone(),
            place
                if matches!(
                    kind,
                    FailureKind::Panic
                        | FailureKind::FatalError
                        | FailureKind::Exception
                        | FailureKind::TestFailure
                ) || *kind == FailureKind::Exit
                    && !["fuzz target exited", "exit status "]
                        .iter()
                        .any(|plain| message.starts_with(plain))
                    || crash_report::is_assertion(message) =>
            {
                format!("{place}: {message}")
            }
            place => place,
        }
    }

    /// How many frames must be shown to tell it from those of `all` that have its kind and its top frame.
    pub fn distinguishing_frames(&self, all: &[Self]) -> usize {
        let Details { kind, frames, .. } = &self.details;
        let others =
            all.iter().filter(|other| other.details.kind == *kind && other.details.frames != *frames);
        let in_common =
            |other: &Self| frames.iter().zip(&other.details.frames).take_while(|(a, b)| a == b).count();
        1 + others.map(in_common).max().unwrap_or(0)
    }

    /// Its state in words, with what the base build has shown.
    pub fn state_in_words(&self) -> String {
        let StateRecord { state, is_old, .. } = &self.record;
        format!("{}{}", state.word(), if state.is_open() && *is_old == Some(true) { ", old" } else { "" })
    }

    /// The words with which it is announced.
    pub fn news(&self) -> &'static str {
        if self.record.state == FindingState::Regressed { "regressed finding" } else { "new finding" }
    }

    /// Whether it recurs, in words.
    pub fn recurrence(&self) -> &'static str {
        self.details.reproduces.map_or("not yet replayed", Reproduces::in_words)
    }

    /// Replaces its input with `shorter` and its report with the one in `words`. The first input is kept as `original`.
    pub fn shorten_to(&self, shorter: &[u8], words: Option<&FailureWords>) -> Result<()> {
        let writer = AtomicWriter { folder: self.path.clone(), mode: 0o600 };
        if !self.path.join("original").exists() {
            stored::write(&writer, &self.path.join("original"), &self.input()?)?;
        }
        stored::write(&writer, &self.path.join("input"), shorter)?;
        words.map_or(Ok(()), |words| {
            writer.write(&self.path.join("report.txt"), printable(&words.report).as_bytes())
        })
    }

    /// Saves what [`Details::note_shortening`] notes, unless a running campaign has the say over its details.
    pub fn save_shortening(&self, words: Option<FailureWords>, is_final: bool) -> Result<()> {
        match (self.folder().filter(|folder| !folder.is_locked()), Self::open(&self.path)) {
            (Some(folder), Some(Self { mut details, .. })) => {
                details.note_shortening(words, is_final);
                folder.save_details(&self.path, &details)
            }
            _ => Ok(()),
        }
    }
}

impl WorkDir {
    /// Reads all findings, the oldest first. It leaves out those that a running campaign has yet to announce.
    pub fn read_findings(&self) -> Result<Vec<Finding>> {
        let mut findings: Vec<Finding> =
            Finding::read_each(&self.findings())?.into_iter().map(|(finding, _)| finding).collect();
        if findings.iter().any(|finding| finding.details.is_held) && self.is_locked() {
            findings.retain(|finding| !finding.details.is_held);
        }
        findings.sort_by(|a, b| (&a.details.first_seen, &a.id).cmp(&(&b.details.first_seen, &b.id)));
        Ok(findings)
    }

    /// Replaces the details of the finding in the folder `path`.
    pub(super) fn save_details(&self, path: &Path, details: &Details) -> Result<()> {
        self.write(&path.join("finding.json"), &serde_json::to_vec_pretty(details)?)
    }
}
