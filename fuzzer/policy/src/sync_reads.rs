//! What a node reads in each round: everything in a small fleet, and a bounded sample of a large one.
//!
//! It has no I/O and no clock, and the simulation in `bench/scaling` runs it too.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use rand::Rng;
use rand::seq::SliceRandom;
use rangemap::RangeSet;

/// The most heartbeats, and the most batches, that are read in one round.
pub const HEARTBEATS: usize = 64;
const BATCHES: usize = 128;
/// Before any others, this many may be ones that failed, that helped a peer, and that a merge wrote.
const RETRIES: usize = 8;
const RECOMMENDED: usize = 88;
const MERGED: usize = 16;
/// The most recommendations that wait.
const MAX_RECOMMENDATIONS: usize = HEARTBEATS * MAX_PRAISE;
/// A batch that fails is tried again after 1, 2, 4, ... rounds, this many times.
const MAX_TRIES: u32 = 12;
/// A node recommends a batch for this many rounds, and no more than that many.
const PRAISE_ROUNDS: u64 = 4;
const MAX_PRAISE: usize = 256;

/// Its author, and its number.
pub type Batch<N> = (N, u32);

#[derive(Debug, Default)]
struct Peer {
    /// The version of its heartbeat that was last listed, and last read.
    listed: Option<u64>,
    heard: Option<u64>,
    heard_in: u64,
    /// How many batches it is known to have written.
    batches: u32,
    unread: RangeSet<u32>,
}

impl Peer {
    fn learn(&mut self, batches: u32) {
        if batches > self.batches {
            self.unread.insert(std::mem::replace(&mut self.batches, batches)..batches);
        }
    }

    /// Says whether any of `numbers` was unread.
    fn take(&mut self, numbers: Range<u32>) -> bool {
        self.learn(numbers.end);
        let was_unread = !numbers.is_empty() && self.unread.overlaps(&numbers);
        if was_unread {
            self.unread.remove(numbers);
        }
        was_unread
    }

    fn take_newest(&mut self) -> Option<u32> {
        let number = self.unread.last()?.end - 1;
        self.take(number..number + 1).then_some(number)
    }
}

#[derive(Debug)]
pub struct ReadPlanner<N> {
    own: N,
    round: u64,
    peers: BTreeMap<N, Peer>,
    merges: Vec<N>,
    /// By how many peers, in this round.
    recommended: BTreeMap<Batch<N>, u32>,
    praised: VecDeque<(u64, Batch<N>)>,
    /// How often each has failed, and the round of its next try.
    failed: BTreeMap<Batch<N>, (u32, u64)>,
}

impl<N: Copy + Ord> ReadPlanner<N> {
    pub fn new(own: N) -> Self {
        let (peers, merges, recommended, praised, failed) = Default::default();
        Self { own, round: 0, peers, merges, recommended, praised, failed }
    }

    fn peer(&mut self, node: N) -> Option<&mut Peer> {
        (node != self.own).then(|| self.peers.entry(node).or_default())
    }

    /// Notes that a listing has this `version` of the heartbeat of `node`.
    pub fn list(&mut self, node: N, version: u64) {
        self.peer(node).into_iter().for_each(|peer| peer.listed = Some(version));
    }

    /// Whether the heartbeat of `node` has changed since it was read.
    pub fn has_news(&self, node: N) -> bool {
        self.peers.get(&node).is_some_and(|peer| peer.listed != peer.heard)
    }

    /// A random sample of the heartbeats that have changed. Newcomers go first.
    pub fn pick_heartbeats(&self, rng: &mut impl Rng) -> Vec<N> {
        let mut changed: Vec<_> = self.peers.iter().filter(|(_, peer)| peer.listed != peer.heard).collect();
        changed.shuffle(rng);
        changed.sort_by_key(|(_, peer)| peer.heard.is_some());
        changed.into_iter().take(HEARTBEATS).map(|(&node, _)| node).collect()
    }

    /// Takes in the heartbeat of `node`: how many batches it has written, and those that have `helped` it.
    pub fn hear(&mut self, node: N, batches: u32, helped: &[Batch<N>]) {
        let round = self.round;
        if let Some(peer) = self.peer(node) {
            (peer.heard, peer.heard_in) = (peer.listed, round);
            peer.learn(batches);
        }
        for &batch @ (author, number) in helped.iter().take(MAX_PRAISE) {
            let Some(peer) = self.peer(author) else { continue };
            peer.learn(number.saturating_add(1));
            if peer.unread.contains(&number) && self.recommended.len() < MAX_RECOMMENDATIONS {
                *self.recommended.entry(batch).or_default() += 1;
            }
        }
    }

    /// Notes that `batch` is going to be read, and says whether that is news.
    pub fn take(&mut self, (node, number): Batch<N>) -> bool {
        self.peer(node).is_some_and(|peer| peer.take(number..number.saturating_add(1)))
    }

    /// Takes in a `merge` whose `batches` stand for those that it `covers`. They are read only if one of those
    /// was not. Every batch that was taken must have been [settled](Self::settle).
    pub fn replace(&mut self, merge: N, batches: u32, covers: impl IntoIterator<Item = (N, Range<u32>)>) {
        let mut is_needed = false;
        for (node, numbers) in covers {
            let failed = self.failed.len();
            self.failed.retain(|(author, number), _| *author != node || !numbers.contains(number));
            is_needed |= self.failed.len() < failed;
            is_needed |= self.peer(node).is_some_and(|peer| peer.take(numbers));
        }
        match self.peer(merge) {
            Some(peer) if is_needed => peer.learn(batches),
            Some(peer) => _ = peer.take(0..batches),
            None => {}
        }
        self.merges.extend(is_needed.then_some(merge));
    }

    /// Ends a round, and takes the batches to read in it.
    pub fn pick_batches(&mut self) -> Vec<Batch<N>> {
        self.round += 1;
        let due = self.failed.iter().filter(|(_, (_, round))| *round <= self.round);
        let mut picked: Vec<Batch<N>> = due.take(RETRIES).map(|(&batch, _)| batch).collect();
        let mut recommended = Vec::from_iter(std::mem::take(&mut self.recommended));
        recommended.sort_by_key(|&(_, peers)| Reverse(peers));
        picked.extend(
            recommended
                .into_iter()
                .map(|(batch, _)| batch)
                .filter(|&batch| self.take(batch))
                .take(RECOMMENDED),
        );
        self.merges.retain(|merge| self.peers.get(merge).is_some_and(|peer| !peer.unread.is_empty()));
        self.take_in_turns(self.merges.clone(), picked.len() + MERGED, &mut picked);
        let mut behind: Vec<_> = self.peers.iter().filter(|(_, peer)| !peer.unread.is_empty()).collect();
        behind.sort_by_key(|(_, peer)| Reverse(peer.heard_in));
        self.take_in_turns(behind.into_iter().map(|(&node, _)| node).collect(), BATCHES, &mut picked);
        picked
    }

    /// Takes the newest unread batch of each of `nodes`, and then the next, until `picked` has `len`.
    fn take_in_turns(&mut self, mut nodes: Vec<N>, len: usize, picked: &mut Vec<Batch<N>>) {
        while !nodes.is_empty() {
            nodes.retain(|&node| {
                let number =
                    self.peers.get_mut(&node).filter(|_| picked.len() < len).and_then(Peer::take_newest);
                picked.extend(number.map(|number| (node, number)));
                number.is_some()
            });
        }
    }

    /// Notes whether a batch that was taken could be read.
    pub fn settle(&mut self, batch: Batch<N>, is_read: bool) {
        let tries = self.failed.remove(&batch).map_or(0, |(tries, _)| tries);
        if !is_read && tries < MAX_TRIES {
            self.failed.insert(batch, (tries + 1, self.round + (1 << tries)));
        }
    }

    /// Notes that `batch` has brought this node something new.
    pub fn praise(&mut self, batch: Batch<N>) {
        if self.praised.iter().all(|(_, other)| *other != batch) {
            self.praised.push_front((self.round, batch));
            self.praised.truncate(MAX_PRAISE);
        }
    }

    /// What this node recommends in its heartbeat.
    pub fn helped(&self) -> Vec<Batch<N>> {
        let fresh = self.praised.iter().filter(|(round, _)| self.round - round < PRAISE_ROUNDS);
        fresh.map(|&(_, batch)| batch).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::SeedableRng;
    use rand::rngs::StdRng;

    use super::*;

    #[test]
    fn a_round_is_bounded_however_much_there_is_and_all_is_read_once_in_the_end() {
        let (mut planner, rng, mut read) = (ReadPlanner::new(0), &mut StdRng::seed_from_u64(1), Vec::new());
        (0..=300).for_each(|node| planner.list(node, 1));
        for _ in 0..30 {
            let heartbeats = planner.pick_heartbeats(rng);
            heartbeats.iter().for_each(|&node| planner.hear(node, 10, &[(0, 1), (node % 7, 3)]));
            let batches = planner.pick_batches();
            assert!(heartbeats.len() <= HEARTBEATS && batches.len() <= BATCHES);
            read.extend(batches);
        }
        let all: BTreeSet<_> = (1..=300).flat_map(|node| (0..10).map(move |number| (node, number))).collect();
        assert_eq!((read.len(), BTreeSet::from_iter(read)), (all.len(), all));
        assert!(planner.pick_heartbeats(rng).is_empty() && !planner.has_news(1));
    }

    #[test]
    fn a_batch_that_helped_a_peer_goes_before_newer_ones() {
        let mut planner = ReadPlanner::new(0);
        planner.hear(1, 1000, &[]);
        planner.hear(2, 0, &[(1, 5)]);
        assert_eq!(planner.pick_batches()[..2], [(1, 5), (1, 999)]);
        planner.praise((1, 5));
        assert_eq!(planner.helped(), [(1, 5)]);
        (0..PRAISE_ROUNDS).for_each(|_| drop(planner.pick_batches()));
        assert_eq!(planner.helped(), []);
    }

    #[test]
    fn a_merge_is_read_only_in_the_place_of_something_unread() {
        let mut planner = ReadPlanner::new(0);
        planner.hear(1, 2, &[]);
        planner.pick_batches().into_iter().for_each(|batch| planner.settle(batch, true));
        planner.replace(10, 1, [(0, 0..9), (1, 0..2)]);
        assert_eq!(planner.pick_batches(), []);
        planner.replace(11, 1, [(10, 0..1), (1, 0..3)]);
        assert_eq!(planner.pick_batches(), [(11, 0)]);
        planner.settle((11, 0), false);
        planner.replace(12, 1, [(11, 0..1)]);
        assert_eq!(planner.pick_batches(), [(12, 0)]);
    }

    #[test]
    fn a_batch_that_fails_is_tried_ever_more_seldom() {
        let mut planner = ReadPlanner::new(0);
        planner.hear(1, 1, &[]);
        let is_tried =
            |_: &u32| planner.pick_batches().pop().map(|batch| planner.settle(batch, false)).is_some();
        assert_eq!((1..100).filter(is_tried).collect::<Vec<_>>(), [1, 2, 4, 8, 16, 32, 64]);
    }
}
