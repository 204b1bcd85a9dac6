//! The coverage that is stored with each input of the corpus.

use kraken_policy::feature::Feature;
use serde::{Deserialize, Serialize};

use super::ids::FeatureSet;

/// Test case metadata that holds an input's edge coverage and its cost.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Coverage {
    /// The input's number in the whole campaign. An input gets one when its worker sends it to the manager.
    pub serial: Option<u32>,
    /// All of the input's features. To save memory, this is emptied once the scheduler and the manager have
    /// seen it.
    pub features: FeatureSet,
    /// The features that no earlier input had. A trimmed input must keep them.
    pub novel: FeatureSet,
    /// The number of the input's edges that no earlier input had.
    pub new_edges: u32,
    /// The cost of one execution, as the observer's [`CostMetric`](super::edges::CostMetric) measures it.
    pub cost: u64,
    /// Whether a feedback that the user added has kept the input. Such an input is never trimmed, and is kept
    /// even if it has no new feature.
    pub is_pinned: bool,
}

libafl_bolts::impl_serdeany!(Coverage);

impl Coverage {
    /// The edge of each of the input's features, in order.
    pub fn edges(&self) -> impl Iterator<Item = usize> {
        self.features.iter().filter_map(Feature::edge)
    }

    /// Whether the input was kept only for new hit counts of known edges.
    pub(crate) fn has_only_new_hit_counts(&self) -> bool {
        self.new_edges == 0 && !self.is_pinned && !self.has_deepest_stack()
    }

    /// Whether the input has brought a new edge, or a best score of one of the user's annotations.
    pub(crate) fn is_find(&self) -> bool {
        self.new_edges > 0 || self.novel.iter().any(|feature| feature.score().is_some())
    }

    /// Whether the input was kept for nothing but best scores.
    pub fn has_only_scores(&self) -> bool {
        // The features are in order, and scores come last.
        !self.is_pinned && self.novel.iter().next().is_some_and(|feature| feature.score().is_some())
    }

    /// Whether the input's stack was deeper than that of any before it.
    pub(crate) fn has_deepest_stack(&self) -> bool {
        self.novel.iter().any(|feature| feature.stack_level().is_some())
    }
}
