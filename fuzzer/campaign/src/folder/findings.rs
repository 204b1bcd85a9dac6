//! `WORK/findings`: one folder for each distinct failure.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use libafl_kraken::launcher::Failure;
use serde::{Deserialize, Serialize};

use super::Folder;
use crate::corpus::name_of;
use crate::report::Signature;
use crate::text::printable;

/// How many later inputs are kept beside a finding's first, in case two bugs share its signature.
const MAX_MORE: u64 = 16;

/// `finding.json`.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Details {
    kind: String,
    cause: String,
    first_seen: String,
    hits: u64,
}

/// A failure that the folder did not have before.
#[derive(Debug)]
pub(crate) struct Recorded {
    pub kind: String,
    pub path: PathBuf,
}

#[derive(Debug)]
pub(crate) struct Findings {
    folder: Folder,
    /// By id, with whether the details on disk are behind.
    known: HashMap<String, (Details, bool)>,
}

impl Findings {
    pub(crate) fn new(folder: Folder) -> Result<Self> {
        let mut known = HashMap::new();
        for entry in
            fs::read_dir(folder.findings())?.flatten().filter(|entry| entry.path().join("input").exists())
        {
            let details = fs::read(entry.path().join("finding.json")).ok();
            let details =
                details.and_then(|details| serde_json::from_slice(&details).ok()).unwrap_or_default();
            known.insert(entry.file_name().to_string_lossy().into(), (details, false));
        }
        Ok(Self { folder, known })
    }

    pub(crate) fn len(&self) -> usize {
        self.known.len()
    }

    /// Saves a new failure at once, or counts a known one.
    pub(crate) fn record(&mut self, failure: &Failure, harness_caller: u64) -> Result<Option<Recorded>> {
        let output = String::from_utf8_lossy(&failure.output);
        let Signature { kind, id } = Signature::of(failure.cause, &output, harness_caller);
        let path = self.folder.findings().join(&id);
        if let Some((details, stale)) = self.known.get_mut(&id) {
            (details.hits, *stale) = (details.hits + 1, true);
            if details.hits <= 1 + MAX_MORE {
                fs::create_dir_all(path.join("more"))?;
                self.folder.write(&path.join("more").join(name_of(&failure.input)), &failure.input)?;
            }
            return Ok(None);
        }
        let first_seen = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        let details = Details { kind: kind.clone(), cause: failure.cause.to_string(), first_seen, hits: 1 };
        let report = format!("{}\nThe process ended by: {}\n", printable(output.trim_end()), failure.cause);
        let files: [(&str, &[u8]); 3] = [
            ("input", &failure.input),
            ("report.txt", report.trim_start().as_bytes()),
            ("finding.json", &serde_json::to_vec_pretty(&details)?),
        ];
        self.create(&path, &files).with_context(|| format!("cannot save the finding {}", path.display()))?;
        self.known.insert(id, (details, false));
        Ok(Some(Recorded { kind, path }))
    }

    /// Makes the folder appear whole, with its files safe from a power cut.
    fn create(&self, path: &Path, files: &[(&str, &[u8])]) -> std::io::Result<()> {
        let draft = tempfile::tempdir_in(self.folder.scratch())?;
        for (name, content) in files {
            let mut file = File::create(draft.path().join(name))?;
            file.write_all(content).and_then(|()| file.sync_data())?;
        }
        // What is left of a finding whose input the user deleted.
        _ = fs::remove_dir_all(path);
        fs::rename(draft.keep(), path)
    }

    /// Writes the counts that have changed. A finding that the user has deleted is forgotten, so that it
    /// is saved again if it recurs.
    pub(crate) fn flush(&mut self) -> Result<()> {
        self.known.retain(|id, (_, stale)| !*stale || self.folder.findings().join(id).join("input").exists());
        for (id, (details, stale)) in &mut self.known {
            if std::mem::take(stale) {
                let path = self.folder.findings().join(id).join("finding.json");
                self.folder.write(&path, &serde_json::to_vec_pretty(details)?)?;
            }
        }
        Ok(())
    }
}

impl Folder {
    /// Puts a better report in the place of a finding's first.
    pub(crate) fn replace_report(&self, finding: &Path, report: &str) -> Result<()> {
        self.write(&finding.join("report.txt"), printable(report).as_bytes())
    }
}
