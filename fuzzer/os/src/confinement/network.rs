//! Keeps a process and its children from opening any socket, by a seccomp filter.
//!
//! A network namespace would still let them reach the machine's own services through the sockets in its file system.

use std::io;
use std::mem::offset_of;

use libc::{BPF_JGE, BPF_JMP, BPF_K, EACCES, SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO, seccomp_data};

use super::seccomp::{ARCHITECTURE, answer, compare, install, load, step};

/// The calls of another ABI on the same architecture have numbers from this one on.
const FIRST_FOREIGN_CALL: u32 = 1 << 30;

/// Installs the filter in this process, which must have given up new privileges.
pub(super) fn refuse_sockets() -> io::Result<()> {
    let refuse = answer(SECCOMP_RET_ERRNO | EACCES as u32);
    let mut steps = vec![
        load(offset_of!(seccomp_data, arch)),
        compare(ARCHITECTURE, 1, 0),
        refuse,
        load(offset_of!(seccomp_data, nr)),
        step(BPF_JMP | BPF_JGE | BPF_K, FIRST_FOREIGN_CALL, 0, 1),
        refuse,
    ];
    // A ring can open a socket without that call.
    steps.extend(
        [libc::SYS_socket, libc::SYS_io_uring_setup]
            .into_iter()
            .flat_map(|call| [compare(call as u32, 0, 1), refuse]),
    );
    steps.push(answer(SECCOMP_RET_ALLOW));
    install(&mut steps, 0).map(drop)
}
