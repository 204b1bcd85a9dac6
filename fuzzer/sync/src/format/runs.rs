//! The state and the counts of each run of a node, and their sum over a fleet.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use kraken_workdir::{Contribution, Status};
use serde::{Deserialize, Serialize};

use super::envelope::unpack;
use super::names::{MAX_BATCH_LEN, NodeId};

/// A heartbeat that announces a longer pause is taken to announce this one.
const MAX_PAUSE_SECONDS: f64 = 86_400.0;

/// One run of `kraken fuzz --sync`, as of one heartbeat.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Run {
    /// The run's id.
    pub node: NodeId,
    /// The number of this heartbeat.
    pub beat: u64,
    /// Whether this is the last heartbeat.
    pub has_ended: bool,
    /// The longest time until the next heartbeat.
    pub pause_seconds: f64,
    /// When the store got the heartbeat, in Unix seconds by the store's clock. Readers fill it in.
    #[serde(default)]
    pub stored: i64,
    /// The name of the machine.
    pub host: String,
    /// The id of the target's build.
    pub build: String,
    /// The campaign's status. Its counts leave out the earlier runs in the work folder.
    pub status: Status,
    /// This run's hits of each finding that the store has from the work folder.
    pub hits: BTreeMap<String, u64>,
}

impl Run {
    /// Returns the seconds without a heartbeat after which the node counts as dead.
    pub(crate) fn timeout_seconds(&self) -> f64 {
        3.0 * self.pause_seconds.clamp(0.0, MAX_PAUSE_SECONDS) + 10.0
    }

    /// Returns whether the node is alive, if this heartbeat is its latest and is `age` seconds old.
    pub(crate) fn is_running(&self, age: f64) -> bool {
        !self.has_ended && age <= self.timeout_seconds()
    }
}

/// Reads a batch of runs. Its header has no keys, and each blob is one run as JSON.
pub(crate) fn unpack_runs(packed: &[u8]) -> Result<Vec<Run>> {
    let blobs = unpack::<serde::de::IgnoredAny>(packed, MAX_BATCH_LEN)?.blobs;
    blobs.iter().map(|blob| serde_json::from_slice(blob).ok().context("it holds no runs")).collect()
}

/// A run, as `kraken status` shows it.
#[derive(Debug, Serialize)]
pub struct NodeStatus {
    /// The run's id in the store.
    pub id: String,
    /// The name of its machine.
    pub host: String,
    /// The id of its target's build.
    pub build: String,
    /// `running`, `ended` or `silent`.
    pub state: &'static str,
    /// The age of its latest heartbeat.
    pub seconds_since_heartbeat: f64,
    /// Its own counts.
    pub status: Status,
}

impl NodeStatus {
    /// Describes `run`, whose latest heartbeat is `age` seconds old.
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

/// Adds the cumulative counts of `part` to `total`, or subtracts them. `count` does so for integers, and `sign` is
/// 1 or -1 for seconds.
fn combine(total: &mut Status, part: &Status, count: fn(u64, u64) -> u64, sign: f64) {
    total.seconds += sign * part.seconds;
    total.worker_seconds += sign * part.worker_seconds;
    total.executions = count(total.executions, part.executions);
    total.new_inputs = count(total.new_inputs, part.new_inputs);
    total.collisions = count(total.collisions, part.collisions);
    let combine_work = |total: &mut Contribution, part: &Contribution| {
        *total = Contribution {
            executions: count(total.executions, part.executions),
            seconds: total.seconds + sign * part.seconds,
            new_inputs: count(total.new_inputs, part.new_inputs),
            edges: count(total.edges, part.edges),
        };
    };
    for (name, part) in &part.strategies {
        combine_work(total.strategies.entry(name.clone()).or_default(), part);
    }
    for (name, part) in &part.roles {
        let total = total.roles.entry(name.clone()).or_default();
        combine_work(&mut total.work, &part.work);
        total.findings = count(total.findings, part.findings);
    }
    let reported = total.new_inputs as f64 + total.collisions as f64;
    total.contribution_ratio = if reported > 0.0 { total.new_inputs as f64 / reported } else { 1.0 };
}

/// Returns the status for a heartbeat: `now`, less the totals of the work folder's `earlier` runs. The target's
/// arguments are left out, because they can hold secrets.
pub(crate) fn since(earlier: &Status, now: Status) -> Status {
    let mut own = Status { worker_details: Vec::new(), arguments: Vec::new(), ..now };
    combine(&mut own, earlier, u64::saturating_sub, -1.0);
    own
}

/// Returns the status of the whole fleet. Nodes do not share coverage maps, so the coverage is that of the best node
/// of the build that wrote the latest heartbeat.
pub(crate) fn total(nodes: &[NodeStatus], findings: BTreeSet<&String>) -> Status {
    let running = || nodes.iter().map(|node| &node.status).filter(|status| status.running);
    let latest = nodes
        .iter()
        .filter(|node| node.status.executions > 0)
        .min_by(|a, b| a.seconds_since_heartbeat.total_cmp(&b.seconds_since_heartbeat));
    let same_build = nodes.iter().filter(|node| latest.is_some_and(|latest| latest.build == node.build));
    let best = same_build
        .max_by_key(|node| node.status.features)
        .map(|node| node.status.clone())
        .unwrap_or_default();
    let sum = |part: fn(&Status) -> usize| running().map(part).fold(0, usize::saturating_add);
    let mut total = Status {
        running: running().next().is_some(),
        build: latest.map(|node| node.build.clone()).unwrap_or_default(),
        executions_per_second: running().fold(0.0, |all, status| all + status.executions_per_second),
        workers: sum(|status| status.workers),
        max_workers: sum(|status| status.max_workers),
        findings: findings.len() as u64,
        seconds: 0.0,
        worker_seconds: 0.0,
        executions: 0,
        new_inputs: 0,
        collisions: 0,
        strategies: BTreeMap::new(),
        roles: BTreeMap::new(),
        decision: String::new(),
        sync: None,
        ..best
    };
    nodes.iter().for_each(|node| combine(&mut total, &node.status, u64::saturating_add, 1.0));
    total
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_is_silent_after_three_pauses_and_ten_seconds() {
        for (pause_seconds, has_ended, age, state) in [
            (60.0, false, 190.0, "running"),
            (60.0, false, 191.0, "silent"),
            (60.0, true, 0.0, "ended"),
            (60.0, true, 191.0, "ended"),
            (-5.0, false, 10.0, "running"),
            (1e300, false, 4.0 * MAX_PAUSE_SECONDS, "silent"),
        ] {
            let run = Run { pause_seconds, has_ended, ..Run::default() };
            assert_eq!(NodeStatus::of(&run, age).state, state, "{pause_seconds} {age}");
        }
    }

    #[test]
    fn a_heartbeat_has_neither_earlier_counts_nor_arguments() {
        let earlier = Status { executions: 30, ..Status::default() };
        let now = Status { executions: 100, arguments: vec!["--password".into()], ..Status::default() };
        let own = since(&earlier, now);
        assert_eq!(own.executions, 70);
        assert!(own.arguments.is_empty());
    }

    #[test]
    fn a_fleet_sums_its_counts_and_has_the_best_coverage_of_the_latest_build() {
        let node = |build: &str, features, age| {
            let status = Status { executions: 10, workers: 2, features, ..Status::default() };
            NodeStatus::of(&Run { build: build.into(), status, ..Run::default() }, age)
        };
        let fleet = total(&[node("old", 90, 500.0), node("new", 5, 1.0), node("new", 7, 2.0)], [].into());
        assert_eq!(fleet.executions, 30);
        assert_eq!(fleet.workers, 4);
        assert_eq!(fleet.features, 7);
    }
}
