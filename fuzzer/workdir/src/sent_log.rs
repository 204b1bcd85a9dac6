//! `WORK/sync/<store>`: the inputs and findings that a store already has, because they were sent or imported.

use std::collections::HashSet;
use std::fmt::Write;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use kraken_targets::inputs::corpus::name_of;

use crate::WorkDir;
use crate::files::{append, create_private};

/// A line that begins with this names a run. Every other line is a fingerprint.
const RUN_PREFIX: &str = "run ";

/// The first 64 bits of the SHA-1 of an input, or of a text that describes a finding.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Fingerprint(pub u64);

impl Fingerprint {
    /// Returns the fingerprint of `content`.
    pub fn of(content: &[u8]) -> Self {
        Self::of_name(&name_of(content)).expect("a hash is hexadecimal")
    }

    /// Returns the fingerprint of the corpus file called `name`, if that name is a SHA-1.
    pub fn of_name(name: &str) -> Option<Self> {
        Self::parse(name.get(..16).filter(|_| name.len() == 40)?)
    }

    fn parse(digits: &str) -> Option<Self> {
        u64::from_str_radix(digits, 16).ok().filter(|_| digits.len() == 16).map(Self)
    }
}

/// The record of what one store has. Lines are only appended, and a lost or damaged line only causes a second upload.
#[derive(Debug)]
pub struct SentLog {
    path: PathBuf,
    entries: HashSet<Fingerprint>,
    last_run: Option<String>,
    /// The lines that are not in the file yet.
    unwritten: String,
}

impl WorkDir {
    /// Opens the sent log for the store at `url`.
    pub fn sent_log(&self, url: &str) -> Result<SentLog> {
        let folder = self.root.join("sync");
        create_private(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
        let path = folder.join(name_of(url.as_bytes()));
        let text = String::from_utf8_lossy(&fs::read(&path).unwrap_or_default()).into_owned();
        Ok(SentLog {
            entries: text.lines().filter_map(Fingerprint::parse).collect(),
            last_run: text.lines().rev().find_map(|line| line.strip_prefix(RUN_PREFIX)).map(String::from),
            // A power cut may have left half a line.
            unwritten: if text.is_empty() || text.ends_with('\n') { "" } else { "\n" }.into(),
            path,
        })
    }
}

impl SentLog {
    /// Returns whether the store has `entry`.
    pub fn has(&self, entry: Fingerprint) -> bool {
        self.entries.contains(&entry)
    }

    /// Records that the store has `entry`.
    pub fn add(&mut self, entry: Fingerprint) {
        if self.entries.insert(entry) {
            _ = writeln!(self.unwritten, "{:016x}", entry.0);
        }
    }

    /// Forgets, for this run, that the store has `entry`.
    pub fn remove(&mut self, entry: Fingerprint) {
        self.entries.remove(&entry);
    }

    /// Returns the id under which this folder last joined the store.
    pub fn last_run(&self) -> Option<&str> {
        self.last_run.as_deref()
    }

    /// Records that the store knows this run as `name`.
    pub fn add_run(&mut self, name: &str) {
        _ = writeln!(self.unwritten, "{RUN_PREFIX}{name}");
        self.last_run = Some(name.into());
    }

    /// Forgets everything, because the store has been emptied.
    pub fn clear(&mut self) {
        _ = fs::remove_file(&self.path);
        self.entries.clear();
        self.last_run = None;
        self.unwritten.clear();
    }

    /// Appends the new lines to the file. If that fails, the next call tries again.
    pub fn flush(&mut self) {
        if !self.unwritten.is_empty() && append(&self.path, &self.unwritten).is_ok() {
            self.unwritten.clear();
        }
    }
}
