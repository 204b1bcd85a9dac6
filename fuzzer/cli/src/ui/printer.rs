//! Writes standard error from a thread, so that a stopped terminal or a full pipe cannot hold up a campaign.

use std::io::{Write, stderr};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};

/// How long to wait for the reader of standard error after Ctrl-C, or before the dashboard is hidden. At a normal
/// exit the wait has no limit, as in any program.
const SHORT_TIMEOUT: Duration = Duration::from_millis(300);

/// The handle of the printing thread. It ignores errors, so a campaign goes on when its terminal or pipe is gone.
#[derive(Debug)]
pub(crate) struct Printer {
    texts: Sender<String>,
    unprinted: Arc<AtomicUsize>,
    interrupted: Arc<AtomicBool>,
}

impl Printer {
    /// Starts the thread. Once `interrupted` is set, dropping the printer waits only briefly for it.
    pub(crate) fn start(interrupted: Arc<AtomicBool>) -> Self {
        let (texts, queue) = channel::<String>();
        let unprinted = Arc::<AtomicUsize>::default();
        let count = Arc::clone(&unprinted);
        std::thread::spawn(move || {
            for text in queue {
                _ = stderr().write_all(text.as_bytes());
                count.fetch_sub(1, Relaxed);
            }
        });
        Self { texts, unprinted, interrupted }
    }

    /// Queues `text`. It never waits.
    pub(crate) fn print(&self, text: String) {
        self.unprinted.fetch_add(1, Relaxed);
        _ = self.texts.send(text);
    }

    /// Whether any text is yet to be printed.
    pub(crate) fn is_behind(&self) -> bool {
        self.unprinted.load(Relaxed) > 0
    }

    /// Whether so much is queued that redrawing should be skipped.
    pub(crate) fn is_far_behind(&self) -> bool {
        self.unprinted.load(Relaxed) > 16
    }

    /// Waits until all is printed, but no longer than [`SHORT_TIMEOUT`].
    pub(crate) fn wait_briefly(&self) {
        self.wait(|| true);
    }

    fn wait(&self, may_time_out: impl Fn() -> bool) {
        let started = Instant::now();
        while self.is_behind() && !(may_time_out() && started.elapsed() >= SHORT_TIMEOUT) {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

impl Drop for Printer {
    fn drop(&mut self) {
        self.wait(|| self.interrupted.load(Relaxed));
    }
}
