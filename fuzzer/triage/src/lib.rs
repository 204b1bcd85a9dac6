//! Turns failures into findings: it deduplicates, replays and minimises them.
//!
//! [`dedup`] reads the signature of each failure. The [`tracker`] decides which finding that belongs to, saves a new one, and
//! queues [`jobs`], which the [`threads`] do by running the target in a [`reproducer`]. Every verdict across builds comes from the
//! one [`probe`]: [`base`] says whether a bug is old, [`recheck`] whether it is gone, and [`review`] saves what follows from that.
//! [`bisect`] asks it about the commits of a history.

#![forbid(unsafe_code)]

pub mod base;
pub mod bisect;
pub mod dedup;
mod doubts;
pub mod events;
pub mod exclusion;
mod interference;
mod job_runner;
pub mod jobs;
pub mod probe;
pub mod recheck;
mod replays;
pub mod reproducer;
pub mod review;
pub mod stacks;
pub mod threads;
pub mod tracker;
pub mod typed_value;
