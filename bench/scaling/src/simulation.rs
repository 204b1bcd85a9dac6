//! How fast a find spreads in a fleet that is too large to run. Each node is the real planner.
//!
//! Every node writes a batch in every round, which is the most that it can. Nearly all hold only what the others
//! have already, and a few hold a find that is new to everyone. There are no merges.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use kraken_policy::sync_reads::{Batch, ReadPlanner};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

/// Time is in thousandths of an interval.
const INTERVAL: u64 = 1000;
/// Finds are made all the time. Those of this span are followed, until the end.
const FOLLOWED: std::ops::Range<u64> = 20 * INTERVAL..30 * INTERVAL;
const END: u64 = 50 * INTERVAL;

#[derive(Default)]
struct Heartbeat {
    batches: u32,
    helped: Vec<Batch<usize>>,
}

struct Find {
    made: u64,
    /// When each node got it, in order.
    arrivals: Vec<u64>,
}

/// Returns the followed finds, and the objects that a node reads in a round.
fn simulate(nodes: usize, finds_per_interval: u64, recommends: bool) -> (Vec<Find>, f64) {
    let rng = &mut StdRng::seed_from_u64(1);
    let mut planners: Vec<_> = (0..nodes).map(ReadPlanner::new).collect();
    let mut store: Vec<Heartbeat> = (0..nodes).map(|_| Heartbeat::default()).collect();
    let mut rounds: BinaryHeap<_> =
        (0..nodes).map(|node| Reverse((rng.random_range(0..INTERVAL), node))).collect();
    let (mut finds, mut made, mut reads, mut turns) = (HashMap::<Batch<usize>, Find>::new(), 0, 0, 0);
    while let Some(Reverse((now @ ..END, node))) = rounds.pop() {
        while made * INTERVAL / finds_per_interval <= now {
            let (finder, time) = (rng.random_range(0..nodes), made * INTERVAL / finds_per_interval);
            finds.entry((finder, store[finder].batches)).or_insert(Find { made: time, arrivals: vec![time] });
            made += 1;
        }
        let planner = &mut planners[node];
        let helped = if recommends { planner.recommendations() } else { Vec::new() };
        store[node] = Heartbeat { batches: store[node].batches + 1, helped };
        for (peer, heartbeat) in store.iter().enumerate().filter(|(_, heartbeat)| heartbeat.batches > 0) {
            planner.on_listed(peer, heartbeat.batches.into());
        }
        let heard = planner.pick_heartbeats(rng);
        heard.iter().for_each(|&peer| planner.on_heartbeat(peer, store[peer].batches, &store[peer].helped));
        let batches = planner.pick_batches();
        (reads, turns) = (reads + heard.len() + batches.len(), turns + 1);
        for batch in batches {
            if let Some(find) = finds.get_mut(&batch) {
                find.arrivals.push(now);
                planner.recommend(batch);
            }
        }
        rounds.push(Reverse((now + rng.random_range(INTERVAL * 75 / 100..INTERVAL * 95 / 100), node)));
    }
    (
        finds.into_values().filter(|find| FOLLOWED.contains(&find.made)).collect(),
        reads as f64 / f64::from(turns),
    )
}

pub fn run() {
    let cases = [
        (50, 10, true),
        (200, 10, true),
        (1000, 10, false),
        (1000, 1, true),
        (1000, 10, true),
        (1000, 80, true),
        (1000, 300, true),
    ];
    for (nodes, finds_per_interval, recommends) in cases {
        let (finds, reads) = simulate(nodes, finds_per_interval, recommends);
        let median = |share: f64| {
            let time = |find: &Find| {
                find.arrivals.get((share * nodes as f64).ceil() as usize - 1).map(|time| time - find.made)
            };
            let mut times: Vec<u64> = finds.iter().map(|find| time(find).unwrap_or(u64::MAX)).collect();
            times.sort_unstable();
            let median = Some(times[times.len() / 2]).filter(|&time| time < u64::MAX);
            median.map_or("never".into(), |time| format!("{:.1}", time as f64 / INTERVAL as f64))
        };
        let reached =
            finds.iter().map(|find| find.arrivals.len()).sum::<usize>() as f64 / (finds.len() * nodes) as f64;
        println!(
            "simulation: {nodes} nodes, {finds_per_interval} finds an interval, {} references: {reads:.0} objects a round; \
             intervals to 50%, 99% and all: {}, {}, {}; {:.2}% reached in the end",
            if recommends { "with" } else { "without" },
            median(0.5),
            median(0.99),
            median(1.0),
            100.0 * reached
        );
    }
}
