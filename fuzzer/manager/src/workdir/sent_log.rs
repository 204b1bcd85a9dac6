//! `WORK/sync/<store>`: what a store need not be sent, since it came from there or has gone there.

use std::collections::HashSet;
use std::fmt::Write;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use kraken_campaign::inputs::corpus::name_of;

use super::WorkDir;
use super::files::{append, create_private};

const RUN: &str = "run ";

/// Stands for an input, or any other text: the first 64 bits of its SHA-1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Fingerprint(pub u64);

impl Fingerprint {
    /// That of `content`.
    pub fn of(content: &[u8]) -> Self {
        Self::of_name(&name_of(content)).expect("a hash is hexadecimal")
    }

    /// That of the corpus file called `name`, if a campaign has named it.
    pub fn of_name(name: &str) -> Option<Self> {
        Self::parse(name.get(..16).filter(|_| name.len() == 40)?)
    }

    fn parse(digits: &str) -> Option<Self> {
        u64::from_str_radix(digits, 16).ok().filter(|_| digits.len() == 16).map(Self)
    }
}

/// A file that only grows. A line that is lost or damaged only has something sent twice.
#[derive(Debug)]
pub struct SentLog {
    path: PathBuf,
    entries: HashSet<Fingerprint>,
    last_run: Option<String>,
    unwritten: String,
}

impl WorkDir {
    /// The ledger of the store at `url`.
    pub fn sent_log(&self, url: &str) -> Result<SentLog> {
        let folder = self.root.join("sync");
        create_private(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
        let path = folder.join(name_of(url.as_bytes()));
        let text = String::from_utf8_lossy(&fs::read(&path).unwrap_or_default()).into_owned();
        Ok(SentLog {
            entries: text.lines().filter_map(Fingerprint::parse).collect(),
            last_run: text.lines().rev().find_map(|line| line.strip_prefix(RUN)).map(String::from),
            // A power cut may have left half a line.
            unwritten: if text.is_empty() || text.ends_with('\n') { "" } else { "\n" }.into(),
            path,
        })
    }
}

impl SentLog {
    /// Whether the store has it.
    pub fn has(&self, entry: Fingerprint) -> bool {
        self.entries.contains(&entry)
    }

    /// Notes that the store has it.
    pub fn add(&mut self, entry: Fingerprint) {
        if self.entries.insert(entry) {
            _ = writeln!(self.unwritten, "{:016x}", entry.0);
        }
    }

    /// The name under which this folder last joined the store.
    pub fn last_run(&self) -> Option<&str> {
        self.last_run.as_deref()
    }

    /// Notes that the store knows this run as `name`.
    pub fn add_run(&mut self, name: &str) {
        _ = writeln!(self.unwritten, "{RUN}{name}");
        self.last_run = Some(name.into());
    }

    /// Forgets all, for a store that has been emptied.
    pub fn clear(&mut self) {
        _ = fs::remove_file(&self.path);
        (self.entries, self.last_run, self.unwritten) = Default::default();
    }

    /// Writes what is new. If it cannot, the next call tries again.
    pub fn flush(&mut self) {
        if !self.unwritten.is_empty() && append(&self.path, &self.unwritten).is_ok() {
            self.unwritten.clear();
        }
    }
}
