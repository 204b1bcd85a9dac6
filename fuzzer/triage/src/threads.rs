//! The threads that do triage jobs. There are three, so that a slow kind of job never delays a more urgent one.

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
    jobs: Sender<(TriageJob, Finding)>,
    cancelled: Arc<AtomicBool>,
}

/// The handles of the threads, which end when this is dropped.
#[derive(Debug)]
pub struct TriageThreads {
    /// It takes the jobs that decide whether a finding is announced, in order.
    announcing: JobQueue,
    replaying: JobQueue,
    minimising: JobQueue,
}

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
        let spawn = || {
            let (jobs, received) = channel();
            let queue = JobQueue { jobs, cancelled: Arc::default() };
            let cancelled = Arc::clone(&queue.cancelled);
            let replayer = replayer.clone();
            let conditions = conditions.clone();
            let exclusion = Arc::clone(exclusion);
            let on_result = on_result.clone();
            let base = base.cloned();
            std::thread::spawn(move || {
                let reproducer = Reproducer::new(replayer, harness_caller);
                let mut runner =
                    JobRunner { reproducer, conditions, exclusion, cancelled, base, base_reproducer: None };
                for (job, finding) in received {
                    let result = runner.run_job(job, &finding);
                    on_result(job, finding, result);
                }
            });
            queue
        };
        Self { announcing: spawn(), replaying: spawn(), minimising: spawn() }
    }

    fn queue(&self, job: TriageJob) -> &JobQueue {
        match job {
            TriageJob::Describe | TriageJob::Isolate | TriageJob::Compare => &self.announcing,
            TriageJob::Replay | TriageJob::Confirm => &self.replaying,
            TriageJob::Minimise => &self.minimising,
        }
    }

    /// Hands a job to its thread. If that has panicked, no result will come, and the error holds the job.
    pub fn send(&self, job: TriageJob, finding: Finding) -> Result<(), Box<SendError<(TriageJob, Finding)>>> {
        Ok(self.queue(job).jobs.send((job, finding))?)
    }

    /// Cancels the present job and all later ones, in the thread that does jobs like `job`.
    pub fn cancel(&self, job: TriageJob) {
        self.queue(job).cancelled.store(true, Relaxed);
    }
}
