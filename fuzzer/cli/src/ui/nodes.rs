//! A fleet's nodes as a table, for a terminal and for the report.

use kraken_manager::workdir::metrics::{CORPUS, EDGES, EXECUTIONS, SECONDS, SPEED, WORKERS};
use kraken_sync::format::runs::NodeStatus;

pub(crate) const HEAD: [&str; 10] =
    ["NODE", "STATE", "BUILD", "TIME", "EXECUTIONS", "SPEED", "WORKERS", "EDGES", "CORPUS", "HOST"];
/// Every running node is shown, and others up to this many rows.
const MAX_ROWS: usize = 20;

/// The rows, and how many nodes have none. The running ones come first in `nodes`.
pub(crate) fn rows(nodes: &[NodeStatus]) -> (Vec<[String; 10]>, usize) {
    let row = |NodeStatus { id, state, build, host, status, .. }: &NodeStatus| {
        let [time, executions, speed, workers, edges, corpus] =
            [SECONDS, EXECUTIONS, SPEED, WORKERS, EDGES, CORPUS].map(|metric| metric.show(status));
        [
            id.clone(),
            state.to_string(),
            build.clone(),
            time,
            executions,
            speed,
            workers,
            edges,
            corpus,
            host.clone(),
        ]
    };
    let shown = nodes.iter().enumerate().take_while(|(nth, node)| node.status.running || *nth < MAX_ROWS);
    let rows: Vec<_> = shown.map(|(_, node)| row(node)).collect();
    let unlisted = nodes.len() - rows.len();
    (rows, unlisted)
}
