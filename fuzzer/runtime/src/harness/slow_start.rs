//! Decides whether the supervisor should call `LLVMFuzzerInitialize` itself, so that restarts need not.
//!
//! The first fuzz process calls it, where a crash or a hang is watched for. If that is slow and leaves nothing that a
//! fork would lose, the supervisor calls it once more before the second fork.

use std::io;
use std::time::{Duration, Instant};

use kraken_os::process::procfs;
use kraken_os::shm::SharedCells;
use nix::unistd::getpid;

/// A quicker initialisation costs about as much as the restart itself.
const SLOW: Duration = Duration::from_millis(20);

/// What a worker's fuzz processes have found out about the initialisation.
pub(crate) struct SlowStart(SharedCells);

impl SlowStart {
    /// Call it in the supervisor.
    pub(crate) fn new() -> io::Result<Self> {
        SharedCells::new(1).map(Self)
    }

    /// Runs `initialise` in a fuzz process, and records whether it should be done before the fork from now on.
    pub(super) fn measure(&self, initialise: impl FnOnce()) {
        let started = Instant::now();
        initialise();
        if started.elapsed() >= SLOW {
            let is_alone = procfs::is_single_threaded().is_ok_and(|is_single| is_single)
                && procfs::children(getpid()).is_empty();
            // The supervisor could not wait for its children if SIGCHLD were ignored.
            self.0.set(0, u32::from(is_alone && !procfs::ignores_sigchld(getpid())));
        }
    }

    pub(super) fn should_precede_fork(&self) -> bool {
        self.0.get(0) != 0
    }
}
