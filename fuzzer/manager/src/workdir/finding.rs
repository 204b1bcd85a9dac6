//! One folder of `WORK/findings`, as it is read.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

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

/// `finding.json`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Details {
    /// Such as `heap-buffer-overflow`.
    pub kind: String,
    /// How the process ended.
    pub cause: String,
    /// One line of what the target printed.
    pub message: String,
    /// The target's own frames, from the one that failed outwards.
    pub frames: Vec<Frame>,
    /// In RFC 3339.
    pub first_seen: String,
    /// How often it has happened.
    pub hits: u64,
    /// There is no verdict until it has been replayed.
    pub reproduces: Option<Reproduces>,
    /// Whether minimising has had its time.
    pub minimised: bool,
    /// The build of the target that it last came from, and how many of that one's inputs are in `more`.
    pub(super) build: String,
    pub(super) more: u64,
}

/// A failure that is on disk.
#[derive(Debug, Clone)]
pub struct Finding {
    /// The name of its folder.
    pub id: String,
    /// Its folder.
    pub path: PathBuf,
    /// As they were when this was read.
    pub details: Details,
}

impl Finding {
    /// The one in the folder `path`, if that has an input. It is not whole if its details had to be guessed.
    pub(super) fn read(path: &Path) -> Option<(Self, bool)> {
        let (id, input) =
            (path.file_name()?.to_string_lossy().into_owned(), fs::metadata(path.join("input")).ok()?);
        let written =
            fs::read(path.join("finding.json")).ok().and_then(|text| serde_json::from_slice(&text).ok());
        let is_whole = written.is_some();
        let details = written.unwrap_or_else(|| Details {
            kind: id.rsplit_once('-').map_or(&*id, |(kind, _)| kind).into(),
            first_seen: super::timestamp(input.modified().ok()),
            hits: 1,
            ..Details::default()
        });
        Some((Self { id, path: path.into(), details }, is_whole))
    }

    /// The one in the folder `path`.
    pub fn open(path: &Path) -> Option<Self> {
        Self::read(path).map(|(finding, _)| finding)
    }

    /// Its shortest known input.
    pub fn input(&self) -> Result<Vec<u8>> {
        let path = self.path.join("input");
        fs::read(&path).with_context(|| format!("cannot read {}", path.display()))
    }

    /// The inputs that go before that, as far as it is known to need them.
    pub fn earlier(&self) -> Vec<Vec<u8>> {
        kraken_campaign::inputs::seeds::read_all(&self.path.join("earlier")).unwrap_or_default()
    }

    /// The other inputs that have failed in the same way: the first, and some later ones.
    pub fn others(&self) -> Vec<Vec<u8>> {
        let read = |name| kraken_campaign::inputs::seeds::read_all(&self.path.join(name)).unwrap_or_default();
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
        match self.details.reproduces {
            Some(Reproduces::Always) => "always",
            Some(Reproduces::Sometimes) => "sometimes",
            Some(Reproduces::AfterEarlierInputs) => "after earlier inputs",
            Some(Reproduces::Never) => "never",
            None => "not yet replayed",
        }
    }

    /// Makes `shorter` its input, and keeps the first as `original`.
    pub fn shorten_to(&self, shorter: &[u8]) -> Result<()> {
        let drafts = kraken_os::atomic_file::AtomicWriter { folder: self.path.clone(), mode: 0o600 };
        if !self.path.join("original").exists() {
            drafts.write(&self.path.join("original"), &self.input()?)?;
        }
        drafts.write(&self.path.join("input"), shorter)
    }
}

impl WorkDir {
    /// The findings, the oldest first.
    pub fn read_findings(&self) -> Result<Vec<Finding>> {
        let folder = self.findings();
        let entries = fs::read_dir(&folder).with_context(|| format!("cannot read {}", folder.display()))?;
        let mut findings: Vec<Finding> =
            entries.flatten().filter_map(|entry| Finding::open(&entry.path())).collect();
        findings.sort_by(|a, b| (&a.details.first_seen, &a.id).cmp(&(&b.details.first_seen, &b.id)));
        Ok(findings)
    }
}
