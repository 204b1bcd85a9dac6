//! A fleet's nodes as a table, for a terminal and for the report.

use kraken_sync::format::runs::NodeStatus;
use kraken_workdir::metrics::{CORPUS, EDGES, EXECUTIONS, SECONDS, SPEED, WORKERS};

/// The names of the columns.
pub(crate) const HEAD: [&str; 10] =
    ["NODE", "STATE", "BUILD", "TIME", "EXECUTIONS", "SPEED", "WORKERS", "EDGES", "CORPUS", "HOST"];
/// Every running node is shown, and others up to this many rows.
const MAX_ROWS: usize = 20;

/// The table of a fleet's nodes.
pub(crate) struct NodeTable {
    /// The cells of each node that is shown, in the order of [`HEAD`].
    pub rows: Vec<[String; HEAD.len()]>,
    /// The number of nodes that are left out.
    pub unlisted: usize,
}

/// Makes the table. The running nodes must come first in `nodes`.
pub(crate) fn table(nodes: &[NodeStatus]) -> NodeTable {
    let row = |NodeStatus { id, state, build, host, status, .. }: &NodeStatus| {
        let [time, executions, speed, workers, edges, corpus] =
            [SECONDS, EXECUTIONS, SPEED, WORKERS, EDGES, CORPUS].map(|metric| metric.show(status));
        [id, *state, build, &time, &executions, &speed, &workers, &edges, &corpus, host].map(str::to_owned)
    };
    let shown = nodes.iter().enumerate().take_while(|(nth, node)| node.status.running || *nth < MAX_ROWS);
    let rows: Vec<_> = shown.map(|(_, node)| row(node)).collect();
    let unlisted = nodes.len() - rows.len();
    NodeTable { rows, unlisted }
}
