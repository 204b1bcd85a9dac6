//! Deduplicates and saves failures, and queues them for replay and minimisation.
//!
//! The tracker starts no thread or process. Its caller takes the jobs that it queues, and brings back the results.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use kraken_campaign::inputs::corpus::name_of;
use kraken_os::text::shell_word;
use libafl_kraken::launcher::failure::Failure;
use log::debug;

use super::dedup::Deduplicator;
use super::jobs::{TriageJob, TriageResult};
use crate::events::CampaignEvent;
use crate::workdir::{Bug, Finding, FindingStore, ReplaySummary, Reproduces, WorkDir};

/// Past this many findings, further ones are told apart only by their kinds.
const MAX_FINDINGS: usize = 10_000;
/// Past this many suspects, a new one replaces the oldest.
const MAX_SUSPECTS: usize = 256;
/// While this many suspects wait for their replay, further ones are dropped.
const MAX_PENDING_SUSPECTS: usize = 64;

/// The findings and the suspects of a campaign, and the triage that they still need.
#[derive(Debug)]
pub(crate) struct CrashTracker {
    pub findings: FindingStore,
    suspects: FindingStore,
    deduplicator: Deduplicator,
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
    pub(crate) fn open(folder: &WorkDir, build: &str, deduplicator: Deduplicator) -> Result<Self> {
        let mut tracker = Self {
            findings: FindingStore::open(folder.clone(), folder.findings(), build)?,
            suspects: FindingStore::open(folder.clone(), folder.suspects(), build)?,
            deduplicator,
            pending_jobs: 0,
            pending_suspects: 0,
            jobs: Vec::new(),
            events: Vec::new(),
        };
        for suspect in tracker.suspects.select(|details| details.reproduces.is_none()) {
            tracker.enqueue(TriageJob::Confirm, suspect);
        }
        for job in [TriageJob::Replay, TriageJob::Minimise] {
            for finding in tracker
                .findings
                .select(|details| next_job(details.reproduces, details.minimised) == Some(job))
            {
                tracker.enqueue(job, finding);
            }
        }
        debug!(
            "the work folder has {} findings and {} suspects, with {} triage jobs left to do",
            tracker.findings.len(),
            tracker.suspects.len(),
            tracker.pending_jobs
        );
        Ok(tracker)
    }

    /// Whether every job has had its result.
    pub(crate) fn is_idle(&self) -> bool {
        self.pending_jobs == 0
    }

    fn enqueue(&mut self, job: TriageJob, finding: Finding) {
        self.pending_jobs += 1;
        self.pending_suspects += usize::from(job == TriageJob::Confirm);
        self.jobs.push((job, finding));
    }

    fn announce(&mut self, finding: Finding) {
        self.events.push(CampaignEvent::Finding(Box::new(finding.clone())));
        self.enqueue(TriageJob::Replay, finding);
    }

    /// Saves a new failure at once, or counts a known one. If it cannot be saved, an event holds its input.
    pub(crate) fn on_failure(&mut self, failure: Failure) -> Result<()> {
        let Failure { cause, input, output, is_doubtful, .. } = &failure;
        debug!("received a failure: {cause}, on an input of {} bytes", input.len());
        let bug = self.deduplicator.bug_of(*cause, &String::from_utf8_lossy(output));
        if self.findings.count_hit(&bug.id, input) {
            debug!("deduplicated it to the finding {}", bug.id);
            return Ok(());
        }
        let is_suspect = *is_doubtful;
        let kind = bug.kind.clone();
        let input = input.clone();
        let saved = if is_suspect { self.add_suspect(bug, failure) } else { self.add_finding(bug, failure) };
        saved.inspect_err(|error| {
            let text =
                format!("finding not saved: {kind} ({error:#})\nBase64: {}", BASE64_STANDARD.encode(input));
            self.events.push(if is_suspect {
                CampaignEvent::Note(format!("possible {text}"))
            } else {
                CampaignEvent::Unsaved(text)
            });
        })
    }

    fn add_finding(&mut self, bug: Bug, failure: Failure) -> Result<()> {
        let id = finding_id(&bug, self.findings.len());
        if self.findings.count_hit(&id, &failure.input) {
            debug!("deduplicated it to the finding {id}");
            return Ok(());
        }
        debug!("saving it as the new finding {id}");
        let failure = self.symbolised(failure);
        self.findings.add(Bug { id, ..bug }, failure).map(|finding| self.announce(finding))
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
        if self.suspects.len() >= MAX_SUSPECTS {
            self.suspects.remove_oldest();
        }
        debug!("saving it as the suspect {id}, since the target may not have caused it");
        let failure = self.symbolised(failure);
        self.suspects.add(Bug { id, ..bug }, failure).map(|suspect| self.enqueue(TriageJob::Confirm, suspect))
    }

    fn symbolised(&mut self, failure: Failure) -> Failure {
        let output = self.deduplicator.symbols.symbolise(&String::from_utf8_lossy(&failure.output));
        Failure { output: output.into(), ..failure }
    }

    /// Saves the `result` of a job, and queues the job that follows from it. For [`TriageJob::Confirm`], `finding`
    /// is a suspect.
    pub(crate) fn on_result(&mut self, job: TriageJob, finding: Finding, result: TriageResult) -> Result<()> {
        self.pending_jobs -= 1;
        self.pending_suspects -= usize::from(job == TriageJob::Confirm);
        let id = &finding.id;
        match result {
            TriageResult::Postponed => debug!("the job {job:?} for {id} is left to the next run"),
            TriageResult::Confirmed(failure) => {
                debug!("replayed the suspect {id}: it fails again");
                self.on_failure(failure)?;
                self.suspects.remove(id);
            }
            _ if !finding.path.exists() => {
                debug!("{id} has been deleted, so the result of {job:?} is dropped")
            }
            TriageResult::Minimised { input, is_final } => {
                let old_len = finding.input()?.len();
                let ending = if is_final { "" } else { " so far" };
                debug!("minimised {id} from {old_len} to {} bytes{ending}", input.len());
                if input.len() < old_len {
                    finding.shorten_to(&input)?;
                }
                if is_final {
                    self.findings.mark_minimised(id);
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
                self.findings.save_replay(&finding, &summary)?;
                if let Some(job) = next_job(Some(summary.reproduces), false) {
                    self.enqueue(job, finding);
                }
            }
        }
        Ok(())
    }

    /// Writes the counts of hits, and the failures that could not be written before.
    pub(crate) fn flush(&mut self) -> Result<()> {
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

    use kraken_campaign::target::{Kind, Target};
    use libafl_kraken::launcher::failure::{Cause, Sequence};
    use nix::libc::{SIGABRT, SIGKILL, SIGSEGV};

    use super::*;

    fn open(folder: &WorkDir) -> CrashTracker {
        // The failures have no stacks, so the target's file is never read.
        let target = Target::new("/dev/null".as_ref(), Kind::Harness).unwrap();
        CrashTracker::open(folder, "build", Deduplicator::new(&target, 0)).unwrap()
    }

    fn failure(signal: i32, input: &str) -> Failure {
        Failure {
            cause: Cause::Signal(signal),
            input: input.into(),
            earlier: Sequence::default(),
            output: Vec::new(),
            is_doubtful: signal == SIGKILL,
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
        TriageResult::Replayed(ReplaySummary::new(reproduces))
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
            (TriageResult::Confirmed(failure(SIGSEGV, "a")), 1, 0, &[TriageJob::Replay][..]),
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
