//! `bisect.json` in a finding's folder: what each commit has shown, and the answers that follow from that.

use std::collections::BTreeMap;

use anyhow::Result;
use kraken_os::atomic_file::AtomicWriter;
use serde::{Deserialize, Serialize};

use crate::Finding;

const FILE: &str = "bisect.json";

/// What the build of one commit has shown of a bug.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Sight {
    /// It has the bug.
    Present,
    /// The inputs run to their end.
    Absent,
    /// It proves nothing, for this reason.
    Skipped(String),
}

/// One commit.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Commit {
    /// Its whole hash.
    pub hash: String,
    /// The first line of its message.
    pub subject: String,
}

/// What the searches for one finding have found out.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Bisection {
    /// A hash of how the commits were built and run.
    pub recipe: String,
    /// What each commit that was built so has shown, by its hash.
    pub sights: BTreeMap<String, Sight>,
    /// The commit that has brought the bug, or all that may have.
    pub introduced: Vec<Commit>,
    /// The same for its removal.
    pub fixed: Vec<Commit>,
}

impl Bisection {
    /// Reads that of `finding`. It is empty if there has been none.
    pub fn of(finding: &Finding) -> Self {
        serde_json::from_slice(&std::fs::read(finding.path.join(FILE)).unwrap_or_default())
            .unwrap_or_default()
    }

    /// Makes it that of `finding`.
    pub fn save(&self, finding: &Finding) -> Result<()> {
        AtomicWriter { folder: finding.path.clone(), mode: 0o600 }
            .write(&finding.path.join(FILE), &serde_json::to_vec_pretty(self)?)
    }
}
