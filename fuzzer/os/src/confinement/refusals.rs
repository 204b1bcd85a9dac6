//! Finds out which writes a confined process is refused, by tracing its system calls.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use nix::sys::ptrace::{self, Options};
use nix::unistd::{AccessFlags, ForkResult, Pid, access, fork};

use super::Means;
use super::calls::{Change, Part};
use crate::process::contained::close_all_but;
use crate::process::exit;
use crate::shm::new_file;

/// A write that only the confinement has kept from happening.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refusal {
    /// The file that the process wanted to make, change or remove.
    pub path: PathBuf,
    /// The file or folder that it would need to have as writable.
    pub needed: PathBuf,
}

/// What a tracer has seen.
#[derive(Debug)]
pub struct RefusalLog(File);

impl RefusalLog {
    /// Makes an empty log.
    pub fn create() -> io::Result<Self> {
        new_file(0).map(Self)
    }

    /// Makes the process of `command` leave a tracer behind, as its next step before exec. It must be confined by
    /// `means` in a later step, and run below a [reaper](crate::process::ContainedProcess).
    pub fn trace(&self, command: &mut Command, means: Means) -> io::Result<()> {
        let copy = self.0.try_clone()?;
        // A read-only file system answers before Landlock does. An overlay cannot copy a folder of another user's, and
        // nothing can be moved from one private folder to another.
        let errors: &[i32] = if means.has_namespace {
            &[libc::EROFS, libc::EOVERFLOW, libc::EXDEV]
        } else {
            &[libc::EACCES, libc::EXDEV]
        };
        // SAFETY: beside system calls the closure needs only `malloc`, which the C library keeps usable across a fork.
        unsafe {
            command.pre_exec(move || match fork()? {
                ForkResult::Child => Ok(ptrace::traceme()?),
                ForkResult::Parent { child } => follow(child, errors, &copy),
            })
        };
        Ok(())
    }

    /// Returns the last refusal, which is the nearest to a failure.
    pub fn last(&self) -> Option<Refusal> {
        let mut text = vec![0; self.0.metadata().ok()?.len() as usize];
        self.0.read_exact_at(&mut text, 0).ok()?;
        let mut paths =
            text.rsplit(|&byte| byte == 0).skip(1).map(|path| PathBuf::from(OsStr::from_bytes(path)));
        Some(Refusal { needed: paths.next()?, path: paths.next()? })
    }
}

/// Describes a `change` by `process` that has failed, if this process, which is not confined, could have made it.
fn refusal(process: Pid, change: Change) -> Option<Refusal> {
    let (start, rest) = change.path_in(process).ok()?;
    let path = fs::read_link(start).ok()?.join(rest);
    let mut places = path.ancestors().skip((change.part == Part::Entry).into());
    let (existing, needed) = places.find_map(|place| Some((place, fs::canonicalize(place).ok()?)))?;
    access(&needed, AccessFlags::W_OK).ok()?;
    Some(Refusal { path: needed.join(path.strip_prefix(existing).ok()?).components().collect(), needed })
}

/// Traces `root` and all that it starts until it ends, and adds each write that fails with one of `errors` to `log`.
fn follow(root: Pid, errors: &[i32], mut log: &File) -> ! {
    const SYSTEM_CALL: i32 = libc::SIGTRAP | 0x80;
    close_all_but(log.as_raw_fd());
    let options = Options::PTRACE_O_TRACESYSGOOD
        | Options::PTRACE_O_TRACEFORK
        | Options::PTRACE_O_TRACEVFORK
        | Options::PTRACE_O_TRACECLONE
        | Options::PTRACE_O_TRACEEXEC
        | Options::PTRACE_O_EXITKILL;
    let mut has_options = false;
    let mut pending = HashMap::new();
    let mut latest = None;
    loop {
        let mut status = 0;
        // SAFETY: the pointer is valid. nix's `waitpid` cannot tell of real-time signals.
        let process = Pid::from_raw(unsafe { libc::waitpid(-1, &raw mut status, libc::__WALL) });
        if process.as_raw() < 0 || process == root && !libc::WIFSTOPPED(status) {
            exit(0);
        }
        let is_first = !std::mem::replace(&mut has_options, true);
        let signal = match libc::WSTOPSIG(status) {
            _ if !libc::WIFSTOPPED(status) => continue,
            _ if is_first => ptrace::setoptions(process, options).map_or_else(|_| exit(0), |()| 0),
            SYSTEM_CALL => {
                // SAFETY: `op` says which part of the union the kernel has filled in.
                let parts = |call: libc::ptrace_syscall_info| unsafe { (call.op, call.u.entry, call.u.exit) };
                match ptrace::syscall_info(process).map(parts) {
                    Ok((libc::PTRACE_SYSCALL_INFO_ENTRY, entry, _)) => {
                        pending.insert(process, Change::of(entry.nr as i64, entry.args));
                    }
                    Ok((libc::PTRACE_SYSCALL_INFO_EXIT, _, exit))
                        if errors.contains(&(exit.sval.wrapping_neg() as i32)) =>
                    {
                        let found =
                            pending.remove(&process).flatten().and_then(|change| refusal(process, change));
                        if let Some(Refusal { path, needed }) = found.as_ref().filter(|_| found != latest) {
                            let [path, needed] = [path, needed].map(|path| path.as_os_str().as_bytes());
                            _ = log.write_all(&[path, b"\0", needed, b"\0"].concat());
                            latest = found;
                        }
                    }
                    _ => {}
                }
                0
            }
            // An event of the trace, and the stop with which a new process begins, are not the target's signals.
            signal if status >> 16 != 0 || signal == libc::SIGSTOP => 0,
            signal => signal,
        };
        // SAFETY: the request reads no memory. nix's `syscall` cannot pass real-time signals on.
        unsafe { libc::ptrace(libc::PTRACE_SYSCALL, process.as_raw(), 0usize, signal as usize) };
    }
}
