//! Decides from their heartbeats which peers are alive. It reads no clock and does no I/O.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::format::names::NodeId;
use crate::format::regions;
use crate::format::runs::Run;

#[derive(Debug)]
struct Peer {
    /// When the peer counts as dead, unless a later heartbeat is read.
    expires: Instant,
    /// The bitmap of the regions that the peer is fuzzing.
    regions: Vec<u8>,
}

/// The peers whose last heartbeat said that they were running.
#[derive(Debug, Default)]
pub(super) struct LivePeers(BTreeMap<NodeId, Peer>);

impl LivePeers {
    /// Records a heartbeat of `node` that is `age` seconds old at `now`.
    pub(super) fn on_heartbeat(&mut self, node: NodeId, run: &Run, regions: Vec<u8>, age: f64, now: Instant) {
        if run.has_ended {
            self.remove(node);
        } else {
            let time_left = Duration::try_from_secs_f64(run.timeout_seconds() - age).unwrap_or_default();
            self.0.insert(node, Peer { expires: now + time_left, regions });
        }
    }

    /// Forgets `node`.
    pub(super) fn remove(&mut self, node: NodeId) {
        self.0.remove(&node);
    }

    /// Returns the peers that have died without a last heartbeat. A peer that has expired only because its latest
    /// heartbeat is unread has not died, and is forgotten until that heartbeat is read.
    pub(super) fn find_dead(
        &mut self,
        now: Instant,
        has_unread_heartbeat: impl Fn(NodeId) -> bool,
    ) -> Vec<NodeId> {
        self.0.retain(|&node, peer| peer.expires > now || !has_unread_heartbeat(node));
        self.0.iter().filter(|(_, peer)| peer.expires <= now).map(|(&node, _)| node).collect()
    }

    fn alive(&self, now: Instant) -> impl Iterator<Item = &Peer> {
        self.0.values().filter(move |peer| peer.expires > now)
    }

    /// Counts the peers that are alive.
    pub(super) fn count(&self, now: Instant) -> usize {
        self.alive(now).count()
    }

    /// Returns the regions that those peers are fuzzing.
    pub(super) fn regions(&self, now: Instant) -> Vec<u32> {
        regions::union(self.alive(now).map(|peer| &peer.regions[..]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_is_dead_once_its_latest_heartbeat_is_older_than_its_timeout() {
        let start = Instant::now();
        // A pause of 10 seconds gives a timeout of 40.
        for (has_ended, age, seconds_later, has_unread, alive, dead) in [
            (false, 0.0, 39, false, 1, 0),
            (false, 0.0, 40, false, 0, 1),
            (false, 30.0, 10, false, 0, 1),
            (false, 999.0, 0, false, 0, 1),
            (false, 0.0, 39, true, 1, 0),
            (false, 0.0, 40, true, 0, 0),
            (true, 0.0, 0, false, 0, 0),
        ] {
            let run = Run { has_ended, pause_seconds: 10.0, ..Run::default() };
            let mut peers = LivePeers::default();
            peers.on_heartbeat(run.node, &run, vec![1], age, start);
            let now = start + Duration::from_secs(seconds_later);
            assert_eq!(
                peers.find_dead(now, |_| has_unread).len(),
                dead,
                "{age} {seconds_later} {has_unread}"
            );
            assert_eq!(peers.count(now), alive);
            assert_eq!(peers.regions(now).len(), alive);
        }
    }
}
