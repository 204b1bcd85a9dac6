//! A whole store, as a command reads it while nodes and merges go on writing.

pub mod compaction;

use std::collections::{BTreeMap, BTreeSet, HashMap, btree_map};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, bail, ensure};
use kraken_campaign::inputs::corpus::name_of;
use kraken_campaign::inputs::seeds::MAX_BYTES;
use kraken_manager::usage_error::UsageError;
use kraken_manager::workdir::{Finding, Status};
use log::warn;

use crate::format::envelope::unpack;
use crate::format::findings::SharedFinding;
use crate::format::layout::{
    Heartbeat, Inputs, Key, ListedKey, MAX_BATCH_LEN, Merge, NODES, NodeId, Skipped, check_format,
};
use crate::format::runs;
use crate::format::runs::{NodeStatus, Run};
use crate::store::{AT_ONCE, Access, Address, Depth, Object, Role, Store, StoreError};

/// How often a store is listed before merges are taken to be moving things without end.
const MAX_LISTINGS: usize = 10;

pub struct Fleet {
    pub(super) store: Store,
    skipped: Skipped,
    /// The version of each object that has been read, and whether it was sound.
    pub(super) read: HashMap<Key, (u64, bool)>,
    pub(super) runs: BTreeMap<NodeId, Run>,
    pub(super) findings: BTreeMap<String, SharedFinding>,
    pub(super) merges: BTreeMap<NodeId, Merge>,
    /// Each with the builds that have found it needless.
    pub(super) inputs: BTreeMap<Vec<u8>, BTreeSet<String>>,
    input_bytes: u64,
    pub(super) builds: BTreeSet<String>,
}

/// A batch of runs has a header with no keys, and each run as a blob of JSON.
fn unpack_runs(packed: &[u8]) -> Result<Vec<Run>> {
    let (serde::de::IgnoredAny, blobs) = unpack(packed, MAX_BATCH_LEN)?;
    blobs.iter().map(|blob| serde_json::from_slice(blob).ok().context("it holds no runs")).collect()
}

/// Whether a merge in `listing` has put away the heartbeat of `node`.
pub(super) fn has_retired(store: &Store, listing: &[ListedKey], node: NodeId) -> Result<bool, StoreError> {
    for entry in listing.iter().filter(|entry| matches!(entry.key, Key::Runs(..))) {
        let runs = match store.get_one(entry.key.request()) {
            Err(StoreError::Refused(_)) => continue,
            object => unpack_runs(&object?.bytes).unwrap_or_default(),
        };
        if runs.iter().any(|run| run.node == node) {
            return Ok(true);
        }
    }
    Ok(false)
}

impl Fleet {
    /// Reads what the nodes have done. A store that refuses that, or is empty, is the user's mistake.
    pub fn open(address: &Address, access: Access) -> Result<Self> {
        let fleet = Self::open_even_if_empty(address, access)?;
        if fleet.read.is_empty() {
            bail!(UsageError(anyhow::anyhow!("no campaign has synced with {address}")));
        }
        Ok(fleet)
    }

    pub(super) fn open_even_if_empty(address: &Address, access: Access) -> Result<Self> {
        let context = || format!("cannot read {address}");
        let store = Store::open(address, access, Role::Command).with_context(context).map_err(UsageError)?;
        match check_format(&store) {
            Err(fault @ StoreError::Refused(_)) => {
                bail!(UsageError(anyhow::Error::new(fault).context(context())))
            }
            checked => checked.with_context(context)?,
        }
        let (skipped, read, runs, findings, merges, inputs, input_bytes, builds) = Default::default();
        let mut fleet = Self { store, skipped, read, runs, findings, merges, inputs, input_bytes, builds };
        fleet.refresh().map(|()| fleet)
    }

    /// Reads the heartbeats that have changed, but gives up quietly once `stop` is set.
    pub fn refresh_unless(&mut self, stop: &Arc<AtomicBool>) -> Result<()> {
        self.store.interrupt = Arc::clone(stop);
        self.refresh().or_else(|error| if stop.load(Relaxed) { Ok(()) } else { Err(error) })
    }

    fn refresh(&mut self) -> Result<()> {
        self.load(|_, entry| matches!(entry.key, Key::Heartbeat(_) | Key::Runs(..) | Key::Merge(_)))
    }

    /// Reads the objects that are `wanted`. A merge writes before it deletes, so nothing has slipped by if two
    /// listings in a row have the same merges.
    pub(super) fn load(&mut self, wanted: impl Fn(&Self, &ListedKey) -> bool) -> Result<()> {
        let (mut last_merges, address) = (None, self.store.address.clone());
        let context = || format!("cannot read {address}");
        for _ in 0..MAX_LISTINGS {
            let mut listing =
                self.skipped.sift(self.store.list_all(NODES, Depth::Deep).with_context(context)?);
            let merges: BTreeSet<Key> =
                listing.iter().map(|entry| entry.key).filter(|key| matches!(key, Key::Merge(_))).collect();
            let is_read =
                |entry: &ListedKey| self.read.get(&entry.key).is_some_and(|read| read.0 == entry.version);
            listing.retain(|entry| !is_read(entry) && wanted(self, entry));
            let mut is_whole = true;
            for entries in listing.chunks(AT_ONCE) {
                is_whole &= self.read_some(entries).with_context(context)?;
            }
            self.skipped.warnings.drain(..).for_each(|warning| warn!("{warning}"));
            if last_merges.replace(merges.clone()) == Some(merges) && is_whole {
                return Ok(());
            }
        }
        bail!("{address} keeps changing as it is read: run fewer merges at once")
    }

    /// Says whether all were still there.
    fn read_some(&mut self, entries: &[ListedKey]) -> Result<bool> {
        let mut is_whole = true;
        for (entry, object) in
            entries.iter().zip(self.store.get(entries.iter().map(|entry| entry.key.request()))?)
        {
            let taken = match object {
                Ok(object) => self.take(entry.key, object),
                Err(fault @ StoreError::Refused(_)) => Err(fault.into()),
                Err(StoreError::Missing) => {
                    is_whole = false;
                    continue;
                }
                Err(fault) => return Err(fault.into()),
            };
            self.read.insert(entry.key, (entry.version, taken.is_ok()));
            taken.unwrap_or_else(|flaw| self.skipped.add(&entry.key, &flaw));
            ensure!(
                self.input_bytes <= MAX_BYTES,
                "its inputs are over the limit of {} GiB",
                MAX_BYTES >> 30
            );
        }
        Ok(is_whole)
    }

    fn take(&mut self, key: Key, Object { bytes, modified }: Object) -> Result<()> {
        match key {
            Key::Heartbeat(node) => {
                let (Heartbeat { run, .. }, _) = unpack(&bytes, key.max_len())?;
                // It has a say even if it has only ever imported.
                self.builds.insert(run.build.clone());
                self.take_run(Run { node, stored: modified, ..run });
            }
            Key::Runs(..) => unpack_runs(&bytes)?.into_iter().for_each(|run| self.take_run(run)),
            Key::Merge(node) => _ = self.merges.insert(node, unpack(&bytes, key.max_len())?.0),
            Key::Findings(..) => {
                for record in SharedFinding::unpack(&bytes)? {
                    match self.findings.entry(record.id.clone()) {
                        btree_map::Entry::Occupied(mut known) => known.get_mut().absorb(record),
                        btree_map::Entry::Vacant(place) => _ = place.insert(record),
                    }
                }
            }
            Key::Inputs(..) => {
                let (Inputs { builds, needless_for }, inputs) = unpack(&bytes, key.max_len())?;
                self.builds.extend(builds);
                for input in inputs {
                    let len = input.len() as u64;
                    let verdicts = self.inputs.entry(input).or_insert_with(|| {
                        self.input_bytes += len;
                        needless_for.clone()
                    });
                    verdicts.retain(|build| needless_for.contains(build));
                }
            }
        }
        Ok(())
    }

    fn take_run(&mut self, run: Run) {
        if self.runs.get(&run.node).is_none_or(|known| known.beat <= run.beat) {
            self.runs.insert(run.node, run);
        }
    }

    pub fn address(&self) -> &Address {
        &self.store.address
    }

    /// The running nodes, and then the others that got as far as fuzzing, the latest first.
    pub fn nodes(&self) -> Vec<NodeStatus> {
        let all = self.runs.values().map(|run| NodeStatus::of(run, self.store.age(run.stored)));
        let mut nodes: Vec<_> =
            all.filter(|node| node.status.running || node.status.executions > 0).collect();
        nodes.sort_by_key(
            |node| if node.status.running { 0 } else { 1 + node.seconds_since_heartbeat as u64 },
        );
        nodes
    }

    pub fn status(&self) -> Status {
        let announced = self.runs.values().flat_map(|run| run.hits.keys());
        runs::total(&self.nodes(), announced.chain(self.findings.keys()).collect())
    }

    /// Each bug once, the oldest first. Their files are copied to the user's cache.
    pub fn findings(&mut self) -> Result<Vec<Finding>> {
        self.load(|_, entry| matches!(entry.key, Key::Findings(..)))?;
        let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
        let cache = cache.context("there is nowhere to copy the findings to: set XDG_CACHE_HOME")?;
        let folder =
            cache.join("kraken/stores").join(&name_of(self.store.address.to_string().as_bytes())[..16]);
        let hits = |id: &String| {
            self.runs.values().filter_map(|run| run.hits.get(id)).fold(0, |a, b| b.saturating_add(a))
        };
        let copies = self.findings.values().map(|record| record.copy_to(&folder, hits(&record.id)));
        let mut findings = copies.collect::<Result<Vec<_>>>()?;
        findings.sort_by(|a, b| a.details.first_seen.cmp(&b.details.first_seen));
        Ok(findings)
    }

    /// Every input once.
    pub fn into_corpus(mut self) -> Result<Vec<Vec<u8>>> {
        self.load(|_, entry| matches!(entry.key, Key::Inputs(..)))?;
        Ok(self.inputs.into_keys().collect())
    }
}
