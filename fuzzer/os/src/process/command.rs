//! Adds steps that a command's process takes between fork and exec.
//!
//! Each step makes only system calls, since the parent may have other threads that hold locks.

use std::fs::File;
use std::os::fd::RawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::errno::Errno;
use nix::sys::prctl::{set_child_subreaper, set_pdeathsig};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::stat::fstat;
use nix::unistd::getpid;

use super::tree::bind_to;

/// Lets the program inherit `descriptors` under the same numbers. They must stay open until it is spawned.
pub fn inherit_descriptors<const N: usize>(command: &mut Command, descriptors: [RawFd; N]) {
    // SAFETY: the closure makes only system calls, which at worst fail for a descriptor that is closed.
    unsafe {
        command.pre_exec(move || {
            for descriptor in descriptors {
                Errno::result(libc::fcntl(descriptor, libc::F_SETFD, 0))?;
            }
            Ok(())
        })
    };
}

/// Keeps `file` open for as long as the command lasts.
pub fn keep_open(command: &mut Command, file: File) {
    // SAFETY: the closure makes only a system call.
    unsafe { command.pre_exec(move || Ok(fstat(&file).map(drop)?)) };
}

/// Starts the program with no signal blocked, and has it killed when its parent ends.
pub fn unblock_signals_and_die_with_parent(command: &mut Command) {
    // SAFETY: the closure makes only system calls.
    unsafe {
        command.pre_exec(|| {
            SigSet::empty().thread_set_mask()?;
            Ok(set_pdeathsig(Signal::SIGKILL)?)
        })
    };
}

/// Starts the program without a terminal, so that it cannot stop to ask for a password there.
pub fn leave_terminal(command: &mut Command) {
    // SAFETY: the closure makes only system calls, which at worst fail.
    unsafe {
        command.pre_exec(|| {
            let terminal =
                libc::open(c"/dev/tty".as_ptr(), libc::O_RDONLY | libc::O_NONBLOCK | libc::O_CLOEXEC);
            if terminal >= 0 {
                libc::ioctl(terminal, libc::TIOCNOTTY);
                libc::close(terminal);
            }
            Ok(())
        })
    };
}

/// Prepares the program to become the root of a [`ProcessTree`](super::tree::ProcessTree).
///
/// It adopts orphans from its start, since a target's constructors may start daemons before its `main` runs. It is
/// killed when this process ends, and it dumps no core.
pub fn prepare_tree_root(command: &mut Command) {
    let parent = getpid();
    // SAFETY: the closure makes only system calls.
    unsafe {
        command.pre_exec(move || {
            set_child_subreaper(true)?;
            bind_to(parent)
        })
    };
}
