//! Lets a triage thread run the target while no worker and no other triage thread does.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{PoisonError, RwLock, RwLockReadGuard};
use std::time::Duration;

/// The state that the triage threads share with the main loop.
#[derive(Debug, Default)]
pub struct Exclusion {
    /// A replay holds this for reading, and a job that must be alone holds it for writing.
    replays: RwLock<()>,
    /// It rises when a job wants the workers parked and again when the job is done, so it is odd in between.
    request: AtomicU64,
    /// The latest request for which the workers were all at rest.
    granted: AtomicU64,
    /// Whether the workers have ended, so that a request need not wait.
    pub has_no_workers: AtomicBool,
    /// Whether copies of the target have been seen to break each other. Every job is then done alone.
    pub is_interfering: AtomicBool,
}

impl Exclusion {
    /// Waits until no job is being done alone. None starts while the guard lives.
    pub(super) fn share(&self) -> RwLockReadGuard<'_, ()> {
        self.replays.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Does `job` once nothing else runs the target, unless that is `cancelled` first.
    pub(super) fn alone<T>(&self, cancelled: &AtomicBool, job: impl FnOnce() -> Option<T>) -> Option<T> {
        let _guard = self.replays.write().unwrap_or_else(PoisonError::into_inner);
        let request = self.request.fetch_add(1, SeqCst) + 1;
        while self.granted.load(SeqCst) != request
            && !self.has_no_workers.load(SeqCst)
            && !cancelled.load(SeqCst)
        {
            std::thread::sleep(Duration::from_millis(1));
        }
        let result = if cancelled.load(SeqCst) { None } else { job() };
        self.request.fetch_add(1, SeqCst);
        result
    }

    /// Answers the present request. `set_paused` parks or resumes the workers, and says whether all are at rest.
    pub fn serve(&self, set_paused: impl FnOnce(bool) -> bool) {
        let request = self.request.load(SeqCst);
        if set_paused(request % 2 == 1) {
            self.granted.store(request, SeqCst);
        }
    }
}
