//! Turns failures into findings: it deduplicates, replays and minimises them.

pub mod dedup;
pub mod recheck;
pub(crate) mod replays;
pub mod reproducer;
pub(crate) mod tracker;
