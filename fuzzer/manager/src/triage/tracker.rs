//! Takes each failure from the worker's word to a finding with a verdict and a short input.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use kraken_campaign::inputs::corpus::name_of;
use kraken_os::text::shell_word;
use libafl_kraken::launcher::failure::Failure;

use super::dedup::Deduplicator;
use super::replays::{Triage, TriageJob, TriageResult};
use crate::events::CampaignEvent;
use crate::workdir::{Details, Finding, FindingStore, ReplayOutcome, Reproduces, WorkDir};

/// Past this many findings, further ones are told apart only by their kinds.
const MAX_FINDINGS: usize = 10_000;
/// The most suspects that are kept, and that may be waiting for their replay.
const MAX_SUSPECTS: usize = 256;
const MAX_PENDING: usize = 64;

#[derive(Debug)]
pub(crate) struct CrashTracker {
    pub findings: FindingStore,
    suspects: FindingStore,
    pub triage: Triage,
    /// The rulings that are yet to come, for each kind of job.
    pub awaited: [usize; 3],
    deduplicator: Deduplicator,
    /// What the user is yet to be told.
    pub news: Vec<CampaignEvent>,
}

/// A failure that comes by chance would shrink to an input that hardly ever shows it.
fn can_shrink(reproduces: Option<Reproduces>) -> bool {
    reproduces == Some(Reproduces::Always)
}

impl CrashTracker {
    /// Opens the folder's failures, and has those replayed that an earlier run had no time for.
    pub(crate) fn open(
        folder: &WorkDir,
        triage: Triage,
        build: &str,
        deduplicator: Deduplicator,
    ) -> Result<Self> {
        let findings = FindingStore::open(folder.clone(), folder.findings(), build)?;
        let suspects = FindingStore::open(folder.clone(), folder.suspects(), build)?;
        let is_pending = |details: &Details| details.reproduces.is_none();
        let jobs = [
            (TriageJob::Confirm, suspects.select(is_pending)),
            (TriageJob::Judge, findings.select(is_pending)),
            (
                TriageJob::Minimise,
                findings.select(|details| !details.minimised && can_shrink(details.reproduces)),
            ),
        ];
        let mut tracker =
            Self { findings, suspects, triage, awaited: [0; 3], deduplicator, news: Vec::new() };
        for (job, cases) in jobs {
            cases.into_iter().for_each(|case| tracker.enqueue(job, case));
        }
        Ok(tracker)
    }

    fn enqueue(&mut self, job: TriageJob, case: Finding) {
        self.awaited[job as usize] += usize::from(self.triage.enqueue(job, case));
    }

    fn announce(&mut self, finding: Finding) {
        self.news.push(CampaignEvent::Finding(Box::new(finding.clone())));
        self.enqueue(TriageJob::Judge, finding);
    }

    /// Saves a new failure at once, or counts a known one. One that cannot be saved is printed.
    pub(crate) fn record(&mut self, failure: Failure) -> Result<()> {
        let output = String::from_utf8_lossy(&failure.output).into_owned();
        let mut bug = self.deduplicator.bug_of(failure.cause, &output);
        if self.findings.count(&bug.id, &failure.input) {
            return Ok(());
        }
        let (kind, input, is_doubtful) = (bug.kind.clone(), failure.input.clone(), failure.is_doubtful);
        let symbolised = |deduplicator: &mut Deduplicator| Failure {
            output: deduplicator.symbols.symbolise(&output).into(),
            ..failure
        };
        let saved = if is_doubtful {
            bug.id = format!("{kind}-{}", &name_of(&input)[..8]);
            if self.suspects.count(&bug.id, &input)
                || self.awaited[TriageJob::Confirm as usize] >= MAX_PENDING
            {
                return Ok(());
            }
            if self.suspects.len() >= MAX_SUSPECTS {
                self.suspects.make_room();
            }
            self.suspects
                .add(bug, symbolised(&mut self.deduplicator))
                .map(|case| self.enqueue(TriageJob::Confirm, case))
        } else {
            if self.findings.len() >= MAX_FINDINGS {
                bug.id = format!("{kind}-others");
                if self.findings.count(&bug.id, &input) {
                    return Ok(());
                }
            }
            self.findings.add(bug, symbolised(&mut self.deduplicator)).map(|case| self.announce(case))
        };
        saved.inspect_err(|error| {
            let what = if is_doubtful { "possible finding" } else { "finding" };
            let text =
                format!("{what} not saved: {kind} ({error:#})\nBase64: {}", BASE64_STANDARD.encode(input));
            self.news.push(if is_doubtful {
                CampaignEvent::Note(text)
            } else {
                CampaignEvent::Unsaved(text)
            });
        })
    }

    pub(crate) fn follow(&mut self, job: TriageJob, case: Finding, ruling: TriageResult) -> Result<()> {
        self.awaited[job as usize] -= 1;
        match ruling {
            TriageResult::Postponed => Ok(()),
            TriageResult::Confirmed(failure) => self.record(failure).map(|()| self.suspects.remove(&case.id)),
            // The user may have deleted it meanwhile.
            _ if !case.path.exists() => Ok(()),
            TriageResult::Minimised(input, has_ended) => {
                if input.len() < case.input()?.len() {
                    case.shorten_to(&input)?;
                }
                if has_ended {
                    self.findings.mark_minimised(&case.id);
                }
                Ok(())
            }
            TriageResult::Cleared => {
                let (kind, path) = (&case.details.kind, shell_word(&case.path));
                self.news.push(CampaignEvent::Note(format!(
                    "a worker ended ({kind}), which its input does not repeat. It is no finding, and is kept in {path}"
                )));
                let verdict = ReplayOutcome {
                    reproduces: Reproduces::Never,
                    report: None,
                    frames: Vec::new(),
                    earlier: Vec::new(),
                };
                self.suspects.conclude(&case, &verdict)
            }
            TriageResult::Judged(verdict) => {
                let remark = match verdict.reproduces {
                    Reproduces::Always => None,
                    Reproduces::Sometimes => Some("recurs only sometimes".into()),
                    Reproduces::AfterEarlierInputs => Some(format!(
                        "needs earlier inputs in the same process: {} kept",
                        verdict.earlier.len()
                    )),
                    Reproduces::Never => Some("did not recur in a fresh process".into()),
                };
                self.news.extend(remark.map(|remark| CampaignEvent::Note(format!("{} {remark}", case.id))));
                self.findings.conclude(&case, &verdict)?;
                if can_shrink(Some(verdict.reproduces)) {
                    self.enqueue(TriageJob::Minimise, case);
                }
                Ok(())
            }
        }
    }

    /// Writes the counts, and the failures that could not be written before.
    pub(crate) fn flush(&mut self) -> Result<()> {
        let (mut findings, mut suspects) = (Vec::new(), Vec::new());
        let flushed = self.findings.flush(&mut findings).and(self.suspects.flush(&mut suspects));
        findings.into_iter().for_each(|case| self.announce(case));
        suspects.into_iter().for_each(|case| self.enqueue(TriageJob::Confirm, case));
        flushed
    }
}
