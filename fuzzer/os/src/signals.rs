//! What signals ask of a campaign.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use nix::sys::signal::{SigHandler, Signal, signal};
use signal_hook::consts::{SIGCONT, SIGHUP, SIGINT, SIGTERM, SIGTSTP, SIGXFSZ};

/// Flags that signal handlers set.
#[derive(Debug, Default)]
pub struct SignalFlags {
    /// Save everything and end.
    pub stop: Arc<AtomicBool>,
    /// While there is nothing to save, this may be set. A request to stop then ends the process at once.
    pub is_idle: Arc<AtomicBool>,
    suspend: Arc<AtomicBool>,
    has_continued: Arc<AtomicBool>,
}

impl SignalFlags {
    /// Handles Ctrl-Z, and all that [`Self::to_stop`] does.
    pub fn from_signals() -> io::Result<Self> {
        let requests = Self::to_stop()?;
        signal_hook::flag::register(SIGTSTP, Arc::clone(&requests.suspend))?;
        signal_hook::flag::register(SIGCONT, Arc::clone(&requests.has_continued))?;
        Ok(requests)
    }

    /// Handles Ctrl-C, SIGTERM, and SIGHUP unless the process is under `nohup`.
    pub fn to_stop() -> io::Result<Self> {
        let requests = Self::default();
        // SAFETY: the default action is no handler. Were the signal ignored, no status could be collected.
        unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        // SAFETY: ignoring a signal runs no code.
        let is_under_nohup =
            matches!(unsafe { signal(Signal::SIGHUP, SigHandler::SigIgn) }?, SigHandler::SigIgn);
        for signal in [SIGINT, SIGTERM].into_iter().chain((!is_under_nohup).then_some(SIGHUP)) {
            signal_hook::flag::register_conditional_shutdown(signal, 0, Arc::clone(&requests.is_idle))?;
            signal_hook::flag::register(signal, Arc::clone(&requests.stop))?;
        }
        // Passing `ulimit -f` is then an error like a full disk.
        signal_hook::flag::register(SIGXFSZ, Arc::default())?;
        Ok(requests)
    }

    /// Whether Ctrl-Z has come since the last call.
    pub fn take_suspension(&self) -> bool {
        self.suspend.swap(false, Relaxed)
    }

    /// Whether SIGCONT has come since the last call.
    pub fn take_continuation(&self) -> bool {
        self.has_continued.swap(false, Relaxed)
    }

    /// A flag that SIGUSR1 and SIGUSR2 set, with which libFuzzer is asked to finish.
    pub fn finish_flag() -> io::Result<Arc<AtomicBool>> {
        let flag = Arc::default();
        for signal in [Signal::SIGUSR1, Signal::SIGUSR2] {
            signal_hook::flag::register(signal as i32, Arc::clone(&flag))?;
        }
        Ok(flag)
    }
}
