//! The names and the contents of a store's objects, in format 1. Nothing here speaks to a store.

pub(crate) mod envelope;
pub(crate) mod findings;
pub(crate) mod headers;
pub(crate) mod names;
pub(crate) mod regions;
pub mod runs;
#[cfg(any(test, feature = "self-fuzzing"))]
pub mod self_fuzzing;
