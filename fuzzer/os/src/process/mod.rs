//! Starts, inspects and ends processes that may do anything, so that nothing of them is left behind.

#[allow(unsafe_code)]
pub mod command;
#[allow(unsafe_code)]
pub(crate) mod contained;
#[allow(unsafe_code)]
pub(crate) mod current;
mod oom_kills;
mod output;
pub mod procfs;
mod stack_samples;
#[allow(unsafe_code)]
pub mod tree;

pub use contained::ContainedProcess;
pub use current::{die_by, exit};
pub use oom_kills::OomKills;
pub use output::CapturedOutput;
pub use stack_samples::sample_stacks;
