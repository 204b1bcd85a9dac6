//! Deduplicates and saves failures, and queues them for replay and minimisation.
//!
//! The tracker starts no thread or process. Its caller takes the jobs that it queues, and brings back the results.

mod comparisons;

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use comparisons::Comparisons;
use kraken_os::text::shell_word;
use kraken_targets::conditions::Conditions;
use kraken_targets::inputs::corpus::name_of;
use kraken_workdir::{
    Bug, Details, Finding, FindingState, FindingStore, ReplaySummary, Reproduces, StateRecord, WorkDir,
};
use libafl_kraken::launcher::failure::{Cause, Failure};
use log::debug;

use crate::dedup::Deduplicator;
use crate::events::CampaignEvent;
use crate::jobs::{TriageJob, TriageResult};

/// Past this many findings, further ones are told apart only by their kinds.
const MAX_FINDINGS: usize = 10_000;
/// Past this many suspects, a new one replaces the oldest.
const MAX_SUSPECTS: usize = 256;
/// While this many suspects wait for their replay, further ones are dropped.
const MAX_PENDING_SUSPECTS: usize = 64;

/// Only this many suspects are kept for interference, and as many for growing memory, since both keep recurring.
const MAX_EXAMPLES: usize = 8;

const INTERFERENCE_WARNING: &str = "warning: the target fails only beside other copies of itself, which is no finding. \
    They probably share a port, or a real file that they may write, so the campaign goes on with one worker. To use all \
    cores, give each process its own";
const GROWTH_WARNING: &str = "warning: the target's memory grows from input to input, until a worker reaches the limit \
    and is restarted. No single input needs that much, so this is no finding. Look for a cache or a list that is never \
    emptied; a build with -fsanitize=address reports plain leaks";

/// The findings and the suspects of a campaign, and the triage that they still need.
#[derive(Debug)]
pub struct CrashTracker {
    /// The saved findings.
    pub findings: FindingStore,
    suspects: FindingStore,
    deduplicator: Deduplicator,
    /// Whether several copies of the target may have run at once, as workers or as replays.
    is_parallel: bool,
    /// The ids of the findings that were still held when an earlier run was killed.
    held_by_earlier_run: Vec<String>,
    /// How many failures have been put down to interference, and how many to growing memory.
    interfered: usize,
    grown: usize,
    /// The ids of the failures that have been put down to interference.
    interfered_ids: HashSet<String>,
    comparisons: Comparisons,
    /// The states that a store has for findings.
    shared_states: HashMap<String, StateRecord>,
    /// The number of jobs whose results are yet to come.
    pending_jobs: usize,
    /// How many of those jobs are to confirm a suspect.
    pending_suspects: usize,
    /// The jobs that the caller has yet to take. It must call [`Self::on_result`] once for each.
    pub jobs: Vec<(TriageJob, Finding)>,
    /// The events that the caller has yet to pass on to the user.
    pub events: Vec<CampaignEvent>,
}

/// The job that a finding needs next, if any.
fn next_job(reproduces: Option<Reproduces>, is_minimised: bool) -> Option<TriageJob> {
    match reproduces {
        None => Some(TriageJob::Replay),
        // A failure that comes by chance would shrink to an input that hardly ever shows it.
        Some(Reproduces::Always) if !is_minimised => Some(TriageJob::Minimise),
        Some(_) => None,
    }
}

/// The id to save a new `bug` under, when there are this many `findings` already.
fn finding_id(bug: &Bug, findings: usize) -> String {
    if findings < MAX_FINDINGS { bug.id.clone() } else { format!("{}-others", bug.kind) }
}

/// What the user should know about a finding that does not reproduce every time.
fn reproducibility_note(summary: &ReplaySummary) -> Option<String> {
    match summary.reproduces {
        Reproduces::Always => None,
        Reproduces::Sometimes => Some("recurs only sometimes".into()),
        Reproduces::AfterEarlierInputs => {
            Some(format!("needs earlier inputs in the same process: {} kept", summary.earlier.len()))
        }
        Reproduces::Never => Some("did not recur in a fresh process".into()),
    }
}

impl CrashTracker {
    /// Opens the folder's findings and suspects, and queues the jobs that an earlier run had no time for.
    pub fn open(
        folder: &WorkDir,
        build: &str,
        conditions: &Conditions,
        has_several_workers: bool,
        deduplicator: Deduplicator,
    ) -> Result<Self> {
        let open = |root| {
            FindingStore::open(
                folder.clone(),
                root,
                build,
                conditions.clone(),
                deduplicator.symbols.secrets.clone(),
            )
        };
        let mut tracker = Self {
            findings: open(folder.findings())?,
            suspects: open(folder.suspects())?,
            deduplicator,
            is_parallel: has_several_workers,
            held_by_earlier_run: Vec::new(),
            interfered: 0,
            grown: 0,
            interfered_ids: HashSet::new(),
            comparisons: Comparisons::default(),
            shared_states: HashMap::new(),
            pending_jobs: 0,
            pending_suspects: 0,
            jobs: Vec::new(),
            events: Vec::new(),
        };
        // Replays of another target would say nothing of a finding.
        let is_ours = |finding: &Finding| {
            finding.conditions().is_none_or(|own| own.target_key() == conditions.target_key())
        };
        for suspect in
            tracker.suspects.select(|details| details.reproduces.is_none()).into_iter().filter(is_ours)
        {
            tracker.enqueue(TriageJob::Confirm, suspect);
        }
        let mut findings = tracker.findings.select(|details| details.inputs_dropped.is_none());
        findings.sort_by_key(|finding| finding.details.is_held);
        for finding in findings {
            let Details { is_held, reproduces, minimised, .. } = finding.details;
            match (is_held, is_ours(&finding)) {
                (true, true) => {
                    tracker.held_by_earlier_run.push(finding.id.clone());
                    tracker.enqueue(TriageJob::Isolate, finding);
                }
                (true, false) => _ = tracker.findings.update(&finding.id, |details| details.is_held = false),
                (false, true) if finding.conditions().is_none() => {
                    tracker.enqueue(TriageJob::Describe, finding)
                }
                (false, true) if finding.record.state == FindingState::Fixed => {}
                (false, true) => next_job(reproduces, minimised)
                    .into_iter()
                    .for_each(|job| tracker.enqueue(job, finding.clone())),
                (false, false) => {}
            }
        }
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

    fn enqueue(&mut self, job: TriageJob, finding: Finding) {
        self.is_parallel = true;
        self.pending_jobs += 1;
        self.pending_suspects += usize::from(job == TriageJob::Confirm);
        self.jobs.push((job, finding));
    }

    /// Announces a finding that has been saved, unless it must first be replayed alone.
    fn announce(&mut self, finding: Finding) {
        if finding.details.is_held {
            return self.enqueue(TriageJob::Isolate, finding);
        }
        let finding = self.with_shared_state(finding);
        self.events.extend(
            finding.why_input_stays().map(|reason| CampaignEvent::Note(format!("{}: {reason}", finding.id))),
        );
        if finding.record.state == FindingState::Ignored {
            self.events
                .push(CampaignEvent::Note(format!("found {}, which the store has as ignored", finding.id)));
        } else if self.comparisons.has_base {
            return self.compare_before_announcing(finding);
        } else {
            self.events.push(CampaignEvent::Finding(Box::new(finding.clone())));
        }
        self.enqueue(TriageJob::Replay, finding);
    }

    /// Gives a finding that has just happened the state that follows from the store's.
    fn with_shared_state(&self, finding: Finding) -> Finding {
        let record = match self.shared_states.get(&finding.id) {
            Some(shared) if shared.state == FindingState::Fixed => {
                StateRecord::new(FindingState::Regressed, None)
            }
            Some(shared) if shared.changed > finding.record.changed => shared.clone(),
            _ => return finding,
        };
        _ = record.save(&finding.path);
        Finding { record, ..finding }
    }

    /// Takes a store's state for the finding `id`. Only this build's own recheck says whether it is fixed here.
    pub fn adopt_state(&mut self, id: String, shared: StateRecord) {
        if let Some(Finding { record, path, .. }) = self.findings.get(&id)
            && shared.changed > record.changed
            && [shared.state, record.state].contains(&FindingState::Ignored)
            && shared.state != FindingState::Fixed
        {
            _ = shared.save(&path);
        }
        self.shared_states.insert(id, shared);
    }

    /// Saves a new failure at once, or counts a known one. If it cannot be saved, an event holds its input.
    pub fn on_failure(&mut self, failure: Failure) -> Result<()> {
        // Only a replay tells whether the last input took the memory, or all the inputs before it.
        let is_doubtful = failure.is_doubtful || failure.cause == Cause::OutOfMemory;
        self.save_or_count(Failure { is_doubtful, ..failure })
    }

    fn save_or_count(&mut self, failure: Failure) -> Result<()> {
        let Failure { cause, input, output, is_doubtful, .. } = &failure;
        debug!("received a failure: {cause}, on an input of {} bytes", input.len());
        let mut bugs = self.deduplicator.bugs_of(*cause, &String::from_utf8_lossy(output));
        let renewed = if *is_doubtful { Vec::new() } else { self.renew_dropped(&bugs, &failure) };
        let mut known = Vec::new();
        bugs.retain(|bug| {
            let id = self.findings.id_of(bug).filter(|id| {
                renewed.contains(id) || !self.findings.is_fixed(id) && self.findings.count_hit(id, input)
            });
            id.inspect(|id| debug!("deduplicated it to the finding {id}")).map(|id| known.push(id)).is_none()
        });
        known.iter().for_each(|id| self.compare_if_due(id));
        bugs.retain(|bug| !known.iter().any(|id| self.findings.has_companion(id, &bug.id)));
        let mut bugs = bugs.into_iter();
        let Some(bug) = bugs.next() else { return Ok(()) };
        let is_suspect = *is_doubtful;
        let kind = bug.kind.clone();
        let shown_input = match self.deduplicator.symbols.secrets.secret_in(input) {
            Some(name) => format!("Its input is not shown, since it has a part of {name}"),
            None => format!("Base64: {}", BASE64_STANDARD.encode(input)),
        };
        let companions = bugs.map(|bug| bug.id).collect();
        let saved = if is_suspect {
            self.add_suspect(bug, failure)
        } else {
            self.add_finding(bug, companions, failure)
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

    /// Gives `failure` to each finding among `bugs` whose inputs have been dropped, and returns their ids. They are no news.
    fn renew_dropped(&mut self, bugs: &[Bug], failure: &Failure) -> Vec<String> {
        let mut renewed = Vec::new();
        for bug in bugs {
            if let Some(id) = self
                .findings
                .id_of(bug)
                .filter(|id| self.findings.lacks_inputs(id) && !self.findings.is_fixed(id))
                && let failure = self.symbolised(failure.clone())
                && let Ok(finding) = self.findings.renew(&id, bug.clone(), &failure)
            {
                self.events.push(CampaignEvent::Note(format!("found {id} again, which is known")));
                self.enqueue(TriageJob::Replay, finding);
                renewed.push(id);
            }
        }
        renewed
    }

    fn add_finding(&mut self, bug: Bug, companions: Vec<String>, failure: Failure) -> Result<()> {
        if let Some(id) = self.findings.id_of(&bug).filter(|id| self.findings.is_fixed(id)) {
            let failure = self.symbolised(failure);
            return self.findings.renew(&id, bug, &failure).map(|finding| self.announce(finding));
        }
        let id = finding_id(&bug, self.findings.count());
        if self.findings.count_hit(&id, &failure.input) {
            debug!("deduplicated it to the finding {id}");
            return Ok(());
        }
        debug!("saving it as the new finding {id}");
        let failure = self.symbolised(failure);
        let finding = self.findings.add(Bug { id, ..bug }, companions, self.is_parallel, failure)?;
        self.announce(finding);
        Ok(())
    }

    /// Saves a suspect. It is named after its input, since a process that was killed may have printed no stack.
    fn add_suspect(&mut self, bug: Bug, failure: Failure) -> Result<()> {
        let id = format!("{}-{}", bug.kind, &name_of(&failure.input)[..8]);
        if self.suspects.count_hit(&id, &failure.input) {
            debug!("deduplicated it to the suspect {id}");
            return Ok(());
        }
        if self.pending_suspects >= MAX_PENDING_SUSPECTS {
            debug!("dropped it, since {MAX_PENDING_SUSPECTS} suspects are waiting for a replay");
            return Ok(());
        }
        if self.suspects.count() >= MAX_SUSPECTS {
            self.suspects.remove_oldest();
        }
        debug!("saving it as the suspect {id}, since the target may not have caused it");
        let failure = self.symbolised(failure);
        self.suspects
            .add(Bug { id, ..bug }, Vec::new(), false, failure)
            .map(|suspect| self.enqueue(TriageJob::Confirm, suspect))
    }

    fn symbolised(&mut self, failure: Failure) -> Failure {
        let output = self.deduplicator.symbols.symbolise(&String::from_utf8_lossy(&failure.output));
        Failure { output: output.into(), ..failure }
    }

    /// Saves the `result` of a job, and queues the job that follows from it. For [`TriageJob::Confirm`], `finding`
    /// is a suspect.
    pub fn on_result(&mut self, job: TriageJob, finding: Finding, result: TriageResult) -> Result<()> {
        self.pending_jobs -= 1;
        self.pending_suspects -= usize::from(job == TriageJob::Confirm);
        let id = &finding.id;
        match result {
            TriageResult::Postponed if job == TriageJob::Isolate && self.interfered_ids.contains(id) => {
                self.demote(&finding)?
            }
            // Nothing else speaks against a finding whose replay alone was cancelled.
            TriageResult::Postponed if job == TriageJob::Isolate => self.release(&finding),
            TriageResult::Postponed if job == TriageJob::Describe => self.go_on_with(finding),
            TriageResult::Postponed if job == TriageJob::Compare => self.on_compared(id, None),
            TriageResult::Compared { is_old } => self.on_compared(id, Some(is_old)),
            TriageResult::Postponed => debug!("the job {job:?} for {id} is left to the next run"),
            TriageResult::Confirmed(failure) => {
                debug!("replayed the suspect {id}: it fails again");
                self.save_or_count(failure)?;
                self.suspects.remove(id);
            }
            _ if !finding.path.exists() => {
                debug!("{id} has been deleted, so the result of {job:?} is dropped")
            }
            TriageResult::Described(mut aliases, conditions) => {
                let mut seen = HashSet::new();
                aliases.retain(|alias| alias != id && seen.insert(alias.clone()));
                self.findings.save_conditions(&finding, &conditions)?;
                let described = self.findings.update(id, |details| details.aliases = aliases);
                described.into_iter().for_each(|finding| self.go_on_with(finding));
            }
            TriageResult::Independent => self.release(&finding),
            TriageResult::Interfered => self.demote(&finding)?,
            TriageResult::MemoryGrows => {
                self.events.extend((self.grown == 0).then(|| CampaignEvent::Note(GROWTH_WARNING.into())));
                self.grown += 1;
                if self.grown > MAX_EXAMPLES {
                    self.suspects.remove(id);
                } else {
                    self.suspects.save_replay(&finding, &ReplaySummary::new(Reproduces::Never))?;
                }
            }
            TriageResult::Minimised { input, is_final } => {
                let old_len = finding.input()?.len();
                let ending = if is_final { "" } else { " so far" };
                debug!("minimised {id} from {old_len} to {} bytes{ending}", input.len());
                if input.len() < old_len {
                    finding.shorten_to(&input)?;
                }
                if is_final {
                    self.findings.update(id, |details| details.minimised = true);
                }
            }
            TriageResult::NotConfirmed => {
                debug!("replayed the suspect {id}: it does not fail again");
                self.events.push(CampaignEvent::Note(format!(
                    "a worker ended ({}), which its input does not repeat. It is no finding, and is kept in {}",
                    finding.details.kind,
                    shell_word(&finding.path)
                )));
                self.suspects.save_replay(&finding, &ReplaySummary::new(Reproduces::Never))?;
            }
            TriageResult::Replayed(summary) => {
                debug!("replayed {id}: it reproduces {}", summary.reproduces.in_words());
                let note = reproducibility_note(&summary);
                self.events.extend(note.map(|note| CampaignEvent::Note(format!("{id} {note}"))));
                self.events.extend(
                    summary
                        .refusal
                        .iter()
                        .map(|refusal| CampaignEvent::Note(format!("warning: before {id}, {refusal}"))),
                );
                self.findings.save_replay(&finding, &summary)?;
                if let Some(job) = next_job(Some(summary.reproduces), false) {
                    self.enqueue(job, finding);
                }
            }
        }
        Ok(())
    }

    /// Queues the job that `finding` needs next, if any.
    fn go_on_with(&mut self, finding: Finding) {
        if let Some(job) = next_job(finding.details.reproduces, finding.details.minimised) {
            self.enqueue(job, finding);
        }
    }

    /// Announces a held finding, unless an old finding has since turned out to be the same bug.
    fn release(&mut self, held: &Finding) {
        if let Some(old) = self.findings.select(|details| details.aliases.contains(&held.id)).first() {
            self.findings.count_hit(&old.id, &held.input().unwrap_or_default());
            self.findings.remove(&held.id);
        } else if let Some(finding) = self.findings.update(&held.id, |details| details.is_held = false) {
            if !self.held_by_earlier_run.contains(&held.id) {
                return self.announce(finding);
            }
            // It is not this run's finding, so it does not count towards the exit status.
            self.events.push(CampaignEvent::Note(format!(
                "the last run ended before it could announce {}: {}",
                held.id,
                finding.title()
            )));
            self.go_on_with(finding);
        }
    }

    /// Makes a suspect of a held finding that another copy of the target has caused.
    fn demote(&mut self, held: &Finding) -> Result<()> {
        self.events.extend((self.interfered == 0).then(|| CampaignEvent::Note(INTERFERENCE_WARNING.into())));
        self.interfered += 1;
        self.interfered_ids.insert(held.id.clone());
        let kept = if self.interfered <= MAX_EXAMPLES { self.suspects.copy_in(held) } else { Ok(()) };
        self.findings.remove(&held.id);
        kept
    }

    /// Writes the counts of hits, and the failures that could not be written before.
    pub fn flush(&mut self) -> Result<()> {
        let mut findings = Vec::new();
        let mut suspects = Vec::new();
        let flushed = self.findings.flush(&mut findings).and(self.suspects.flush(&mut suspects));
        findings.into_iter().for_each(|finding| self.announce(finding));
        suspects.into_iter().for_each(|suspect| self.enqueue(TriageJob::Confirm, suspect));
        flushed
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use kraken_targets::{Kind, Target};
    use libafl_kraken::launcher::failure::Sequence;
    use nix::libc::{SIGABRT, SIGKILL, SIGSEGV};

    use super::*;

    fn open(folder: &WorkDir) -> CrashTracker {
        // The failures have no stacks, so the target's file is never read.
        let target = Target::new("/dev/null".as_ref(), Kind::Harness).unwrap();
        CrashTracker::open(folder, "build", &Conditions::default(), false, Deduplicator::new(&target, 0))
            .unwrap()
    }

    fn failure(signal: i32, input: &str) -> Failure {
        Failure {
            cause: Cause::Signal(signal),
            input: input.into(),
            earlier: Sequence::default(),
            output: Vec::new(),
            is_doubtful: signal == SIGKILL,
            label: Default::default(),
        }
    }

    fn jobs(tracker: &CrashTracker) -> Vec<TriageJob> {
        tracker.jobs.iter().map(|(job, _)| *job).collect()
    }

    /// Gives the oldest job its `result`.
    fn answer(tracker: &mut CrashTracker, result: TriageResult) {
        let (job, finding) = tracker.jobs.remove(0);
        tracker.on_result(job, finding, result).unwrap();
    }

    fn replayed(reproduces: Reproduces) -> TriageResult {
        TriageResult::Replayed(Box::new(ReplaySummary::new(reproduces)))
    }

    fn suspects_on_disk(folder: &WorkDir) -> usize {
        fs::read_dir(folder.suspects()).unwrap().count()
    }

    #[test]
    fn a_bug_is_announced_once_and_then_counted() {
        let (_root, folder) = WorkDir::temporary();
        let mut tracker = open(&folder);
        for (signal, input) in [(SIGSEGV, "a"), (SIGSEGV, "b"), (SIGABRT, "a")] {
            tracker.on_failure(failure(signal, input)).unwrap();
        }
        // The second bug came while the first was being replayed.
        assert_eq!(jobs(&tracker), [TriageJob::Replay, TriageJob::Isolate]);
        tracker.jobs.reverse();
        answer(&mut tracker, TriageResult::Independent);
        tracker.flush().unwrap();
        assert!(matches!(tracker.events[..], [CampaignEvent::Finding(_), CampaignEvent::Finding(_)]));
        assert_eq!(jobs(&tracker), [TriageJob::Replay; 2]);
        let mut hits: Vec<u64> = folder.read_findings().unwrap().iter().map(|one| one.details.hits).collect();
        hits.sort_unstable();
        assert_eq!(hits, [1, 2]);
    }

    #[test]
    fn only_a_reliable_finding_is_minimised_and_the_others_get_a_note() {
        for (reproduces, expected_jobs, expected_note) in [
            (Reproduces::Always, &[TriageJob::Minimise][..], None),
            (Reproduces::Sometimes, &[], Some("recurs only sometimes")),
            (Reproduces::AfterEarlierInputs, &[], Some("needs earlier inputs")),
            (Reproduces::Never, &[], Some("did not recur")),
        ] {
            let (_root, folder) = WorkDir::temporary();
            let mut tracker = open(&folder);
            tracker.on_failure(failure(SIGSEGV, "a")).unwrap();
            answer(&mut tracker, replayed(reproduces));
            assert_eq!(jobs(&tracker), expected_jobs, "{reproduces:?}");
            assert_eq!(tracker.is_idle(), expected_jobs.is_empty());
            match (&tracker.events[1..], expected_note) {
                ([], None) => {}
                ([CampaignEvent::Note(note)], Some(part)) if note.contains(part) => {}
                other => panic!("{other:?}"),
            }
        }
    }

    #[test]
    fn the_next_run_takes_up_triage_where_this_one_stopped() {
        let (_root, folder) = WorkDir::temporary();
        let mut tracker = open(&folder);
        tracker.on_failure(failure(SIGSEGV, "long")).unwrap();
        let minimised = |input: &str, is_final| TriageResult::Minimised { input: input.into(), is_final };
        for (result, expected_input, expected_jobs) in [
            (TriageResult::Postponed, "long", &[TriageJob::Replay][..]),
            (replayed(Reproduces::Always), "long", &[TriageJob::Minimise]),
            (minimised("lo", false), "lo", &[TriageJob::Minimise]),
            (minimised("longer", true), "lo", &[]),
        ] {
            answer(&mut tracker, result);
            tracker.flush().unwrap();
            tracker = open(&folder);
            assert_eq!(jobs(&tracker), expected_jobs);
            assert_eq!(folder.read_findings().unwrap()[0].input().unwrap(), expected_input.as_bytes());
        }
    }

    #[test]
    fn a_suspect_becomes_a_finding_only_if_it_is_confirmed() {
        for (result, findings, suspects, jobs_of_next_run) in [
            (TriageResult::Confirmed(failure(SIGSEGV, "a")), 1, 0, &[TriageJob::Isolate][..]),
            (TriageResult::NotConfirmed, 0, 1, &[]),
            (TriageResult::Postponed, 0, 1, &[TriageJob::Confirm]),
        ] {
            let (_root, folder) = WorkDir::temporary();
            let mut tracker = open(&folder);
            (0..2).for_each(|_| tracker.on_failure(failure(SIGKILL, "a")).unwrap());
            assert_eq!(jobs(&tracker), [TriageJob::Confirm]);
            assert!(tracker.events.is_empty());
            answer(&mut tracker, result);
            assert_eq!(
                (folder.read_findings().unwrap().len(), suspects_on_disk(&folder)),
                (findings, suspects)
            );
            assert_eq!(jobs(&open(&folder)), jobs_of_next_run);
        }
    }

    #[test]
    fn a_failure_among_several_workers_is_announced_unless_they_interfere() {
        for (result, findings, suspects) in [
            (TriageResult::Independent, 1, 0),
            (TriageResult::Postponed, 1, 0),
            (TriageResult::Interfered, 0, 1),
        ] {
            let (_root, folder) = WorkDir::temporary();
            let mut tracker = open(&folder);
            tracker.is_parallel = true;
            tracker.on_failure(failure(SIGSEGV, "a")).unwrap();
            assert!(tracker.events.is_empty() && tracker.findings.announced() == 0);
            assert_eq!(jobs(&open(&folder)), [TriageJob::Isolate]);
            answer(&mut tracker, result);
            assert_eq!((tracker.findings.announced(), suspects_on_disk(&folder)), (findings, suspects));
            assert_eq!(matches!(tracker.events[..], [CampaignEvent::Finding(_)]), findings == 1);
        }
    }

    #[test]
    fn a_failure_that_was_interference_before_is_no_finding_when_its_replay_is_cancelled() {
        let (_root, folder) = WorkDir::temporary();
        let mut tracker = open(&folder);
        tracker.is_parallel = true;
        for (signal, result, findings) in [
            (SIGSEGV, TriageResult::Interfered, 0),
            (SIGSEGV, TriageResult::Postponed, 0),
            (SIGABRT, TriageResult::Postponed, 1),
        ] {
            tracker.on_failure(failure(signal, "a")).unwrap();
            answer(&mut tracker, result);
            assert_eq!(tracker.findings.announced(), findings);
        }
    }

    #[test]
    fn a_bug_that_an_old_finding_turns_out_to_show_is_not_announced() {
        let (_root, folder) = WorkDir::temporary();
        fs::create_dir(folder.findings().join("sigsegv-old")).unwrap();
        fs::write(folder.findings().join("sigsegv-old/input"), "old").unwrap();
        let mut tracker = open(&folder);
        tracker.on_failure(failure(SIGSEGV, "a")).unwrap();
        assert_eq!(jobs(&tracker), [TriageJob::Describe, TriageJob::Isolate]);
        let new_id = tracker.jobs[1].1.id.clone();
        answer(&mut tracker, TriageResult::Described(vec![new_id], Box::default()));
        answer(&mut tracker, TriageResult::Independent);
        tracker.on_failure(failure(SIGSEGV, "b")).unwrap();
        tracker.flush().unwrap();
        let findings = folder.read_findings().unwrap();
        assert!(tracker.events.is_empty());
        assert_eq!(
            Vec::from_iter(findings.iter().map(|one| (&*one.id, one.details.hits))),
            [("sigsegv-old", 3)]
        );
    }

    #[test]
    fn leaks_that_come_together_are_one_finding_until_one_comes_without_the_first() {
        for (reports, expected) in [(&["12", "12", "21", "1"][..], 1), (&["12", "2"], 2), (&["1", "12"], 2)] {
            let (_root, folder) = WorkDir::temporary();
            let mut tracker = open(&folder);
            for sites in reports {
                let leaks: String = sites
                    .chars()
                    .map(|site| format!("\nDirect leak of 1 byte(s)\n    #0 0x1 (/t+0x{site}00)\n"))
                    .collect();
                let output = format!(
                    "ERROR: LeakSanitizer: leaks\n{leaks}\nSUMMARY: AddressSanitizer: 2 byte(s) leaked\n"
                );
                tracker.on_failure(Failure { output: output.into(), ..failure(SIGABRT, sites) }).unwrap();
            }
            assert_eq!(tracker.findings.count(), expected, "{reports:?}");
        }
    }

    #[test]
    fn suspects_are_dropped_while_too_many_wait() {
        let (_root, folder) = WorkDir::temporary();
        let mut tracker = open(&folder);
        for nth in 0..=MAX_PENDING_SUSPECTS {
            tracker.on_failure(failure(SIGKILL, &nth.to_string())).unwrap();
        }
        assert_eq!(suspects_on_disk(&folder), MAX_PENDING_SUSPECTS);
        answer(&mut tracker, TriageResult::NotConfirmed);
        tracker.on_failure(failure(SIGKILL, "later")).unwrap();
        assert_eq!(suspects_on_disk(&folder), MAX_PENDING_SUSPECTS + 1);
    }

    #[test]
    fn past_the_limit_new_findings_share_an_id_for_each_kind() {
        let bug = Bug::example("sigsegv", "parse");
        assert_eq!(finding_id(&bug, MAX_FINDINGS - 1), bug.id);
        assert_eq!(finding_id(&bug, MAX_FINDINGS), "sigsegv-others");
    }

    #[test]
    fn a_failure_that_cannot_be_saved_is_printed_and_announced_once_it_is_saved() {
        let (_root, folder) = WorkDir::temporary();
        let mut tracker = open(&folder);
        fs::remove_dir(folder.scratch()).unwrap();
        assert!(tracker.on_failure(failure(SIGSEGV, "abc")).is_err() && tracker.flush().is_err());
        assert!(
            matches!(&tracker.events[..], [CampaignEvent::Unsaved(text)] if text.ends_with("Base64: YWJj"))
        );
        assert!(tracker.is_idle());
        fs::create_dir(folder.scratch()).unwrap();
        tracker.flush().unwrap();
        assert!(
            matches!(&tracker.events[1..], [CampaignEvent::Finding(one)] if one.input().unwrap() == b"abc")
        );
        assert_eq!(jobs(&tracker), [TriageJob::Replay]);
    }

    #[test]
    fn the_result_for_a_deleted_finding_is_dropped() {
        let (_root, folder) = WorkDir::temporary();
        let mut tracker = open(&folder);
        tracker.on_failure(failure(SIGSEGV, "a")).unwrap();
        fs::remove_dir_all(&tracker.jobs[0].1.path).unwrap();
        answer(&mut tracker, replayed(Reproduces::Always));
        assert!(tracker.is_idle() && folder.read_findings().unwrap().is_empty());
    }
}
