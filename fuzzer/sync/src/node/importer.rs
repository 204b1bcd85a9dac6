//! Reads what the planner picks, and leaves it in the campaign's mailbox.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kraken_manager::run::Mailbox;
use kraken_manager::workdir::Fingerprint;
use kraken_policy::sync_reads::{Batch, HEARTBEATS, ReadPlanner};
use rand::Rng;
use serde::de::DeserializeOwned;

use crate::format::envelope::unpack;
use crate::format::layout::{Heartbeat, Inputs, Key, ListedKey, Merge, NODES, NodeId, Skipped};
use crate::store::{AT_ONCE, Depth, Object, Store, StoreError};

/// The most in one round: pages of the listing, which then goes on in the next; merges; and nodes that have died.
const PAGES: usize = 4;
const MERGES: usize = 4;
const DEATHS: usize = 4;
/// The tag of imports whose batch is not worth recommending, since a newcomer is helped by everything.
const UNTOLD: u32 = u32::MAX;

/// A node that is running, as far as is known.
struct Peer {
    expires: Instant,
    /// A bit for each region. It is empty for another build.
    regions: Vec<u8>,
}

/// An object's header, its blobs, and when it was stored.
type Contents<H> = (H, Vec<Vec<u8>>, i64);

pub(super) struct Importer {
    build: String,
    mailbox: Arc<Mailbox>,
    planner: ReadPlanner<NodeId>,
    /// The batches to read next, each with its tag.
    queue: VecDeque<(Batch<NodeId>, u32)>,
    /// By their tags. The first has this one.
    tagged: (u32, VecDeque<Batch<NodeId>>),
    peers: HashMap<NodeId, Peer>,
    /// The version of each merge that has been read.
    merges: HashMap<NodeId, u64>,
    page_token: Option<String>,
    /// Whether a fetch has failed since the last listing that worked.
    is_resting: bool,
    /// The inputs that this run has seen in the store.
    pub known: HashSet<Fingerprint>,
    pub skipped: Skipped,
}

pub(super) fn bitmap_of(regions: &[u32]) -> Vec<u8> {
    let mut bitmap = vec![0; regions.last().map_or(0, |&last| last as usize / 8 + 1)];
    regions.iter().for_each(|&region| bitmap[region as usize / 8] |= 1 << (region % 8));
    bitmap
}

impl Importer {
    pub(super) fn new(node: NodeId, build: String, mailbox: Arc<Mailbox>) -> Self {
        let (queue, tagged, peers, merges, page_token, is_resting, known, skipped) = Default::default();
        Self {
            build,
            mailbox,
            planner: ReadPlanner::new(node),
            queue,
            tagged,
            peers,
            merges,
            page_token,
            is_resting,
            known,
            skipped,
        }
    }

    /// Queues every batch in `listing`, which is of the whole store. Those of merges go first.
    pub(super) fn catch_up(&mut self, listing: &[ListedKey]) {
        let (mut heartbeats, mut batches, mut merges) = (Vec::new(), Vec::new(), HashSet::new());
        for &ListedKey { key, version, modified } in listing {
            match key {
                Key::Heartbeat(node) => heartbeats.push((Reverse(modified), node, version)),
                Key::Inputs(node, number) => batches.push((node, number)),
                Key::Merge(node) => _ = merges.insert(node),
                Key::Findings(..) | Key::Runs(..) => {}
            }
        }
        // The older heartbeats have nothing to add, unless they change.
        heartbeats.sort_unstable();
        for &(_, node, version) in heartbeats.iter().skip(HEARTBEATS) {
            self.planner.list(node, version);
            self.planner.hear(node, 0, &[]);
        }
        batches.sort_by_key(|(node, _)| !merges.contains(node));
        self.queue.extend(
            batches.into_iter().filter(|&batch| self.planner.take(batch)).map(|batch| (batch, UNTOLD)),
        );
    }

    /// Gives nothing for an object that is gone or of no use, and an error only if the store may do better later.
    fn open<H: DeserializeOwned>(
        &mut self,
        key: Key,
        object: Result<Object, StoreError>,
    ) -> Result<Option<Contents<H>>, StoreError> {
        match object.map(|Object { bytes, modified }| (unpack(&bytes, key.max_len()), modified)) {
            Ok((Ok((header, blobs)), modified)) => return Ok(Some((header, blobs, modified))),
            Ok((Err(flaw), _)) => self.skipped.add(&key, &flaw),
            Err(StoreError::Refused(reason)) => self.skipped.add(&key, &reason),
            Err(StoreError::Missing) => {}
            Err(fault) => return Err(fault),
        }
        Ok(None)
    }

    /// One round: finds out what is new, and queues some of it.
    pub(super) fn look(&mut self, store: &Store, rng: &mut impl Rng) -> Result<(), StoreError> {
        let mut merges = Vec::new();
        for _ in 0..PAGES {
            let (page, next) = store.list(NODES, Depth::Shallow, self.page_token.take())?;
            for ListedKey { key, version, .. } in self.skipped.sift(page) {
                match key {
                    Key::Heartbeat(node) => self.planner.list(node, version),
                    Key::Merge(node) if self.merges.get(&node) != Some(&version) => {
                        merges.push((node, version))
                    }
                    _ => {}
                }
            }
            self.page_token = next;
            if self.page_token.is_none() {
                break;
            }
        }
        self.is_resting = false;
        // One object that the store keeps failing on must not hold up the others.
        let mut outcome = Ok(());
        let keys: Vec<Key> = self.planner.pick_heartbeats(rng).into_iter().map(Key::Heartbeat).collect();
        for keys in keys.chunks(AT_ONCE) {
            for (&key, object) in keys.iter().zip(store.get(keys.iter().map(Key::request))?) {
                outcome = outcome
                    .and(self.open(key, object).map(|heartbeat| self.hear(store, key.node(), heartbeat)));
            }
        }
        self.bury(store)?;
        self.post_regions();
        if self.queue.is_empty() {
            for (node, version) in merges.into_iter().take(MERGES) {
                outcome =
                    outcome.and(self.read_merge(store, node).map(|()| _ = self.merges.insert(node, version)));
            }
            self.enqueue();
        }
        outcome
    }

    fn hear(&mut self, store: &Store, node: NodeId, heartbeat: Option<Contents<Heartbeat>>) {
        let Some((Heartbeat { batches, helped, run }, blobs, stored)) = heartbeat else {
            return self.planner.hear(node, 0, &[]);
        };
        self.planner.hear(node, batches, &helped);
        if run.has_ended {
            self.peers.remove(&node);
        } else {
            let left = Duration::try_from_secs_f64(run.patience() - store.age(stored)).unwrap_or_default();
            let regions = blobs.into_iter().next().filter(|_| run.build == self.build).unwrap_or_default();
            self.peers.insert(node, Peer { expires: Instant::now() + left, regions });
        }
    }

    /// Forgets the peers that have not been heard from. One that was killed may have left a batch unannounced.
    fn bury(&mut self, store: &Store) -> Result<(), StoreError> {
        let now = Instant::now();
        self.peers.retain(|&node, peer| peer.expires > now || !self.planner.has_news(node));
        let dead = self.peers.iter().filter(|(_, peer)| peer.expires <= now).map(|(&node, _)| node);
        for node in dead.take(DEATHS).collect::<Vec<_>>() {
            let listing = match store.list_all(&format!("{NODES}{node}/"), Depth::Deep) {
                Err(StoreError::Refused(_)) => Vec::new(),
                listing => listing?,
            };
            for entry in self.skipped.sift(listing) {
                if let Key::Inputs(node, number) = entry.key {
                    self.planner.hear(node, number + 1, &[]);
                }
            }
            self.peers.remove(&node);
        }
        Ok(())
    }

    fn post_regions(&self) {
        let (now, mut all) = (Instant::now(), Vec::new());
        let running = || self.peers.values().filter(|peer| peer.expires > now);
        for Peer { regions, .. } in running() {
            all.resize(all.len().max(regions.len()), 0);
            all.iter_mut().zip(regions).for_each(|(all, bits)| *all |= bits);
        }
        let is_set = |region: &u32| all[*region as usize / 8] >> (region % 8) & 1 == 1;
        let regions = (0..8 * all.len() as u32).filter(is_set).collect();
        let mut mail = self.mailbox.mail();
        (mail.peer_regions, mail.counts.peers) = (Some(regions), running().count() as u64);
    }

    fn read_merge(&mut self, store: &Store, node: NodeId) -> Result<(), StoreError> {
        let key = Key::Merge(node);
        if let Some((Merge { batches, covers }, ..)) = self.open(key, store.get_one(key.request()))? {
            let covers =
                covers.into_iter().flat_map(|(node, all)| all.into_iter().map(move |some| (node, some)));
            self.planner.replace(node, batches, covers);
        }
        Ok(())
    }

    fn enqueue(&mut self) {
        /// A batch that helps after so many more have been read is too old to recommend.
        const REMEMBERED: usize = 1 << 14;
        let (first, tagged) = &mut self.tagged;
        for batch @ (author, _) in self.planner.pick_batches() {
            // Everyone hears of a merge.
            let tag = if self.merges.contains_key(&author) {
                UNTOLD
            } else {
                first.wrapping_add(tagged.len() as u32)
            };
            self.queue.push_back((batch, tag));
            tagged.push_back(batch);
        }
        *first = first.wrapping_add(tagged.drain(..tagged.len().saturating_sub(REMEMBERED)).count() as u32);
    }

    pub(super) fn is_idle(&self) -> bool {
        self.queue.is_empty()
    }

    /// Whether there is something to fetch, and room for it.
    pub(super) fn can_fetch(&self) -> bool {
        !self.is_resting && !self.queue.is_empty() && self.mailbox.mail().has_room()
    }

    /// Reads a few batches from the queue.
    pub(super) fn fetch(&mut self, store: &Store) -> Result<(), StoreError> {
        self.is_resting = true;
        let next: Vec<_> = self.queue.iter().take(AT_ONCE).copied().collect();
        let key = |(node, number)| Key::Inputs(node, number);
        let (objects, mut outcome) =
            (store.get(next.iter().map(|&(batch, _)| key(batch).request()))?, Ok(()));
        self.queue.drain(..next.len());
        for ((batch, tag), object) in next.into_iter().zip(objects) {
            let contents = self.open::<Inputs>(key(batch), object);
            self.planner.settle(batch, matches!(contents, Ok(Some(_))));
            match contents {
                Ok(contents) => {
                    let inputs = contents.into_iter().flat_map(|(_, inputs, _)| inputs);
                    let new = inputs.filter(|input| self.known.insert(Fingerprint::of(input)));
                    new.for_each(|input| self.mailbox.mail().import(tag, input));
                }
                Err(fault) => outcome = Err(fault),
            }
        }
        self.is_resting = outcome.is_err();
        outcome
    }

    /// The batches that have lately brought the campaign something new.
    pub(super) fn helped(&mut self) -> Vec<Batch<NodeId>> {
        let (helpful, (first, tagged)) = (std::mem::take(&mut self.mailbox.mail().helpful), &self.tagged);
        let told = helpful.into_iter().filter(|&tag| tag != UNTOLD);
        told.filter_map(|tag| tagged.get(tag.wrapping_sub(*first) as usize))
            .for_each(|&batch| self.planner.praise(batch));
        self.planner.helped()
    }
}
