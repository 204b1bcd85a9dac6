//! Reads which file a system call of another process is to change.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use nix::unistd::Pid;

/// What a system call changes of a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    /// What it holds, or its being there if it is not yet.
    Content,
    /// Its entry in its folder.
    Entry,
    /// Its permissions, owner, times, extended attributes or length. If it is a link, those of what it leads to.
    Attributes,
    /// The same, of a link itself.
    LinkAttributes,
}

/// The change that a system call is to make.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Change {
    /// The descriptor that a relative path starts from.
    start: i32,
    /// Where the path is in the process's memory. It is 0 if the descriptor is the file's own.
    address: u64,
    pub part: Part,
}

/// These calls of Linux 6.13 have one number on all architectures, which the `libc` crate lacks.
const SYS_SETXATTRAT: i64 = 463;
const SYS_REMOVEXATTRAT: i64 = 466;

/// The requests of `ioctl` that set a file's flags: `FS_IOC_SETFLAGS` and `FS_IOC_FSSETXATTR`.
pub(super) const FLAG_REQUESTS: [u32; 2] = [0x4008_6602, 0x401c_5820];

impl Change {
    /// Reads the system call that has this `number`, if it is one that changes a file other than by writing to it.
    pub(super) fn of(number: i64, arguments: [u64; 6]) -> Option<Self> {
        use Part::{Attributes, Content, Entry, LinkAttributes};
        let writes =
            |flags: usize| arguments[flags] as i32 & (libc::O_ACCMODE | libc::O_CREAT | libc::O_TRUNC) != 0;
        let attributes_by = |flags: usize| {
            if arguments[flags] as i32 & libc::AT_SYMLINK_NOFOLLOW == 0 { Attributes } else { LinkAttributes }
        };
        let at = |start: usize, part| {
            Some(Self { start: arguments[start] as i32, address: arguments[start + 1], part })
        };
        let plain = |path: usize, part| Some(Self { start: libc::AT_FDCWD, address: arguments[path], part });
        let own = || Some(Self { start: arguments[0] as i32, address: 0, part: Attributes });
        match number {
            libc::SYS_openat if writes(2) => at(0, Content),
            libc::SYS_mkdirat | libc::SYS_mknodat | libc::SYS_unlinkat => at(0, Entry),
            libc::SYS_symlinkat => at(1, Entry),
            libc::SYS_linkat | libc::SYS_renameat2 => at(2, Entry),
            libc::SYS_fchmodat => at(0, Attributes),
            SYS_SETXATTRAT | SYS_REMOVEXATTRAT => at(0, attributes_by(2)),
            libc::SYS_fchmodat2 | libc::SYS_utimensat => at(0, attributes_by(3)),
            libc::SYS_fchownat => at(0, attributes_by(4)),
            libc::SYS_truncate | libc::SYS_setxattr | libc::SYS_removexattr => plain(0, Attributes),
            libc::SYS_lsetxattr | libc::SYS_lremovexattr => plain(0, LinkAttributes),
            libc::SYS_fchmod | libc::SYS_fchown | libc::SYS_fsetxattr | libc::SYS_fremovexattr => own(),
            libc::SYS_ioctl if FLAG_REQUESTS.contains(&(arguments[1] as u32)) => own(),
            #[cfg(target_arch = "x86_64")]
            number => match number {
                libc::SYS_open if writes(1) => plain(0, Content),
                libc::SYS_creat => plain(0, Content),
                libc::SYS_mkdir | libc::SYS_mknod | libc::SYS_rmdir | libc::SYS_unlink => plain(0, Entry),
                libc::SYS_link | libc::SYS_symlink | libc::SYS_rename => plain(1, Entry),
                libc::SYS_renameat => at(2, Entry),
                libc::SYS_chmod | libc::SYS_chown | libc::SYS_utime | libc::SYS_utimes => {
                    plain(0, Attributes)
                }
                libc::SYS_futimesat => at(0, Attributes),
                libc::SYS_lchown => plain(0, LinkAttributes),
                _ => None,
            },
            #[cfg(not(target_arch = "x86_64"))]
            _ => None,
        }
    }

    /// The numbers of the system calls that change attributes, whatever their arguments are.
    pub(super) fn attribute_calls() -> impl Iterator<Item = i64> {
        let is_wanted = |change: Self| matches!(change.part, Part::Attributes | Part::LinkAttributes);
        (0..=SYS_REMOVEXATTRAT).filter(move |&number| Self::of(number, [0; 6]).is_some_and(is_wanted))
    }

    /// Reads the file's path from `process`. Returns the link in `/proc` that it starts from, and the rest of it.
    pub(super) fn path_in(self, process: Pid) -> io::Result<(PathBuf, PathBuf)> {
        let own = PathBuf::from(format!("/proc/{process}"));
        let mut bytes = [0; libc::PATH_MAX as usize + 1];
        if self.address != 0 {
            File::open(own.join("mem"))?.read_at(&mut bytes[..libc::PATH_MAX as usize], self.address)?;
        }
        let named = CStr::from_bytes_until_nul(&bytes).map_err(io::Error::other)?;
        let (start, rest) = split(self.start, OsStr::from_bytes(named.to_bytes()).as_ref());
        Ok((own.join(start), rest.into()))
    }
}

/// Splits a `path` that is given with the descriptor `start` into an entry of its process's folder in `/proc`, and a path
/// from there.
fn split(start: i32, path: &Path) -> (String, &Path) {
    // The C library names a descriptor in these ways, which would mean something else in another process.
    const OWN_PLACES: [(&str, &str); 4] =
        [("/proc/self", ""), ("/proc/thread-self", ""), ("/dev/fd", "fd"), ("/", "root")];
    let absolute = OWN_PLACES
        .iter()
        .find_map(|(place, entry)| Some((entry.to_string(), path.strip_prefix(place).ok()?)));
    absolute
        .unwrap_or_else(|| (if start == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{start}") }, path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_call_that_changes_a_file_has_a_path() {
        let read = |number, flags: i32| {
            Change::of(number, [3, 10, flags as u64, 20, flags as u64, 0])
                .map(|change| (change.address, change.part))
        };
        assert_eq!(read(libc::SYS_openat, libc::O_RDONLY | libc::O_CLOEXEC), None);
        assert_eq!(read(libc::SYS_openat, libc::O_RDWR), Some((10, Part::Content)));
        assert_eq!(read(libc::SYS_renameat2, 0), Some((20, Part::Entry)));
        assert_eq!(read(libc::SYS_fchownat, libc::AT_SYMLINK_NOFOLLOW), Some((10, Part::LinkAttributes)));
        assert_eq!(read(libc::SYS_fchmod, 0), Some((0, Part::Attributes)));
        assert_eq!(read(libc::SYS_read, 0), None);
    }

    #[test]
    fn a_path_starts_from_where_its_own_process_would_start_it() {
        for (start, path, expected) in [
            (libc::AT_FDCWD, "a/b", ("cwd", "a/b")),
            (5, "", ("fd/5", "")),
            (5, "/a", ("root", "a")),
            (5, "/proc/self/fd/7", ("", "fd/7")),
            (5, "/dev/fd/7/a", ("fd", "7/a")),
        ] {
            assert_eq!(split(start, path.as_ref()), (expected.0.into(), expected.1.as_ref()));
        }
    }
}
