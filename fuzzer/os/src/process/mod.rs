//! Runs and watches processes that may do anything, so that nothing of them is left behind.

mod contained;
mod output;
pub mod procfs;
mod stack_samples;
pub mod tree;

pub use contained::ContainedProcess;
pub use output::CapturedOutput;
pub use procfs::OomKills;
pub use stack_samples::sample_stacks;

/// Ends this process without the target's exit handlers, which could crash, hang or report leaks.
pub fn exit(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}

/// Ends this process by `signal`, even if it has a handler for that or has blocked it.
pub fn die_by(signal: i32) {
    // SAFETY: zeros are a valid set, and the default action runs no code of ours.
    unsafe {
        let mut only = std::mem::zeroed();
        libc::signal(signal, libc::SIG_DFL);
        libc::sigaddset(&raw mut only, signal);
        libc::sigprocmask(libc::SIG_UNBLOCK, &raw const only, std::ptr::null_mut());
        libc::raise(signal);
    }
}
