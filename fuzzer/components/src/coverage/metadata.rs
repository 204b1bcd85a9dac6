//! What is kept of an input's edges.
//!
//! A *feature* is an edge together with one of eight ranges of hit counts. Its number is `8 × edge + range`.

use serde::{Deserialize, Serialize};

use super::ids::IdSet;

/// The edge that a feature belongs to.
pub fn edge_of(feature: u32) -> usize {
    feature as usize / 8
}

/// Test case metadata: what an input does to the edge map.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Coverage {
    /// The input's number in the whole campaign, once it has been announced.
    pub serial: Option<u32>,
    /// All of its features. Emptied once the scheduler and the manager have seen them, to save memory.
    pub features: IdSet,
    /// The features that no earlier input had. Whatever replaces the input must keep them.
    pub novel: IdSet,
    /// How many edges no earlier input had.
    pub new_edges: u32,
    /// What one execution costs, by the observer's [`Meter`](super::edges::Meter).
    pub cost: u64,
    /// Whether a feedback other than ours wants it. It is then kept as it is, whatever its features.
    pub is_pinned: bool,
}

libafl_bolts::impl_serdeany!(Coverage);

impl Coverage {
    /// Whether all that it brought is new hit counts.
    pub(crate) fn is_minor(&self) -> bool {
        self.new_edges == 0 && !self.is_pinned
    }
}
