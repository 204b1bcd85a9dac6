//! Takes each failure from the worker's word to a finding with a verdict and a short input.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use kraken_campaign::inputs::corpus::name_of;
use kraken_os::text::shell_word;
use libafl_kraken::launcher::failure::Failure;

use super::dedup::Grouper;
use super::replays::{Job, Ruling, Triage};
use crate::events::News;
use crate::workdir::{Details, Finding, Folder, Reproduces, Shelf, Verdict};

/// Past this many findings, further ones are told apart only by their kinds.
const MAX_FINDINGS: usize = 10_000;
/// The most suspects that are kept, and that may be waiting for their replay.
const MAX_SUSPECTS: usize = 256;
const MAX_PENDING: usize = 64;

#[derive(Debug)]
pub(crate) struct Docket {
    pub findings: Shelf,
    suspects: Shelf,
    pub triage: Triage,
    /// The rulings that are yet to come, for each kind of job.
    pub awaited: [usize; 3],
    grouper: Grouper,
    /// What the user is yet to be told.
    pub news: Vec<News>,
}

/// A failure that comes by chance would shrink to an input that hardly ever shows it.
fn can_shrink(reproduces: Option<Reproduces>) -> bool {
    reproduces == Some(Reproduces::Always)
}

impl Docket {
    /// Opens the folder's failures, and has those replayed that an earlier run had no time for.
    pub(crate) fn open(folder: &Folder, triage: Triage, build: &str, grouper: Grouper) -> Result<Self> {
        let findings = Shelf::open(folder.clone(), folder.findings(), build)?;
        let suspects = Shelf::open(folder.clone(), folder.suspects(), build)?;
        let is_pending = |details: &Details| details.reproduces.is_none();
        let jobs = [
            (Job::Confirm, suspects.select(is_pending)),
            (Job::Judge, findings.select(is_pending)),
            (Job::Minimise, findings.select(|details| !details.minimised && can_shrink(details.reproduces))),
        ];
        let mut docket = Self { findings, suspects, triage, awaited: [0; 3], grouper, news: Vec::new() };
        for (job, cases) in jobs {
            cases.into_iter().for_each(|case| docket.enqueue(job, case));
        }
        Ok(docket)
    }

    fn enqueue(&mut self, job: Job, case: Finding) {
        self.awaited[job as usize] += usize::from(self.triage.enqueue(job, case));
    }

    fn announce(&mut self, finding: Finding) {
        self.news.push(News::Finding(Box::new(finding.clone())));
        self.enqueue(Job::Judge, finding);
    }

    /// Saves a new failure at once, or counts a known one. One that cannot be saved is printed.
    pub(crate) fn record(&mut self, failure: Failure) -> Result<()> {
        let output = String::from_utf8_lossy(&failure.output).into_owned();
        let mut bug = self.grouper.bug_of(failure.cause, &output);
        if self.findings.count(&bug.id, &failure.input) {
            return Ok(());
        }
        let (kind, input, is_doubtful) = (bug.kind.clone(), failure.input.clone(), failure.is_doubtful);
        let symbolised =
            |grouper: &mut Grouper| Failure { output: grouper.symbols.symbolise(&output).into(), ..failure };
        let saved = if is_doubtful {
            bug.id = format!("{kind}-{}", &name_of(&input)[..8]);
            if self.suspects.count(&bug.id, &input) || self.awaited[Job::Confirm as usize] >= MAX_PENDING {
                return Ok(());
            }
            if self.suspects.len() >= MAX_SUSPECTS {
                self.suspects.make_room();
            }
            self.suspects.add(bug, symbolised(&mut self.grouper)).map(|case| self.enqueue(Job::Confirm, case))
        } else {
            if self.findings.len() >= MAX_FINDINGS {
                bug.id = format!("{kind}-others");
                if self.findings.count(&bug.id, &input) {
                    return Ok(());
                }
            }
            self.findings.add(bug, symbolised(&mut self.grouper)).map(|case| self.announce(case))
        };
        saved.inspect_err(|error| {
            let what = if is_doubtful { "possible finding" } else { "finding" };
            let text =
                format!("{what} not saved: {kind} ({error:#})\nBase64: {}", BASE64_STANDARD.encode(input));
            self.news.push(if is_doubtful { News::Note(text) } else { News::Unsaved(text) });
        })
    }

    pub(crate) fn follow(&mut self, job: Job, case: Finding, ruling: Ruling) -> Result<()> {
        self.awaited[job as usize] -= 1;
        match ruling {
            Ruling::Postponed => Ok(()),
            Ruling::Confirmed(failure) => self.record(failure).map(|()| self.suspects.remove(&case.id)),
            // The user may have deleted it meanwhile.
            _ if !case.path.exists() => Ok(()),
            Ruling::Minimised(input, has_ended) => {
                if input.len() < case.input()?.len() {
                    case.shorten_to(&input)?;
                }
                if has_ended {
                    self.findings.mark_minimised(&case.id);
                }
                Ok(())
            }
            Ruling::Cleared => {
                let (kind, path) = (&case.details.kind, shell_word(&case.path));
                self.news.push(News::Note(format!(
                    "a worker ended ({kind}), which its input does not repeat. It is no finding, and is kept in {path}"
                )));
                let verdict = Verdict {
                    reproduces: Reproduces::Never,
                    report: None,
                    frames: Vec::new(),
                    earlier: Vec::new(),
                };
                self.suspects.conclude(&case, &verdict)
            }
            Ruling::Judged(verdict) => {
                let remark = match verdict.reproduces {
                    Reproduces::Always => None,
                    Reproduces::Sometimes => Some("recurs only sometimes".into()),
                    Reproduces::AfterEarlierInputs => Some(format!(
                        "needs earlier inputs in the same process: {} kept",
                        verdict.earlier.len()
                    )),
                    Reproduces::Never => Some("did not recur in a fresh process".into()),
                };
                self.news.extend(remark.map(|remark| News::Note(format!("{} {remark}", case.id))));
                self.findings.conclude(&case, &verdict)?;
                if can_shrink(Some(verdict.reproduces)) {
                    self.enqueue(Job::Minimise, case);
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
        suspects.into_iter().for_each(|case| self.enqueue(Job::Confirm, case));
        flushed
    }
}
