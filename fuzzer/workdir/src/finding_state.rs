//! `state.json` in a finding's folder: whether the bug is open, fixed, back again or set aside.
//!
//! It is a file of its own, so that a user can change it while a campaign rewrites `finding.json`.

use std::path::Path;
use std::time::SystemTime;

use anyhow::Result;
use kraken_os::atomic_file::AtomicWriter;
use serde::{Deserialize, Serialize};

const FILE: &str = "state.json";

/// What has become of a finding. If its copies in several builds differ, the greatest counts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FindingState {
    /// A later build does not show it.
    Fixed,
    /// No build is known to be without it.
    #[default]
    Open,
    /// It was fixed, and has come back.
    Regressed,
    /// The user has set it aside.
    Ignored,
}

impl FindingState {
    /// The word for it, as in JSON.
    pub fn word(self) -> &'static str {
        match self {
            Self::Fixed => "fixed",
            Self::Open => "open",
            Self::Regressed => "regressed",
            Self::Ignored => "ignored",
        }
    }

    /// Whether there is still something to fix.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Open | Self::Regressed)
    }
}

/// The content of the file. A finding that has none is open.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StateRecord {
    /// The state.
    pub state: FindingState,
    /// Why the user has set it aside.
    pub reason: Option<String>,
    /// When the state last changed, in RFC 3339. It is empty if it never has.
    pub changed: String,
    /// Whether the base build showed it too, if the latest run had one.
    pub is_old: Option<bool>,
    /// The build on which it was last rechecked.
    pub checked_build: String,
    /// The experiment behind the latest verdict on it, in a line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evidence: Option<String>,
}

impl StateRecord {
    /// The record of a change to `state` at this moment.
    pub fn new(state: FindingState, reason: Option<String>) -> Self {
        let changed = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
        Self { state, reason, changed, ..Self::default() }
    }

    /// Reads the record of the finding in `folder`.
    pub fn read(folder: &Path) -> Self {
        serde_json::from_slice(&std::fs::read(folder.join(FILE)).unwrap_or_default()).unwrap_or_default()
    }

    /// Makes it the record of the finding in `folder`.
    pub fn save(&self, folder: &Path) -> Result<()> {
        AtomicWriter { folder: folder.into(), mode: 0o600 }
            .write(&folder.join(FILE), &serde_json::to_vec_pretty(self)?)
    }

    /// The record for one bug, of which another build or target has the `other` copy.
    pub(crate) fn joined(self, other: Self) -> Self {
        // One build that has it only since the change is enough to blame the change.
        let is_old = self.is_old.into_iter().chain(other.is_old).min();
        Self { is_old, ..std::cmp::max_by_key(other, self, |record| (record.state, record.is_old == is_old)) }
    }
}
