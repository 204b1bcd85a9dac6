//! Turns the signals that stop or suspend a campaign into flags, which its main loop polls.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use nix::sys::signal::Signal;
use signal_hook::consts::{SIGCONT, SIGHUP, SIGINT, SIGTERM, SIGTSTP, SIGXFSZ};

use crate::process::current::{ignore_sighup, reset_sigchld};

/// Flags that signal handlers set.
#[derive(Debug, Default)]
pub struct SignalFlags {
    /// A signal sets this when the process is to save everything and end.
    pub stop: Arc<AtomicBool>,
    /// The owner sets this while there is nothing to save. A request to stop then ends the process at once.
    pub is_idle: Arc<AtomicBool>,
    suspend: Arc<AtomicBool>,
    has_continued: Arc<AtomicBool>,
}

impl SignalFlags {
    /// Handles Ctrl-Z, and all that [`Self::to_stop`] does.
    pub fn from_signals() -> io::Result<Self> {
        let flags = Self::to_stop()?;
        signal_hook::flag::register(SIGTSTP, Arc::clone(&flags.suspend))?;
        signal_hook::flag::register(SIGCONT, Arc::clone(&flags.has_continued))?;
        Ok(flags)
    }

    /// Handles Ctrl-C, SIGTERM, and SIGHUP unless the process is under `nohup`.
    pub fn to_stop() -> io::Result<Self> {
        let flags = Self::default();
        reset_sigchld()?;
        let is_under_nohup = ignore_sighup()?;
        for signal in [SIGINT, SIGTERM].into_iter().chain((!is_under_nohup).then_some(SIGHUP)) {
            signal_hook::flag::register_conditional_shutdown(signal, 0, Arc::clone(&flags.is_idle))?;
            signal_hook::flag::register(signal, Arc::clone(&flags.stop))?;
        }
        // With this handler, a write past `ulimit -f` fails as it would on a full disk.
        signal_hook::flag::register(SIGXFSZ, Arc::default())?;
        Ok(flags)
    }

    /// Returns whether Ctrl-Z has come since the last call.
    pub fn take_suspension(&self) -> bool {
        self.suspend.swap(false, Relaxed)
    }

    /// Returns whether SIGCONT has come since the last call.
    pub fn take_continuation(&self) -> bool {
        self.has_continued.swap(false, Relaxed)
    }

    /// Returns a flag that SIGUSR1 and SIGUSR2 set, with which libFuzzer is asked to finish.
    pub fn finish_flag() -> io::Result<Arc<AtomicBool>> {
        let flag = Arc::default();
        for signal in [Signal::SIGUSR1, Signal::SIGUSR2] {
            signal_hook::flag::register(signal as i32, Arc::clone(&flag))?;
        }
        Ok(flag)
    }
}
