//! Lets a process sleep until another process changes a shared word.

use std::sync::atomic::AtomicU32;
use std::time::Duration;

use rustix::thread::futex::{self, Flags};

/// Sleeps while `word` holds `expected`, for at most `timeout`. A signal ends it early.
pub fn wait(word: &AtomicU32, expected: u32, timeout: Duration) {
    _ = futex::wait(word, Flags::empty(), expected, timeout.try_into().ok().as_ref());
}

/// Wakes everyone who waits on `word`.
pub fn wake(word: &AtomicU32) {
    _ = futex::wake(word, Flags::empty(), i32::MAX as u32);
}
