//! Flushes the C library's buffered streams, which the target writes to.

use std::ffi::c_int;

pub(crate) fn flush_streams() {
    // SAFETY: null stands for all streams.
    unsafe { libc::fflush(std::ptr::null_mut()) };
}

/// Ends the process without the target's exit handlers.
pub(crate) fn exit_now(status: c_int) -> ! {
    flush_streams();
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}
