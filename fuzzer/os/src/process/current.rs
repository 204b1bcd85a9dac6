//! Ends the current process, and sets what it does with signals.

use std::io;

use nix::sys::signal::{SigHandler, Signal, signal};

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

/// Gives SIGCHLD its default action. While that signal is ignored, no child's exit status can be collected.
pub(crate) fn reset_sigchld() -> io::Result<()> {
    // SAFETY: the default action runs no code of ours.
    unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
    Ok(())
}

/// Ignores SIGHUP. Returns whether it was ignored already, as it is under `nohup`.
pub(crate) fn ignore_sighup() -> io::Result<bool> {
    // SAFETY: ignoring a signal runs no code.
    let previous = unsafe { signal(Signal::SIGHUP, SigHandler::SigIgn) }?;
    Ok(matches!(previous, SigHandler::SigIgn))
}
