//! Runs a target through the fork server in its shim.

pub mod client;
mod coverage_runner;
pub mod fallback;
pub mod measurement;
mod program;
#[allow(unsafe_code)]
pub mod shm;

pub use coverage_runner::{Counters, CoverageRunner};
pub use program::Program;

/// The name that `shim/modules.c` gives for the module of counters that are in none.
pub const NO_MODULE: &str = "unknown";
/// When this is set to `Checks` in JSON, a harness runs each input for a fork server too.
pub const HARNESS_VARIABLE: &str = "KRAKEN_SERVED";
