//! The threads that replay each failure: one to see whether it recurs, and one to minimise it.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};

use kraken_campaign::target::replay::Replayer;
use kraken_policy::reducer::shorten;
use libafl_kraken::launcher::failure::{Cause, Failure};

use super::reproducer::{ReproResult, Reproducer};
use crate::workdir::{Finding, ReplayOutcome, Reproduces};

/// How often an input is run alone. One that passes a limit is slow, and is run once.
const TRIES: usize = 3;
/// The time for minimising an input, and for finding out which of the earlier ones it needs.
const SHORTENING_TIME: Duration = Duration::from_secs(20);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum TriageJob {
    Judge,
    /// Of a failure that may not be the target's doing.
    Confirm,
    Minimise,
}

/// The answer to a job.
#[derive(Debug)]
pub(crate) enum TriageResult {
    Judged(ReplayOutcome),
    /// The suspect's input failed in this way.
    Confirmed(Failure),
    Cleared,
    /// The shortest input so far, and whether the search has had its time.
    Minimised(Vec<u8>, bool),
    /// The job was cancelled, or could not be done. The next run tries again.
    Postponed,
}

/// One of the threads.
#[derive(Debug)]
struct Lane {
    jobs: Sender<(TriageJob, Finding)>,
    cancelled: Arc<AtomicBool>,
}

#[derive(Debug)]
pub(crate) struct Triage {
    replaying: Lane,
    minimising: Lane,
}

impl Triage {
    /// `rule` is called once for each job.
    pub(crate) fn start(
        replayer: &Replayer,
        harness_caller: u64,
        rule: impl Fn(TriageJob, Finding, TriageResult) + Clone + Send + 'static,
    ) -> Self {
        let lane = || {
            let ((jobs, queue), cancelled) = (channel(), Arc::<AtomicBool>::default());
            let (replayer, rule, flag) = (replayer.clone(), rule.clone(), Arc::clone(&cancelled));
            std::thread::spawn(move || {
                let mut bench =
                    TriageWorker { reproducer: Reproducer::new(replayer, harness_caller), cancelled: flag };
                for (job, finding) in queue {
                    let ruling = match job {
                        TriageJob::Judge => bench.judge(&finding).map(TriageResult::Judged),
                        TriageJob::Confirm => bench.confirm(&finding),
                        TriageJob::Minimise => bench.minimise(&finding),
                    };
                    rule(job, finding, ruling.unwrap_or(TriageResult::Postponed));
                }
            });
            Lane { jobs, cancelled }
        };
        Self { replaying: lane(), minimising: lane() }
    }

    fn lane(&self, job: TriageJob) -> &Lane {
        if job == TriageJob::Minimise { &self.minimising } else { &self.replaying }
    }

    /// Whether a ruling will come.
    pub(crate) fn enqueue(&self, job: TriageJob, finding: Finding) -> bool {
        self.lane(job).jobs.send((job, finding)).is_ok()
    }

    /// Has the jobs that are left in the thread of `job` end at once.
    pub(crate) fn cancel(&self, job: TriageJob) {
        self.lane(job).cancelled.store(true, Relaxed);
    }
}

struct TriageWorker {
    reproducer: Reproducer,
    cancelled: Arc<AtomicBool>,
}

fn is_alike(showing: &ReproResult, finding: &Finding) -> bool {
    matches!(showing, ReproResult::Failure(bug, ..) if bug.kind == finding.details.kind)
}

impl TriageWorker {
    fn run(&mut self, earlier: &[&[u8]], input: &[u8]) -> Option<ReproResult> {
        let showing = self.reproducer.run(earlier, input, &|| self.cancelled.load(Relaxed)).ok()?;
        Some(showing).filter(|showing| !matches!(showing, ReproResult::Nothing))
    }

    fn verdict(
        &mut self,
        finding: &Finding,
        reproduces: Reproduces,
        shown: Option<ReproResult>,
        earlier: &[&[u8]],
    ) -> ReplayOutcome {
        let (report, frames) = match shown {
            // Another bug of its kind may have come first this time.
            Some(ReproResult::Failure(bug, _, output))
                if bug.id == finding.id || finding.details.frames.is_empty() =>
            {
                (Some(self.reproducer.deduplicator.symbols.symbolise(&output)), bug.frames)
            }
            _ => Default::default(),
        };
        ReplayOutcome {
            reproduces,
            report,
            frames,
            earlier: earlier.iter().map(|input| input.to_vec()).collect(),
        }
    }

    fn judge(&mut self, finding: &Finding) -> Option<ReplayOutcome> {
        let (input, history) = (finding.input().ok()?, finding.history());
        let tries = if ["timeout", "out-of-memory"].contains(&&*finding.details.kind) { 1 } else { TRIES };
        let mut failures = (0..tries).map(|_| self.run(&[], &input)).collect::<Option<Vec<_>>>()?;
        failures.retain(|showing| is_alike(showing, finding));
        if !failures.is_empty() {
            let reproduces = if failures.len() == tries { Reproduces::Always } else { Reproduces::Sometimes };
            return Some(self.verdict(finding, reproduces, failures.pop(), &[]));
        }
        let mut earlier: Vec<&[u8]> = history.iter().collect();
        let showing = if earlier.is_empty() { ReproResult::Pass } else { self.run(&earlier, &input)? };
        if !is_alike(&showing, finding) {
            return Some(self.verdict(finding, Reproduces::Never, None, &[]));
        }
        let started = Instant::now();
        _ = shorten(&mut earlier, &mut |fewer| match self.run(fewer, &input) {
            Some(showing) if started.elapsed() < SHORTENING_TIME => Continue(is_alike(&showing, finding)),
            _ => Break(()),
        });
        let reproduces =
            if earlier.is_empty() { Reproduces::Sometimes } else { Reproduces::AfterEarlierInputs };
        Some(self.verdict(finding, reproduces, Some(showing), &earlier))
    }

    fn confirm(&mut self, suspect: &Finding) -> Option<TriageResult> {
        let (input, history) = (suspect.input().ok()?, suspect.history());
        let earlier: Vec<&[u8]> = history.iter().collect();
        let mut showing = self.run(&[], &input)?;
        let has_failed = match &showing {
            _ if is_alike(&showing, suspect) => true,
            // Whoever ends the campaign may have signalled this process too.
            ReproResult::Failure(_, cause, _) if cause.may_be_external() => return None,
            // A crash of any kind will do, since the worker may have been killed as it reported that. A timeout
            // will not, since a replay has to share the processors with the workers.
            ReproResult::Failure(_, cause, _) if *cause != Cause::Timeout => true,
            _ if earlier.is_empty() => false,
            _ => {
                showing = self.run(&earlier, &input)?;
                is_alike(&showing, suspect)
            }
        };
        Some(match showing {
            ReproResult::Failure(_, cause, output) if has_failed => TriageResult::Confirmed(Failure {
                cause,
                input,
                earlier: history,
                output: output.into(),
                is_doubtful: false,
            }),
            _ => TriageResult::Cleared,
        })
    }

    /// It starts from the shortest of the inputs that have shown the bug so far.
    fn minimise(&mut self, finding: &Finding) -> Option<TriageResult> {
        let (started, mut input, earlier) = (Instant::now(), finding.input().ok()?, finding.earlier());
        let earlier: Vec<&[u8]> = earlier.iter().map(Vec::as_slice).collect();
        let shortest =
            finding.others().into_iter().min_by_key(Vec::len).filter(|other| other.len() < input.len());
        if let Some(shortest) = shortest
            && self.run(&earlier, &shortest)?.id() == Some(&finding.id)
        {
            input = shortest;
        }
        let is_late = || started.elapsed() >= SHORTENING_TIME;
        let is_over = || is_late() || self.cancelled.load(Relaxed);
        let has_ended =
            self.reproducer.minimise(&finding.id, &earlier, &mut input, &is_over, &mut drop).ok()?;
        Some(TriageResult::Minimised(input, has_ended || is_late()))
    }
}
