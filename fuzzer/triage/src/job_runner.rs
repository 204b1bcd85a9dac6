//! Does triage jobs, by running the target.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use kraken_targets::conditions::Conditions;
use kraken_targets::replay::Replayer;
use kraken_targets::{FailureKind, Target};
use kraken_workdir::{Finding, Likeness, Rate, Reproduces};
use log::debug;

use crate::base::{Builds, Comparer, Verdict};
use crate::exclusion::Exclusion;
use crate::interference::{Rounds, VARIED_INPUTS, is_interfering};
use crate::jobs::{TriageJob, TriageResult};
use crate::probe::runs_needed;
use crate::replays::{self, FailingInput, SHORTENING_TIME, Strictness};
use crate::reproducer::{ReproResult, Reproducer, slices};
use crate::typed_value;

/// How many of a worker's recent inputs the test for interference runs.
const ROUND_INPUTS: usize = 16;
/// How often a new hang is run alone before it is taken for a suspect.
const HANG_TRIES: usize = 3;
/// The most tries that one variant of a finding's conditions gets.
const MAX_NARROWING_TRIES: u32 = 30;
/// How long a hang is traced for.
const TRACING_TIME: Duration = Duration::from_millis(300);

/// The state of one triage thread. Its methods give `None` if the job is cancelled, or if the target cannot be run.
pub(super) struct JobRunner {
    reproducer: Reproducer,
    /// The conditions of this run.
    conditions: Conditions,
    exclusion: Arc<Exclusion>,
    /// The target without the change, and its reproducer once that has been needed.
    base: Option<Target>,
    base_reproducer: Option<Result<Reproducer>>,
    comparer: Comparer,
}

/// Logs the error, if there is one. It only postpones a job, so the user need not be told.
fn logged<T>(result: Result<T>) -> Option<T> {
    result.inspect_err(|error| debug!("a triage job cannot be done: {error:#}")).ok()
}

impl JobRunner {
    pub(super) fn new(
        reproducer: Reproducer,
        conditions: Conditions,
        exclusion: Arc<Exclusion>,
        base: Option<Target>,
    ) -> Self {
        Self { reproducer, conditions, exclusion, base, base_reproducer: None, comparer: Comparer::default() }
    }

    pub(super) fn run_job(&mut self, job: TriageJob, finding: &Finding) -> TriageResult {
        let is_alone = job == TriageJob::Isolate
            || self.exclusion.is_interfering.load(Relaxed)
            || self.reproducer.replayer.target.shares_input_file();
        let is_reliable = |result: &_| matches!(result, TriageResult::Replayed { found, .. } if found.reproduces == Reproduces::Always);
        let result = match self.attempt(job, finding, is_alone) {
            // A worker may have disturbed the replays.
            Some(result @ TriageResult::Replayed { .. }) if !is_alone && !is_reliable(&result) => {
                self.attempt(job, finding, true).or(Some(result))
            }
            result => result,
        };
        result.unwrap_or(TriageResult::Postponed)
    }

    /// Does `job`, while nothing else runs the target if it `is_alone`.
    fn attempt(&mut self, job: TriageJob, finding: &Finding, is_alone: bool) -> Option<TriageResult> {
        let exclusion = Arc::clone(&self.exclusion);
        let cancelled = Arc::clone(&self.reproducer.cancelled);
        self.reproducer.exclusion = (!is_alone).then(|| Arc::clone(&exclusion));
        let mut work = || {
            let input = logged(finding.input())?;
            match job {
                TriageJob::Narrow => self.narrow(finding, &input),
                TriageJob::Isolate => self.isolate(finding, input),
                TriageJob::Compare => Some(self.compare(finding)),
                TriageJob::Replay => self.replay(finding, input),
                TriageJob::Confirm => {
                    replays::confirm(FailingInput::of(finding, input), &mut |earlier, input, limits| {
                        self.run(earlier, input, limits)
                    })
                }
                TriageJob::Minimise => self.minimise(finding),
            }
        };
        if is_alone { exclusion.alone(&cancelled, work) } else { work() }
    }

    fn run(&mut self, earlier: &[&[u8]], input: &[u8], strictness: Strictness) -> Option<ReproResult> {
        let mut replayer = self.reproducer.replayer.clone();
        match strictness {
            Strictness::Same => {}
            Strictness::DoubleTime => replayer.limits.timeout = replayer.limits.timeout.saturating_mul(2),
            Strictness::HalfMemory => replayer.limits.memory = replayer.limits.memory.map(|bytes| bytes / 2),
        }
        self.run_with(replayer, earlier, input)
    }

    fn run_with(&mut self, replayer: Replayer, earlier: &[&[u8]], input: &[u8]) -> Option<ReproResult> {
        let result = logged(self.reproducer.run_with(replayer, earlier, input))?;
        Some(result).filter(|result| !matches!(result, ReproResult::Cancelled))
    }

    /// Finds the conditions under which `input` shows `finding`.
    fn narrow(&mut self, finding: &Finding, input: &[u8]) -> Option<TriageResult> {
        let started = Instant::now();
        let earlier = finding.earlier();
        let earlier = slices(&earlier);
        let mut replayer = self.reproducer.replayer.clone();
        let tries = match finding.details.reproduces {
            Some(Reproduces::Sometimes) => {
                finding.details.rate().and_then(runs_needed).unwrap_or(1).min(MAX_NARROWING_TRIES)
            }
            _ => 1,
        };
        let conditions = self.conditions.clone().narrowed(&replayer.target, &mut |target| {
            for _ in 0..tries {
                (started.elapsed() < SHORTENING_TIME).then_some(())?;
                let result =
                    self.run_with(Replayer { target: target.clone(), ..replayer.clone() }, &earlier, input)?;
                if result
                    .signatures()
                    .iter()
                    .any(|shown| finding.signature().compare_places(shown) == Likeness::Same)
                {
                    return Some(true);
                }
            }
            Some(false)
        });
        (conditions.is_some() || !self.reproducer.is_cancelled()).then_some(())?;
        // A hang is not run to its end again for that.
        if finding.details.kind == FailureKind::Timeout {
            replayer.limits.timeout = replayer.limits.timeout.min(TRACING_TIME);
        }
        let _guard = self.reproducer.exclusion.as_ref().map(|exclusion| exclusion.share());
        let refusal = replayer.refusal(&earlier, input, &|| self.reproducer.is_cancelled());
        Some(TriageResult::Narrowed { conditions: conditions.map(Box::new), refusal })
    }

    fn isolate(&mut self, finding: &Finding, input: Vec<u8>) -> Option<TriageResult> {
        let signature = finding.signature();
        let is_hang = signature.kind == FailureKind::Timeout;
        let is_alike =
            |result: &ReproResult| result.signatures().iter().any(|shown| signature.has_way_of(shown));
        let result = self.run(&[], &input, Strictness::Same)?;
        if is_alike(&result) {
            return Some(TriageResult::Independent(
                result.shows(signature).then_some(Rate { failures: 1, runs: 1 }),
            ));
        }
        let recent = finding.recent_inputs();
        let mut inputs: Vec<&[u8]> = recent.iter().collect();
        if !inputs.is_empty() && is_alike(&self.run(&inputs, &input, Strictness::Same)?) {
            return Some(TriageResult::Independent(None));
        }
        // Other inputs may have hung in the same place meanwhile.
        for input in
            std::iter::repeat_n(input.clone(), HANG_TRIES - 1).chain(finding.others()).filter(|_| is_hang)
        {
            if is_alike(&self.run(&[], &input, Strictness::Same)?) {
                return Some(TriageResult::Independent(None));
            }
        }
        let unrepeated = if is_hang { TriageResult::NotConfirmed } else { TriageResult::Independent(None) };
        // With a shared input file there is one worker, and it is parked during every replay.
        if self.reproducer.replayer.target.shares_input_file() {
            return Some(unrepeated);
        }
        if self.exclusion.is_interfering.load(Relaxed) {
            return Some(TriageResult::Interfered);
        }
        inputs.push(&input);
        inputs.reverse();
        inputs.truncate(ROUND_INPUTS);
        for varied in VARIED_INPUTS {
            if matches!(self.run(&[], varied, Strictness::Same)?, ReproResult::Passed) {
                inputs.push(varied);
            }
        }
        let rounds = Rounds::new(&self.reproducer.replayer, &inputs, &self.reproducer.cancelled)?;
        let is_interfered = is_interfering(&mut |copies| rounds.run(copies))?;
        self.exclusion.is_interfering.fetch_or(is_interfered, Relaxed);
        Some(if is_interfered { TriageResult::Interfered } else { unrepeated })
    }

    fn compare(&mut self, finding: &Finding) -> TriageResult {
        let Self { reproducer, base, base_reproducer, comparer, .. } = self;
        let build = reproducer.replayer.target.build.clone();
        let for_all = |verdict: Verdict| {
            let current = finding.signatures.iter().filter(|kept| kept.build == build);
            TriageResult::Compared(
                current.map(|kept| (kept.signature.key.clone(), verdict.clone())).collect(),
            )
        };
        let Some(base) = base else {
            return for_all(Verdict::new(Some(false), "no base of this target can be used"));
        };
        let base = match base_reproducer
            .get_or_insert_with(|| Reproducer::start(reproducer.replayer.for_build(base)))
        {
            Ok(base) => base,
            Err(error) => return for_all(Verdict::new(None, format!("{error:#}"))),
        };
        let code = reproducer.replayer.code().filter(|_| reproducer.replayer.libraries().is_empty());
        if code.is_some() && code == base.replayer.code() {
            return for_all(Verdict::new(Some(true), "the base has the very same code"));
        }
        base.exclusion.clone_from(&reproducer.exclusion);
        base.cancelled = Arc::clone(&reproducer.cancelled);
        let started = Instant::now();
        let mut builds = Builds { changed: reproducer, base, elapsed: &|| started.elapsed() };
        TriageResult::Compared(comparer.compare(&mut builds, finding, &build))
    }

    fn replay(&mut self, finding: &Finding, input: Vec<u8>) -> Option<TriageResult> {
        let started = Instant::now();
        let failing = FailingInput::of(finding, input.clone());
        let mut run = |earlier: &[&[u8]], input: &[u8], limits| self.run(earlier, input, limits);
        let (found, last_failure) = replays::classify(&failing, &mut run, &|| started.elapsed())?;
        let report = last_failure.and_then(|failure| match failure {
            ReproResult::Failed { output, mut signatures, .. } => Some((
                self.reproducer.deduplicator.symbols.symbolise(&output),
                signatures.swap_remove(0).frames,
            )),
            _ => None,
        });
        typed_value::save(finding, &self.reproducer.replayer, &input);
        Some(TriageResult::Replayed { found, report, code: self.reproducer.code_at(&finding.details.frames) })
    }

    /// Minimises the shortest of the inputs that show the bug.
    fn minimise(&mut self, finding: &Finding) -> Option<TriageResult> {
        let first = Finding { signatures: finding.signatures[..1].into(), ..finding.clone() };
        let (mut input, signature) = self.reproducer.shortest_failing(&first)?;
        let deadline = Instant::now() + SHORTENING_TIME;
        self.reproducer.deadline = Some(deadline);
        let has_ended =
            self.reproducer.minimise(&signature, &slices(&finding.earlier()), &mut input, &mut drop);
        self.reproducer.deadline = None;
        typed_value::save(finding, &self.reproducer.replayer, &input);
        let is_final = logged(has_ended)? || Instant::now() >= deadline;
        let words = self.reproducer.words_on(&signature, &slices(&finding.earlier()), &input);
        Some(TriageResult::Minimised { input, words, is_final })
    }
}
