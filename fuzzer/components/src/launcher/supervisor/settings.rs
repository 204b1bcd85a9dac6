//! What a supervisor is told about its worker.

use std::path::PathBuf;
use std::time::Duration;

use kraken_os::process::procfs;
use kraken_os::watch::Limits;
use nix::sys::signal::Signal;
use nix::unistd::Pid;

/// How a supervisor treats its worker.
pub struct Supervision {
    /// What one execution may use.
    pub limits: Limits,
    /// Whether the worker goes on after a failure.
    pub restarts: bool,
    /// Whether slow executions are cut short, and costly inputs avoided. Both depend on the clock.
    pub keeps_pace: bool,
    /// What begins a report in the target's language. An execution that has printed one of these is not cut short.
    pub report_marks: Vec<&'static str>,
    /// If set, a worker past a limit gets [`Self::OUT_OF_TIME`] or [`Self::OUT_OF_MEMORY`] instead of SIGABRT,
    /// and this long to report and exit. Its exit status is then the failure's cause.
    pub report_time: Option<Duration>,
    /// Returns the process that runs the inputs, if that is not the fuzz process itself.
    pub runner: Box<dyn Fn() -> Option<u32>>,
    /// Whether a supervisor that is confined must give each fuzz process that it forks the same scratch area.
    pub restores_scratch: bool,
    /// A file or folder to remove when the worker ends, even if the manager has been killed.
    pub input_files: Option<PathBuf>,
}

impl Supervision {
    /// See [`Self::report_time`].
    pub const OUT_OF_TIME: Signal = Signal::SIGXCPU;
    /// See [`Self::report_time`].
    pub const OUT_OF_MEMORY: Signal = Signal::SIGSTKFLT;

    /// Returns the process that runs the inputs of `fuzz_process`.
    ///
    /// The id may come from memory that the target can write, so it counts only if it names a grandchild.
    pub(super) fn runner(&self, fuzz_process: Pid) -> Pid {
        let grandchild = || {
            let runner = Pid::from_raw((self.runner)()?.try_into().ok()?);
            (procfs::parent_of(procfs::parent_of(runner)?)? == fuzz_process).then_some(runner)
        };
        grandchild().unwrap_or(fuzz_process)
    }

    /// Returns the fork server of `fuzz_process`, or that process itself if it has none.
    ///
    /// A runner may stop its fork server and then end, so the server cannot be found from the runner.
    pub(super) fn fork_server(&self, fuzz_process: Pid) -> Pid {
        (self.runner)().and_then(|_| procfs::children(fuzz_process).first().copied()).unwrap_or(fuzz_process)
    }
}
