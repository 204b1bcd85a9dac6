//! The parts of Kraken that only the `kraken` program needs. None of this is linked into a target.
//!
//! This crate has no stable API, and may change in any release.

pub mod events;
pub mod run;
pub mod triage;
pub mod workdir;
