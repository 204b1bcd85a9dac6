//! Writes `WORK/findings` and `WORK/suspects`, which have one folder for each finding or suspect.

mod folders;
mod regrouping;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use kraken_os::text::printable;
use kraken_targets::conditions::{self, Conditions};
use kraken_targets::secrets::Secrets;
use libafl_kraken::launcher::failure::Failure;
use log::warn;

use crate::files::timestamp;
use crate::{Details, Finding, FindingState, KeptSignature, Reproduces, Signature, StateRecord, WorkDir};

/// How many later inputs a finding keeps for each build even if they show nothing new, in case two bugs share a signature.
const MAX_MORE: u64 = 16;

/// What is held in memory for one finding.
#[derive(Debug, Default)]
struct StoredFinding {
    /// Its record is not kept up to date, since the user may change that at any time.
    finding: Finding,
    /// Whether `finding.json` is out of date.
    is_stale: bool,
    /// The first failure, for as long as it could not be written.
    unsaved: Option<Failure>,
    /// The length of the shortest input of each signature that this run has met, by its key.
    shortest: HashMap<String, usize>,
}

/// The findings of a work folder, or its suspects. It holds what it cannot write, and tries again later.
#[derive(Debug)]
pub struct FindingStore {
    folder: WorkDir,
    root: PathBuf,
    /// The build that new failures come from.
    pub build: String,
    /// The conditions of this run.
    conditions: Conditions,
    /// The values that this run's target is given.
    secrets: Secrets,
    findings: BTreeMap<String, StoredFinding>,
}

impl FindingStore {
    /// Reads the findings in `root`, which is a part of `folder`. New failures will come from `build`, under
    /// `conditions`.
    pub fn open(
        folder: WorkDir,
        root: PathBuf,
        build: &str,
        conditions: Conditions,
        secrets: Secrets,
    ) -> Result<Self> {
        let mut findings = BTreeMap::new();
        for (finding, has_details) in Finding::read_each(&root)? {
            if !has_details {
                warn!(
                    "{} is missing or damaged, so it is rebuilt",
                    finding.path.join("finding.json").display()
                );
            }
            findings.insert(
                finding.id.clone(),
                StoredFinding { finding, is_stale: !has_details, ..StoredFinding::default() },
            );
        }
        Ok(Self { folder, root, build: build.into(), conditions, secrets, findings })
    }

    /// The number of findings, including those that could not be written yet.
    pub fn count(&self) -> usize {
        self.findings.len()
    }

    /// The number of findings that could not be written yet.
    pub fn unsaved(&self) -> usize {
        self.findings.values().filter(|stored| stored.unsaved.is_some()).count()
    }

    /// The number of findings that have been written and announced.
    pub fn announced(&self) -> usize {
        self.findings
            .values()
            .filter(|stored| stored.unsaved.is_none() && !stored.finding.details.is_held)
            .count()
    }

    /// Each finding, without its record.
    pub fn iter(&self) -> impl Iterator<Item = &Finding> {
        self.findings.values().map(|stored| &stored.finding)
    }

    /// The finding `id` without its record, if there is one.
    pub fn peek(&self, id: &str) -> Option<&Finding> {
        self.findings.get(id).map(|stored| &stored.finding)
    }

    /// A copy of the finding `id` with its present record, if there is one.
    pub fn get(&self, id: &str) -> Option<Finding> {
        let finding = self.peek(id)?;
        Some(Finding { record: StateRecord::read(&finding.path), ..finding.clone() })
    }

    /// All findings, the oldest first.
    pub fn all(&self) -> Vec<Finding> {
        let mut all = Vec::from_iter(self.findings.keys().filter_map(|id| self.get(id)));
        all.sort_by(|a, b| a.details.first_seen.cmp(&b.details.first_seen));
        all
    }

    /// The id for a new finding of `signature`. That is its own, unless another bug has it.
    pub fn free_id(&self, signature: &Signature) -> String {
        let other = |nth: usize| Signature::id_of(&signature.kind, &format!("{} {nth}", signature.key));
        let mut ids = [signature.id.clone()].into_iter().chain((0..).map(other));
        ids.find(|id| self.iter().all(|finding| finding.ids().all(|taken| taken != id))).unwrap_or_default()
    }

    /// Changes the details of the finding `id`, writes them, and returns the finding.
    pub fn update(&mut self, id: &str, change: impl FnOnce(&mut Details)) -> Option<Finding> {
        let StoredFinding { finding, is_stale, .. } = self.findings.get_mut(id)?;
        change(&mut finding.details);
        // If this fails, the next flush tries again and reports the error.
        *is_stale = self.folder.save_details(&finding.path, &finding.details).is_err();
        self.get(id)
    }

    /// Replaces the conditions of `finding`.
    pub fn save_conditions(&self, finding: &Finding, conditions: &Conditions) -> Result<()> {
        self.folder.write(&finding.path.join(conditions::FILE), &conditions.to_json())
    }

    /// Replaces the report of `finding`.
    pub fn save_report(&self, finding: &Finding, report: &str) -> Result<()> {
        self.folder.write(&finding.path.join("report.txt"), printable(report).as_bytes())
    }

    /// Forgets the finding `id` if the user has deleted it or its input, and returns whether it is still there.
    pub fn is_there(&mut self, id: &str) -> bool {
        let is_there = |StoredFinding { finding, unsaved, .. }: &StoredFinding| {
            unsaved.is_some()
                || finding.path.join(if finding.has_inputs() { "input" } else { "finding.json" }).exists()
        };
        if !self.findings.get(id).is_some_and(is_there) {
            self.findings.remove(id);
        }
        self.findings.contains_key(id)
    }

    /// Counts one more failure of the finding `id`. It has the signature at `index`, or else a new one. The `input` is kept if it
    /// is that signature's shortest, or if there is room.
    pub fn count_hit(&mut self, id: &str, index: Option<usize>, signature: &Signature, input: &[u8]) {
        let Some(StoredFinding { finding, is_stale, unsaved, shortest }) = self.findings.get_mut(id) else {
            return;
        };
        let details = &mut finding.details;
        details.hits = details.hits.saturating_add(1);
        *is_stale = true;
        if std::mem::replace(&mut details.build, self.build.clone()) != self.build {
            details.more = 0;
        }
        if unsaved.is_some() || self.secrets.secret_in(input).is_some() {
            return;
        }
        let old = index.map(|index| &finding.signatures[index]);
        let on_disk =
            || old.and_then(|old| Some(finding.inputs_of(old).first()?.1.len())).unwrap_or(usize::MAX);
        let shortest = shortest.entry(signature.key.clone()).or_insert_with(on_disk);
        let is_known = old.is_some_and(|old| old.build == self.build);
        if is_known && input.len() >= *shortest && finding.details.more >= MAX_MORE {
            return;
        }
        // The first input is enough to show the bug, so an error in saving a later one is ignored.
        let Ok(name) = folders::save_later_input(&self.folder, &finding.path, input) else { return };
        *shortest = input.len().min(*shortest);
        finding.details.more += 1;
        let mut kept = old.cloned().unwrap_or_default();
        if !is_known {
            kept = KeptSignature {
                signature: signature.clone(),
                build: self.build.clone(),
                is_gone: false,
                ..kept
            };
        }
        if !kept.inputs.contains(&name) {
            kept.inputs.push(name);
        }
        match index {
            Some(index) => finding.signatures[index] = kept,
            None => finding.signatures.push(kept),
        }
        _ = KeptSignature::save(&finding.signatures, &finding.path);
    }

    /// The signatures of a first failure. All but the first are leaks.
    fn first_signatures(&self, signatures: Vec<Signature>) -> Vec<KeptSignature> {
        let mut all =
            Vec::from_iter(signatures.into_iter().map(|one| KeptSignature::first(one, &self.build)));
        for companion in &mut all[1..] {
            companion.is_companion = true;
            companion.inputs = vec!["original".into()];
        }
        all
    }

    /// Saves a new failure under `id`, and holds it. If that fails, [`Self::flush`] tries again.
    pub fn add(&mut self, id: String, signatures: Vec<Signature>, failure: Failure) -> Result<Finding> {
        let details = Details {
            cause: failure.cause.to_string(),
            companions: signatures[1..].iter().map(|other| other.id.clone()).collect(),
            is_held: true,
            first_seen: timestamp(None),
            hits: 1,
            build: self.build.clone(),
            secret: self.secrets.secret_in(&failure.input).map(String::from),
            ..Details::default().with_place_of(&signatures[0])
        };
        let signatures = self.first_signatures(signatures);
        let finding =
            Finding { path: self.root.join(&id), id: id.clone(), details, signatures, ..Finding::default() };
        let saved = self.create(&finding, self.files_of(&failure)).map(|()| finding.clone());
        self.findings.insert(
            id,
            StoredFinding { finding, unsaved: saved.is_err().then_some(failure), ..StoredFinding::default() },
        );
        saved
    }

    /// Makes `failure` the one that shows the finding `id`, which is fixed or has no inputs. Its old inputs are kept, and a fixed
    /// one has regressed.
    pub fn renew(&mut self, id: &str, signature: Signature, failure: &Failure) -> Result<Finding> {
        let old = self.get(id).context("it is no finding")?;
        let mut first = KeptSignature::first(signature, &self.build);
        for (_, input) in old.signatures.iter().flat_map(|kept| old.inputs_of(kept)) {
            first.inputs.push(folders::save_later_input(&self.folder, &old.path, &input)?);
        }
        _ = fs::remove_dir_all(old.path.join("earlier"));
        let secret = self.secrets.secret_in(&failure.input).map(String::from);
        // The mark comes first, since the thread that syncs may read the input at any moment.
        self.update(id, |details| {
            details.secret = secret.or(details.secret.take().filter(|_| old.has_inputs()))
        });
        for (name, content) in self.files_of(failure) {
            let write = if folders::is_input(&name) { WorkDir::write_input } else { WorkDir::write };
            write(&self.folder, &old.path.join(name), &content)?;
        }
        first.is_for_all_callers = old.signatures[0].is_for_all_callers;
        let is_fixed = old.record.state == FindingState::Fixed;
        let build = self.build.clone();
        self.update(id, |details| {
            let Details { cause, aliases, first_seen, secret, hits, .. } = details.clone();
            let hits = hits.saturating_add(1);
            let fresh = Details::default().with_place_of(&first.signature);
            *details =
                Details { cause, aliases, first_seen, secret, hits, build, is_held: is_fixed, ..fresh };
        });
        if is_fixed {
            StateRecord::new(FindingState::Regressed, None).save(&old.path)?;
        }
        // What has been ignored stays so, though it has no inputs.
        let ignored = old.signatures.into_iter().filter(|_| old.record.state == FindingState::Ignored);
        let ignored = Vec::from_iter(ignored.filter(|kept| kept.signature.key != first.signature.key));
        self.set_signatures(id, [vec![first], ignored].concat())
    }

    /// Saves the `earlier` inputs that `finding` needs, if it needs any, and what its replays have shown. The recent inputs are
    /// deleted last, so that the next run can replay it again if this is cut short.
    pub fn save_replay(
        &mut self,
        finding: &Finding,
        earlier: &[Vec<u8>],
        change: impl FnOnce(&mut Details),
    ) -> Result<()> {
        if !earlier.is_empty() {
            let files = earlier.iter().enumerate().map(|(nth, input)| (format!("{nth:04}"), input.clone()));
            _ = fs::remove_dir_all(finding.path.join("earlier"));
            self.create_atomically(&finding.path.join("earlier"), files.collect(), false)?;
        }
        let replayed = self.update(&finding.id, change);
        if replayed.is_some_and(|finding| finding.details.reproduces != Some(Reproduces::Never)) {
            _ = fs::remove_file(finding.path.join("history"));
        }
        Ok(())
    }

    /// Saves a copy of `finding`, which is from another store and did not recur, and returns the copy's folder.
    pub fn copy_in(&mut self, finding: &Finding) -> Result<PathBuf> {
        let details =
            Details { is_held: false, reproduces: Some(Reproduces::Never), ..finding.details.clone() };
        let copy = Finding { path: self.root.join(&finding.id), details, ..finding.clone() };
        self.insert(
            copy,
            vec![("input".into(), finding.input()?), ("report.txt".into(), finding.report().into())],
        )?;
        Ok(self.root.join(&finding.id))
    }

    /// Saves `finding`, with these other `files`.
    fn insert(&mut self, finding: Finding, files: Vec<(String, Vec<u8>)>) -> Result<()> {
        self.create(&finding, files)?;
        self.findings.insert(finding.id.clone(), StoredFinding { finding, ..StoredFinding::default() });
        Ok(())
    }

    /// Deletes the finding `id` and its folder.
    pub fn remove(&mut self, id: &str) {
        if self.findings.remove(id).is_some() {
            _ = fs::remove_dir_all(self.root.join(id));
        }
    }

    /// Deletes the finding that was seen first.
    pub fn remove_oldest(&mut self) {
        let oldest =
            self.iter().min_by_key(|finding| &finding.details.first_seen).map(|finding| finding.id.clone());
        oldest.into_iter().for_each(|id| self.remove(&id));
    }

    /// Writes the details that have changed, and the findings that could not be written before, which it adds to
    /// `saved`. It forgets a finding that the user has deleted.
    pub fn flush(&mut self, saved: &mut Vec<Finding>) -> Result<()> {
        let outdated = self.findings.iter().filter(|(_, stored)| stored.is_stale || stored.unsaved.is_some());
        for id in outdated.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            if !self.is_there(&id) {
                continue;
            }
            let StoredFinding { finding, unsaved, .. } = &self.findings[&id];
            match unsaved {
                Some(failure) => {
                    self.create(finding, self.files_of(failure)).map(|()| saved.push(finding.clone()))?
                }
                None => self.folder.save_details(&finding.path, &finding.details)?,
            }
            self.findings.entry(id).and_modify(|stored| (stored.is_stale, stored.unsaved) = (false, None));
        }
        Ok(())
    }
}
