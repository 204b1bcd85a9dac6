//! Runs and watches processes that may do anything, so that nothing of them is left behind.

pub(crate) mod family;
mod keeper;
mod output;
mod samples;
pub(crate) mod usage;

pub use keeper::Kept;
pub use output::Output;
pub use samples::sample_stacks;
pub use usage::OomKills;

/// Ends this process without the target's exit handlers, which could crash, hang or report leaks.
pub(crate) fn exit(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}
