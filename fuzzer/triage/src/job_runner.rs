//! Does triage jobs, by running the target.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use kraken_targets::Target;
use kraken_targets::conditions::Conditions;
use kraken_targets::replay::Replayer;
use kraken_workdir::{Finding, ReplaySummary, Reproduces, migrations};
use log::debug;

use crate::exclusion::Exclusion;
use crate::interference::{Rounds, VARIED_INPUTS, is_interfering};
use crate::jobs::{TriageJob, TriageResult};
use crate::replays::{self, FailingInput, SHORTENING_TIME, Strictness};
use crate::reproducer::{ReproResult, Reproducer, slices};
use crate::{base, typed_value};

/// How many of a worker's recent inputs the test for interference runs.
const ROUND_INPUTS: usize = 16;
/// How long a hang is traced for.
const TRACING_TIME: Duration = Duration::from_millis(300);

/// The state of one triage thread. Its methods give `None` if the job is cancelled, or if the target cannot be run.
pub(super) struct JobRunner {
    pub reproducer: Reproducer,
    /// The conditions of this run.
    pub conditions: Conditions,
    pub exclusion: Arc<Exclusion>,
    pub cancelled: Arc<AtomicBool>,
    /// The target without the change, and its reproducer once that has been needed.
    pub base: Option<Target>,
    pub base_reproducer: Option<Reproducer>,
}

/// Logs the error, if there is one. It only postpones a job, so the user need not be told.
fn logged<T>(result: Result<T>) -> Option<T> {
    result.inspect_err(|error| debug!("a triage job cannot be done: {error:#}")).ok()
}

impl JobRunner {
    pub(super) fn run_job(&mut self, job: TriageJob, finding: &Finding) -> TriageResult {
        let is_alone = job == TriageJob::Isolate
            || self.exclusion.is_interfering.load(Relaxed)
            || self.reproducer.replayer.target.shares_input_file();
        let result = match self.attempt(job, finding, is_alone) {
            // A worker may have disturbed the replays.
            Some(TriageResult::Replayed(summary))
                if !is_alone && summary.reproduces != Reproduces::Always =>
            {
                self.attempt(job, finding, true).or(Some(TriageResult::Replayed(summary)))
            }
            result => result,
        };
        result.unwrap_or(TriageResult::Postponed)
    }

    /// Does `job`, while nothing else runs the target if it `is_alone`.
    fn attempt(&mut self, job: TriageJob, finding: &Finding, is_alone: bool) -> Option<TriageResult> {
        let exclusion = Arc::clone(&self.exclusion);
        let cancelled = Arc::clone(&self.cancelled);
        self.reproducer.exclusion = (!is_alone).then(|| Arc::clone(&exclusion));
        let mut work = || {
            let input = logged(finding.input())?;
            match job {
                TriageJob::Describe => self.describe(finding, &input),
                TriageJob::Isolate => self.isolate(finding, input),
                TriageJob::Compare => self.compare(finding),
                TriageJob::Replay => self.replay(finding, input),
                TriageJob::Confirm => {
                    replays::confirm(FailingInput::of(finding, input), &mut |earlier, input, limits| {
                        self.run(earlier, input, limits)
                    })
                }
                TriageJob::Minimise => self.minimise(finding, input),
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
        let result =
            logged(self.reproducer.run_with(replayer, earlier, input, &|| self.cancelled.load(Relaxed)))?;
        Some(result).filter(|result| !matches!(result, ReproResult::Cancelled))
    }

    /// Finds the conditions under which `input` shows the bug `id` in one of so many `tries`.
    fn narrow(&mut self, id: &str, earlier: &[&[u8]], input: &[u8], tries: usize) -> Option<Conditions> {
        let started = Instant::now();
        let replayer = self.reproducer.replayer.clone();
        self.conditions.clone().narrowed(&replayer.target, &mut |target| {
            for _ in 0..tries {
                let variant = Some(Replayer { target: target.clone(), ..replayer.clone() });
                if self
                    .run_with(variant.filter(|_| started.elapsed() < SHORTENING_TIME)?, earlier, input)?
                    .shows(id)
                {
                    return Some(true);
                }
            }
            Some(false)
        })
    }

    fn describe(&mut self, finding: &Finding, input: &[u8]) -> Option<TriageResult> {
        let earlier = finding.earlier();
        let earlier = slices(&earlier);
        let tries = Reproduces::tries(finding.details.reproduces);
        let bug =
            (0..tries).map_while(|_| self.run(&earlier, input, Strictness::Same)).find_map(|result| {
                result
                    .bug_for(Some(finding))
                    .filter(|bug| migrations::is_shown_by_own_input(&finding.details, bug))
                    .cloned()
            })?;
        let conditions =
            self.narrow(&bug.id, &earlier, input, tries).unwrap_or_else(|| self.conditions.clone());
        let mut ids = vec![bug.id];
        // Early releases gave one id to all hangs inside the standard library, so its other inputs may be other bugs.
        if migrations::may_hold_several(&finding.details) {
            for other in finding.others() {
                let result = self.run(&earlier, &other, Strictness::Same)?;
                ids.extend(
                    result.bugs().iter().filter(|shown| shown.kind == bug.kind).map(|shown| shown.id.clone()),
                );
            }
        }
        Some(TriageResult::Described(ids, Box::new(conditions)))
    }

    fn isolate(&mut self, finding: &Finding, input: Vec<u8>) -> Option<TriageResult> {
        // With a shared input file there is one worker, and it is parked during every replay.
        if self.reproducer.replayer.target.shares_input_file() {
            return Some(TriageResult::Independent);
        }
        let recent = finding.recent_inputs();
        let mut inputs: Vec<&[u8]> = recent.iter().collect();
        if self.run(&[], &input, Strictness::Same)?.shows_kind_of(finding)
            || !inputs.is_empty() && self.run(&inputs, &input, Strictness::Same)?.shows(&finding.id)
        {
            return Some(TriageResult::Independent);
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
        let rounds = Rounds::new(&self.reproducer.replayer, &inputs, &self.cancelled)?;
        let is_interfered = is_interfering(&mut |copies| rounds.run(copies))?;
        self.exclusion.is_interfering.fetch_or(is_interfered, Relaxed);
        Some(if is_interfered { TriageResult::Interfered } else { TriageResult::Independent })
    }

    /// There is no answer for a finding of an earlier build that this one does not show. Without a base, the target is new.
    fn compare(&mut self, finding: &Finding) -> Option<TriageResult> {
        let cancelled = || self.cancelled.load(Relaxed);
        let is_from_this_build = finding.details.build == self.reproducer.replayer.target.build;
        (is_from_this_build || logged(base::shows(&mut self.reproducer, finding, &cancelled))?)
            .then_some(())?;
        let Some(base) = &self.base else { return Some(TriageResult::Compared { is_old: false }) };
        let replayer = base::replayer_for(base, &self.reproducer.replayer, finding);
        let reproducer = match &mut self.base_reproducer {
            Some(reproducer) => reproducer,
            none => none.insert(logged(Reproducer::start(replayer.clone()))?),
        };
        reproducer.replayer = replayer;
        reproducer.exclusion.clone_from(&self.reproducer.exclusion);
        let is_old = logged(base::shows(reproducer, finding, &cancelled))?
            && !logged(base::has_new_input(&mut self.reproducer, reproducer, finding, &cancelled))?;
        (is_old || !cancelled()).then_some(TriageResult::Compared { is_old })
    }

    fn replay(&mut self, finding: &Finding, input: Vec<u8>) -> Option<TriageResult> {
        typed_value::save(finding, &self.reproducer.replayer, &input);
        let started = Instant::now();
        let failing = FailingInput::of(finding, input.clone());
        let mut run = |earlier: &[&[u8]], input: &[u8], limits| self.run(earlier, input, limits);
        let found = replays::classify(&failing, &mut run, &|| started.elapsed())?;
        let mut summary = ReplaySummary { earlier: found.earlier, ..ReplaySummary::new(found.reproduces) };
        if let ReproResult::Failed { output, .. } = &found.last_failure
            && let Some(bug) = found.last_failure.bug_for(Some(finding))
        {
            // Another bug of the same kind may have come first this time, and its report would mislead.
            if finding.is(bug) || finding.details.frames.is_empty() {
                summary.report = Some(self.reproducer.deduplicator.symbols.symbolise(output));
                summary.frames = bug.frames.clone();
            }
            summary.refusal = self.refusal(&bug.kind, &slices(&summary.earlier), &input);
            let tries = Reproduces::tries(Some(found.reproduces));
            summary.conditions = self.narrow(&bug.id, &slices(&summary.earlier), &input, tries);
        }
        Some(TriageResult::Replayed(Box::new(summary)))
    }

    /// Looks for a refused write before a failure of this `kind`. A hang is not run to its end again for that.
    fn refusal(&self, kind: &str, earlier: &[&[u8]], input: &[u8]) -> Option<String> {
        let mut replayer = self.reproducer.replayer.clone();
        if kind == "timeout" {
            replayer.limits.timeout = replayer.limits.timeout.min(TRACING_TIME);
        }
        let _guard = self.reproducer.exclusion.as_ref().map(|exclusion| exclusion.share());
        replayer.refusal(earlier, input, &|| self.cancelled.load(Relaxed))
    }

    /// Minimises the shortest of the inputs that have shown the bug so far.
    fn minimise(&mut self, finding: &Finding, mut input: Vec<u8>) -> Option<TriageResult> {
        let started = Instant::now();
        let earlier = finding.earlier();
        let earlier = slices(&earlier);
        let id = finding.details.aliases.first().unwrap_or(&finding.id);
        if let Some(shortest) = finding.others().into_iter().min_by_key(Vec::len)
            && shortest.len() < input.len()
            && self.run(&earlier, &shortest, Strictness::DoubleTime)?.shows(id)
        {
            input = shortest;
        }
        let is_late = || started.elapsed() >= SHORTENING_TIME;
        let must_stop = || is_late() || self.cancelled.load(Relaxed);
        let has_ended = logged(self.reproducer.minimise(id, &earlier, &mut input, &must_stop, &mut drop))?;
        typed_value::save(finding, &self.reproducer.replayer, &input);
        Some(TriageResult::Minimised { input, is_final: has_ended || is_late() })
    }
}
