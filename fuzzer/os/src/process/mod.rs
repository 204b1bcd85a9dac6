//! Runs and watches processes that may do anything, so that nothing of them is left behind.

mod contained;
mod output;
pub mod procfs;
mod stack_samples;
pub mod tree;

pub use contained::Kept;
pub use output::Output;
pub use procfs::OomKills;
pub use stack_samples::sample_stacks;

/// Ends this process without the target's exit handlers, which could crash, hang or report leaks.
pub fn exit(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}
