//! What is kept of the coverage of an input in the corpus.

use kraken_policy::feature::Feature;
use serde::{Deserialize, Serialize};

use super::ids::FeatureSet;

/// Test case metadata: what an input does to the edge map.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Coverage {
    /// The input's number in the whole campaign, once it has been announced.
    pub serial: Option<u32>,
    /// All of its features. Emptied once the scheduler and the manager have seen them, to save memory.
    pub features: FeatureSet,
    /// The features that no earlier input had. Whatever replaces the input must keep them.
    pub novel: FeatureSet,
    /// How many edges no earlier input had.
    pub new_edges: u32,
    /// What one execution costs, by the observer's [`Meter`](super::edges::Meter).
    pub cost: u64,
    /// Whether a feedback other than ours wants it. It is then kept as it is, whatever its features.
    pub is_pinned: bool,
}

libafl_bolts::impl_serdeany!(Coverage);

impl Coverage {
    /// The edges of its features, in order.
    pub fn edges(&self) -> impl Iterator<Item = usize> {
        self.features.iter().filter_map(Feature::edge)
    }

    /// Whether all that it brought is new hit counts.
    pub(crate) fn is_minor(&self) -> bool {
        self.new_edges == 0 && !self.is_pinned
    }
}
