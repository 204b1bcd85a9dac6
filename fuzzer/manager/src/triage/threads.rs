//! The two threads that do triage jobs. Minimising has its own, so that it never delays a replay.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{SendError, Sender, channel};
use std::time::{Duration, Instant};

use anyhow::Result;
use kraken_campaign::target::replay::Replayer;
use log::debug;

use super::jobs::{TriageJob, TriageResult};
use super::replays::{self, FailingInput};
use super::reproducer::{ReproResult, Reproducer, slices};
use crate::workdir::{Finding, ReplaySummary};

/// The time for minimising an input, and for finding out which of the earlier inputs it needs.
const SHORTENING_TIME: Duration = Duration::from_secs(20);

/// The handle of one thread.
#[derive(Debug)]
struct JobQueue {
    jobs: Sender<(TriageJob, Finding)>,
    cancelled: Arc<AtomicBool>,
}

/// The handles of both threads, which end when this is dropped.
#[derive(Debug)]
pub(crate) struct TriageThreads {
    replaying: JobQueue,
    minimising: JobQueue,
}

impl TriageThreads {
    /// Starts the threads. They call `on_result` once for each job.
    pub(crate) fn start(
        replayer: &Replayer,
        harness_caller: u64,
        on_result: impl Fn(TriageJob, Finding, TriageResult) + Clone + Send + 'static,
    ) -> Self {
        let spawn = || {
            let (jobs, received) = channel();
            let queue = JobQueue { jobs, cancelled: Arc::default() };
            let cancelled = Arc::clone(&queue.cancelled);
            let replayer = replayer.clone();
            let on_result = on_result.clone();
            std::thread::spawn(move || {
                let mut runner =
                    JobRunner { reproducer: Reproducer::new(replayer, harness_caller), cancelled };
                for (job, finding) in received {
                    let result = runner.run_job(job, &finding);
                    on_result(job, finding, result);
                }
            });
            queue
        };
        Self { replaying: spawn(), minimising: spawn() }
    }

    fn queue(&self, job: TriageJob) -> &JobQueue {
        if job == TriageJob::Minimise { &self.minimising } else { &self.replaying }
    }

    /// Hands a job to its thread. If that has panicked, no result will come, and the error holds the job.
    pub(crate) fn send(
        &self,
        job: TriageJob,
        finding: Finding,
    ) -> Result<(), Box<SendError<(TriageJob, Finding)>>> {
        Ok(self.queue(job).jobs.send((job, finding))?)
    }

    /// Cancels the present job and all later ones, in the thread that does jobs like `job`.
    pub(crate) fn cancel(&self, job: TriageJob) {
        self.queue(job).cancelled.store(true, Relaxed);
    }
}

/// The state of one thread. Its methods give `None` if the job is cancelled, or if the target cannot be run.
struct JobRunner {
    reproducer: Reproducer,
    cancelled: Arc<AtomicBool>,
}

/// Logs the error, if there is one. It only postpones a job, so the user need not be told.
fn logged<T>(result: Result<T>) -> Option<T> {
    result.inspect_err(|error| debug!("a triage job cannot be done: {error:#}")).ok()
}

impl JobRunner {
    fn run_job(&mut self, job: TriageJob, finding: &Finding) -> TriageResult {
        let result = logged(finding.input()).and_then(|input| match job {
            TriageJob::Replay => self.replay(finding, input),
            TriageJob::Confirm => {
                replays::confirm(FailingInput::of(finding, input), &mut |earlier, input| {
                    self.run(earlier, input)
                })
            }
            TriageJob::Minimise => self.minimise(finding, input),
        });
        result.unwrap_or(TriageResult::Postponed)
    }

    fn run(&mut self, earlier: &[&[u8]], input: &[u8]) -> Option<ReproResult> {
        let result = logged(self.reproducer.run(earlier, input, &|| self.cancelled.load(Relaxed)))?;
        Some(result).filter(|result| !matches!(result, ReproResult::Cancelled))
    }

    fn replay(&mut self, finding: &Finding, input: Vec<u8>) -> Option<TriageResult> {
        // The time for dropping earlier inputs counts from the first try at that.
        let mut started = None;
        let mut is_late = || started.get_or_insert_with(Instant::now).elapsed() >= SHORTENING_TIME;
        let failing = FailingInput::of(finding, input);
        let found =
            replays::classify(&failing, &mut |earlier, input| self.run(earlier, input), &mut is_late)?;
        let mut summary = ReplaySummary { earlier: found.earlier, ..ReplaySummary::new(found.reproduces) };
        // Another bug of the same kind may have come first this time, and its report would mislead.
        if let ReproResult::Failed { bug, output, .. } = found.last_failure
            && (bug.id == finding.id || finding.details.frames.is_empty())
        {
            summary.report = Some(self.reproducer.deduplicator.symbols.symbolise(&output));
            summary.frames = bug.frames;
        }
        Some(TriageResult::Replayed(summary))
    }

    /// Minimises the shortest of the inputs that have shown the bug so far.
    fn minimise(&mut self, finding: &Finding, mut input: Vec<u8>) -> Option<TriageResult> {
        let started = Instant::now();
        let earlier = finding.earlier();
        let earlier = slices(&earlier);
        if let Some(shortest) = finding.others().into_iter().min_by_key(Vec::len)
            && shortest.len() < input.len()
            && self.run(&earlier, &shortest)?.id() == Some(&finding.id)
        {
            input = shortest;
        }
        let is_late = || started.elapsed() >= SHORTENING_TIME;
        let must_stop = || is_late() || self.cancelled.load(Relaxed);
        let has_ended =
            logged(self.reproducer.minimise(&finding.id, &earlier, &mut input, &must_stop, &mut drop))?;
        Some(TriageResult::Minimised { input, is_final: has_ended || is_late() })
    }
}
