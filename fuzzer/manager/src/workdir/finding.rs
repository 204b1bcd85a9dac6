//! Reads a finding from its folder in `WORK/findings`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kraken_campaign::inputs::seeds::read_all;
use kraken_os::atomic_file::AtomicWriter;
use libafl_kraken::launcher::failure::Sequence;
use serde::{Deserialize, Serialize};

use super::files::timestamp;
use super::{Frame, WorkDir};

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
    pub(crate) fn in_words(self) -> &'static str {
        match self {
            Self::Always => "always",
            Self::Sometimes => "sometimes",
            Self::AfterEarlierInputs => "after earlier inputs",
            Self::Never => "never",
        }
    }
}

/// The contents of `finding.json`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Details {
    /// The kind of failure, such as `heap-buffer-overflow`.
    pub kind: String,
    /// How the process ended.
    pub cause: String,
    /// One line of what the target printed.
    pub message: String,
    /// The target's own frames, from the one that failed outwards.
    pub frames: Vec<Frame>,
    /// When it first happened, in RFC 3339.
    pub first_seen: String,
    /// How often it has happened.
    pub hits: u64,
    /// How reliably it reproduces. This is `None` until it has been replayed.
    pub reproduces: Option<Reproduces>,
    /// Whether the minimiser has finished with it, or has used all its time.
    pub minimised: bool,
    /// The build of the target on which it last happened.
    pub(super) build: String,
    /// How many of the inputs in the folder `more` come from that build.
    pub(super) more: u64,
}

/// A deduplicated bug that is saved in a folder. A suspect is saved in the same form.
#[derive(Debug, Clone)]
pub struct Finding {
    /// The name of its folder.
    pub id: String,
    /// Its folder.
    pub path: PathBuf,
    /// Its details, as they were when this was read.
    pub details: Details,
}

impl Finding {
    /// Reads the finding in the folder `path`, if that has an input. The flag is false if `finding.json` could not
    /// be read, so that the details had to be guessed.
    pub(super) fn read(path: &Path) -> Option<(Self, bool)> {
        let id = path.file_name()?.to_string_lossy().into_owned();
        let input = fs::metadata(path.join("input")).ok()?;
        let written =
            fs::read(path.join("finding.json")).ok().and_then(|text| serde_json::from_slice(&text).ok());
        let has_details = written.is_some();
        let details = written.unwrap_or_else(|| Details {
            kind: id.rsplit_once('-').map_or(&*id, |(kind, _)| kind).into(),
            first_seen: timestamp(input.modified().ok()),
            hits: 1,
            ..Details::default()
        });
        Some((Self { id, path: path.into(), details }, has_details))
    }

    /// Reads the finding in the folder `path`, if that has an input.
    pub fn open(path: &Path) -> Option<Self> {
        Self::read(path).map(|(finding, _)| finding)
    }

    /// Its shortest known input.
    pub fn input(&self) -> Result<Vec<u8>> {
        let path = self.path.join("input");
        fs::read(&path).with_context(|| format!("cannot read {}", path.display()))
    }

    /// The inputs that must run before its own in the same process, as far as they are known.
    pub fn earlier(&self) -> Vec<Vec<u8>> {
        read_all(&self.path.join("earlier")).unwrap_or_default()
    }

    /// All the inputs that its worker is known to have run before it. They are deleted once a replay has repeated
    /// the failure.
    pub(crate) fn recent_inputs(&self) -> Sequence {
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

    /// Its kind and its top frame.
    pub fn title(&self) -> String {
        let Details { kind, frames, .. } = &self.details;
        frames.first().map_or_else(|| kind.clone(), |frame| format!("{kind} in {frame}"))
    }

    /// Whether it recurs, in words.
    pub fn recurrence(&self) -> &'static str {
        self.details.reproduces.map_or("not yet replayed", Reproduces::in_words)
    }

    /// Replaces its input with `shorter`, and keeps the first input as `original`.
    pub fn shorten_to(&self, shorter: &[u8]) -> Result<()> {
        let writer = AtomicWriter { folder: self.path.clone(), mode: 0o600 };
        if !self.path.join("original").exists() {
            writer.write(&self.path.join("original"), &self.input()?)?;
        }
        writer.write(&self.path.join("input"), shorter)
    }
}

impl WorkDir {
    /// Reads all findings, the oldest first.
    pub fn read_findings(&self) -> Result<Vec<Finding>> {
        let folder = self.findings();
        let entries = fs::read_dir(&folder).with_context(|| format!("cannot read {}", folder.display()))?;
        let mut findings: Vec<Finding> =
            entries.flatten().filter_map(|entry| Finding::open(&entry.path())).collect();
        findings.sort_by(|a, b| (&a.details.first_seen, &a.id).cmp(&(&b.details.first_seen, &b.id)));
        Ok(findings)
    }
}
