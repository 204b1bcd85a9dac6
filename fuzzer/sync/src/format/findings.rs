//! A batch of findings, and how a finding is read from a work folder and copied back to disk.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use kraken_os::atomic_file::AtomicWriter;
use kraken_targets::conditions::{self, Conditions};
use kraken_targets::inputs::corpus::name_of;
use kraken_targets::inputs::stored;
use kraken_workdir::{Details, Finding, FindingState, KeptSignature, Reproduces, StateRecord, migrations};
use serde::{Deserialize, Serialize};

use super::envelope::{Unpacked, pack, unpack};
use super::names::MAX_BATCH_LEN;

/// The files of a finding that are shared, in the order of its blobs. Its earlier inputs follow.
const FILES: [&str; 4] = ["input", "original", "report.txt", "history"];
/// The indices of three of those blobs.
const INPUT: usize = 0;
const ORIGINAL: usize = 1;
const HISTORY: usize = 3;
/// The most bytes that the inputs of a finding's further signatures may have together, in base64.
const MAX_MORE_LEN: usize = 1 << 20;

/// The part of a batch's header that describes one finding. The header is a list of these.
#[derive(Debug, Serialize, Deserialize)]
struct FindingHeader {
    id: String,
    details: Details,
    /// The number of earlier inputs among its blobs.
    earlier: u16,
    /// Its conditions, without any value of a variable. An early finding has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    conditions: Option<Conditions>,
    /// Its state, if that has ever changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    state: Option<StateRecord>,
    /// Its signatures, if it was saved with them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    signatures: Vec<KeptSignature>,
    /// The shortest input of each signature but the first, in base64.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    more: Vec<String>,
}

/// A finding with the content of its files.
#[derive(Debug)]
pub(crate) struct SharedFinding {
    /// The id, which is the same for one bug on every node.
    pub id: String,
    /// The content of `finding.json`.
    pub details: Details,
    /// The content of `state.json`.
    pub record: StateRecord,
    conditions: Option<Conditions>,
    signatures: Vec<KeptSignature>,
    more: Vec<String>,
    blobs: Vec<Vec<u8>>,
}

impl SharedFinding {
    /// Reads the files of `finding`. A history that would make the batch too large is left out.
    pub(crate) fn read(finding: Finding) -> Result<Self> {
        let others = FILES[1..].iter().map(|name| stored::read(&finding.path.join(name)).unwrap_or_default());
        let blobs = [finding.input()?].into_iter().chain(others).chain(finding.earlier()).collect();
        let conditions = finding.conditions().map(Conditions::redacted);
        let shortest = |kept| Some(BASE64_STANDARD.encode(&finding.inputs_of(kept).first()?.1));
        let more = finding.signatures[1..].iter().filter_map(shortest).collect();
        let Finding { id, details, record, mut signatures, .. } = finding;
        signatures.retain(|kept| !kept.signature.key.is_empty());
        let mut shared = Self { id, details, record, conditions, signatures, more, blobs };
        shared.limit_more();
        if shared.len() > MAX_BATCH_LEN / 2 {
            shared.blobs[HISTORY].clear();
        }
        Ok(shared)
    }

    fn limit_more(&mut self) {
        let mut len = 0;
        self.more.retain(|input| {
            len += input.len();
            len <= MAX_MORE_LEN
        });
    }

    /// Returns the bytes in its files.
    pub(crate) fn len(&self) -> usize {
        let signatures = serde_json::to_vec(&self.signatures).map_or(0, |json| json.len());
        self.blobs.iter().map(Vec::len).chain(self.more.iter().map(String::len)).sum::<usize>() + signatures
    }

    /// The finding, as one whose files are at `path`.
    pub(crate) fn to_finding(&self, path: &Path) -> Finding {
        let Self { id, details, record, signatures, .. } = self;
        let mut finding = Finding {
            id: id.clone(),
            path: path.into(),
            details: details.clone(),
            record: record.clone(),
            ..Finding::default()
        };
        finding.signatures = if signatures.is_empty() {
            migrations::signatures_of(&finding)
        } else {
            KeptSignature::checked(signatures.clone())
        };
        finding
    }

    /// Makes a batch.
    pub(crate) fn pack(findings: &[&Self]) -> Vec<u8> {
        let header = |shared: &&Self| FindingHeader {
            id: shared.id.clone(),
            details: shared.details.clone(),
            earlier: (shared.blobs.len() - FILES.len()) as u16,
            conditions: shared.conditions.clone(),
            state: Some(shared.record.clone()).filter(|record| !record.changed.is_empty()),
            signatures: shared.signatures.clone(),
            more: shared.more.clone(),
        };
        let blobs: Vec<_> = findings.iter().flat_map(|shared| &shared.blobs).collect();
        pack(&findings.iter().map(header).collect::<Vec<_>>(), &blobs)
    }

    /// Reads a batch.
    pub(crate) fn unpack(packed: &[u8]) -> Result<Vec<Self>> {
        let Unpacked { header, blobs } = unpack::<Vec<FindingHeader>>(packed, MAX_BATCH_LEN)?;
        let mut rest = blobs.into_iter();
        let shared = |FindingHeader { id, details, earlier, conditions, state, signatures, more }| {
            let count = FILES.len() + usize::from(earlier);
            ensure!(rest.len() >= count, "it ends too soon");
            Ok(Self {
                id,
                details,
                record: state.unwrap_or_default(),
                conditions: conditions.map(Conditions::redacted),
                signatures,
                more,
                blobs: rest.by_ref().take(count).collect(),
            })
        };
        header.into_iter().map(shared).collect()
    }

    /// Ranks the copies of one finding. The better copy reproduces more reliably, or else has conditions, or else
    /// has the shorter input.
    fn rank(&self) -> impl Ord + use<> {
        let reliability = match self.details.reproduces {
            Some(Reproduces::Always) => 4,
            Some(Reproduces::Sometimes) => 3,
            Some(Reproduces::AfterEarlierInputs) => 2,
            Some(Reproduces::Never) => 1,
            None => 0,
        };
        (reliability, self.conditions.is_some(), Reverse(self.blobs[INPUT].len()), self.details.minimised)
    }

    /// Whether `other`, which has the same id, is a copy of the same finding. What is ignored takes in no other signature.
    fn is_copied_by(&self, other: &Self) -> bool {
        let is_ignored = |one: &Self| one.record.state == FindingState::Ignored;
        let needs_callers = is_ignored(self) != is_ignored(other);
        let is_one = |a: &KeptSignature, b: &KeptSignature| {
            let (a, b) = (&a.signature, &b.signature);
            a.key == b.key && a.has_text_of(b) != Some(false)
                || a.may_have_become(b) && (!needs_callers || a.has_callers_of(b))
        };
        self.signatures.is_empty()
            || other.signatures.is_empty()
            || self.blobs[ORIGINAL] == other.blobs[ORIGINAL]
                && self.details.first_seen == other.details.first_seen
            || self.signatures.iter().any(|own| other.signatures.iter().any(|others| is_one(own, others)))
    }

    /// Adds it to `all`, by its id. Other code may have another bug at the place of an id, which then gets a suffix.
    pub(crate) fn add_to(mut self, all: &mut BTreeMap<String, Self>) {
        let base = self.id.split('+').next().unwrap_or_default().to_owned();
        let mut namesakes = all.range_mut(base.clone()..format!("{base},")).map(|(_, known)| known);
        if let Some(known) = namesakes.find(|known| known.is_copied_by(&self)) {
            self.id.clone_from(&known.id);
            return known.combine(self);
        }
        if all.contains_key(&self.id) {
            self.id =
                format!("{base}+{:.8}", name_of(format!("{:?}", self.signatures[0].signature).as_bytes()));
        }
        all.insert(self.id.clone(), self);
    }

    /// Keeps the better of two copies of a finding, with the earlier date, the higher number of hits, the later state and the
    /// signatures of both.
    pub(crate) fn combine(&mut self, mut other: Self) {
        if other.rank() > self.rank() {
            std::mem::swap(self, &mut other);
        }
        if other.record.changed > self.record.changed {
            self.record = other.record;
        }
        for mut kept in other.signatures {
            let is_known = |own: &KeptSignature| {
                own.signature.key == kept.signature.key
                    || own.signature.has_callers_of(&kept.signature)
                        && own.signature.may_have_become(&kept.signature)
            };
            if !self.signatures.is_empty() && !self.signatures.iter().any(is_known) {
                if kept.inputs.iter().any(|name| !name.starts_with("more/")) {
                    kept.inputs = vec![format!("more/{}", name_of(&other.blobs[INPUT]))];
                    self.more.push(BASE64_STANDARD.encode(&other.blobs[INPUT]));
                }
                self.signatures.push(kept);
            }
        }
        self.more.extend(other.more);
        self.more.sort();
        self.more.dedup();
        self.limit_more();
        self.details.hits = self.details.hits.max(other.details.hits);
        self.details.first_seen = other.details.first_seen.min(self.details.first_seen.clone());
    }

    /// Writes the finding's files below `folder`, as a work folder has them. The finding's own folder is named by a
    /// hash of its id, so the store cannot choose a path.
    pub(crate) fn copy_to(&self, folder: &Path, hits: u64) -> Result<Finding> {
        let path = folder.join(&name_of(self.id.as_bytes())[..16]);
        let mut details = self.details.clone();
        details.hits = details.hits.max(hits);
        let json = serde_json::to_vec_pretty(&details)?;
        let (files, earlier) = self.blobs.split_at(FILES.len());
        _ = fs::remove_dir_all(path.join("earlier"));
        let innermost = if earlier.is_empty() { path.clone() } else { path.join("earlier") };
        let created = DirBuilder::new().recursive(true).mode(0o700).create(innermost);
        created.with_context(|| format!("cannot create {}", path.display()))?;
        let writer = AtomicWriter { folder: path.clone(), mode: 0o600 };
        let named = FILES.map(String::from).into_iter().zip(files).chain([("finding.json".into(), &json)]);
        for (name, content) in named.chain((0..).map(|nth| format!("earlier/{nth:04}")).zip(earlier)) {
            let write =
                if FILES[..=ORIGINAL].contains(&&*name) { stored::write } else { AtomicWriter::write };
            write(&writer, &path.join(name), content)?;
        }
        match &self.conditions {
            Some(conditions) => writer.write(&path.join(conditions::FILE), &conditions.to_json())?,
            None => _ = fs::remove_file(path.join(conditions::FILE)),
        }
        self.record.save(&path)?;
        _ = fs::remove_dir_all(path.join("more"));
        for input in self.more.iter().flat_map(|text| BASE64_STANDARD.decode(text)) {
            fs::create_dir_all(path.join("more"))?;
            stored::write(&writer, &path.join("more").join(name_of(&input)), &input)?;
        }
        let finding = Finding { details, ..self.to_finding(&path) };
        KeptSignature::save(&finding.signatures, &path).map(|()| finding)
    }
}

#[cfg(test)]
mod tests {
    use Reproduces::{AfterEarlierInputs, Always, Never, Sometimes};
    use kraken_workdir::{Signature, Site};

    use super::*;

    fn copy(reproduces: Option<Reproduces>, input: &str, first_seen: &str) -> SharedFinding {
        let details = Details { reproduces, first_seen: first_seen.into(), ..Details::default() };
        SharedFinding {
            record: StateRecord::default(),
            id: "bug".into(),
            details,
            conditions: None,
            signatures: Vec::new(),
            more: Vec::new(),
            blobs: vec![input.into(), vec![], vec![], vec![]],
        }
    }

    #[test]
    fn another_bug_with_a_known_id_stays_apart_and_keeps_its_state() {
        let with = |text: u32, first_seen: &str| {
            let sites = vec![Site { text: Some(text), ..Site::default() }];
            let signature = Signature { key: "k".into(), id_frames: 1, sites, ..Signature::default() };
            SharedFinding {
                signatures: vec![KeptSignature::first(signature, "")],
                ..copy(None, "a", first_seen)
            }
        };
        let ignored =
            SharedFinding { record: StateRecord::new(FindingState::Ignored, None), ..with(1, "2001") };
        let mut all = BTreeMap::new();
        [ignored, with(2, "2002"), with(1, "2003"), with(2, "2004")]
            .into_iter()
            .for_each(|one| one.add_to(&mut all));
        let states = all.values().map(|one| (one.id.len(), one.record.state));
        assert_eq!(Vec::from_iter(states), [(3, FindingState::Ignored), (12, FindingState::Open)]);
    }

    #[test]
    fn the_copy_that_reproduces_best_or_is_shortest_is_kept_with_the_earlier_date() {
        for (better, better_input, worse, worse_input) in [
            (Some(Always), "long", Some(Sometimes), "a"),
            (Some(Sometimes), "long", Some(AfterEarlierInputs), "a"),
            (Some(AfterEarlierInputs), "long", Some(Never), "a"),
            (Some(Never), "long", None, "a"),
            (Some(Always), "a", Some(Always), "long"),
        ] {
            let copies = || [copy(better, better_input, "2002"), copy(worse, worse_input, "2001")];
            let mut reversed = copies();
            reversed.reverse();
            for [mut kept, other] in [copies(), reversed] {
                kept.combine(other);
                assert_eq!(kept.blobs[INPUT], better_input.as_bytes());
                assert_eq!(kept.details.reproduces, better);
                assert_eq!(kept.details.first_seen, "2001");
            }
        }
    }
}
