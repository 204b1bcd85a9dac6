//! Findings on their way into a store, and out of it.

use std::cmp::Reverse;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use kraken_campaign::inputs::corpus::name_of;
use kraken_manager::workdir::{Details, Finding, Reproduces};
use kraken_os::atomic_file::AtomicWriter;
use object_store::PutPayload;
use serde::{Deserialize, Serialize};

use super::envelope::{pack, unpack};
use super::layout::MAX_BATCH_LEN;

/// The files of a finding that are shared, in the order of its blobs. Its earlier inputs follow.
const FILES: [&str; 4] = ["input", "original", "report.txt", "history"];
const HISTORY: usize = 3;

/// A batch's header is a list of these.
#[derive(Debug, Serialize, Deserialize)]
struct Head {
    id: String,
    details: Details,
    earlier: u16,
}

#[derive(Debug)]
pub(crate) struct SharedFinding {
    pub id: String,
    pub details: Details,
    blobs: Vec<Vec<u8>>,
}

impl SharedFinding {
    pub(crate) fn read(finding: Finding) -> Result<Self> {
        let others = FILES[1..].iter().map(|name| fs::read(finding.path.join(name)).unwrap_or_default());
        let blobs = [finding.input()?].into_iter().chain(others).chain(finding.earlier()).collect();
        let mut record = Self { id: finding.id, details: finding.details, blobs };
        if record.len() > MAX_BATCH_LEN / 2 {
            record.blobs[HISTORY].clear();
        }
        Ok(record)
    }

    pub(crate) fn len(&self) -> usize {
        self.blobs.iter().map(Vec::len).sum()
    }

    pub(crate) fn pack(records: &[&Self]) -> PutPayload {
        let head = |record: &&Self| Head {
            id: record.id.clone(),
            details: record.details.clone(),
            earlier: (record.blobs.len() - FILES.len()) as u16,
        };
        let blobs: Vec<_> = records.iter().flat_map(|record| &record.blobs).collect();
        pack(&records.iter().map(head).collect::<Vec<_>>(), &blobs)
    }

    pub(crate) fn unpack(packed: &[u8]) -> Result<Vec<Self>> {
        let (heads, blobs): (Vec<Head>, _) = unpack(packed, MAX_BATCH_LEN)?;
        let mut rest = blobs.into_iter();
        let record = |Head { id, details, earlier }| {
            let count = FILES.len() + usize::from(earlier);
            ensure!(rest.len() >= count, "it ends too soon");
            Ok(Self { id, details, blobs: rest.by_ref().take(count).collect() })
        };
        heads.into_iter().map(record).collect()
    }

    /// Of two records of one bug, the better recurs more surely, or else has the shorter input.
    fn worth(&self) -> impl Ord + use<> {
        let surety = match self.details.reproduces {
            Some(Reproduces::Always) => 4,
            Some(Reproduces::Sometimes) => 3,
            Some(Reproduces::AfterEarlierInputs) => 2,
            Some(Reproduces::Never) => 1,
            None => 0,
        };
        (surety, Reverse(self.blobs[0].len()), self.details.minimised)
    }

    /// Keeps the better of the two, with the earlier date.
    pub(crate) fn absorb(&mut self, mut other: Self) {
        if other.worth() > self.worth() {
            std::mem::swap(self, &mut other);
        }
        self.details.hits = self.details.hits.max(other.details.hits);
        self.details.first_seen = other.details.first_seen.min(self.details.first_seen.clone());
    }

    /// Writes it as a work folder would have it, in `folder`. Its own folder is named by a hash, never by the store.
    pub(crate) fn copy_to(&self, folder: &Path, hits: u64) -> Result<Finding> {
        let path = folder.join(&name_of(self.id.as_bytes())[..16]);
        let mut details = self.details.clone();
        details.hits = details.hits.max(hits);
        let (json, (files, earlier)) =
            (serde_json::to_vec_pretty(&details)?, self.blobs.split_at(FILES.len()));
        _ = fs::remove_dir_all(path.join("earlier"));
        let innermost = if earlier.is_empty() { path.clone() } else { path.join("earlier") };
        let created = DirBuilder::new().recursive(true).mode(0o700).create(innermost);
        created.with_context(|| format!("cannot create {}", path.display()))?;
        let drafts = AtomicWriter { folder: path.clone(), mode: 0o600 };
        let named = FILES.map(String::from).into_iter().zip(files).chain([("finding.json".into(), &json)]);
        for (name, content) in named.chain((0..).map(|nth| format!("earlier/{nth:04}")).zip(earlier)) {
            drafts.write(&path.join(name), content)?;
        }
        Ok(Finding { id: self.id.clone(), path, details })
    }
}
