//! Keeps track of every process that a target starts, even one that leaves its parent or its process group.

use std::collections::HashSet;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use nix::sys::prctl::{set_child_subreaper, set_pdeathsig};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigSet, SigmaskHow, Signal, kill};
use nix::sys::time::TimeSpec;
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid, waitpid};
use nix::unistd::{ForkResult, Pid, fork, getpgid, getpgrp, getpid, getppid};

use super::current::{exit, reset_sigchld};
use super::procfs;

/// This process as the root of a tree of processes. No signal but SIGKILL ends it, and it adopts every orphan in the
/// tree.
#[derive(Debug)]
pub struct ProcessTree {
    parent: Pid,
    /// The signals that were blocked before, which a forked child gets back.
    mask: SigSet,
    /// The children that it had already, such as a server that a static constructor started.
    preexisting: Vec<Pid>,
}

impl ProcessTree {
    /// Makes this process the root of a tree. From now on it must poll [`Self::is_orphaned`].
    ///
    /// The process must have been started so that the end of its parent kills it, or it could miss that end.
    pub fn become_root() -> io::Result<Self> {
        let parent = getppid();
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        reset_sigchld()?;
        set_child_subreaper(true)?;
        // SIGCONT wakes the process even if it has been stopped.
        set_pdeathsig(Signal::SIGCONT)?;
        Ok(Self { parent, mask, preexisting: procfs::children(getpid()) })
    }

    /// Returns whether the process that started this one has ended.
    pub fn is_orphaned(&self) -> bool {
        getppid() != self.parent
    }

    /// Forks, and returns `None` in the child. When memory runs out, the kernel kills that child first.
    ///
    /// # Safety
    /// No other thread may hold a lock that the child needs.
    pub unsafe fn fork(&self) -> io::Result<Option<Pid>> {
        let root = getpid();
        // SAFETY: by this function's contract.
        if let ForkResult::Parent { child } = unsafe { fork() }? {
            return Ok(Some(child));
        }
        if prepare_child(root, &self.mask).is_err() {
            exit(1);
        }
        Ok(None)
    }

    /// Starts `command` as a child that is like one from [`Self::fork`]. This process may have other threads.
    pub fn spawn(&self, mut command: Command) -> io::Result<Pid> {
        let root = getpid();
        let mask = self.mask;
        // SAFETY: the closure makes only system calls.
        unsafe { command.pre_exec(move || prepare_child(root, &mask)) };
        Ok(Pid::from_raw(command.spawn()?.id() as i32))
    }

    /// Returns the status of `child`, if it ends within `timeout`. It also reaps the orphans that have ended.
    pub fn await_exit(&self, child: Pid, timeout: Duration) -> Option<ExitStatus> {
        let signals = Signal::SIGCHLD | Signal::SIGCONT;
        let timeout = TimeSpec::from(timeout);
        // SAFETY: the pointers are valid throughout the call. nix has no `sigtimedwait`.
        unsafe { libc::sigtimedwait(signals.as_ref(), std::ptr::null_mut(), timeout.as_ref()) };
        loop {
            let mut status = 0;
            // SAFETY: the pointer is valid. nix's `waitpid` loses the status of a child that a real-time signal
            // has killed.
            match unsafe { libc::waitpid(-1, &raw mut status, libc::WNOHANG) } {
                ..=0 => return None,
                ended if ended == child.as_raw() => return Some(ExitStatus::from_raw(status)),
                _ => {}
            }
        }
    }

    /// Kills and reaps the descendants of this process, except for the children that it had before it became the root.
    pub fn kill_new_descendants(&self) {
        kill_children(|child| self.preexisting.contains(&child));
    }

    /// Kills and reaps all descendants of this process.
    pub fn kill_all_descendants(&mut self) {
        self.preexisting.clear();
        self.kill_new_descendants();
    }
}

fn prepare_child(root: Pid, mask: &SigSet) -> io::Result<()> {
    bind_to(root)?;
    mask.thread_set_mask()?;
    _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    Ok(())
}

/// Kills and reaps each child that is not spared. This process then adopts their children, and kills those too.
fn kill_children(is_spared: impl Fn(Pid) -> bool) {
    let kill_and_reap = |&child: &Pid| {
        !is_spared(child)
            && kill(child, Signal::SIGKILL).is_ok()
            && waitpid(child, None) != Err(nix::Error::ECHILD)
    };
    while procfs::children(getpid()).into_iter().filter(kill_and_reap).count() > 0 {}
}

/// Adopts and kills the processes that are left when the root of a [`ProcessTree`] below this process is killed.
#[derive(Debug)]
pub struct OrphanReaper {
    /// The children that this process had already, which are spared.
    preexisting: Vec<Pid>,
}

impl OrphanReaper {
    /// Makes this process adopt every orphan below it.
    pub fn adopt() -> io::Result<Self> {
        set_child_subreaper(true)?;
        Ok(Self { preexisting: procfs::children(getpid()) })
    }

    /// Kills the children that are in other process groups, except for the preexisting ones and the living `roots`.
    pub fn kill_orphans(&self, roots: impl Iterator<Item = Pid>) {
        let known: HashSet<Pid> = roots.chain(self.preexisting.iter().copied()).collect();
        kill_children(|child| known.contains(&child) || getpgid(Some(child)) == Ok(getpgrp()));
    }
}

impl Drop for OrphanReaper {
    fn drop(&mut self) {
        self.kill_orphans(std::iter::empty());
    }
}

/// Has this new process killed when `parent` ends, and turns its core dumps off.
pub(super) fn bind_to(parent: Pid) -> io::Result<()> {
    // A limit of 1, unlike 0, also turns off core dumps that are piped to a program. If the limit is
    // 0 already, it cannot be raised.
    setrlimit(Resource::RLIMIT_CORE, 1, 1).or_else(|_| setrlimit(Resource::RLIMIT_CORE, 0, 0))?;
    set_pdeathsig(Signal::SIGKILL)?;
    if getppid() == parent { Ok(()) } else { Err(io::ErrorKind::BrokenPipe.into()) }
}

/// The state of a child process.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ChildState {
    /// It is running or sleeping.
    Running,
    /// A signal has stopped it.
    Stopped,
    /// It has exited, or has been killed.
    Ended,
}

/// Returns the state of `child` without reaping it, so that its id and its group's cannot go to another process.
pub fn state_of(child: Pid) -> ChildState {
    let flags = WaitPidFlag::WEXITED | WaitPidFlag::WSTOPPED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    match waitid(Id::Pid(child), flags) {
        Ok(WaitStatus::StillAlive) => ChildState::Running,
        Ok(WaitStatus::Stopped(..)) => ChildState::Stopped,
        _ => ChildState::Ended,
    }
}
