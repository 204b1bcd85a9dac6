//! Sends a store what the work folder has and the store lacks. Reading the disk, it holds nothing that a kill or an
//! outage could lose.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::sync::Arc;

use kraken_campaign::inputs::seeds::read_one;
use kraken_manager::run::Mailbox;
use kraken_manager::workdir::{Finding, Fingerprint, WorkDir};
use object_store::PutPayload;

use crate::format::envelope::{next_batch, pack};
use crate::format::findings::SharedFinding;
use crate::format::layout::{Inputs, Key, NodeId};
use crate::store::{Store, StoreError};

/// A batch that is ready. A store may have taken it without saying so, so every try sends the same bytes.
struct Parcel {
    content: PutPayload,
    fingerprints: Vec<Fingerprint>,
}

/// A node's batches of one kind.
struct Series {
    key: fn(NodeId, u32) -> Key,
    sent: u32,
    next: Option<Parcel>,
}

impl Series {
    /// Returns the fingerprints of what it has sent.
    fn send(
        &mut self,
        store: &Store,
        node: NodeId,
        mailbox: &Mailbox,
    ) -> Result<Vec<Fingerprint>, StoreError> {
        let Some(parcel) = &self.next else { return Ok(Vec::new()) };
        store.put(&(self.key)(node, self.sent).to_string(), &parcel.content)?;
        let mut sent_log = mailbox.sent_log();
        parcel.fingerprints.iter().for_each(|&fingerprint| sent_log.add(fingerprint));
        sent_log.flush();
        self.sent += 1;
        Ok(self.next.take().map(|parcel| parcel.fingerprints).unwrap_or_default())
    }
}

pub(super) struct Exporter {
    node: NodeId,
    build: String,
    folder: WorkDir,
    mailbox: Arc<Mailbox>,
    inputs: Series,
    findings: Series,
    /// The hits from before this run, of the findings that the store had by then.
    earlier_hits: HashMap<String, u64>,
}

/// Stands for a finding in any state.
fn mark_of(id: &str) -> Fingerprint {
    Fingerprint::of(format!("finding {id}").as_bytes())
}

/// Changes when it has been replayed or minimised, and is then worth sending again.
fn state_of(Finding { id, path, details }: &Finding) -> Fingerprint {
    let len = fs::metadata(path.join("input")).map_or(0, |file| file.len());
    Fingerprint::of(format!("finding {id} {:?} {} {len}", details.reproduces, details.minimised).as_bytes())
}

impl Exporter {
    pub(super) fn new(node: NodeId, build: String, folder: WorkDir, mailbox: Arc<Mailbox>) -> Self {
        let findings = folder.read_findings().unwrap_or_default().into_iter();
        let sent = findings.filter(|finding| mailbox.sent_log().has(mark_of(&finding.id)));
        let earlier_hits = sent.map(|finding| (finding.id, finding.details.hits)).collect();
        let [inputs, findings] = [Key::Inputs, Key::Findings].map(|key| Series { key, sent: 0, next: None });
        Self { node, build, folder, mailbox, inputs, findings, earlier_hits }
    }

    /// The batches of inputs, and of findings, that have been sent.
    pub(super) fn batches(&self) -> [u32; 2] {
        [self.inputs.sent, self.findings.sent]
    }

    /// For a store that has been emptied.
    pub(super) fn start_afresh(&mut self) {
        self.mailbox.sent_log().clear();
        self.earlier_hits.clear();
    }

    fn unsent_findings(&self) -> Vec<(Fingerprint, Finding)> {
        let all = self.folder.read_findings().unwrap_or_default().into_iter();
        let all = all.map(|finding| (state_of(&finding), finding));
        all.filter(|(state, _)| !self.mailbox.sent_log().has(*state)).collect()
    }

    /// Other files in the corpus are the user's. If they count, a campaign copies them.
    fn unsent_inputs(&self) -> Vec<(Fingerprint, fs::DirEntry)> {
        let files = fs::read_dir(self.folder.corpus()).into_iter().flatten().flatten();
        let named = files.filter_map(|file| Some((Fingerprint::of_name(file.file_name().to_str()?)?, file)));
        named.filter(|(fingerprint, _)| !self.mailbox.sent_log().has(*fingerprint)).collect()
    }

    /// How many inputs and findings the store lacks.
    pub(super) fn unsent(&self) -> [usize; 2] {
        [self.unsent_inputs().len(), self.unsent_findings().len()]
    }

    /// This run's hits of each finding that the store has.
    pub(super) fn hits(&self) -> BTreeMap<String, u64> {
        let findings = self.folder.read_findings().unwrap_or_default().into_iter();
        let own = |Finding { id, details, .. }| {
            let hits = details.hits.saturating_sub(self.earlier_hits.get(&id).copied().unwrap_or(0));
            (id, hits)
        };
        findings.filter(|finding| self.mailbox.sent_log().has(mark_of(&finding.id))).map(own).collect()
    }

    /// Sends the findings, and then the inputs. `known` has the inputs that this run has seen in the store.
    pub(super) fn push(&mut self, store: &Store, known: &mut HashSet<Fingerprint>) -> Result<(), StoreError> {
        match self.push_findings(store) {
            // It may be only their size that the store will not have.
            pushed @ (Ok(()) | Err(StoreError::Refused(_))) => pushed.and(self.push_inputs(store, known)),
            failed => failed,
        }
    }

    fn push_findings(&mut self, store: &Store) -> Result<(), StoreError> {
        self.findings.send(store, self.node, &self.mailbox)?;
        let findings = self.unsent_findings().into_iter();
        let mut records =
            findings.filter_map(|(state, finding)| Some((state, SharedFinding::read(finding).ok()?)));
        while let Some(batch) = next_batch(&mut records, |(_, record)| record.len()) {
            self.findings.next = Some(Parcel {
                content: SharedFinding::pack(&batch.iter().map(|(_, record)| record).collect::<Vec<_>>()),
                fingerprints: batch
                    .iter()
                    .flat_map(|(state, record)| [*state, mark_of(&record.id)])
                    .collect(),
            });
            self.findings.send(store, self.node, &self.mailbox)?;
        }
        Ok(())
    }

    fn send_inputs(&mut self, store: &Store, known: &mut HashSet<Fingerprint>) -> Result<(), StoreError> {
        let sent = self.inputs.send(store, self.node, &self.mailbox)?;
        self.mailbox.mail().counts.exported += sent.len() as u64;
        known.extend(sent);
        Ok(())
    }

    fn push_inputs(&mut self, store: &Store, known: &mut HashSet<Fingerprint>) -> Result<(), StoreError> {
        self.send_inputs(store, known)?;
        let (there, new): (Vec<_>, _) =
            self.unsent_inputs().into_iter().partition(|(input, _)| known.contains(input));
        there.into_iter().for_each(|(fingerprint, _)| self.mailbox.sent_log().add(fingerprint));
        self.mailbox.sent_log().flush();
        // One that has gone was replaced by a shorter one, which the next push finds.
        let read = |file: fs::DirEntry| read_one(fs::File::open(file.path()).ok()?, &file.path()).ok();
        let mut inputs = new.into_iter().filter_map(|(fingerprint, file)| Some((fingerprint, read(file)?)));
        while let Some(batch) = next_batch(&mut inputs, |(_, input)| input.len()) {
            let (fingerprints, blobs): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
            let header = Inputs { builds: [self.build.clone()].into(), needless_for: [].into() };
            self.inputs.next = Some(Parcel { content: pack(&header, &blobs), fingerprints });
            self.send_inputs(store, known)?;
        }
        Ok(())
    }
}
