//! Reads the heartbeats and batches that the [`ReadPlanner`] picks, and gives the inputs to the campaign.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use kraken_manager::run::Mailbox;
use kraken_policy::sync_reads::{Batch, MAX_HEARTBEATS, ReadPlanner};
use kraken_workdir::Fingerprint;
use log::debug;
use rand::Rng;
use serde::de::DeserializeOwned;

use super::import_tags::{ImportTags, NO_TAG};
use super::live_peers::LivePeers;
use crate::format::envelope::{Unpacked, unpack};
use crate::format::headers::{Heartbeat, InputsHeader, MergeHeader};
use crate::format::names::{Key, NODES, NodeId};
use crate::store::{Depth, ListedKey, Object, PARALLEL_GETS, Skipped, Store, StoreError};

/// The most pages that a round lists. The next round goes on from there.
const MAX_PAGES: usize = 4;
/// The most merges that a round reads.
const MAX_MERGES: usize = 4;
/// The most dead peers whose batches a round lists.
const MAX_DEAD_PEERS: usize = 4;

/// A batch of inputs that waits to be fetched.
#[derive(Debug, Clone, Copy)]
struct QueuedBatch {
    batch: Batch<NodeId>,
    /// The tag that its inputs get.
    tag: u32,
}

/// The half of a node that reads.
pub(super) struct Importer {
    build: String,
    mailbox: Arc<Mailbox>,
    planner: ReadPlanner<NodeId>,
    queue: VecDeque<QueuedBatch>,
    tags: ImportTags<NodeId>,
    peers: LivePeers,
    /// The version of each merge that has been read.
    merges: HashMap<NodeId, u64>,
    /// The place at which the next round goes on listing.
    page_token: Option<String>,
    /// Whether a fetch has failed since the last listing that worked.
    is_paused: bool,
    /// The batches of inputs that were damaged, and that the exporter has not been told of.
    pub damaged: Vec<Key>,
    /// The objects that were of no use.
    pub skipped: Skipped,
}

impl Importer {
    pub(super) fn new(node: NodeId, build: String, mailbox: Arc<Mailbox>) -> Self {
        Self {
            build,
            mailbox,
            planner: ReadPlanner::new(node),
            queue: VecDeque::new(),
            tags: ImportTags::default(),
            peers: LivePeers::default(),
            merges: HashMap::new(),
            page_token: None,
            is_paused: false,
            damaged: Vec::new(),
            skipped: Skipped::default(),
        }
    }

    /// Queues every batch of inputs in `listing`, which is of the whole store. The batches of merges go first.
    pub(super) fn catch_up(&mut self, listing: &[ListedKey]) {
        let mut heartbeats = Vec::new();
        let mut batches = Vec::new();
        let mut merges = HashSet::new();
        for entry in listing {
            match entry.key {
                Key::Heartbeat(_) => heartbeats.push(entry),
                Key::Inputs(node, number) => batches.push((node, number)),
                Key::Merge(node) => _ = merges.insert(node),
                Key::Findings(..) | Key::Runs(..) => {}
            }
        }
        // The listing has named all batches, so the older heartbeats are read only if they change.
        heartbeats.sort_unstable_by_key(|entry| (Reverse(entry.modified), entry.key));
        for entry in heartbeats.iter().skip(MAX_HEARTBEATS) {
            self.planner.on_listed(entry.key.node(), entry.version);
            self.planner.on_heartbeat(entry.key.node(), 0, &[]);
        }
        batches.sort_by_key(|(node, _)| !merges.contains(node));
        // Almost any batch helps a node that has just started, so these are not recommended.
        let unread = batches.into_iter().filter(|&batch| self.planner.claim(batch));
        self.queue.extend(unread.map(|batch| QueuedBatch { batch, tag: NO_TAG }));
    }

    /// Returns `None` for an object that is gone or of no use, and an error only if the store may do better later.
    fn unpack_or_skip<H: DeserializeOwned>(
        &mut self,
        key: Key,
        object: Result<Object, StoreError>,
    ) -> Result<Option<Unpacked<H>>, StoreError> {
        match object.map(|object| unpack(&object.bytes, key.max_len())) {
            Ok(Ok(unpacked)) => return Ok(Some(unpacked)),
            Ok(Err(damage)) => {
                self.damaged.extend(matches!(key, Key::Inputs(..)).then_some(key));
                self.skipped.add(&key, &damage);
            }
            Err(StoreError::Refused(reason)) => self.skipped.add(&key, &reason),
            Err(StoreError::Missing) => debug!("{key} has gone"),
            Err(error) => return Err(error),
        }
        Ok(None)
    }

    /// Does the reading of one round: finds out what is new in the store, and queues some of it.
    pub(super) fn poll(&mut self, store: &dyn Store, rng: &mut impl Rng) -> Result<(), StoreError> {
        let new_merges = self.list(store)?;
        self.is_paused = false;
        // An object on which the store keeps failing must not hold up the others, so its error is kept for the end.
        let mut result = Ok(());
        let keys: Vec<Key> = self.planner.pick_heartbeats(rng).into_iter().map(Key::Heartbeat).collect();
        debug!("reading {} heartbeats; {} merges are new", keys.len(), new_merges.len());
        for keys in keys.chunks(PARALLEL_GETS) {
            for (&key, object) in keys.iter().zip(store.get_many(keys)?) {
                result = result.and(self.read_heartbeat(store, key, object));
            }
        }
        self.drop_dead_peers(store)?;
        self.publish_peers(store.now());
        if self.queue.is_empty() {
            for merge in new_merges.into_iter().take(MAX_MERGES) {
                result = result.and(self.read_merge(store, merge));
            }
            self.fill_queue();
        }
        result
    }

    /// Tells the planner which heartbeats the store has, and returns the merges that have not been read.
    fn list(&mut self, store: &dyn Store) -> Result<Vec<ListedKey>, StoreError> {
        let mut new_merges = Vec::new();
        for _ in 0..MAX_PAGES {
            let page = store.list(NODES, Depth::Shallow, self.page_token.take())?;
            for entry in self.skipped.filter_keys(page.entries) {
                match entry.key {
                    Key::Heartbeat(node) => self.planner.on_listed(node, entry.version),
                    Key::Merge(node) if self.merges.get(&node) != Some(&entry.version) => {
                        new_merges.push(entry)
                    }
                    _ => {}
                }
            }
            self.page_token = page.next;
            if self.page_token.is_none() {
                break;
            }
        }
        Ok(new_merges)
    }

    fn read_heartbeat(
        &mut self,
        store: &dyn Store,
        key: Key,
        object: Result<Object, StoreError>,
    ) -> Result<(), StoreError> {
        let age = object.as_ref().map_or(0.0, |object| store.age(object.modified));
        let Some(Unpacked { header, blobs }) = self.unpack_or_skip::<Heartbeat>(key, object)? else {
            self.planner.on_heartbeat(key.node(), 0, &[]);
            return Ok(());
        };
        self.planner.on_heartbeat(key.node(), header.batches, &header.helped);
        // Another build gives its regions other numbers.
        let regions = blobs.into_iter().next().filter(|_| header.run.build == self.build).unwrap_or_default();
        self.peers.on_heartbeat(key.node(), &header.run, regions, age, store.now());
        Ok(())
    }

    /// Forgets the peers that have died. It lists their batches first, because a node may be killed between a batch
    /// and the heartbeat that counts it.
    fn drop_dead_peers(&mut self, store: &dyn Store) -> Result<(), StoreError> {
        let dead = self.peers.find_dead(store.now(), |node| self.planner.has_unread_heartbeat(node));
        for node in dead.into_iter().take(MAX_DEAD_PEERS) {
            debug!("node {node} has fallen silent, so its batches are listed");
            let listing = match store.list_all(&format!("{NODES}{node}/"), Depth::Deep) {
                Err(StoreError::Refused(_)) => Vec::new(),
                listing => listing?,
            };
            for entry in self.skipped.filter_keys(listing) {
                if let Key::Inputs(node, number) = entry.key {
                    self.planner.on_heartbeat(node, number + 1, &[]);
                }
            }
            self.peers.remove(node);
        }
        Ok(())
    }

    /// Tells the campaign how many peers are alive, and which regions they are fuzzing.
    fn publish_peers(&self, now: Instant) {
        let regions = self.peers.regions(now);
        let mut mail = self.mailbox.mail();
        mail.peer_regions = Some(regions);
        mail.counts.peers = self.peers.count(now) as u64;
    }

    fn read_merge(
        &mut self,
        store: &dyn Store,
        ListedKey { key, version, .. }: ListedKey,
    ) -> Result<(), StoreError> {
        if let Some(Unpacked { header, .. }) = self.unpack_or_skip::<MergeHeader>(key, store.get(key))? {
            let covers = header.covers.into_iter();
            let covers = covers.flat_map(|(node, ranges)| ranges.into_iter().map(move |range| (node, range)));
            self.planner.on_merge(key.node(), header.batches, covers);
        }
        self.merges.insert(key.node(), version);
        Ok(())
    }

    fn fill_queue(&mut self) {
        for batch @ (author, _) in self.planner.pick_batches() {
            // Every node sees a merge in its listing, so the batches of a merge need no recommendation.
            let tag = if self.merges.contains_key(&author) { NO_TAG } else { self.tags.add(batch) };
            self.queue.push_back(QueuedBatch { batch, tag });
        }
    }

    /// Returns the number of batches that wait to be fetched.
    pub(super) fn queued(&self) -> usize {
        self.queue.len()
    }

    /// Returns whether there is a batch to fetch, and the campaign has room for it.
    pub(super) fn can_fetch(&self) -> bool {
        !self.is_paused && !self.queue.is_empty() && self.mailbox.mail().has_room()
    }

    /// Reads a few batches from the queue, and gives the campaign the inputs that are not yet `known`.
    pub(super) fn fetch(
        &mut self,
        store: &dyn Store,
        known: &mut HashSet<Fingerprint>,
    ) -> Result<(), StoreError> {
        self.is_paused = true;
        let began = store.now();
        let next: Vec<_> = self.queue.iter().take(PARALLEL_GETS).copied().collect();
        let keys: Vec<_> =
            next.iter().map(|&QueuedBatch { batch: (node, number), .. }| Key::Inputs(node, number)).collect();
        let objects = store.get_many(&keys)?;
        debug!("fetching {} batches took {:.2?}", keys.len(), store.now() - began);
        self.queue.drain(..next.len());
        let mut result = Ok(());
        for ((QueuedBatch { batch, tag }, key), object) in next.into_iter().zip(keys).zip(objects) {
            let unpacked = self.unpack_or_skip::<InputsHeader>(key, object);
            self.planner.on_fetched(batch, matches!(unpacked, Ok(Some(_))));
            match unpacked {
                Ok(Some(Unpacked { blobs: mut inputs, .. })) => {
                    let total = inputs.len();
                    inputs.retain(|input| known.insert(Fingerprint::of(input)));
                    debug!("read {key}: {total} inputs, of which {} are imported", inputs.len());
                    inputs.into_iter().for_each(|input| self.mailbox.mail().import(tag, input));
                }
                Ok(None) => {}
                Err(error) => result = Err(error),
            }
        }
        self.is_paused = result.is_err();
        result
    }

    /// Returns the batches that have lately brought the campaign a new input.
    pub(super) fn recommendations(&mut self) -> Vec<Batch<NodeId>> {
        let kept_tags = std::mem::take(&mut self.mailbox.mail().kept_tags);
        for batch in kept_tags.into_iter().filter_map(|tag| self.tags.batch(tag)) {
            self.planner.recommend(batch);
        }
        self.planner.recommendations()
    }
}
