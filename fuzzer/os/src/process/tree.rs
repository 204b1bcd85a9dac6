//! Keeps hold of all that a target starts, even what leaves its parent or its process group.

use std::collections::HashSet;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use nix::sys::prctl::{set_child_subreaper, set_pdeathsig};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, kill, signal};
use nix::sys::time::TimeSpec;
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid, waitpid};
use nix::unistd::{ForkResult, Pid, fork, getpgid, getpgrp, getpid, getppid};

use super::{exit, procfs};

/// This process as the head of a family. No signal but SIGKILL ends it, and it adopts every orphan below it.
#[derive(Debug)]
pub struct ProcessTree {
    parent: Pid,
    /// The signals that were blocked before.
    mask: SigSet,
    /// The children that it had already, such as a server that a static constructor started.
    preexisting: Vec<Pid>,
}

impl ProcessTree {
    /// Until now the end of the parent must have meant SIGKILL, as [`bind_to`] arranges.
    pub fn found() -> io::Result<Self> {
        let (parent, mask) = (getppid(), SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?);
        // SAFETY: the default action is no handler. Were the signal ignored, no status could be collected.
        unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        set_child_subreaper(true)?;
        // This one wakes the process even if it has been stopped.
        set_pdeathsig(Signal::SIGCONT)?;
        Ok(Self { parent, mask, preexisting: procfs::children(getpid()) })
    }

    /// Whether the process that started this one has ended.
    pub fn is_orphaned(&self) -> bool {
        getppid() != self.parent
    }

    /// Forks, and gives `None` in the child. That is the first that the kernel kills for lack of memory.
    ///
    /// # Safety
    /// No other thread may hold a lock that the child needs.
    pub unsafe fn fork(&self) -> io::Result<Option<Pid>> {
        let head = getpid();
        // SAFETY: by this function's contract.
        if let ForkResult::Parent { child } = unsafe { fork() }? {
            return Ok(Some(child));
        }
        if bind_to(head).is_err() || self.mask.thread_set_mask().is_err() {
            exit(1);
        }
        _ = std::fs::write("/proc/self/oom_score_adj", "1000");
        Ok(None)
    }

    /// The status of `child`, if it has ended or does so within `timeout`. Orphans that have ended are reaped.
    pub fn await_exit(&self, child: Pid, timeout: Duration) -> Option<ExitStatus> {
        let (signals, timeout) = (Signal::SIGCHLD | Signal::SIGCONT, TimeSpec::from(timeout));
        // SAFETY: the pointers are valid throughout the call. nix has no `sigtimedwait`.
        unsafe { libc::sigtimedwait(signals.as_ref(), std::ptr::null_mut(), timeout.as_ref()) };
        loop {
            let mut status = 0;
            // SAFETY: likewise. nix's `waitpid` loses the status of a child that a real-time signal killed.
            match unsafe { libc::waitpid(-1, &raw mut status, libc::WNOHANG) } {
                ..=0 => return None,
                ended if ended == child.as_raw() => return Some(ExitStatus::from_raw(status)),
                _ => {}
            }
        }
    }

    /// Kills and reaps all that descends from this process, but for the elders.
    pub fn sweep(&self) {
        end_children(|child| self.preexisting.contains(&child));
    }

    /// Like [`Self::sweep`], and spares none.
    pub fn dissolve(&mut self) {
        self.preexisting.clear();
        self.sweep();
    }
}

/// Kills and reaps the children that are not to be `spared`. As they end, theirs become ours and go the same way.
fn end_children(spared: impl Fn(Pid) -> bool) {
    let end = |&child: &Pid| {
        !spared(child)
            && kill(child, Signal::SIGKILL).is_ok()
            && waitpid(child, None) != Err(nix::Error::ECHILD)
    };
    while procfs::children(getpid()).into_iter().filter(end).count() > 0 {}
}

/// What is left when the head of a family is killed. This process adopts that, and ends it.
#[derive(Debug)]
pub struct OrphanReaper {
    preexisting: Vec<Pid>,
}

impl OrphanReaper {
    pub fn adopt() -> io::Result<Self> {
        set_child_subreaper(true)?;
        Ok(Self { preexisting: procfs::children(getpid()) })
    }

    /// Ends the children in other process groups, but for the elders and the `heads` that still live.
    pub fn sweep(&self, heads: impl Iterator<Item = Pid>) {
        let known: HashSet<Pid> = heads.chain(self.preexisting.iter().copied()).collect();
        end_children(|child| known.contains(&child) || getpgid(Some(child)) == Ok(getpgrp()));
    }
}

impl Drop for OrphanReaper {
    fn drop(&mut self) {
        self.sweep(std::iter::empty());
    }
}

/// In a new process: has it killed when `parent` ends, and turns its core dumps off.
pub fn bind_to(parent: Pid) -> io::Result<()> {
    // A limit of 1, unlike 0, also turns off core dumps that are piped to a program. It cannot be
    // raised to that from 0.
    setrlimit(Resource::RLIMIT_CORE, 1, 1).or_else(|_| setrlimit(Resource::RLIMIT_CORE, 0, 0))?;
    set_pdeathsig(Signal::SIGKILL)?;
    if getppid() == parent { Ok(()) } else { Err(io::ErrorKind::BrokenPipe.into()) }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    Running,
    Stopped,
    Ended,
}

/// It leaves the child unreaped, so that its number, and its group's, cannot go to another process.
pub fn state_of(child: Pid) -> State {
    let flags = WaitPidFlag::WEXITED | WaitPidFlag::WSTOPPED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    match waitid(Id::Pid(child), flags) {
        Ok(WaitStatus::StillAlive) => State::Running,
        Ok(WaitStatus::Stopped(..)) => State::Stopped,
        _ => State::Ended,
    }
}
