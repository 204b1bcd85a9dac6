//! Sends a store the inputs and findings that the work folder has and the store lacks.
//!
//! They are read from disk in each round, so a kill or an outage loses none of them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::sync::Arc;

use kraken_manager::run::Mailbox;
use kraken_targets::inputs::seeds::read_file;
use kraken_workdir::{Finding, Fingerprint, WorkDir};
use log::debug;

use crate::format::envelope::{next_batch, pack};
use crate::format::findings::SharedFinding;
use crate::format::headers::InputsHeader;
use crate::format::names::{Key, NodeId};
use crate::store::{ListedKey, PARALLEL_GETS, Store, StoreError};

/// A batch that is ready to be sent. A store may have taken it without saying so, so every try sends the same bytes.
struct PendingBatch {
    content: Vec<u8>,
    /// The entries that go into the sent log once the store has the batch.
    fingerprints: Vec<Fingerprint>,
}

/// Writes a node's batches of one kind, in the order of their numbers.
struct BatchWriter {
    node: NodeId,
    key: fn(NodeId, u32) -> Key,
    sent: u32,
    pending: Option<PendingBatch>,
}

impl BatchWriter {
    /// Sends the pending batch, if there is one, and returns its fingerprints.
    fn flush(&mut self, store: &dyn Store, mailbox: &Mailbox) -> Result<Vec<Fingerprint>, StoreError> {
        let Some(batch) = &self.pending else { return Ok(Vec::new()) };
        let key = (self.key)(self.node, self.sent);
        store.put(key, &batch.content)?;
        debug!("sent {key}: {} bytes", batch.content.len());
        let mut sent_log = mailbox.sent_log();
        batch.fingerprints.iter().for_each(|&fingerprint| sent_log.add(fingerprint));
        sent_log.flush();
        self.sent += 1;
        Ok(self.pending.take().map(|batch| batch.fingerprints).unwrap_or_default())
    }
}

/// The half of a node that writes batches.
pub(super) struct Exporter {
    build: String,
    folder: WorkDir,
    mailbox: Arc<Mailbox>,
    inputs: BatchWriter,
    findings: BatchWriter,
    /// The hits from before this run, of each finding that the store had by then.
    earlier_hits: HashMap<String, u64>,
    /// The inputs that this run has seen in the store.
    pub known: HashSet<Fingerprint>,
    /// The entries for the sent log which say that damaged batches have been replaced, once that is done.
    replaced_batches: Vec<Fingerprint>,
}

/// Returns the entry of the sent log which says that the store has some version of the finding `id`.
fn id_fingerprint(id: &str) -> Fingerprint {
    Fingerprint::of(format!("finding {id}").as_bytes())
}

/// Returns the entry which says that the store has this version of a finding. The version changes when the finding
/// has been replayed or minimised, or has a new state or signature, so it is then sent again.
fn version_fingerprint(Finding { id, path, details, record, signatures, .. }: &Finding) -> Fingerprint {
    let len = fs::metadata(path.join("input")).map_or(0, |file| file.len());
    let aliases =
        details.aliases.concat() + &String::from_iter(signatures.iter().map(|kept| &*kept.signature.key));
    let changed = &record.changed;
    let version =
        format!("finding {id} {:?} {} {len}{aliases}{changed}", details.reproduces, details.minimised);
    Fingerprint::of(version.as_bytes())
}

impl Exporter {
    pub(super) fn new(node: NodeId, build: String, folder: WorkDir, mailbox: Arc<Mailbox>) -> Self {
        let findings = folder.read_findings().unwrap_or_default().into_iter();
        let sent = findings.filter(|finding| mailbox.sent_log().has(id_fingerprint(&finding.id)));
        let earlier_hits = sent.map(|finding| (finding.id, finding.details.hits)).collect();
        let inputs = BatchWriter { node, key: Key::Inputs, sent: 0, pending: None };
        let findings = BatchWriter { node, key: Key::Findings, sent: 0, pending: None };
        let known = HashSet::new();
        Self { build, folder, mailbox, inputs, findings, earlier_hits, known, replaced_batches: Vec::new() }
    }

    /// Returns the numbers of batches of inputs and of findings that have been sent.
    pub(super) fn batches(&self) -> [u32; 2] {
        [self.inputs.sent, self.findings.sent]
    }

    /// Makes the next push send everything, because the store has been emptied.
    pub(super) fn forget_sent(&mut self) {
        self.mailbox.sent_log().clear();
        self.earlier_hits.clear();
    }

    /// Makes the next push send again the inputs that are not known to be in the store, since `damaged` batches may
    /// have held them. It does so once for a batch, or each run would send the inputs that a merge has dropped.
    pub(super) fn replace_inputs(&mut self, damaged: &[Key]) {
        let marks = damaged.iter().map(|key| Fingerprint::of(format!("replaced {key}").as_bytes()));
        let marks: Vec<Fingerprint> = marks.filter(|mark| !self.mailbox.sent_log().has(*mark)).collect();
        if !marks.is_empty() {
            let missing = self.inputs_on_disk().filter(|(input, _)| !self.known.contains(input));
            missing.for_each(|(input, _)| self.mailbox.sent_log().remove(input));
            self.replaced_batches.extend(marks);
        }
    }

    /// Reads the batches of findings in `listing`. It hands their states to the campaign, and makes the next push send again
    /// the findings that none has.
    pub(super) fn read_findings(
        &mut self,
        store: &dyn Store,
        listing: &[ListedKey],
    ) -> Result<(), StoreError> {
        let keys: Vec<Key> =
            listing.iter().map(|entry| entry.key).filter(|key| matches!(key, Key::Findings(..))).collect();
        let mut states = BTreeMap::<String, SharedFinding>::new();
        for keys in keys.chunks(PARALLEL_GETS) {
            for object in store.get_many(keys)? {
                let batch = match object {
                    Err(StoreError::Refused(_) | StoreError::Missing) => continue,
                    object => SharedFinding::unpack(&object?.bytes).unwrap_or_default(),
                };
                batch.into_iter().for_each(|finding| finding.add_to(&mut states));
            }
        }
        let own = self.folder.read_findings().unwrap_or_default();
        let missing = own.iter().filter(|finding| !states.contains_key(&finding.id));
        missing.for_each(|finding| self.mailbox.sent_log().remove(version_fingerprint(finding)));
        let changed = states.values().filter(|finding| !finding.record.changed.is_empty());
        self.mailbox.mail().shared_findings =
            Some(changed.map(|finding| finding.to_finding("/dev/null".as_ref())).collect());
        Ok(())
    }

    pub(super) fn unsent_findings(&self) -> Vec<(Fingerprint, Finding)> {
        let all = self.folder.read_findings().unwrap_or_default().into_iter();
        let all = all.filter(|finding| finding.why_input_stays().is_none());
        let all = all.map(|finding| (version_fingerprint(&finding), finding));
        all.filter(|(version, _)| !self.mailbox.sent_log().has(*version)).collect()
    }

    /// Only files that are named by their hash count. A campaign copies a user's file to such a name if it keeps it.
    fn inputs_on_disk(&self) -> impl Iterator<Item = (Fingerprint, fs::DirEntry)> + use<> {
        let files = fs::read_dir(self.folder.corpus()).into_iter().flatten().flatten();
        files.filter_map(|file| Some((Fingerprint::of_name(file.file_name().to_str()?)?, file)))
    }

    pub(super) fn unsent_inputs(&self) -> Vec<(Fingerprint, fs::DirEntry)> {
        self.inputs_on_disk().filter(|(fingerprint, _)| !self.mailbox.sent_log().has(*fingerprint)).collect()
    }

    /// Returns this run's hits of each finding that the store has.
    pub(super) fn hits(&self) -> BTreeMap<String, u64> {
        let findings = self.folder.read_findings().unwrap_or_default().into_iter();
        let own = |Finding { id, details, .. }| {
            let hits = details.hits.saturating_sub(self.earlier_hits.get(&id).copied().unwrap_or(0));
            (id, hits)
        };
        findings.filter(|finding| self.mailbox.sent_log().has(id_fingerprint(&finding.id))).map(own).collect()
    }

    /// Sends the findings, and then the inputs.
    pub(super) fn push(&mut self, store: &dyn Store) -> Result<(), StoreError> {
        match self.push_findings(store) {
            // The store may refuse the findings only for their size, so the inputs are still tried.
            pushed @ (Ok(()) | Err(StoreError::Refused(_))) => pushed.and(self.push_inputs(store)),
            failed => failed,
        }
    }

    fn push_findings(&mut self, store: &dyn Store) -> Result<(), StoreError> {
        self.findings.flush(store, &self.mailbox)?;
        let unsent = self.unsent_findings().into_iter();
        let mut unsent =
            unsent.filter_map(|(version, finding)| Some((version, SharedFinding::read(finding).ok()?)));
        while let Some(batch) = next_batch(&mut unsent, |(_, finding)| finding.len()) {
            let content = SharedFinding::pack(&batch.iter().map(|(_, finding)| finding).collect::<Vec<_>>());
            let fingerprints =
                batch.iter().flat_map(|(version, finding)| [*version, id_fingerprint(&finding.id)]).collect();
            self.findings.pending = Some(PendingBatch { content, fingerprints });
            self.findings.flush(store, &self.mailbox)?;
        }
        Ok(())
    }

    fn flush_inputs(&mut self, store: &dyn Store) -> Result<(), StoreError> {
        let sent = self.inputs.flush(store, &self.mailbox)?;
        self.mailbox.mail().counts.exported += sent.len() as u64;
        self.known.extend(sent);
        Ok(())
    }

    fn push_inputs(&mut self, store: &dyn Store) -> Result<(), StoreError> {
        self.flush_inputs(store)?;
        let (in_store, new): (Vec<_>, _) =
            self.unsent_inputs().into_iter().partition(|(input, _)| self.known.contains(input));
        in_store.into_iter().for_each(|(fingerprint, _)| self.mailbox.sent_log().add(fingerprint));
        self.mailbox.sent_log().flush();
        // A file that has gone was replaced by a shorter input, which the next push finds.
        let read = |file: fs::DirEntry| read_file(&file.path()).ok();
        let mut inputs = new.into_iter().filter_map(|(fingerprint, file)| Some((fingerprint, read(file)?)));
        while let Some(batch) = next_batch(&mut inputs, |(_, input)| input.len()) {
            let (fingerprints, blobs): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
            let header = InputsHeader { builds: [self.build.clone()].into(), needless_for: [].into() };
            self.inputs.pending = Some(PendingBatch { content: pack(&header, &blobs), fingerprints });
            self.flush_inputs(store)?;
        }
        let mut sent_log = self.mailbox.sent_log();
        self.replaced_batches.drain(..).for_each(|mark| sent_log.add(mark));
        sent_log.flush();
        Ok(())
    }
}
