//! The steps of a seccomp filter, and the call that installs one.

use std::io;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, c_ulong, sock_filter};

/// The kernel's `AUDIT_ARCH` for this program's system calls.
pub(super) const ARCHITECTURE: u32 =
    0xc000_0000 | if cfg!(target_arch = "aarch64") { libc::EM_AARCH64 } else { libc::EM_X86_64 } as u32;

pub(super) fn step(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: code as u16, jt, jf, k }
}

/// Loads the word at this `offset` in the description of a call.
pub(super) fn load(offset: usize) -> sock_filter {
    step(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0, 0)
}

/// Compares that word with `value`, and skips one of two numbers of steps.
pub(super) fn compare(value: u32, if_same: u8, if_not: u8) -> sock_filter {
    step(BPF_JMP | BPF_JEQ | BPF_K, value, if_same, if_not)
}

pub(super) fn answer(action: u32) -> sock_filter {
    step(BPF_RET | BPF_K, action, 0, 0)
}

/// Installs a filter of `steps` in this process, and returns the kernel's result.
pub(super) fn install(steps: &mut [sock_filter], flags: c_ulong) -> io::Result<i32> {
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // Without this flag, some kernels slow a filtered process down to guard it against speculation.
    let flags = flags | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // SAFETY: the filter outlives the call.
    match unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const filter) }
    {
        ..0 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}
