//! Observers and feedbacks for edges and regions.
//!
//! A *feature* is an edge together with one of eight ranges of hit counts. Its number is
//! `8 × edge + range`.

mod edges;
mod feedback;
mod ids;
mod regions;
mod scan;
mod seen;
mod stability;

pub use edges::{EdgeObserver, Meter};
pub use feedback::EdgeFeedback;
pub use ids::IdSet;
pub use regions::{RegionFeedback, RegionObserver, Regions};
pub use scan::classify;
pub use seen::SeenFeatures;
use serde::{Deserialize, Serialize};
pub(crate) use stability::Scrutiny;
pub use stability::Stability;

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
    /// What one execution costs, by the observer's [`Meter`].
    pub cost: u64,
}

libafl_bolts::impl_serdeany!(Coverage);

/// A byte array that instrumented code writes, such as one module's counters.
#[derive(Debug, Clone, Copy)]
pub struct RawMap {
    start: *mut u8,
    len: usize,
}

impl RawMap {
    /// # Safety
    /// `start` must point to `len` writable bytes that outlive every observer given this map.
    pub unsafe fn new(start: *mut u8, len: usize) -> Self {
        Self { start, len }
    }

    /// The number of bytes in all of `maps`.
    pub fn total_len(maps: &[Self]) -> usize {
        maps.iter().map(|map| map.len).sum()
    }

    #[inline]
    fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: by the contract of `new`. The target is not running while an observer is.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }

    fn bytes(&self) -> &[u8] {
        // SAFETY: as for `bytes_mut`.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }
}
