//! Keeps a process and its children from changing any file outside a private [`Scratch`] area.
//!
//! Two of the kernel's means are used, as far as the machine has them. In a mount namespace every file system is made
//! read-only, and the working folder and the temporary folders get overlays whose changes stay in memory. Landlock
//! refuses every other write, to devices too. Without a namespace, the process works in a mirror of its working folder,
//! and a seccomp filter guards what Landlock does not.

#[allow(unsafe_code)]
mod attributes;
mod calls;
mod folders;
mod leftovers;
mod mirror;
#[allow(unsafe_code)]
mod mounts;
mod network;
#[allow(unsafe_code)]
pub mod refusals;
mod rights;
mod scratch;
#[allow(unsafe_code)]
mod seccomp;

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Once};

pub use folders::remove_unused_scratch_folders;
pub use leftovers::Leftovers;
pub use mounts::link_at_root;
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, fork};
pub use rights::Landlock;
use rustix::io::{FdFlags, dup2, fcntl_setfd};
use rustix::thread::set_no_new_privs;
pub use scratch::{MAX_BYTES, MAX_FILES, Scratch, Snapshot};
use serde::{Deserialize, Serialize};

/// The kernel's means of confinement that are to be used. The default is none.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Means {
    /// Whether the process gets a mount namespace.
    pub has_namespace: bool,
    /// What Landlock refuses it.
    pub landlock: Landlock,
    /// Whether a seccomp filter guards the attributes of files. Only Landlock without a namespace needs that.
    pub has_filter: bool,
}

impl Means {
    /// Returns all that this machine has, and that this user may use.
    pub fn available() -> Self {
        static MEANS: LazyLock<Means> = LazyLock::new(|| {
            // Some systems let a user make a namespace, and then refuse every mount in it.
            let has_namespace = works_in_child(|| mounts::enter(&Confinement::default()).is_ok());
            let landlock = Landlock::available();
            let can_filter = || set_no_new_privs(true).is_ok() && attributes::hold_calls().is_ok();
            let has_filter = !has_namespace && landlock != Landlock::Missing && works_in_child(can_filter);
            Means { has_namespace, landlock, has_filter }
        });
        *MEANS
    }

    /// Returns whether there are any.
    pub fn confines(self) -> bool {
        self != Self::default()
    }

    /// Says in one line what these means do not protect, if there is anything.
    pub fn gap(self) -> Option<String> {
        match (self.has_namespace, self.landlock) {
            (true, Landlock::Missing) => {
                Some("this kernel has no Landlock, so devices and named pipes are not protected from the target".into())
            }
            (true, _) => None,
            (false, Landlock::Missing) => Some(
                "this machine has neither Landlock nor a mount namespace, so no file is protected from the target".into(),
            ),
            (false, landlock) => {
                let unprotected = match (self.has_filter, landlock) {
                    (true, Landlock::Whole) => "the free space in $TMPDIR is",
                    (true, _) => "the lengths of files are",
                    (false, Landlock::Whole) => "the permissions, owners and times of files are",
                    (false, _) => "the lengths, permissions, owners and times of files are",
                };
                Some(format!(
                    "this machine refuses a mount namespace, so {unprotected} not protected from the target. \
                     It can make files only in $TMPDIR and at the top of its working folder, and not in /tmp"
                ))
            }
        }
    }
}

/// Makes an `attempt` that cannot be undone in a child, and returns whether it has worked.
#[allow(unsafe_code)]
fn works_in_child(attempt: impl FnOnce() -> bool) -> bool {
    let Ok((mut reader, mut writer)) = io::pipe() else { return false };
    // SAFETY: beside system calls the child needs only `malloc`, which the C library keeps usable across a fork.
    match unsafe { fork() } {
        Ok(ForkResult::Child) => {
            _ = writer.write_all(&[attempt().into()]);
            crate::process::exit(0)
        }
        Ok(ForkResult::Parent { child }) => {
            drop(writer);
            let mut answer = [0];
            _ = reader.read_exact(&mut answer);
            _ = waitpid(child, None);
            answer == [1]
        }
        Err(_) => false,
    }
}

/// Keeps children from inheriting the real files that this process has been given open for writing, as by `7>>log`.
#[allow(unsafe_code)]
fn withhold_open_files() {
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let is_real = |entry: &fs::DirEntry| {
        // The link's own permissions show how the file has been opened.
        entry.metadata().is_ok_and(|link| !link.permissions().readonly())
            && fs::metadata(entry.path()).is_ok_and(|file| file.is_file() && file.nlink() > 0)
    };
    let numbers = entries.filter(is_real).filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    for descriptor in numbers.filter(|&number: &i32| number > 2) {
        // SAFETY: the flag has no effect in this process.
        unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
}

/// How one process is confined.
#[derive(Debug, Clone, Default)]
pub struct Confinement {
    /// See [`Means`].
    pub means: Means,
    /// The real files and folders that it may change. The paths are canonical.
    pub writable: Vec<PathBuf>,
    /// Its program, which it runs from the real file. The kernel then keeps others from writing into that.
    pub program: Option<PathBuf>,
    /// Further folders that are private to it, if it has a namespace.
    pub private: Vec<PathBuf>,
    /// Whether it can neither open a socket nor, from Linux 6.12 on, signal any process but its own.
    pub is_isolated: bool,
    /// Its `$TMPDIR`, if it has one.
    pub temporary_folder: Option<PathBuf>,
    /// A file that only this process sees, in the place of any real one, and its first content. See
    /// [`Self::can_have_private_file`].
    pub private_file: Option<(PathBuf, Vec<u8>)>,
}

impl Confinement {
    fn is_writable(&self, path: &Path) -> bool {
        self.writable.iter().any(|writable| path.starts_with(writable))
    }

    /// Returns whether the process can have a file of its own at `path`.
    pub fn can_have_private_file(&self, path: &Path) -> bool {
        let folder = path.parent().and_then(|folder| fs::canonicalize(folder).ok());
        self.means.has_namespace
            && !self.is_writable(path)
            && folder.is_some_and(|folder| mounts::can_cover(&folder) && !self.is_writable(&folder))
    }

    /// Makes the process of `command` confine itself, with an empty scratch area, as its next step before exec.
    #[allow(unsafe_code)]
    pub fn apply(self, command: &mut Command) -> io::Result<()> {
        if !self.means.confines() {
            return Ok(());
        }
        static WITHHOLDING: Once = Once::new();
        WITHHOLDING.call_once(withhold_open_files);
        let mut folder = None;
        // The process inherits its scratch area under this descriptor. A namespace has yet to be made, so any file
        // keeps the number free for it.
        let mut descriptor = OwnedFd::from(if self.means.has_namespace {
            File::open("/")?
        } else {
            let (path, locked) = folders::create_scratch_folder()?;
            if !self.is_writable(self.temporary_folder.as_deref().unwrap_or("/tmp".as_ref())) {
                command.env("TMPDIR", mirror::temporary_folder(&path));
            }
            folder = Some(path);
            locked
        });
        command.env(scratch::VARIABLE, descriptor.as_raw_fd().to_string());
        let guard = folder.as_ref().filter(|_| self.means.has_filter).map(|folder| {
            attributes::Guard::start([&self.writable[..], &[fs::canonicalize(folder)?]].concat())
        });
        let guard = guard.transpose()?;
        if folder.is_some() {
            // A path that begins with this must lead into the mirror.
            command.env("PWD", "/proc/self/cwd");
        }
        let mut confine = move || {
            // The process cannot write this later. When memory runs out, the kernel is to end a target first.
            _ = fs::write("/proc/self/oom_score_adj", "1000");
            let private = match &folder {
                Some(folder) => mirror::enter(&self, folder)?,
                None => {
                    let (scratch, private) = mounts::enter(&self)?;
                    dup2(scratch, &mut descriptor)?;
                    private
                }
            };
            fcntl_setfd(&descriptor, FdFlags::empty())?;
            rights::restrict(self.means.landlock, private.iter().chain(&self.writable), self.is_isolated)?;
            if self.is_isolated {
                network::refuse_sockets()?;
            }
            guard.iter().try_for_each(attributes::Guard::enter)
        };
        // Only an error's number reaches the parent, so its text goes to the process's output.
        let explain = |error: &io::Error| {
            _ = nix::unistd::write(io::stderr(), format!("cannot confine the target: {error}\n").as_bytes());
        };
        // SAFETY: beside system calls the closure needs only `malloc`, which the C library keeps usable across a fork.
        unsafe { command.pre_exec(move || confine().inspect_err(explain)) };
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gap_names_what_the_means_leave_open() {
        for (has_namespace, landlock, has_filter, expected) in [
            (true, Landlock::Whole, false, "None"),
            (true, Landlock::WithoutTruncation, false, "None"),
            (true, Landlock::Missing, false, "devices"),
            (false, Landlock::Whole, true, "so the free space"),
            (false, Landlock::Whole, false, "so the permissions"),
            (false, Landlock::WithoutTruncation, true, "so the lengths of"),
            (false, Landlock::WithoutTruncation, false, "so the lengths, permissions"),
            (false, Landlock::Missing, false, "no file is protected"),
        ] {
            let gap = format!("{:?}", Means { has_namespace, landlock, has_filter }.gap());
            assert!(gap.contains(expected), "{gap}");
        }
    }
}
