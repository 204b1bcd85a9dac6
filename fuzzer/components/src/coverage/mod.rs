//! Observers and feedbacks for edges and regions.
//!
//! [`EdgeObserver`] and [`EdgeFeedback`] take the place of LibAFL's hit count observer and `MaxMapFeedback`, on any
//! maps of 8-bit counters. One vectorised pass classifies, compares and clears them. [`RegionObserver`] and
//! [`RegionFeedback`] record the control-flow regions that `kraken-cc` marks, which the scheduler rewards.
//!
//! ```
//! use libafl::executors::ExitKind;
//! use libafl::observers::{MapObserver, Observer};
//! use libafl_kraken::coverage::{EdgeObserver, RawMap};
//!
//! let counters = Box::leak(Box::new([0u8; 64])).as_mut_ptr();
//! // SAFETY: the counters are never freed.
//! let mut edges = EdgeObserver::new(vec![unsafe { RawMap::new(counters, 64) }]);
//! // SAFETY: likewise. This is what an instrumented target does.
//! unsafe { *counters.add(7) = 5 };
//! edges.post_exec(&mut (), &(), &ExitKind::Ok)?;
//! assert_eq!((edges.count_bytes(), edges.get(7)), (1, 8));
//! # Ok::<(), libafl::Error>(())
//! ```

mod edges;
mod feedback;
mod ids;
mod metadata;
#[allow(unsafe_code)]
mod raw_map;
mod regions;
#[doc(hidden)]
#[allow(unsafe_code)]
pub mod scan;
mod seen;
mod stability;

pub use edges::EdgeObserver;
pub use feedback::EdgeFeedback;
pub use raw_map::RawMap;
pub use regions::{RegionFeedback, RegionObserver};
#[doc(hidden)]
pub use {edges::CostMetric, metadata::Coverage, regions::Regions};
pub(crate) use {
    feedback::observer,
    ids::{FeatureSet, IdSet},
    seen::SeenFeatures,
    stability::{CheckMode, Stability},
};
