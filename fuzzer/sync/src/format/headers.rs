//! The headers of a batch of inputs, of a heartbeat and of a merge.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use kraken_policy::sync_reads::Batch;
use serde::{Deserialize, Serialize};

use super::names::NodeId;
use super::runs::Run;

/// The header of a batch of inputs. Each blob is one input.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct InputsHeader {
    /// The builds that must all find an input needless before a merge drops it.
    pub builds: BTreeSet<String>,
    /// The builds whose merges have found the inputs of this batch needless.
    #[serde(default)]
    pub needless_for: BTreeSet<String>,
}

/// The header of a heartbeat, the only object that is rewritten. Its blob is the bitmap of the node's regions.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Heartbeat {
    /// The number of batches of inputs that the node has written.
    pub batches: u32,
    /// The batches of other nodes that have lately brought this node a new input.
    pub helped: Vec<Batch<NodeId>>,
    /// The node's state and counts.
    pub run: Run,
}

/// The header of the object that a merge writes once all its batches are in the store.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct MergeHeader {
    /// The number of batches of inputs that the merge has written.
    pub batches: u32,
    /// For each author, the numbers of the batches of inputs that the merge replaces.
    pub covers: BTreeMap<NodeId, Vec<Range<u32>>>,
}
