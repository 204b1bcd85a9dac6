//! Reads a whole store for a command, while nodes and merges go on writing.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, bail, ensure};
use kraken_targets::inputs::corpus::name_of;
use kraken_targets::inputs::seeds::MAX_BYTES;
use kraken_targets::usage_error::UsageError;
use kraken_workdir::{Finding, StateRecord, Status};
use log::{debug, warn};

use crate::format::envelope::{Unpacked, unpack};
use crate::format::findings::SharedFinding;
use crate::format::headers::{Heartbeat, InputsHeader, MergeHeader};
use crate::format::names::{Key, NODES, NodeId};
use crate::format::runs::{self, NodeStatus, Run, unpack_runs};
use crate::store::{
    Access, Address, Client, Depth, ListedKey, Object, PARALLEL_GETS, Role, Skipped, Store, StoreError,
};

/// A command gives up if merges are still moving objects after this many listings.
const MAX_LISTINGS: usize = 10;

/// Gives a `warning` about the store at `address`, unless it has been given. A command may open one store several times.
fn warn_once(address: &Address, warning: String) {
    static GIVEN: Mutex<BTreeSet<(String, String)>> = Mutex::new(BTreeSet::new());
    if GIVEN.lock().unwrap_or_else(PoisonError::into_inner).insert((address.to_string(), warning.clone())) {
        warn!("{warning}");
    }
}

/// An object that has been read.
pub(super) struct LoadedObject {
    version: u64,
    /// Whether it was neither damaged nor refused.
    pub is_intact: bool,
}

/// All the nodes that have synced with one store, and what has been read of their objects.
pub struct Fleet {
    pub(super) store: Box<dyn Store>,
    skipped: Skipped,
    pub(super) loaded: BTreeMap<Key, LoadedObject>,
    /// The latest copy of each run.
    pub(super) runs: BTreeMap<NodeId, Run>,
    /// The best copy of each finding, by its id.
    pub(super) findings: BTreeMap<String, SharedFinding>,
    pub(super) merges: BTreeMap<NodeId, MergeHeader>,
    /// Each input, with the builds that have found it needless.
    pub(super) inputs: BTreeMap<Vec<u8>, BTreeSet<String>>,
    input_bytes: u64,
    /// The builds that vote on which inputs are needed.
    pub(super) builds: BTreeSet<String>,
}

impl Fleet {
    /// Reads the state of every node. It is a usage error if the store refuses that.
    pub(super) fn open_even_if_empty(address: &Address, access: Access) -> Result<Self> {
        let client = Client::open(address, access, Role::Command);
        Self::read(Box::new(client.with_context(|| format!("cannot read {address}")).map_err(UsageError)?))
    }

    /// Checks the format of `store`, and reads the state of every node.
    pub(crate) fn read(store: Box<dyn Store>) -> Result<Self> {
        let context = || format!("cannot read {}", store.address());
        match store.check_format() {
            Err(error @ StoreError::Refused(_)) => {
                bail!(UsageError(anyhow::Error::new(error).context(context())))
            }
            checked => checked.with_context(context)?,
        }
        let mut fleet = Self {
            store,
            skipped: Skipped::default(),
            loaded: BTreeMap::new(),
            runs: BTreeMap::new(),
            findings: BTreeMap::new(),
            merges: BTreeMap::new(),
            inputs: BTreeMap::new(),
            input_bytes: 0,
            builds: BTreeSet::new(),
        };
        fleet.refresh().map(|()| fleet)
    }

    /// Reads the heartbeats that have changed, but gives up quietly once `stop` is set.
    pub fn refresh_unless(&mut self, stop: &Arc<AtomicBool>) -> Result<()> {
        self.store.set_interrupt(Arc::clone(stop));
        self.refresh().or_else(|error| if stop.load(Relaxed) { Ok(()) } else { Err(error) })
    }

    fn refresh(&mut self) -> Result<()> {
        self.load(|_, entry| matches!(entry.key, Key::Heartbeat(_) | Key::Runs(..) | Key::Merge(_)))
    }

    /// Reads the objects that are `wanted`. A merge writes before it deletes, so no content has been missed once
    /// two listings in a row have the same merges.
    pub(super) fn load(&mut self, wanted: impl Fn(&Self, &ListedKey) -> bool) -> Result<()> {
        let mut last_merges = None;
        let address = self.address().clone();
        let context = || format!("cannot read {address}");
        for _ in 0..MAX_LISTINGS {
            let mut listing =
                self.skipped.filter_keys(self.store.list_all(NODES, Depth::Deep).with_context(context)?);
            let merges: BTreeSet<Key> =
                listing.iter().map(|entry| entry.key).filter(|key| matches!(key, Key::Merge(_))).collect();
            let is_loaded = |entry: &ListedKey| {
                self.loaded.get(&entry.key).is_some_and(|object| object.version == entry.version)
            };
            listing.retain(|entry| !is_loaded(entry) && wanted(self, entry));
            debug!("reading {} objects of {address}", listing.len());
            let mut all_found = true;
            for entries in listing.chunks(PARALLEL_GETS) {
                all_found &= self.load_some(entries).with_context(context)?;
            }
            self.skipped.warnings.drain(..).for_each(|warning| warn_once(&address, warning));
            if last_merges.replace(merges.clone()) == Some(merges) && all_found {
                return Ok(());
            }
        }
        bail!("{address} keeps changing as it is read: run fewer merges at once")
    }

    /// Reads the objects of `entries`, and returns whether all were still there.
    fn load_some(&mut self, entries: &[ListedKey]) -> Result<bool> {
        let mut all_found = true;
        let keys: Vec<Key> = entries.iter().map(|entry| entry.key).collect();
        for (entry, object) in entries.iter().zip(self.store.get_many(&keys)?) {
            let added = match object {
                Ok(object) => self.add_object(entry.key, object),
                Err(error @ StoreError::Refused(_)) => Err(error.into()),
                Err(StoreError::Missing) => {
                    all_found = false;
                    continue;
                }
                Err(error) => return Err(error.into()),
            };
            self.loaded.insert(entry.key, LoadedObject { version: entry.version, is_intact: added.is_ok() });
            added.unwrap_or_else(|damage| self.skipped.add(&entry.key, &damage));
            ensure!(
                self.input_bytes <= MAX_BYTES,
                "its inputs are over the limit of {} GiB",
                MAX_BYTES >> 30
            );
        }
        Ok(all_found)
    }

    fn add_object(&mut self, key: Key, Object { bytes, modified }: Object) -> Result<()> {
        match key {
            Key::Heartbeat(node) => {
                let run = unpack::<Heartbeat>(&bytes, key.max_len())?.header.run;
                // The node's build has a vote even if the node has sent no input.
                self.builds.insert(run.build.clone());
                self.add_run(Run { node, stored: modified, ..run });
            }
            Key::Runs(..) => unpack_runs(&bytes)?.into_iter().for_each(|run| self.add_run(run)),
            Key::Merge(node) => _ = self.merges.insert(node, unpack(&bytes, key.max_len())?.header),
            Key::Findings(..) => SharedFinding::unpack(&bytes)?
                .into_iter()
                .for_each(|finding| finding.add_to(&mut self.findings)),
            Key::Inputs(..) => {
                let Unpacked { header: InputsHeader { builds, needless_for }, blobs: inputs } =
                    unpack(&bytes, key.max_len())?;
                self.builds.extend(builds);
                for input in inputs {
                    let len = input.len() as u64;
                    let votes = self.inputs.entry(input).or_insert_with(|| {
                        self.input_bytes += len;
                        needless_for.clone()
                    });
                    // A vote against an input counts only if every copy of the input has it.
                    votes.retain(|build| needless_for.contains(build));
                }
            }
        }
        Ok(())
    }

    fn add_run(&mut self, run: Run) {
        if self.runs.get(&run.node).is_none_or(|known| known.beat <= run.beat) {
            self.runs.insert(run.node, run);
        }
    }

    /// Returns the store's URL.
    pub fn address(&self) -> &Address {
        self.store.address()
    }

    /// Returns the running nodes, and then the others that got as far as fuzzing, the latest first.
    pub fn nodes(&self) -> Vec<NodeStatus> {
        let all = self.runs.values().map(|run| NodeStatus::of(run, self.store.age(run.stored)));
        let mut nodes: Vec<_> =
            all.filter(|node| node.status.running || node.status.executions > 0).collect();
        nodes.sort_by_key(
            |node| if node.status.running { 0 } else { 1 + node.seconds_since_heartbeat as u64 },
        );
        nodes
    }

    /// Returns the totals of all nodes.
    pub fn status(&self) -> Status {
        let announced = self.runs.values().flat_map(|run| run.hits.keys());
        runs::total(&self.nodes(), announced.chain(self.findings.keys()).collect())
    }

    /// Returns each finding once, the oldest first. Their files are copied to the user's cache.
    pub fn findings(&mut self) -> Result<Vec<Finding>> {
        let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
        let cache = cache.context("there is nowhere to copy the findings to: set XDG_CACHE_HOME")?;
        let store = name_of(self.address().to_string().as_bytes());
        self.copy_findings(&cache.join("kraken/stores").join(&store[..16]))
    }

    /// Copies each finding to `folder`, with the hits of all runs, and returns the copies, the oldest first.
    pub(crate) fn copy_findings(&mut self, folder: &Path) -> Result<Vec<Finding>> {
        self.load(|_, entry| matches!(entry.key, Key::Findings(..)))?;
        let hits = |id: &String| {
            self.runs.values().filter_map(|run| run.hits.get(id)).fold(0, |a, b| b.saturating_add(a))
        };
        let copies = self.findings.values().map(|finding| finding.copy_to(folder, hits(&finding.id)));
        let findings = copies.collect::<Result<Vec<_>>>()?;
        Ok(Finding::without_repeats(findings))
    }

    /// Gives the store's findings that have one of `ids` this `record`. Call it after [`Self::findings`].
    pub fn set_state(&mut self, ids: &[&String], record: &StateRecord) -> Result<()> {
        let mut changed = Vec::new();
        for finding in self.findings.values_mut().filter(|finding| ids.contains(&&finding.id)) {
            finding.record = record.clone();
            changed.push(&*finding);
        }
        if !changed.is_empty() {
            let written = self.store.put(Key::Findings(NodeId::random()?, 0), &SharedFinding::pack(&changed));
            written.with_context(|| format!("cannot write to {}", self.store.address()))?;
        }
        Ok(())
    }

    /// Reads all inputs, and returns each once.
    pub fn into_corpus(mut self) -> Result<Vec<Vec<u8>>> {
        self.load(|_, entry| matches!(entry.key, Key::Inputs(..)))?;
        Ok(self.inputs.into_keys().collect())
    }
}
