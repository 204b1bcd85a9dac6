//! Protects the permissions, owners and times of files where there is no mount namespace. Landlock does not.
//!
//! A seccomp filter holds each system call that changes those. A thread of the process that has started the confined one
//! then lets the call go on if its file is writable, and otherwise fails it.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::{MaybeUninit, offset_of};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::{fs, thread};

use libc::seccomp_data;
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::unistd::Pid;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags, fstat, open};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};

use super::calls::{Change, FLAG_REQUESTS, Part};
use super::seccomp::{ARCHITECTURE, answer, compare, install, load};
use crate::process::procfs::path_of_descriptor;

/// Installs the filter in this process, which must have given up new privileges. Returns where its calls are answered.
pub(super) fn hold_calls() -> io::Result<OwnedFd> {
    let [allow, hold] = [libc::SECCOMP_RET_ALLOW, libc::SECCOMP_RET_USER_NOTIF].map(answer);
    let mut steps = vec![
        load(offset_of!(seccomp_data, arch)),
        compare(ARCHITECTURE, 1, 0),
        allow,
        load(offset_of!(seccomp_data, nr)),
    ];
    steps.extend(Change::attribute_calls().flat_map(|number| [compare(number as u32, 0, 1), hold]));
    steps.extend([
        compare(libc::SYS_ioctl as u32, 1, 0),
        allow,
        load(offset_of!(seccomp_data, args) + size_of::<u64>()),
    ]);
    steps.extend(FLAG_REQUESTS.into_iter().flat_map(|request| [compare(request, 0, 1), hold]));
    steps.push(allow);
    let listener = install(&mut steps, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER)?;
    // SAFETY: with that flag the result is a new descriptor, which nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(listener) })
}

/// The way to a thread that waits for one process to put itself under its guard.
#[derive(Debug)]
pub(super) struct Guard(UnixStream);

impl Guard {
    /// Starts a thread that will allow changes only at or below the canonical paths `writable`. It ends with the last
    /// guarded process, or with this value if there is none.
    pub(super) fn start(writable: Vec<PathBuf>) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        // The thread inherits this mask, so that every signal still goes to the threads that expect it.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        let started = thread::Builder::new()
            .spawn(move || receive(ours).map(|listener| answer_calls(&listener, &writable)));
        mask.thread_set_mask()?;
        started.map(|_| Self(theirs))
    }

    /// Puts this process, which is a child of the thread's, under the guard.
    pub(super) fn enter(&self) -> io::Result<()> {
        let listener = hold_calls()?;
        let descriptors = [listener.as_fd()];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        Ok(sendmsg(&self.0, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL).map(drop)?)
    }
}

fn receive(socket: UnixStream) -> Option<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC).ok()?;
    control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    })
}

fn answer_calls(listener: &OwnedFd, writable: &[PathBuf]) {
    loop {
        let mut waiting = [PollFd::new(listener, PollFlags::IN)];
        if poll(&mut waiting, None).is_ok() && !waiting[0].revents().contains(PollFlags::IN) {
            return;
        }
        // SAFETY: the structure is plain numbers, which the kernel wants to be zero.
        let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: the request fills in such a structure. It fails if the caller has been interrupted.
        if unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call) } != 0 {
            continue;
        }
        let check = |change| check(Pid::from_raw(call.pid as i32), change, writable);
        let (error, flags) = match Change::of(call.data.nr.into(), call.data.args).map_or(Ok(()), check) {
            Ok(()) => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Err(error) => (-error.raw_os_error().unwrap_or(libc::EACCES), 0),
        };
        let answer = libc::seccomp_notif_resp { id: call.id, val: 0, error, flags };
        // SAFETY: the request reads such a structure.
        unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const answer) };
    }
}

/// Fails, with the error for its caller, unless `change` is to a file that is `writable` or that has no name.
fn check(process: Pid, change: Change, writable: &[PathBuf]) -> io::Result<()> {
    let (start, rest) = change.path_in(process)?;
    let is_start = rest.as_os_str().is_empty();
    let link =
        if change.part == Part::LinkAttributes && !is_start { OFlags::NOFOLLOW } else { OFlags::empty() };
    let file = open(
        if is_start { start } else { start.join(rest) },
        OFlags::PATH | OFlags::CLOEXEC | link,
        Mode::empty(),
    )?;
    let path = fs::read_link(path_of_descriptor(file.as_fd()))?;
    let has_name = path.is_absolute() && fstat(&file)?.st_nlink > 0;
    if has_name && !writable.iter().any(|writable| path.starts_with(writable)) {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    Ok(())
}
