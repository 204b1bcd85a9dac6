//! Every finding is real, one bug is one finding, and nothing is passed or called gone without cause.

mod conditions;
mod false_findings;
mod formats;
mod grouping;
mod leaks;
mod threads;
mod warnings;

use crate::support::Sandbox;

pub const PLAIN: &str = "-fsanitize=fuzzer";
pub const ASAN: &str = "-fsanitize=fuzzer,address";
pub const UBSAN: &str = "-fsanitize=fuzzer,undefined";

/// Makes a sandbox with a target from [`Sandbox::build`], and with `seeds`.
#[track_caller]
pub fn sandbox(name: &str, flags: &str, source: &str, seeds: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.build(name, flags, source);
    sandbox.seed(seeds);
    sandbox
}
