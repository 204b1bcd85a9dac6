//! The failures that the runtime reports itself, in libFuzzer's words, because tools read them.
//!
//! This runs in signal handlers and inside `malloc`, so it allocates nothing and takes no lock.

use std::ffi::c_int;
use std::fmt;
use std::io::{Cursor, Write};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32};

use kraken_os::watch::Limits;
use libafl_kraken::launcher::supervisor::Supervision;
use nix::sys::resource::{UsageWho, getrusage};

use super::sanitizer::SANITIZER;
use super::{sanitizer, shim};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fault {
    Signal,
    Exit,
    Overwrite,
    Leak,
    Timeout,
    Memory,
}

/// An exit status for each [`Fault`], in order.
pub(crate) type Statuses = [c_int; 6];

/// libFuzzer's, unless its flags change them.
pub(crate) const USUAL_STATUSES: Statuses = [77, 77, 77, 77, 70, 71];
/// With these a worker tells its manager the fault. The user never sees them.
pub(crate) const WORKER_STATUSES: Statuses = [231, 232, 233, 234, 235, 236];
/// After Ctrl-C or SIGTERM.
pub(crate) const INTERRUPTED: c_int = 72;

/// Whether the harness is running an input.
pub(crate) static RUNNING: AtomicBool = AtomicBool::new(false);
static REPORT_TO: AtomicI32 = AtomicI32::new(libc::STDERR_FILENO);
static ORDERS: OnceLock<(Statuses, Limits)> = OnceLock::new();

/// Where reports go, even if the standard error has been silenced or redirected.
fn report_descriptor() -> c_int {
    Some(REPORT_TO.load(Relaxed))
        .filter(|&kept| kept != libc::STDERR_FILENO)
        .unwrap_or_else(|| shim::report_descriptor())
}

/// Writes one line of at most 256 bytes where reports go.
fn print(line: fmt::Arguments) {
    let mut buffer = Cursor::new([0; 256]);
    _ = writeln!(buffer, "{line}");
    // SAFETY: the buffer holds that many bytes. The plain system call keeps a sanitizer from judging them.
    unsafe {
        libc::syscall(libc::SYS_write, report_descriptor(), buffer.get_ref().as_ptr(), buffer.position())
    };
}

/// The most memory that this process, or any child that it has waited for, has used.
pub(crate) fn peak_mb(who: UsageWho) -> u64 {
    getrusage(who).map_or(0, |usage| usage.max_rss() as u64 >> 10)
}

impl Fault {
    pub(crate) fn of_worker_status(status: c_int) -> Option<Self> {
        let all = [Self::Signal, Self::Exit, Self::Overwrite, Self::Leak, Self::Timeout, Self::Memory];
        all.into_iter().find(|&fault| WORKER_STATUSES[fault as usize] == status)
    }

    /// Prints the report, with `detail` after its first words. `stack` prints its middle.
    #[inline(always)]
    pub(crate) fn report(self, detail: fmt::Arguments, stack: impl FnOnce()) {
        let (what, summary) = match self {
            // LeakSanitizer has made its own.
            Self::Leak => return print(format_args!("INFO: -detect_leaks=0 turns the check for leaks off")),
            Self::Signal => ("deadly signal", None),
            Self::Exit => ("fuzz target exited", None),
            Self::Overwrite => ("fuzz target overwrites its const input", Some("overwrites-const-input")),
            Self::Timeout => ("timeout", None),
            Self::Memory => ("out-of-memory", None),
        };
        print(format_args!("=={}== ERROR: libFuzzer: {what}{detail}", std::process::id()));
        stack();
        print(format_args!("SUMMARY: libFuzzer: {}", summary.unwrap_or(what)));
    }

    /// Reports, and ends the process.
    #[inline(never)]
    pub(crate) fn raise(self, detail: fmt::Arguments) -> ! {
        sanitizer::leave_target();
        RUNNING.store(false, Relaxed);
        self.report(detail, || match SANITIZER.print_stack {
            _ if shim::has_printed_traceback() => {}
            Some(print_stack) => print_stack(),
            None => shim::print_stack(report_descriptor()),
        });
        if self != Self::Exit {
            shim::print_interpreter_stack();
        }
        // SAFETY: `_exit` has no preconditions.
        unsafe { libc::_exit(ORDERS.get().map_or(USUAL_STATUSES, |orders| orders.0)[self as usize]) }
    }
}

/// Makes an `exit` during an input a failure. Otherwise `exit(0)` would seem to have passed.
pub(crate) fn catch_exit() {
    extern "C" fn on_exit() {
        if RUNNING.load(Relaxed) && sanitizer::may_report() {
            super::streams::flush_streams();
            Fault::Exit.raise(format_args!(""));
        }
    }
    // SAFETY: the handler lasts as long as the process.
    unsafe { libc::atexit(on_exit) };
}

pub(crate) extern "C" fn on_signal(signal: c_int) {
    let limits = ORDERS.get().map(|orders| orders.1);
    let (seconds, limit_mb) =
        limits.map_or((0, 0), |limits| (limits.timeout.as_secs(), limits.memory.unwrap_or(0) >> 20));
    if [libc::SIGINT, libc::SIGTERM].contains(&signal) {
        announce_interruption();
        // SAFETY: `_exit` has no preconditions.
        unsafe { libc::_exit(INTERRUPTED) }
    } else if !sanitizer::may_report() {
        // A report is under way, and will end the process.
    } else if signal == Supervision::OUT_OF_TIME as c_int {
        Fault::Timeout.raise(format_args!(" after {seconds} seconds"));
    } else if signal == Supervision::OUT_OF_MEMORY as c_int {
        Fault::Memory
            .raise(format_args!(" (used: {}Mb; limit: {limit_mb}Mb)", peak_mb(UsageWho::RUSAGE_SELF)));
    } else {
        Fault::Signal.raise(format_args!(""));
    }
}

pub(crate) fn announce_interruption() {
    print(format_args!("=={}== libFuzzer: run interrupted; exiting", std::process::id()));
}

/// Reports each of `signals` that has no handler yet, and the two that stand for a passed limit.
pub(crate) fn catch_signals(signals: &[c_int], statuses: Statuses, limits: Limits) {
    _ = ORDERS.set((statuses, limits));
    for &signal in
        signals.iter().chain(&[Supervision::OUT_OF_TIME as c_int, Supervision::OUT_OF_MEMORY as c_int])
    {
        // SAFETY: zeros are a valid action, and the handler is safe at any moment.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            if libc::sigaction(signal, std::ptr::null(), &raw mut action) == 0
                && action.sa_sigaction == libc::SIG_DFL
            {
                action.sa_sigaction = on_signal as *const () as usize;
                action.sa_flags = libc::SA_ONSTACK | libc::SA_RESTART;
                libc::sigaction(signal, &raw const action, std::ptr::null_mut());
            }
        }
    }
}

/// Discards the target's standard output (bit 0 of `mask`) and error (bit 1). Reports still get through.
pub(crate) fn silence(mask: u8) {
    /// Out of the way of a target that closes or reuses low numbers.
    const SAFE_DESCRIPTOR: c_int = 100;
    // SAFETY: these calls take a C string and descriptors, and at worst fail.
    unsafe {
        let reports = libc::fcntl(libc::STDERR_FILENO, libc::F_DUPFD_CLOEXEC, SAFE_DESCRIPTOR);
        if reports >= 0 {
            REPORT_TO.store(reports, Relaxed);
            if let Some(set_report_fd) = SANITIZER.set_report_fd.filter(|_| mask & 2 != 0) {
                set_report_fd(reports as usize);
            }
        }
        let null = libc::open(c"/dev/null".as_ptr(), libc::O_WRONLY);
        for stream in [libc::STDOUT_FILENO, libc::STDERR_FILENO]
            .into_iter()
            .filter(|stream| c_int::from(mask) & stream != 0)
        {
            libc::dup2(null, stream);
        }
        libc::close(null);
    }
}

/// A line that gets through even if the target's standard error is discarded.
pub(crate) fn tell(line: &str) {
    let line = kraken_os::text::printable(line) + "\n";
    // SAFETY: the buffer holds that many bytes.
    unsafe { libc::syscall(libc::SYS_write, report_descriptor(), line.as_ptr(), line.len()) };
}
