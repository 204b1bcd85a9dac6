//! The parts of Kraken that only the `kraken` program needs. None of this is linked into a target.
//!
//! This crate has no stable API, and may change in any release.

#![forbid(unsafe_code)]

pub mod change;
pub mod conditions;
pub mod coverage;
pub mod events;
pub mod oss_fuzz_files;
pub mod progress;
pub mod project;
pub mod run;
pub mod seeds;
mod source_paths;
pub mod target_file;
pub mod triage;
pub mod usage_error;
pub mod workdir;
