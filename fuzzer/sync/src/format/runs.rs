//! What each node has done, and the sum of that.

use std::collections::{BTreeMap, BTreeSet};

use kraken_manager::workdir::{Contribution, Status};
use serde::{Deserialize, Serialize};

use super::layout::NodeId;

/// The longest pause that a heartbeat is believed in.
const MAX_PAUSE_SECONDS: f64 = 86_400.0;

/// One run of `kraken fuzz --sync`, as of one heartbeat.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Run {
    pub node: NodeId,
    /// Counts its heartbeats.
    pub beat: u64,
    pub has_ended: bool,
    /// The most until the next one.
    pub pause_seconds: f64,
    /// When the store got it, by the store's clock. Readers fill it in.
    #[serde(default)]
    pub stored: i64,
    pub host: String,
    pub build: String,
    /// Its counts leave out the earlier runs in its work folder.
    pub status: Status,
    /// Likewise, for each finding that the store has from that folder.
    pub hits: BTreeMap<String, u64>,
}

impl Run {
    /// The seconds after which a node that has not been heard from is taken for dead.
    pub(crate) fn patience(&self) -> f64 {
        3.0 * self.pause_seconds.clamp(0.0, MAX_PAUSE_SECONDS) + 10.0
    }

    pub(crate) fn is_running(&self, age: f64) -> bool {
        !self.has_ended && age <= self.patience()
    }
}

/// A run, as `kraken status` shows it.
#[derive(Debug, Serialize)]
pub struct NodeStatus {
    pub id: String,
    pub host: String,
    pub build: String,
    /// `running`, `ended` or `silent`.
    pub state: &'static str,
    pub seconds_since_heartbeat: f64,
    pub status: Status,
}

impl NodeStatus {
    pub(crate) fn of(run: &Run, age: f64) -> Self {
        let running = run.is_running(age);
        Self {
            id: run.node.to_string(),
            host: run.host.clone(),
            build: run.build.clone(),
            state: match (running, run.has_ended) {
                (true, _) => "running",
                (_, true) => "ended",
                _ => "silent",
            },
            seconds_since_heartbeat: age,
            status: Status { running, ..run.status.clone() },
        }
    }
}

/// Combines the counts that only rise.
fn combine(total: &mut Status, part: &Status, count: fn(u64, u64) -> u64, sign: f64) {
    total.seconds += sign * part.seconds;
    total.executions = count(total.executions, part.executions);
    total.new_inputs = count(total.new_inputs, part.new_inputs);
    total.collisions = count(total.collisions, part.collisions);
    for (name, part) in &part.strategies {
        let total = total.strategies.entry(name.clone()).or_default();
        *total = Contribution {
            executions: count(total.executions, part.executions),
            seconds: total.seconds + sign * part.seconds,
            new_inputs: count(total.new_inputs, part.new_inputs),
            edges: count(total.edges, part.edges),
        };
    }
    let finds = total.new_inputs as f64 + total.collisions as f64;
    total.contribution_ratio = if finds > 0.0 { total.new_inputs as f64 / finds } else { 1.0 };
}

/// What a run tells others of `now`, given its folder's totals from `earlier`. Arguments can hold secrets.
pub(crate) fn since(earlier: &Status, now: Status) -> Status {
    let mut own = Status { worker_details: Vec::new(), arguments: Vec::new(), ..now };
    combine(&mut own, earlier, u64::saturating_sub, -1.0);
    own
}

/// The whole fleet. Maps are never shared, so its coverage is that of the best node of the build last heard from.
pub(crate) fn total(nodes: &[NodeStatus], findings: BTreeSet<&String>) -> Status {
    let running = || nodes.iter().map(|node| &node.status).filter(|status| status.running);
    let latest = nodes
        .iter()
        .filter(|node| node.status.executions > 0)
        .min_by(|a, b| a.seconds_since_heartbeat.total_cmp(&b.seconds_since_heartbeat));
    let kin = nodes.iter().filter(|node| latest.is_some_and(|latest| latest.build == node.build));
    let best =
        kin.max_by_key(|node| node.status.features).map(|node| node.status.clone()).unwrap_or_default();
    let sum = |part: fn(&Status) -> usize| running().map(part).fold(0, usize::saturating_add);
    let mut total = Status {
        running: running().next().is_some(),
        build: latest.map(|node| node.build.clone()).unwrap_or_default(),
        executions_per_second: running().fold(0.0, |all, status| all + status.executions_per_second),
        workers: sum(|status| status.workers),
        max_workers: sum(|status| status.max_workers),
        findings: findings.len() as u64,
        seconds: 0.0,
        executions: 0,
        new_inputs: 0,
        collisions: 0,
        strategies: BTreeMap::new(),
        decision: String::new(),
        sync: None,
        ..best
    };
    nodes.iter().for_each(|node| combine(&mut total, &node.status, u64::saturating_add, 1.0));
    total
}
