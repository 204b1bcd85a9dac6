//! The thread that replays each new finding, to give its report names and lines.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::folder::Folder;
use crate::replay::Replayer;
use crate::settings::Settings;
use crate::target::Reports;

/// How long the end of a campaign waits for replays, and how long after Ctrl-C.
const PATIENCE: Duration = Duration::from_secs(10);
const PATIENCE_IF_INTERRUPTED: Duration = Duration::from_millis(300);

/// A finding that does not fail in the same way again keeps the report from its worker.
#[derive(Debug)]
pub(super) struct Symboliser {
    queue: Sender<(String, PathBuf)>,
    cancelled: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

impl Symboliser {
    pub(super) fn start(folder: Folder, settings: &Settings) -> Self {
        let ((queue, findings), cancelled) =
            (channel::<(String, PathBuf)>(), Arc::new(AtomicBool::new(false)));
        let (target, flag) = (settings.target.clone(), Arc::clone(&cancelled));
        let replayer = Replayer {
            target,
            limits: settings.limits,
            checks: settings.checks,
            reports: Reports::Symbolised,
        };
        let thread = thread::spawn(move || {
            let is_cancelled = || flag.load(Relaxed);
            for (kind, path) in findings.iter().take_while(|_| !is_cancelled()) {
                if let Ok(input) = std::fs::read(path.join("input"))
                    && let Ok(Some(replay)) = replayer.run(&input, &is_cancelled)
                    && replay.kind() == Some(kind)
                {
                    // The first report stays if this one cannot be written.
                    _ = folder.replace_report(&path, &replay.output);
                }
            }
        });
        Self { queue, cancelled, thread }
    }

    pub(super) fn enqueue(&self, kind: String, finding: PathBuf) {
        _ = self.queue.send((kind, finding));
    }

    pub(super) fn finish(self, interrupted: &AtomicBool) {
        drop(self.queue);
        let started = Instant::now();
        while !self.thread.is_finished() {
            let patience = if interrupted.load(Relaxed) { PATIENCE_IF_INTERRUPTED } else { PATIENCE };
            self.cancelled.store(started.elapsed() >= patience, Relaxed);
            thread::sleep(Duration::from_millis(2));
        }
    }
}
