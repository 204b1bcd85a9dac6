//! The threads that do triage jobs. Each kind of job has one, so that a slow kind never delays a more urgent one.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{SendError, Sender, channel};

use kraken_targets::Target;
use kraken_targets::conditions::Conditions;
use kraken_targets::replay::Replayer;
use kraken_workdir::Finding;

use crate::exclusion::Exclusion;
use crate::job_runner::JobRunner;
use crate::jobs::{TriageJob, TriageResult};
use crate::reproducer::Reproducer;

/// The handle of one thread.
#[derive(Debug)]
struct JobQueue {
    jobs: Sender<Finding>,
    cancelled: Arc<AtomicBool>,
}

/// The handles of the threads, which end when this is dropped.
#[derive(Debug)]
pub struct TriageThreads([JobQueue; TriageJob::ALL.len()]);

impl TriageThreads {
    /// Starts the threads. `conditions` are those of `replayer`. They call `on_result` once for each job.
    pub fn start(
        replayer: &Replayer,
        harness_caller: u64,
        conditions: &Conditions,
        base: Option<&Target>,
        exclusion: &Arc<Exclusion>,
        on_result: impl Fn(TriageJob, Finding, TriageResult) + Clone + Send + 'static,
    ) -> Self {
        let spawn = |job| {
            let (jobs, received) = channel();
            let queue = JobQueue { jobs, cancelled: Arc::default() };
            let cancelled = Arc::clone(&queue.cancelled);
            let replayer = replayer.clone();
            let conditions = conditions.clone();
            let exclusion = Arc::clone(exclusion);
            let on_result = on_result.clone();
            let base = base.cloned();
            std::thread::spawn(move || {
                let reproducer = Reproducer { cancelled, ..Reproducer::new(replayer, harness_caller) };
                let mut runner = JobRunner::new(reproducer, conditions, exclusion, base);
                for finding in received {
                    let result = runner.run_job(job, &finding);
                    on_result(job, finding, result);
                }
            });
            queue
        };
        Self(TriageJob::ALL.map(spawn))
    }

    /// Hands a job to its thread. If that has panicked, no result will come, and the error holds the finding.
    pub fn send(&self, job: TriageJob, finding: Finding) -> Result<(), Box<SendError<Finding>>> {
        Ok(self.0[job as usize].jobs.send(finding)?)
    }

    /// Cancels the present and all later jobs of this kind.
    pub fn cancel(&self, job: TriageJob) {
        self.0[job as usize].cancelled.store(true, Relaxed);
    }
}
