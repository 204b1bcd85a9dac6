//! The thread that replays each failure: to see whether it recurs, and to give its report names and lines.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};

use libafl_kraken::launcher::{Cause, Failure};

use crate::folder::{Case, Reproduces, Verdict};
use crate::minimise::shorten;
use crate::replay::{Replay, Replayer};
use crate::settings::Settings;
use crate::target::Reports;

/// How often an input is run alone. One that passes a limit is slow, and is run once.
const TRIES: usize = 3;
/// The time for finding out which of the earlier inputs a failure needs.
const SHORTENING_TIME: Duration = Duration::from_secs(20);

#[derive(Debug)]
pub(super) enum Job {
    Finding(Case),
    /// A failure that may not be the target's doing.
    Suspect(Case),
}

/// The answer to a job.
#[derive(Debug)]
pub(super) enum Ruling {
    Judged(Case, Verdict),
    /// The suspect's input failed in this way.
    Confirmed(Case, Failure),
    Cleared(Case),
    /// The job was cancelled, or could not be done. The next run tries again.
    Postponed,
}

#[derive(Debug)]
pub(super) struct Triage {
    jobs: Sender<Job>,
    cancelled: Arc<AtomicBool>,
}

impl Triage {
    /// `rule` is called once for each job.
    pub(super) fn start(settings: &Settings, rule: impl Fn(Ruling) + Send + 'static) -> Self {
        let ((jobs, queue), cancelled) = (channel(), Arc::<AtomicBool>::default());
        let Settings { target, limits, checks, .. } = settings.clone();
        let raw = Replayer { target, limits, checks, reports: Reports::Raw };
        let symbolised = Replayer { reports: Reports::Symbolised, ..raw.clone() };
        let bench = Bench { raw, symbolised, cancelled: Arc::clone(&cancelled) };
        std::thread::spawn(move || {
            for job in queue {
                let ruling = match job {
                    Job::Finding(case) => bench.judge(&case).map(|verdict| Ruling::Judged(case, verdict)),
                    Job::Suspect(case) => bench.try_suspect(case),
                };
                rule(ruling.unwrap_or(Ruling::Postponed));
            }
        });
        Self { jobs, cancelled }
    }

    /// Whether a ruling will come.
    pub(super) fn enqueue(&self, job: Job) -> bool {
        self.jobs.send(job).is_ok()
    }

    /// Has the jobs that are left end at once.
    pub(super) fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
    }
}

struct Bench {
    raw: Replayer,
    symbolised: Replayer,
    cancelled: Arc<AtomicBool>,
}

impl Bench {
    fn run(&self, replayer: &Replayer, earlier: &[&[u8]], input: &[u8]) -> Option<Replay> {
        let is_cancelled = || self.cancelled.load(Relaxed);
        if is_cancelled() { None } else { replayer.run_after(earlier, input, &is_cancelled).ok()? }
    }

    fn judge(&self, case: &Case) -> Option<Verdict> {
        let (input, history) = (case.input().ok()?, case.history());
        let is_alike = |replay: &Replay| replay.kind().as_ref() == Some(&case.kind);
        let tries = if ["timeout", "out-of-memory"].contains(&&*case.kind) { 1 } else { TRIES };
        let (mut report, mut failures) = (None, 0);
        for _ in 0..tries {
            match self.run(if report.is_none() { &self.symbolised } else { &self.raw }, &[], &input) {
                Some(replay) if is_alike(&replay) => {
                    report.get_or_insert(replay.output);
                    failures += 1;
                }
                Some(_) => {}
                None => return None,
            }
        }
        let mut earlier: Vec<&[u8]> = history.iter().collect();
        if failures > 0 || earlier.is_empty() {
            let reproduces = match failures {
                0 => Reproduces::Never,
                _ if failures == tries => Reproduces::Always,
                _ => Reproduces::Sometimes,
            };
            return Some(Verdict { reproduces, report, earlier: Vec::new() });
        }

        let Some(replay) = Some(self.run(&self.symbolised, &earlier, &input)?).filter(is_alike) else {
            return Some(Verdict { reproduces: Reproduces::Never, report: None, earlier: Vec::new() });
        };
        let started = Instant::now();
        _ = shorten(&mut earlier, &mut |fewer| match self.run(&self.raw, fewer, &input) {
            Some(replay) if started.elapsed() < SHORTENING_TIME => Continue(is_alike(&replay)),
            _ => Break(()),
        });
        let reproduces =
            if earlier.is_empty() { Reproduces::Sometimes } else { Reproduces::AfterEarlierInputs };
        Some(Verdict {
            reproduces,
            report: Some(replay.output),
            earlier: earlier.into_iter().map(Vec::from).collect(),
        })
    }

    fn try_suspect(&self, case: Case) -> Option<Ruling> {
        let (input, history) = (case.input().ok()?, case.history());
        let earlier: Vec<&[u8]> = history.iter().collect();
        let is_alike = |replay: &Replay| replay.kind().as_ref() == Some(&case.kind);
        // A crash of any kind will do, since the worker may have been killed as it reported that. A timeout will
        // not, since a replay has to share the processors with the workers.
        let mut replay = self.run(&self.raw, &[], &input)?;
        // Whoever ends the campaign may have signalled this process too.
        if !is_alike(&replay) && replay.cause.is_some_and(Cause::may_be_external) {
            return None;
        }
        let mut has_failed = is_alike(&replay) || replay.cause.is_some_and(|cause| cause != Cause::Timeout);
        if !has_failed && !earlier.is_empty() {
            replay = self.run(&self.raw, &earlier, &input)?;
            has_failed = is_alike(&replay);
        }
        Some(match replay.cause.filter(|_| has_failed) {
            Some(cause) => {
                let output = replay.output.into();
                Ruling::Confirmed(
                    case,
                    Failure { cause, input, earlier: history, output, is_doubtful: false },
                )
            }
            None => Ruling::Cleared(case),
        })
    }
}
