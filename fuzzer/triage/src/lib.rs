//! Turns failures into findings: it deduplicates, replays and minimises them.
//!
//! The `tracker` gets each failure from the workers, asks [`dedup`] which bug it belongs to, and saves a new one.
//! It then queues `jobs`, which the `threads` do by running the target in a [`reproducer`]. What those runs mean
//! is decided in `replays` and `interference`. Long afterwards, [`recheck`] says whether a fix has removed a finding.

#![forbid(unsafe_code)]

mod base;
pub mod dedup;
pub mod events;
pub mod exclusion;
mod interference;
mod job_runner;
pub mod jobs;
pub mod recheck;
mod replays;
pub mod reproducer;
pub mod review;
pub mod threads;
pub mod tracker;
pub mod typed_value;
