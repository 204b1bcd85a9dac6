//! Takes each failure from the worker's word to a finding with a verdict.

use std::collections::VecDeque;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use libafl_kraken::launcher::Failure;

use super::News;
use super::triage::{Job, Ruling, Triage};
use crate::corpus::name_of;
use crate::folder::{Case, Folder, Reproduces, Shelf, Verdict};
use crate::report::Signature;
use crate::text::shell_word;

/// Past this many findings, further ones are told apart only by their kinds.
const MAX_FINDINGS: usize = 10_000;
/// The most suspects that are kept, and that may be waiting for their replay.
const MAX_SUSPECTS: usize = 256;
const MAX_PENDING: usize = 64;

#[derive(Debug)]
pub(super) struct Docket {
    pub findings: Shelf,
    suspects: Shelf,
    pub triage: Triage,
    /// For each ruling that is yet to come, in order, whether it is on a suspect.
    pub awaited: VecDeque<bool>,
    harness_caller: u64,
    /// What the user is yet to be told.
    pub news: Vec<News>,
}

impl Docket {
    /// Opens the folder's failures, and has those replayed that an earlier run had no time for.
    pub(super) fn open(
        folder: &Folder,
        triage: Triage,
        build: &str,
        harness_caller: u64,
        warn: &mut dyn FnMut(String),
    ) -> Result<Self> {
        let findings = Shelf::open(folder.clone(), folder.findings(), build, warn)?;
        let suspects = Shelf::open(folder.clone(), folder.suspects(), build, warn)?;
        let jobs = suspects
            .pending()
            .into_iter()
            .map(Job::Suspect)
            .chain(findings.pending().into_iter().map(Job::Finding));
        let mut docket =
            Self { findings, suspects, triage, awaited: VecDeque::new(), harness_caller, news: Vec::new() };
        jobs.for_each(|job| docket.enqueue(job));
        Ok(docket)
    }

    fn enqueue(&mut self, job: Job) {
        let is_suspect = matches!(job, Job::Suspect(_));
        self.awaited.extend(self.triage.enqueue(job).then_some(is_suspect));
    }

    fn announce(&mut self, case: Case) {
        self.news.push(News::Finding { kind: case.kind.clone(), path: case.path.clone() });
        self.enqueue(Job::Finding(case));
    }

    /// Saves a new failure at once, or counts a known one. One that cannot be saved is printed.
    pub(super) fn record(&mut self, failure: Failure) -> Result<()> {
        let output = String::from_utf8_lossy(&failure.output);
        let Signature { kind, mut id } = Signature::of(failure.cause, &output, self.harness_caller);
        if self.findings.count(&id, &failure.input) {
            return Ok(());
        }
        let (input, is_doubtful) = (failure.input.clone(), failure.is_doubtful);
        let saved = if is_doubtful {
            id = format!("{kind}-{}", &name_of(&input)[..8]);
            let pending = self.awaited.iter().filter(|&&is_suspect| is_suspect).count();
            if self.suspects.count(&id, &input) || pending >= MAX_PENDING {
                return Ok(());
            }
            if self.suspects.len() >= MAX_SUSPECTS {
                self.suspects.make_room();
            }
            self.suspects.add(&id, &kind, failure).map(|case| self.enqueue(Job::Suspect(case)))
        } else {
            if self.findings.len() >= MAX_FINDINGS {
                id = format!("{kind}-others");
                if self.findings.count(&id, &input) {
                    return Ok(());
                }
            }
            self.findings.add(&id, &kind, failure).map(|case| self.announce(case))
        };
        saved.inspect_err(|error| {
            let what = if is_doubtful { "possible finding" } else { "finding" };
            let text =
                format!("{what} not saved: {kind} ({error:#})\nBase64: {}", BASE64_STANDARD.encode(input));
            self.news.push(if is_doubtful { News::Note(text) } else { News::Unsaved(text) });
        })
    }

    pub(super) fn follow(&mut self, ruling: Ruling) -> Result<()> {
        self.awaited.pop_front();
        match ruling {
            Ruling::Postponed => Ok(()),
            Ruling::Confirmed(case, failure) => self.record(failure).map(|()| self.suspects.remove(&case.id)),
            // The user may have deleted it meanwhile.
            Ruling::Judged(case, _) | Ruling::Cleared(case) if !case.path.exists() => Ok(()),
            Ruling::Cleared(case) => {
                let (kind, path) = (&case.kind, shell_word(&case.path));
                self.news.push(News::Note(format!(
                    "a worker ended ({kind}), which its input does not repeat. It is no finding, and is kept in {path}"
                )));
                let verdict = Verdict { reproduces: Reproduces::Never, report: None, earlier: Vec::new() };
                self.suspects.conclude(&case, &verdict)
            }
            Ruling::Judged(case, verdict) => {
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
                self.findings.conclude(&case, &verdict)
            }
        }
    }

    /// Writes the counts, and the failures that could not be written before.
    pub(super) fn flush(&mut self) -> Result<()> {
        let (mut findings, mut suspects) = (Vec::new(), Vec::new());
        let flushed = self.findings.flush(&mut findings).and(self.suspects.flush(&mut suspects));
        findings.into_iter().for_each(|case| self.announce(case));
        suspects.into_iter().for_each(|case| self.enqueue(Job::Suspect(case)));
        flushed
    }
}
