//! Decides which heartbeats and batches a node reads from the store in each round of syncing.
//!
//! In a small fleet a node reads everything, and in a large one a bounded sample. Nodes recommend the batches that
//! have brought them new inputs, and their peers read those first. The simulation in `bench/scaling` runs this too.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use rand::Rng;
use rand::seq::SliceRandom;
use rangemap::RangeSet;

/// The most heartbeats that are read in one round.
pub const MAX_HEARTBEATS: usize = 64;
/// The most batches that are read in one round.
const MAX_BATCHES: usize = 128;
/// A round begins with up to this many batches that could not be read before.
const MAX_RETRIED: usize = 8;
/// Up to this many batches that peers recommend come next.
const MAX_RECOMMENDED: usize = 88;
/// Up to this many batches of merges come after those.
const MAX_MERGED: usize = 16;
/// A batch that cannot be read is tried again after 1, 2, 4, ... rounds, this many times.
const MAX_TRIES: u32 = 12;
/// A node recommends a batch for this many rounds.
const RECOMMENDATION_ROUNDS: u64 = 4;
/// The most batches that one heartbeat recommends.
const MAX_OWN_RECOMMENDATIONS: usize = 256;
/// The most recommendations of peers that are remembered within a round.
const MAX_PEER_RECOMMENDATIONS: usize = MAX_HEARTBEATS * MAX_OWN_RECOMMENDATIONS;

/// A batch of inputs: the id of its author, and its number. Heartbeats hold it as such a pair.
pub type Batch<N> = (N, u32);

/// What is known of another node, or of a merge.
#[derive(Debug, Default)]
struct Peer {
    /// The version of its heartbeat that was last listed.
    listed_version: Option<u64>,
    /// The version of its heartbeat that was last read.
    read_version: Option<u64>,
    /// The round in which that version was read.
    read_round: u64,
    /// The number of batches that it is known to have written.
    batches: u32,
    /// The numbers of its batches that have not been claimed for reading.
    unread: RangeSet<u32>,
}

impl Peer {
    fn has_unread_heartbeat(&self) -> bool {
        self.listed_version != self.read_version
    }

    /// Records that the peer has written at least this many `batches`.
    fn extend_to(&mut self, batches: u32) {
        if batches > self.batches {
            self.unread.insert(std::mem::replace(&mut self.batches, batches)..batches);
        }
    }

    /// Removes `numbers` from the unread batches, and returns whether any of them was unread.
    fn claim(&mut self, numbers: Range<u32>) -> bool {
        self.extend_to(numbers.end);
        let was_unread = !numbers.is_empty() && self.unread.overlaps(&numbers);
        if was_unread {
            self.unread.remove(numbers);
        }
        was_unread
    }

    fn claim_newest(&mut self) -> Option<u32> {
        let number = self.unread.last()?.end - 1;
        self.claim(number..number + 1).then_some(number)
    }
}

/// A batch that could not be read.
#[derive(Debug)]
struct Retry {
    failures: u32,
    /// The round of the next try.
    round: u64,
}

/// A batch that has brought this node a new input.
#[derive(Debug)]
struct Recommendation<N> {
    batch: Batch<N>,
    /// The round in which it did so.
    round: u64,
}

/// One node's record of what it has yet to read. `N` is the type of a node's id.
#[derive(Debug, Default)]
pub struct ReadPlanner<N> {
    own_id: N,
    round: u64,
    peers: BTreeMap<N, Peer>,
    /// The merges whose batches are needed.
    merges: Vec<N>,
    /// The number of peers that have recommended each batch in this round.
    recommended: BTreeMap<Batch<N>, u32>,
    /// This node's recommendations, the newest first.
    own_recommendations: VecDeque<Recommendation<N>>,
    retries: BTreeMap<Batch<N>, Retry>,
}

impl<N: Copy + Default + Ord> ReadPlanner<N> {
    /// Makes the planner of the node `own_id`, which never reads its own objects.
    pub fn new(own_id: N) -> Self {
        Self { own_id, ..Self::default() }
    }

    fn peer(&mut self, node: N) -> Option<&mut Peer> {
        (node != self.own_id).then(|| self.peers.entry(node).or_default())
    }

    /// Records that a listing has this `version` of the heartbeat of `node`.
    pub fn on_listed(&mut self, node: N, version: u64) {
        self.peer(node).into_iter().for_each(|peer| peer.listed_version = Some(version));
    }

    /// Returns whether the heartbeat of `node` has changed since it was read.
    pub fn has_unread_heartbeat(&self, node: N) -> bool {
        self.peers.get(&node).is_some_and(Peer::has_unread_heartbeat)
    }

    /// Picks a random sample of the heartbeats that have changed. Those of nodes that were never read go first.
    pub fn pick_heartbeats(&self, rng: &mut impl Rng) -> Vec<N> {
        let mut changed: Vec<_> = self.peers.iter().filter(|(_, peer)| peer.has_unread_heartbeat()).collect();
        changed.shuffle(rng);
        changed.sort_by_key(|(_, peer)| peer.read_version.is_some());
        changed.into_iter().take(MAX_HEARTBEATS).map(|(&node, _)| node).collect()
    }

    /// Records the heartbeat of `node`: the number of `batches` that it has written, and those that it recommends.
    pub fn on_heartbeat(&mut self, node: N, batches: u32, recommended: &[Batch<N>]) {
        let round = self.round;
        if let Some(peer) = self.peer(node) {
            peer.read_version = peer.listed_version;
            peer.read_round = round;
            peer.extend_to(batches);
        }
        for &batch @ (author, number) in recommended.iter().take(MAX_OWN_RECOMMENDATIONS) {
            let Some(peer) = self.peer(author) else { continue };
            peer.extend_to(number.saturating_add(1));
            if peer.unread.contains(&number) && self.recommended.len() < MAX_PEER_RECOMMENDATIONS {
                *self.recommended.entry(batch).or_default() += 1;
            }
        }
    }

    /// Records that `batch` is going to be read, and returns whether it was unread.
    pub fn claim(&mut self, (node, number): Batch<N>) -> bool {
        self.peer(node).is_some_and(|peer| peer.claim(number..number.saturating_add(1)))
    }

    /// Records a `merge` whose `batches` replace those that it `covers`. The merge's batches are read only if this
    /// node has missed one that they replace. [`Self::on_fetched`] must have been called for every claimed batch.
    pub fn on_merge(&mut self, merge: N, batches: u32, covers: impl IntoIterator<Item = (N, Range<u32>)>) {
        let mut is_needed = false;
        for (node, numbers) in covers {
            let retries_before = self.retries.len();
            self.retries.retain(|(author, number), _| *author != node || !numbers.contains(number));
            is_needed |= self.retries.len() < retries_before;
            is_needed |= self.peer(node).is_some_and(|peer| peer.claim(numbers));
        }
        match self.peer(merge) {
            Some(peer) if is_needed => peer.extend_to(batches),
            Some(peer) => _ = peer.claim(0..batches),
            None => {}
        }
        self.merges.extend(is_needed.then_some(merge));
    }

    /// Ends a round, and claims the batches to read in it.
    pub fn pick_batches(&mut self) -> Vec<Batch<N>> {
        self.round += 1;
        let due = self.retries.iter().filter(|(_, retry)| retry.round <= self.round);
        let mut picked: Vec<Batch<N>> = due.take(MAX_RETRIED).map(|(&batch, _)| batch).collect();
        let mut recommended = Vec::from_iter(std::mem::take(&mut self.recommended));
        recommended.sort_by_key(|&(_, peers)| Reverse(peers));
        picked.extend(
            recommended
                .into_iter()
                .map(|(batch, _)| batch)
                .filter(|&batch| self.claim(batch))
                .take(MAX_RECOMMENDED),
        );
        self.merges.retain(|merge| self.peers.get(merge).is_some_and(|peer| !peer.unread.is_empty()));
        self.claim_in_turns(self.merges.clone(), picked.len() + MAX_MERGED, &mut picked);
        let mut behind: Vec<_> = self.peers.iter().filter(|(_, peer)| !peer.unread.is_empty()).collect();
        behind.sort_by_key(|(_, peer)| Reverse(peer.read_round));
        self.claim_in_turns(behind.into_iter().map(|(&node, _)| node).collect(), MAX_BATCHES, &mut picked);
        picked
    }

    /// Claims the newest unread batch of each of `nodes` in turn, until `picked` has `len` batches or none is left.
    fn claim_in_turns(&mut self, mut nodes: Vec<N>, len: usize, picked: &mut Vec<Batch<N>>) {
        while !nodes.is_empty() {
            nodes.retain(|&node| {
                let number =
                    self.peers.get_mut(&node).filter(|_| picked.len() < len).and_then(Peer::claim_newest);
                picked.extend(number.map(|number| (node, number)));
                number.is_some()
            });
        }
    }

    /// Records whether a claimed batch could be read. One that could not is tried again later.
    pub fn on_fetched(&mut self, batch: Batch<N>, is_read: bool) {
        let tries = self.retries.remove(&batch).map_or(0, |retry| retry.failures);
        if !is_read && tries < MAX_TRIES {
            self.retries.insert(batch, Retry { failures: tries + 1, round: self.round + (1 << tries) });
        }
    }

    /// Records that `batch` has brought this node a new input.
    pub fn recommend(&mut self, batch: Batch<N>) {
        if self.own_recommendations.iter().all(|other| other.batch != batch) {
            self.own_recommendations.push_front(Recommendation { batch, round: self.round });
            self.own_recommendations.truncate(MAX_OWN_RECOMMENDATIONS);
        }
    }

    /// Returns the batches that this node recommends in its heartbeat.
    pub fn recommendations(&self) -> Vec<Batch<N>> {
        let fresh =
            self.own_recommendations.iter().filter(|own| self.round - own.round < RECOMMENDATION_ROUNDS);
        fresh.map(|own| own.batch).collect()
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
        let mut planner = ReadPlanner::new(0);
        let rng = &mut StdRng::seed_from_u64(1);
        let mut read = Vec::new();
        (0..=300).for_each(|node| planner.on_listed(node, 1));
        for _ in 0..30 {
            let heartbeats = planner.pick_heartbeats(rng);
            heartbeats.iter().for_each(|&node| planner.on_heartbeat(node, 10, &[(0, 1), (node % 7, 3)]));
            let batches = planner.pick_batches();
            assert!(heartbeats.len() <= MAX_HEARTBEATS && batches.len() <= MAX_BATCHES);
            read.extend(batches);
        }
        let all: BTreeSet<_> = (1..=300).flat_map(|node| (0..10).map(move |number| (node, number))).collect();
        assert_eq!((read.len(), BTreeSet::from_iter(read)), (all.len(), all));
        assert!(planner.pick_heartbeats(rng).is_empty() && !planner.has_unread_heartbeat(1));
    }

    #[test]
    fn a_batch_that_helped_a_peer_goes_before_newer_ones() {
        let mut planner = ReadPlanner::new(0);
        planner.on_heartbeat(1, 1000, &[]);
        planner.on_heartbeat(2, 0, &[(1, 5)]);
        assert_eq!(planner.pick_batches()[..2], [(1, 5), (1, 999)]);
        planner.recommend((1, 5));
        assert_eq!(planner.recommendations(), [(1, 5)]);
        (0..RECOMMENDATION_ROUNDS).for_each(|_| drop(planner.pick_batches()));
        assert_eq!(planner.recommendations(), []);
    }

    #[test]
    fn a_merge_is_read_only_in_the_place_of_something_unread() {
        let mut planner = ReadPlanner::new(0);
        planner.on_heartbeat(1, 2, &[]);
        planner.pick_batches().into_iter().for_each(|batch| planner.on_fetched(batch, true));
        planner.on_merge(10, 1, [(0, 0..9), (1, 0..2)]);
        assert_eq!(planner.pick_batches(), []);
        planner.on_merge(11, 1, [(10, 0..1), (1, 0..3)]);
        assert_eq!(planner.pick_batches(), [(11, 0)]);
        planner.on_fetched((11, 0), false);
        planner.on_merge(12, 1, [(11, 0..1)]);
        assert_eq!(planner.pick_batches(), [(12, 0)]);
    }

    #[test]
    fn a_batch_that_fails_is_tried_ever_more_seldom() {
        let mut planner = ReadPlanner::new(0);
        planner.on_heartbeat(1, 1, &[]);
        let is_tried =
            |_: &u32| planner.pick_batches().pop().map(|batch| planner.on_fetched(batch, false)).is_some();
        assert_eq!((1..100).filter(is_tried).collect::<Vec<_>>(), [1, 2, 4, 8, 16, 32, 64]);
    }
}
