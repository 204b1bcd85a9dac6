//! Writes standard error from a thread, so that a stopped terminal or a full pipe cannot hold up a campaign.

use std::io::{Write, stderr};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};

/// How long the end waits for the reader after Ctrl-C. Otherwise it waits for good, as any program does.
const PATIENCE_IF_INTERRUPTED: Duration = Duration::from_millis(300);

/// Errors are ignored: a campaign goes on when its terminal or pipe is gone.
#[derive(Debug)]
pub(crate) struct Printer {
    texts: Sender<String>,
    unprinted: Arc<AtomicUsize>,
    interrupted: Arc<AtomicBool>,
}

impl Printer {
    pub(crate) fn start(interrupted: Arc<AtomicBool>) -> Self {
        let ((texts, queue), unprinted) = (channel::<String>(), Arc::<AtomicUsize>::default());
        let count = Arc::clone(&unprinted);
        std::thread::spawn(move || {
            for text in queue {
                _ = stderr().write_all(text.as_bytes());
                count.fetch_sub(1, Relaxed);
            }
        });
        Self { texts, unprinted, interrupted }
    }

    pub(crate) fn print(&self, text: String) {
        self.unprinted.fetch_add(1, Relaxed);
        _ = self.texts.send(text);
    }

    pub(crate) fn is_behind(&self) -> bool {
        self.unprinted.load(Relaxed) > 0
    }

    pub(crate) fn is_far_behind(&self) -> bool {
        self.unprinted.load(Relaxed) > 16
    }

    pub(crate) fn wait_briefly(&self) {
        self.wait(|| true);
    }

    fn wait(&self, is_hurried: impl Fn() -> bool) {
        let started = Instant::now();
        while self.is_behind() && !(is_hurried() && started.elapsed() >= PATIENCE_IF_INTERRUPTED) {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

impl Drop for Printer {
    fn drop(&mut self) {
        self.wait(|| self.interrupted.load(Relaxed));
    }
}
