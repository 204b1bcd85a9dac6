//! Runs a folder's findings on a new build before that is fuzzed. That gives them their states, and the signatures by which the
//! campaign knows them on that build.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use kraken_os::text::one_line;
use kraken_targets::conditions::{Conditions, lost_sanitizers};
use kraken_targets::replay::Replayer;
use kraken_targets::secrets::Secrets;
use kraken_targets::spec::{Choices, RunSpec};
use kraken_targets::{Permissions, build_of};
use kraken_workdir::{Finding, FindingState, FindingStore, KeptSignature, MAIN_INPUT, StateRecord, WorkDir};

use crate::doubts::code_of;
use crate::probe::Answer;
use crate::recheck::{Judgement, Rechecker};
use crate::reproducer::Reproducer;

/// What a review has found out. A finding that has regressed is held, and the tracker announces it.
#[derive(Debug, Default)]
pub struct Review {
    /// What the user should learn.
    pub notes: Vec<String>,
    /// The inputs of findings that now show other bugs.
    pub seeds: Vec<Vec<u8>>,
}

/// The signatures that `finding` has after this `judgement` on a `build`.
fn regrouped(finding: &Finding, judgement: &Judgement, build: &str) -> Vec<KeptSignature> {
    let mut all: Vec<KeptSignature> = Vec::new();
    for (index, old) in finding.signatures.iter().enumerate() {
        let answers = judgement.answers.get(index).map_or(&[][..], Vec::as_slice);
        let shown_by = |input: &String| answers.iter().find(|(name, _)| name == input)?.1.shown();
        let Some(first) = answers.iter().find_map(|(_, answer)| answer.shown()) else {
            let has_passed =
                !answers.is_empty() && answers.iter().all(|(_, answer)| matches!(answer, Answer::Gone));
            let was_gone = match finding.record.state {
                FindingState::Fixed => judgement.answer().shown().is_none(),
                _ => old.is_gone,
            };
            let is_gone = has_passed || was_gone;
            all.push(KeptSignature { is_gone, build: String::new(), ..old.clone() });
            continue;
        };
        // An input that has not been run, or has not shown it, stays with the one that has.
        let mut inputs =
            Vec::from_iter(old.inputs.iter().map(|name| (name, &shown_by(name).unwrap_or(first).signature)));
        inputs.sort_by_key(|(_, signature)| signature.key != first.signature.key);
        for (name, signature) in inputs {
            match all.iter_mut().find(|kept| !kept.build.is_empty() && kept.signature.key == signature.key) {
                Some(kept) if kept.inputs.contains(name) => {}
                Some(kept) => kept.inputs.push(name.clone()),
                None => all.push(KeptSignature {
                    signature: signature.clone(),
                    build: build.into(),
                    inputs: vec![name.clone()],
                    is_gone: false,
                    ..*old
                }),
            }
        }
    }
    all
}

impl Review {
    /// Saves what a `judgement` on a `build` means for `finding`. If it has removed only some of its signatures, then they were two bugs.
    pub fn settle(
        &mut self,
        store: &mut FindingStore,
        finding: &Finding,
        judgement: &Judgement,
        build: &str,
    ) -> Result<()> {
        use FindingState::{Fixed, Ignored, Regressed};
        let id = &finding.id;
        for (name, _) in
            judgement.answers.iter().flatten().filter(|(_, answer)| matches!(answer, Answer::Other(_)))
        {
            self.seeds.extend(finding.read_input(name));
        }
        let signatures = store.set_signatures(id, regrouped(finding, judgement, build))?.signatures;
        if let Some((name, _)) = judgement.answers[0].iter().find(|(_, answer)| answer.shown().is_some())
            && name != MAIN_INPUT
        {
            store.promote(id, name)?;
        }
        let before = finding.record.state;
        let is_present = judgement.answer().shown().is_some();
        let record = |is_gone: bool| {
            let state = match before {
                Ignored => Ignored,
                _ if is_gone => Fixed,
                Fixed => Regressed,
                open => open,
            };
            let evidence = if is_gone && is_present {
                format!("its inputs ran to their end on {}", judgement.build)
            } else {
                judgement.evidence()
            };
            let record = if state == before { finding.record.clone() } else { StateRecord::new(state, None) };
            // What has fixed a finding stays its evidence.
            StateRecord {
                evidence: record.evidence.clone().filter(|_| state == Fixed).or(Some(evidence)),
                ..record
            }
        };
        let is_gone =
            if is_present { signatures[0].is_gone } else { signatures.iter().all(|kept| kept.is_gone) };
        let differs = |kept: &KeptSignature| is_present && before != Ignored && kept.is_gone != is_gone;
        let split = store.split(id, record(!is_gone), differs)?;
        let own = Finding { record: record(is_gone), ..finding.clone() };
        for Finding { id, path, record, .. } in [&own].into_iter().chain(&split) {
            if (before, record.state) == (Fixed, Regressed) {
                store.update(id, |details| details.is_held = true);
            }
            record.save(path)?;
        }
        let evidence = own.record.evidence.as_deref().unwrap_or_default();
        if before.is_open() && is_gone {
            self.notes.push(format!("fixed: {id} ({}): {evidence}", one_line(&finding.title())));
        } else if before.is_open() && !is_present {
            self.notes.push(format!("{id} stays open, since it is unknown whether it is gone: {evidence}"));
        }
        self.notes.extend(split.map(|split| {
            format!(
                "{id} was two bugs, which this build treats differently. The other is now {}, and is {}",
                split.id,
                split.record.state.word()
            )
        }));
        self.notes.extend(
            judgement
                .staleness
                .iter()
                .filter(|_| before != Ignored)
                .map(|warning| format!("warning: {warning}")),
        );
        Ok(())
    }
}

/// A review of the build that a campaign is about to fuzz.
struct Reviewer<'a> {
    store: &'a mut FindingStore,
    rechecker: Rechecker,
    replayer: &'a Replayer,
    conditions: &'a Conditions,
    review: Review,
}

impl Reviewer<'_> {
    /// The build that showed `finding`, and its stamp, if that is still there and the campaign's is not meant to replace it.
    fn other_build(&self, finding: &Finding) -> Option<(Conditions, String)> {
        let own = finding.conditions()?;
        let is_replaced = own.target == self.conditions.target
            || own.target_name() == self.conditions.target_name()
                && lost_sanitizers(&own.sanitizers, &self.conditions.sanitizers).is_empty();
        let stamp = build_of(&Path::new(&own.target).metadata().ok().filter(|_| !is_replaced)?);
        Some((own, stamp))
    }

    /// A text that changes whenever a build does on which `finding` is run. A fix may change only a library.
    fn stamp(&self, finding: &Finding) -> String {
        let other = self.other_build(finding).map(|(_, stamp)| stamp).unwrap_or_default();
        format!(
            "{} {} {other}",
            self.replayer.target.build,
            code_of(self.replayer, &finding.details.frames).unwrap_or_default()
        )
    }

    fn is_due(&self, finding: &Finding) -> bool {
        let is_shown = finding.signatures.iter().all(|kept| kept.build == self.replayer.target.build)
            && finding
                .details
                .code
                .as_ref()
                .is_none_or(|code| code.hash == code_of(self.replayer, &finding.details.frames));
        finding.has_inputs() && !is_shown && finding.record.checked_build != self.stamp(finding)
    }

    fn check(&mut self, finding: &Finding) -> Result<()> {
        let target = &self.replayer.target;
        let is_early = finding.conditions().is_none();
        let conditions = finding.conditions().unwrap_or_else(|| self.conditions.clone());
        let other = self.other_build(finding);
        let mut judgement = self.rechecker.judge(finding, target.path(), &conditions, false);
        let mut build = target.build.clone();
        match &other {
            Some(_) if judgement.answer().shown().is_some() => {
                judgement.doubt([format!("it was found in {}", conditions.target)])
            }
            Some((own, stamp)) => {
                judgement = self.rechecker.judge(finding, own.target.as_ref(), own, false);
                build.clone_from(stamp);
            }
            None => {}
        }
        self.review.settle(self.store, finding, &judgement, &build)?;
        let id = &finding.id;
        if other.is_none() && matches!(judgement.answer(), Answer::Present(_) | Answer::Gone) {
            self.store.save_conditions(finding, &conditions.clone().moved_to(target))?;
        }
        // Its lines may have moved. A sanitizer's report says more than a signal.
        if other.is_none()
            && let Some(shown) = judgement.answers[0].iter().find_map(|(_, answer)| answer.shown())
            && (finding.details.kind.is_signal() || !shown.signature.kind.is_signal())
        {
            let (reproducer, _) = self.rechecker.prepare(target.path(), &conditions)?;
            self.store.save_report(finding, &reproducer.deduplicator.symbols.symbolise(&shown.output))?;
            let code = reproducer.code_at(&shown.signature.frames);
            self.store.update(id, |details| {
                *details = details.clone().with_place_of(&shown.signature);
                details.code = Some(code);
                if details.rate().is_some_and(|rate| rate.failures == 0) {
                    (details.reproduces, details.replays) = (None, None);
                }
                details.needs_narrowing |= is_early;
            });
        }
        // The next run tries again, unless all is known.
        let is_known = |answers: &Vec<(String, Answer)>| {
            answers.iter().any(|(_, answer)| answer.shown().is_some())
                || answers.iter().all(|(_, answer)| matches!(answer, Answer::Gone))
        };
        let mark = if judgement.answers.iter().all(is_known) { "" } else { "unsettled " };
        let checked_build = format!("{mark}{}", self.stamp(finding));
        StateRecord { checked_build, ..StateRecord::read(&finding.path) }.save(&finding.path)
    }
}

/// Rechecks the findings of `folder` that have not been seen or checked on the build of `reproducer`, for at most `time`.
pub fn review(folder: &WorkDir, reproducer: Reproducer, time: Duration) -> Result<Review> {
    if folder.findings().read_dir()?.next().is_none() {
        return Ok(Review::default());
    }
    let replayer = &reproducer.replayer.clone();
    let target = &replayer.target;
    let conditions = &Conditions::of(replayer);
    let store = &mut FindingStore::open(
        folder.clone(),
        folder.findings(),
        &target.build,
        conditions.clone(),
        Secrets::of(target),
    )?;
    let deadline = Instant::now() + time;
    let Permissions { writable, .. } = target.permissions.clone();
    let is_unconfined = target.permissions.is_unconfined();
    let spec = RunSpec { variables: target.variables.clone(), writable, is_unconfined, ..RunSpec::default() }
        .grants();
    let rechecker = Rechecker {
        choices: Choices { spec, ..Choices::default() },
        deadline: Some(deadline),
        builds: [(target.path().into(), (target.clone(), reproducer))].into(),
        ..Rechecker::default()
    };
    let mut due = store.all();
    let mut reviewer = Reviewer { store, rechecker, replayer, conditions, review: Review::default() };
    due.retain(|finding| reviewer.is_due(finding));
    // Those that have had their turn on this build come last, and hangs take longest.
    due.sort_by_cached_key(|finding| {
        (
            finding.record.checked_build.ends_with(&reviewer.stamp(finding)),
            finding.details.kind.is_over_limit(),
        )
    });
    let mut due = due.iter();
    while Instant::now() < deadline
        && let Some(finding) = due.next()
    {
        if let Err(error) = reviewer.check(finding) {
            reviewer
                .review
                .notes
                .push(format!("warning: the recheck of {} is not saved: {error:#}", finding.id));
        }
    }
    let mut review = reviewer.review;
    review.notes.dedup();
    if due.len() > 0 {
        review.notes.push(format!(
            "warning: there was no time to recheck {} findings on this build. The next run goes on with them",
            due.len()
        ));
    }
    // If the folder cannot be written, nor can the status, which is reported.
    _ = store.flush(&mut Vec::new());
    Ok(review)
}
