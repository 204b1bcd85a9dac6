//! Turns failures into findings: it deduplicates, replays and minimises them.
//!
//! The `tracker` gets each failure from the workers, asks [`dedup`] which bug it belongs to, and saves a new one.
//! It then queues `jobs`, which the `threads` do by running the target in a [`reproducer`]. What those runs mean
//! is decided in `replays` and `interference`. Long afterwards, [`recheck`] says whether a fix has removed a finding.

mod base;
pub mod dedup;
pub(crate) mod exclusion;
mod interference;
mod job_runner;
pub(crate) mod jobs;
pub mod recheck;
mod replays;
pub mod reproducer;
pub(crate) mod review;
pub mod same_bug;
pub(crate) mod threads;
pub(crate) mod tracker;
pub mod typed_value;
