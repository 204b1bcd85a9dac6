//! Gives this process a view of the file systems in which every change goes to a scratch area in memory.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{CWD, Mode, OFlags, open};
use rustix::mount::{
    MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags, mount, mount_bind,
    mount_bind_recursive, mount_change, move_mount, open_tree, unmount,
};
use rustix::process::{getegid, geteuid, pivot_root};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use super::scratch::{Layer, MAX_BYTES, MAX_FILES};
use super::{Confinement, mirror};
use crate::process::procfs::path_of_descriptor;

/// The folders that are private beside the working folder and `$TMPDIR`. The scratch area is mounted on the first,
/// where the mount that comes next hides it.
const TEMPORARY_FOLDERS: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

/// What is mounted on a path.
enum Mount {
    /// A private form of the real folder, which this descriptor leads to.
    Private(OwnedFd),
    /// This copy of the real mounts there.
    Real(OwnedFd),
}

/// Returns whether `folder` can be made private. The right to write there would extend to the devices below it.
pub(super) fn can_cover(folder: &Path) -> bool {
    !Path::new("/dev").starts_with(folder) && !folder.starts_with("/proc") && !folder.starts_with("/sys")
}

/// Enters a new mount namespace, and returns whether that took a user namespace too.
fn unshare() -> io::Result<bool> {
    // SAFETY: these flags leave the table of descriptors as it is.
    let unshare = |flags| unsafe { unshare_unsafe(flags) };
    if unshare(UnshareFlags::NEWNS).is_ok() {
        return Ok(false);
    }
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    unshare(UnshareFlags::NEWUSER | UnshareFlags::NEWNS)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    Ok(true)
}

fn make_all_read_only() -> io::Result<()> {
    let change =
        libc::mount_attr { attr_set: libc::MOUNT_ATTR_RDONLY, attr_clr: 0, propagation: 0, userns_fd: 0 };
    // SAFETY: both pointers are valid throughout the call, which neither nix nor rustix has.
    let result = unsafe {
        let (root, size) = (c"/".as_ptr(), size_of_val(&change));
        libc::syscall(
            libc::SYS_mount_setattr,
            libc::AT_FDCWD,
            root,
            libc::AT_RECURSIVE,
            &raw const change,
            size,
        )
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn copy_of_mounts(path: &Path) -> io::Result<Mount> {
    let flags =
        OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    Ok(Mount::Real(open_tree(CWD, path, flags)?))
}

/// Returns whether the kernel's `table` of mounts has one below `folder`.
fn has_mount_below(table: &[u8], folder: &Path) -> bool {
    let escape = |&byte: &u8| match byte {
        b' ' | b'\t' | b'\n' | b'\\' => format!("\\{byte:03o}").into_bytes(),
        _ => vec![byte],
    };
    let start: Vec<u8> = folder.as_os_str().as_bytes().iter().flat_map(escape).chain([b'/']).collect();
    let mut points =
        table.split(|&byte| byte == b'\n').filter_map(|line| line.split(|&byte| byte == b' ').nth(4));
    points.any(|point| point.starts_with(&start))
}

/// Mounts an overlay on `folder`, which shows the `real` one and keeps its changes in `layer`.
fn overlay(folder: &Path, real: &Path, layer: &Layer, is_unprivileged: bool) -> io::Result<()> {
    fs::create_dir(layer.work())?;
    let (upper, work) = (layer.files(), layer.work());
    // Only root may have the second, without which a real folder cannot be renamed.
    let attributes = if is_unprivileged { ",userxattr" } else { ",redirect_dir=on" };
    let options = format!(
        "lowerdir={},upperdir={},workdir={}{attributes}",
        real.display(),
        upper.display(),
        work.display()
    );
    Ok(mount("kraken", folder, "overlay", MountFlags::NODEV | MountFlags::NOSUID, &*CString::new(options)?)?)
}

/// Takes the place of an overlay, which would hide the mounts below `folder`, and which not every file system can
/// have. New files go to `layer`, and the entries of the `real` folder stay read-only.
fn bind_entries(folder: &Path, real: &Path, layer: &Layer) -> io::Result<()> {
    mount_bind(layer.files(), folder)?;
    bind_missing_entries(folder, real)
}

/// Shows each entry of the `real` folder in `folder`, unless that has one of its name.
fn bind_missing_entries(folder: &Path, real: &Path) -> io::Result<()> {
    for entry in fs::read_dir(real)?.flatten() {
        let place = folder.join(entry.file_name());
        if place.symlink_metadata().is_ok() {
            continue;
        }
        let bind = || match entry.file_type()? {
            kind if kind.is_symlink() => symlink(fs::read_link(entry.path())?, &place),
            kind => {
                if kind.is_dir() { fs::create_dir(&place) } else { File::create(&place).map(drop) }?;
                Ok(mount_bind_recursive(entry.path(), &place)?)
            }
        };
        // Other programs may be removing their files meanwhile.
        bind().or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })?;
    }
    Ok(())
}

/// Makes every file system read-only, and returns what is to be mounted on them, with each folder before those in it.
fn plan(confinement: &Confinement, here: Option<&Path>) -> io::Result<BTreeMap<PathBuf, Mount>> {
    let mut mounts = BTreeMap::new();
    for path in &confinement.writable {
        mounts.insert(fs::canonicalize(path)?, copy_of_mounts(path)?);
    }
    if confinement.is_writable("/".as_ref()) {
        // A mount on the root would not be seen. The scratch area must still be hidden.
        let staging = fs::canonicalize(TEMPORARY_FOLDERS[0])?;
        return Ok([(staging.clone(), copy_of_mounts(&staging)?)].into());
    }
    make_all_read_only()?;
    let private_file = confinement.private_file.as_ref().and_then(|(path, _)| path.parent());
    let folders = TEMPORARY_FOLDERS.iter().map(Path::new).chain(here).chain(private_file);
    let named = confinement.private.iter().chain(&confinement.temporary_folder).map(PathBuf::as_path);
    for folder in folders.chain(named).flat_map(fs::canonicalize) {
        if can_cover(&folder)
            && !confinement.is_writable(&folder)
            && let Ok(real) =
                open(&folder, OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
        {
            mounts.insert(folder, Mount::Private(real));
        }
    }
    let program = confinement.program.iter().flat_map(fs::canonicalize);
    let program = program.filter(|program| !confinement.is_writable(program));
    // The file may have been replaced since, which exec then reports.
    mounts.extend(program.filter_map(|program| copy_of_mounts(&program).ok().map(|copy| (program, copy))));
    Ok(mounts)
}

/// Sets up the view. Returns the scratch area, and the folders whose changes go there.
pub(super) fn enter(confinement: &Confinement) -> io::Result<(OwnedFd, Vec<PathBuf>)> {
    let here = fs::canonicalize(".").ok();
    let is_unprivileged = unshare()?;
    mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
    let table = fs::read("/proc/self/mountinfo")?;
    let mounts = plan(confinement, here.as_deref())?;
    let staging = fs::canonicalize(TEMPORARY_FOLDERS[0])?;
    let limits = CString::new(format!("size={MAX_BYTES},nr_inodes={MAX_FILES}"))?;
    mount("kraken", &staging, "tmpfs", MountFlags::NODEV | MountFlags::NOSUID, &*limits)?;
    let scratch = OwnedFd::from(File::open(&staging)?);
    let root = path_of_descriptor(scratch.as_fd());
    let mut private = Vec::new();
    for (path, what) in mounts {
        match what {
            Mount::Real(copy) => move_mount(copy, "", CWD, &path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?,
            Mount::Private(real) => {
                let real = path_of_descriptor(real.as_fd());
                let layer = Layer::create(&root, private.len(), &path)?;
                fs::set_permissions(layer.files(), fs::metadata(&real)?.permissions())?;
                if has_mount_below(&table, &path) || overlay(&path, &real, &layer, is_unprivileged).is_err() {
                    bind_entries(&path, &real, &layer)?;
                }
                private.push(path);
            }
        }
    }
    if let Some((path, content)) = &confinement.private_file {
        _ = unmount(path, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW);
        _ = fs::remove_file(path);
        File::create_new(path)?.write_all(content)?;
    }
    match here {
        Some(here) if can_cover(&here) || confinement.is_writable(&here) => std::env::set_current_dir(here)?,
        Some(here) if private.contains(&staging) => mirror::work_in(&staging.join(".kraken"), &here)?,
        _ => {}
    }
    Ok((scratch, private))
}

/// Has `command` run with these `links` in its root folder, each of which is a name and the path that it leads to. All other files
/// stay as they are. The folder `staging` is made for this, and stays empty.
pub fn link_at_root(command: &mut Command, links: Vec<(String, PathBuf)>, staging: &Path) -> io::Result<()> {
    fs::create_dir_all(staging)?;
    let staging = fs::canonicalize(staging)?;
    let enter = move || {
        let here = std::env::current_dir()?;
        unshare()?;
        mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
        mount("kraken", &staging, "tmpfs", MountFlags::empty(), c"mode=755")?;
        links.iter().try_for_each(|(name, path)| symlink(path, staging.join(name)))?;
        bind_missing_entries(&staging, "/".as_ref())?;
        std::env::set_current_dir(&staging)?;
        // Unlike `chroot`, this still lets the command make namespaces of its own.
        pivot_root(".", ".")?;
        unmount(".", UnmountFlags::DETACH)?;
        std::env::set_current_dir(here)
    };
    // SAFETY: beside system calls the child needs only `malloc`, which the C library keeps usable across a fork.
    unsafe { command.pre_exec(enter) };
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_mount_strictly_below_a_folder_counts() {
        let table = b"1 0 8:1 / / rw - ext4 a rw\n2 1 0:2 / /tmp rw - tmpfs b rw\n3 1 0:3 / /my\\040files/disk rw - c";
        for (folder, expected) in
            [("/tmp", false), ("/my files", true), ("/my", false), ("/my files/disk", false)]
        {
            assert_eq!(has_mount_below(table, folder.as_ref()), expected, "{folder}");
        }
    }

    #[test]
    fn the_folders_that_hold_devices_or_the_kernels_files_are_not_covered() {
        for (folder, expected) in
            [("/", false), ("/dev", false), ("/proc/1", false), ("/dev/shm", true), ("/de", true)]
        {
            assert_eq!(can_cover(folder.as_ref()), expected, "{folder}");
        }
    }
}
