//! Sorts failures into findings, saves them, and queues them for replay and minimisation.
//!
//! The tracker starts no thread or process. Its caller takes the jobs that it queues, and brings back the results. A new finding is
//! *held* until it has been judged and announced, so that a later run announces it if this one is killed.

mod claims;
mod comparisons;
mod shared_states;
mod suspects;
#[cfg(test)]
mod tests;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use claims::{Claim, claim, is_related};
use comparisons::Comparisons;
use kraken_targets::FailureKind;
use kraken_targets::conditions::Conditions;
use kraken_workdir::{
    Details, Finding, FindingState, FindingStore, Reproduces, Signature, StateRecord, WorkDir,
};
use libafl_kraken::launcher::failure::{Cause, Failure};
use log::debug;
use suspects::Suspicions;

use crate::dedup::Deduplicator;
use crate::events::CampaignEvent;
use crate::jobs::{Reproducibility, TriageJob, TriageResult};

/// Past this many findings, further ones are told apart only by their kinds.
const MAX_FINDINGS: usize = 10_000;

/// What a tracker must know of its run.
#[derive(Debug, Clone, Copy)]
pub struct Run<'a> {
    /// See [`Target::build`](kraken_targets::Target::build).
    pub build: &'a str,
    /// Its conditions.
    pub conditions: &'a Conditions,
    /// Whether it may have more than one worker.
    pub has_several_workers: bool,
    /// Whether each open finding is to be run on a base build.
    pub has_base: bool,
}

/// The findings and the suspects of a campaign, and the triage that they still need.
#[derive(Debug)]
pub struct CrashTracker {
    /// The saved findings.
    pub findings: FindingStore,
    suspects: FindingStore,
    deduplicator: Deduplicator,
    /// Whether several copies of the target may have run at once, as workers or as replays.
    is_parallel: bool,
    has_base: bool,
    comparisons: Comparisons,
    suspicions: Suspicions,
    /// The findings that a store has a state for.
    shared: Vec<Finding>,
    /// The number of jobs whose results are yet to come.
    pending_jobs: usize,
    /// The jobs that the caller has yet to take. It must call [`Self::on_result`] once for each.
    pub jobs: Vec<(TriageJob, Finding)>,
    /// The events that the caller has yet to pass on to the user.
    pub events: Vec<CampaignEvent>,
}

/// The job that a finding with these `details` needs next, if any.
fn next_job(details: &Details) -> Option<TriageJob> {
    match details.reproduces {
        None => Some(TriageJob::Replay),
        Some(_) if details.needs_narrowing => Some(TriageJob::Narrow),
        // A failure that comes by chance would shrink to an input that hardly ever shows it.
        Some(Reproduces::Always) if !details.minimised => Some(TriageJob::Minimise),
        Some(_) => None,
    }
}

/// What the user should know about a finding that does not reproduce every time.
fn reproducibility_note(Reproducibility { reproduces, rate, earlier }: &Reproducibility) -> Option<String> {
    match reproduces {
        Reproduces::Always => None,
        Reproduces::Sometimes => {
            Some(format!("recurs only sometimes: in {} of {} replays", rate.failures, rate.runs))
        }
        Reproduces::AfterEarlierInputs => {
            Some(format!("needs earlier inputs in the same process: {} kept", earlier.len()))
        }
        Reproduces::Never => Some("did not recur in a fresh process".into()),
    }
}

impl CrashTracker {
    /// Opens the folder's findings and suspects, and queues the jobs that an earlier run had no time for.
    pub fn open(folder: &WorkDir, run: Run, deduplicator: Deduplicator) -> Result<Self> {
        let Run { build, conditions, has_several_workers, has_base } = run;
        let secrets = &deduplicator.symbols.secrets;
        let open =
            |root| FindingStore::open(folder.clone(), root, build, conditions.clone(), secrets.clone());
        let mut tracker = Self {
            findings: open(folder.findings())?,
            suspects: open(folder.suspects())?,
            deduplicator,
            // A held finding may come from a run that had several.
            is_parallel: true,
            has_base,
            comparisons: Comparisons::default(),
            suspicions: Suspicions::default(),
            shared: Vec::new(),
            pending_jobs: 0,
            jobs: Vec::new(),
            events: Vec::new(),
        };
        // Replays of another target would say nothing of a finding.
        let is_ours = |finding: &Finding| {
            finding.conditions().is_none_or(|own| own.target_key() == conditions.target_key())
        };
        for suspect in tracker
            .suspects
            .all()
            .into_iter()
            .filter(|suspect| suspect.details.reproduces.is_none() && is_ours(suspect))
        {
            tracker.enqueue(TriageJob::Confirm, suspect);
        }
        for mut finding in tracker.findings.all() {
            // What the base of an earlier run has said no longer holds.
            if finding.record.is_old.take().is_some() {
                finding.record.evidence = None;
                _ = finding.record.save(&finding.path);
            }
            let is_shown = finding.signatures[0].build == build && is_ours(&finding);
            if finding.is_unannounced() {
                finding =
                    tracker.findings.update(&finding.id, |details| details.is_held = true).unwrap_or(finding);
            }
            match (finding.details.is_held, is_shown) {
                // It is from a run that was killed, and a review has found that it is gone.
                (true, _) if !finding.record.state.is_open() => tracker.release(&finding, false),
                (true, true) => tracker.judge(finding),
                (true, false) => tracker.release(&finding, true),
                (false, _) => {
                    tracker.compare_if_due(&finding.id);
                    is_shown.then(|| tracker.go_on_with(&finding.id));
                }
            }
        }
        tracker.is_parallel = has_several_workers || !tracker.is_idle();
        debug!(
            "the work folder has {} findings and {} suspects, with {} triage jobs left to do",
            tracker.findings.count(),
            tracker.suspects.count(),
            tracker.pending_jobs
        );
        Ok(tracker)
    }

    /// Whether every job has had its result.
    pub fn is_idle(&self) -> bool {
        self.pending_jobs == 0
    }

    fn note(&mut self, note: String) {
        self.events.push(CampaignEvent::Note(note));
    }

    fn enqueue(&mut self, job: TriageJob, finding: Finding) {
        self.is_parallel = true;
        self.pending_jobs += 1;
        self.suspicions.pending += usize::from(job == TriageJob::Confirm);
        self.jobs.push((job, finding));
    }

    /// Queues the job that the finding `id` needs next, if any.
    fn go_on_with(&mut self, id: &str) {
        if let Some(finding) = self.findings.get(id).filter(Finding::has_inputs)
            && let Some(job) = next_job(&finding.details)
        {
            self.enqueue(job, finding);
        }
    }

    /// Begins to judge a `held` finding. A new one is first replayed alone, if something else may have caused it.
    fn judge(&mut self, held: Finding) {
        let may_be_disturbed = self.is_parallel || held.details.kind == FailureKind::Timeout;
        if may_be_disturbed && held.record.state == FindingState::Open {
            self.enqueue(TriageJob::Isolate, held);
        } else {
            self.judge_further(&held.id);
        }
    }

    /// Goes on with the held finding `id`, which the target is to blame for.
    fn judge_further(&mut self, id: &str) {
        self.adopt_state(id);
        let Some(finding) = self.findings.get(id) else { return };
        finding.why_input_stays().into_iter().for_each(|reason| self.note(format!("{id}: {reason}")));
        if finding.record.state == FindingState::Ignored {
            self.note(format!("found {id}, which the store has as ignored"));
            self.release(&finding, false);
        } else if self.has_base {
            self.compare(finding);
        } else {
            self.release(&finding, true);
        }
    }

    /// Ends the judging of `finding`, and announces it if it `is_news`.
    fn release(&mut self, finding: &Finding, is_news: bool) {
        if is_news {
            finding.mark_unannounced()
        } else {
            finding.mark_announced()
        }
        let released = self.findings.update(&finding.id, |details| details.is_held = false);
        self.events
            .extend(released.filter(|_| is_news).map(|finding| CampaignEvent::Finding(Box::new(finding))));
        if finding.details.is_held && finding.signatures[0].build == self.findings.build {
            self.go_on_with(&finding.id);
        }
    }

    /// Saves a new failure at once, or counts a known one. If it cannot be saved, an event holds its input.
    pub fn on_failure(&mut self, failure: Failure) -> Result<()> {
        let signatures = self.signatures_of(&failure);
        // Only a replay tells whether the last input took the memory, or all the inputs before it. A hang that no replay has
        // repeated must not stop the workers each time, nor pass for a regression.
        let is_doubted_hang = failure.cause == Cause::Timeout
            && (self.suspicions.unrepeated_ids.contains(&signatures[0].id)
                || self.owner_of(&signatures[0]).is_some_and(|(claim, _)| claim == Claim::Regresses));
        let is_doubtful = failure.is_doubtful || failure.cause == Cause::OutOfMemory || is_doubted_hang;
        self.on_signatures(signatures, Failure { is_doubtful, ..failure })
    }

    fn signatures_of(&mut self, Failure { cause, input, output, .. }: &Failure) -> Vec<Signature> {
        debug!("received a failure: {cause}, on an input of {} bytes", input.len());
        self.deduplicator.signatures_of(*cause, &String::from_utf8_lossy(output))
    }

    /// The claim and the id of the finding that a failure with `signature` belongs to.
    fn owner_of(&mut self, signature: &Signature) -> Option<(Claim, String)> {
        let build = self.findings.build.clone();
        let is_near =
            |finding: &&Finding| finding.signatures.iter().any(|kept| is_related(kept, signature, &build));
        let mut ids = Vec::from_iter(self.findings.iter().filter(is_near).map(|finding| finding.id.clone()));
        ids.retain(|id| self.findings.is_there(id));
        let claim_of =
            |finding: &Finding| claim(finding, StateRecord::read(&finding.path).state, signature, &build);
        ids.into_iter().filter_map(|id| Some((claim_of(self.findings.peek(&id)?)?, id))).min()
    }

    /// Like [`Self::on_failure`], for a `failure` whose `signatures` have been read.
    pub fn on_signatures(&mut self, signatures: Vec<Signature>, failure: Failure) -> Result<()> {
        let owners = Vec::from_iter(signatures.iter().map(|signature| self.owner_of(signature)));
        let is_hit = |id: &String| {
            owners.iter().flatten().any(|(claim, owner)| *claim < Claim::Companion && owner == id)
        };
        let mut new = Vec::new();
        for (signature, owner) in signatures.into_iter().zip(&owners) {
            match owner {
                Some((Claim::Companion, owner)) if is_hit(owner) => {}
                Some((claim @ (Claim::Known(_) | Claim::Joins), owner))
                    if self.findings.peek(owner).is_some_and(Finding::has_inputs)
                        && (*claim != Claim::Joins || !failure.is_doubtful) =>
                {
                    debug!("deduplicated it to the finding {owner}");
                    let index = if let Claim::Known(index) = claim { Some(*index) } else { None };
                    self.findings.count_hit(owner, index, &signature, &failure.input);
                    self.compare_if_due(owner);
                }
                Some((claim, owner)) if *claim != Claim::Companion && !failure.is_doubtful => {
                    let failure = self.symbolised(failure.clone());
                    let finding = self.findings.renew(owner, signature, &failure)?;
                    if finding.details.is_held {
                        self.judge(finding);
                    } else {
                        self.note(format!("found {owner} again, which is known"));
                        self.compare_if_due(owner);
                        self.go_on_with(owner);
                    }
                }
                _ => new.push(signature),
            }
        }
        if new.is_empty() { Ok(()) } else { self.add(new, failure) }
    }

    /// Saves a `failure` whose `signatures` are all new.
    fn add(&mut self, mut signatures: Vec<Signature>, failure: Failure) -> Result<()> {
        let (is_suspect, kind) = (failure.is_doubtful, signatures[0].kind.clone());
        let shown_input = match self.deduplicator.symbols.secrets.secret_in(&failure.input) {
            Some(name) => format!("Its input is not shown, since it has a part of {name}"),
            None => format!("Base64: {}", BASE64_STANDARD.encode(&failure.input)),
        };
        let id = if self.findings.count() < MAX_FINDINGS {
            self.findings.free_id(&signatures[0])
        } else {
            format!("{kind}-others")
        };
        let saved = if is_suspect {
            self.add_suspect(signatures.swap_remove(0), failure)
        } else if self.findings.is_there(&id) {
            self.findings.count_hit(&id, Some(0), &signatures[0], &failure.input);
            Ok(())
        } else {
            debug!("saving it as the new finding {id}");
            let failure = self.symbolised(failure);
            self.findings.add(id, signatures, failure).map(|finding| self.judge(finding))
        };
        saved.inspect_err(|error| {
            let text = format!("finding not saved: {kind} ({error:#})\n{shown_input}");
            self.events.push(if is_suspect {
                CampaignEvent::Note(format!("possible {text}"))
            } else {
                CampaignEvent::Unsaved(text)
            });
        })
    }

    fn symbolised(&mut self, failure: Failure) -> Failure {
        let output = self.deduplicator.symbols.symbolise(&String::from_utf8_lossy(&failure.output));
        Failure { output: output.into(), ..failure }
    }

    /// Saves the `result` of a job, and queues the job that follows from it. For [`TriageJob::Confirm`], `finding`
    /// is a suspect.
    pub fn on_result(&mut self, job: TriageJob, finding: Finding, result: TriageResult) -> Result<()> {
        self.pending_jobs -= 1;
        self.suspicions.pending -= usize::from(job == TriageJob::Confirm);
        let id = &finding.id;
        match (job, result) {
            (_, TriageResult::Confirmed(failure)) => {
                debug!("replayed the suspect {id}: it fails again");
                let signatures = self.signatures_of(&failure);
                self.on_signatures(signatures, failure)?;
                self.suspects.remove(id);
            }
            _ if !finding.path.exists() => {
                debug!("{id} has been deleted, so the result of {job:?} is dropped")
            }
            (TriageJob::Isolate, TriageResult::Postponed)
                if self.suspicions.interfered_ids.contains(&finding.signature().id) =>
            {
                self.demote(&finding, true)?
            }
            // Nothing else speaks against a finding whose replay alone was cancelled.
            (TriageJob::Isolate, TriageResult::Postponed) => self.judge_further(id),
            (TriageJob::Compare, TriageResult::Postponed) => self.on_compared(id, &[])?,
            (TriageJob::Confirm, TriageResult::Postponed) if self.suspicions.pending == 0 => self.note(
                "warning: there was no time to replay every suspect. The next run goes on with them".into(),
            ),
            (_, TriageResult::Postponed) => debug!("the job {job:?} for {id} is left to the next run"),
            (_, TriageResult::Compared(verdicts)) => self.on_compared(id, &verdicts)?,
            (_, TriageResult::Independent(rate)) => {
                self.findings.update(id, |details| details.replays = rate);
                self.judge_further(id);
            }
            (_, TriageResult::Interfered) => self.demote(&finding, true)?,
            (TriageJob::Isolate, TriageResult::NotConfirmed) => self.demote(&finding, false)?,
            (_, TriageResult::NotConfirmed) => self.on_unconfirmed(&finding, false)?,
            (_, TriageResult::MemoryGrows) => self.on_unconfirmed(&finding, true)?,
            (_, TriageResult::Replayed { found, report, code }) => {
                debug!("replayed {id}: it reproduces {}", found.reproduces.in_words());
                reproducibility_note(&found).into_iter().for_each(|note| self.note(format!("{id} {note}")));
                report.iter().try_for_each(|(text, _)| self.findings.save_report(&finding, text))?;
                self.findings.save_replay(&finding, &found.earlier, |details| {
                    details.reproduces = Some(found.reproduces);
                    details.replays = Some(found.rate);
                    details.code = Some(code);
                    details.needs_narrowing = found.rate.failures > 0;
                    if let Some((_, frames)) = report.filter(|_| details.frames.is_empty()) {
                        details.frames = frames;
                    }
                })?;
                self.go_on_with(id);
            }
            (_, TriageResult::Narrowed { conditions, refusal }) => {
                refusal.into_iter().for_each(|refusal| self.note(format!("warning: before {id}, {refusal}")));
                conditions
                    .iter()
                    .try_for_each(|conditions| self.findings.save_conditions(&finding, conditions))?;
                self.findings.update(id, |details| details.needs_narrowing = false);
                self.go_on_with(id);
            }
            (_, TriageResult::Minimised { input, words, is_final }) => {
                let old_len = finding.input()?.len();
                let ending = if is_final { "" } else { " so far" };
                debug!("minimised {id} from {old_len} to {} bytes{ending}", input.len());
                let words = words.filter(|_| input.len() < old_len);
                if input.len() < old_len {
                    finding.shorten_to(&input, words.as_ref())?;
                }
                self.findings.update(id, |details| details.note_shortening(words, is_final));
            }
        }
        Ok(())
    }

    /// Writes the counts of hits, and the failures that could not be written before.
    pub fn flush(&mut self) -> Result<()> {
        let mut findings = Vec::new();
        let mut suspects = Vec::new();
        let flushed = self.findings.flush(&mut findings).and(self.suspects.flush(&mut suspects));
        findings.into_iter().for_each(|finding| self.judge(finding));
        suspects.into_iter().for_each(|suspect| self.enqueue(TriageJob::Confirm, suspect));
        flushed
    }
}
