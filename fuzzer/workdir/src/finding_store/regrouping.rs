//! Changes which signatures a finding has, once an experiment has said more about them.

use std::fs;

use anyhow::{Context, Result};
use kraken_os::text::printable;
use kraken_targets::conditions;
use libafl_kraken::launcher::failure::Sequence;

use super::FindingStore;
use super::folders::save_later_input;
use crate::{Details, Finding, KeptSignature, MAIN_INPUT, Signature, StateRecord};

impl FindingStore {
    /// Replaces the signatures of the finding `id`, and returns the finding.
    pub fn set_signatures(&mut self, id: &str, signatures: Vec<KeptSignature>) -> Result<Finding> {
        let stored = self.findings.get_mut(id).context("it is no finding")?;
        KeptSignature::save(&signatures, &stored.finding.path)?;
        stored.finding.signatures = signatures;
        stored.shortest.clear();
        self.get(id).context("it is no finding")
    }

    /// Makes the input called `name` the finding's own, since that no longer shows its first signature. The old one is kept.
    pub fn promote(&mut self, id: &str, name: &str) -> Result<Finding> {
        let finding = self.update(id, |details| details.minimised = false).context("it is no finding")?;
        let mut signatures = finding.signatures.clone();
        signatures[0].inputs.push(save_later_input(&self.folder, &finding.path, &finding.input()?)?);
        self.folder.write_input(&finding.path.join(MAIN_INPUT), &finding.read_input(name)?)?;
        self.set_signatures(id, signatures)
    }

    /// Makes a finding of its own, with this `record`, of the signatures of `id` that are unlike its first by `differs`. It
    /// returns that finding, if there is one.
    pub fn split(
        &mut self,
        id: &str,
        record: StateRecord,
        differs: impl Fn(&KeptSignature) -> bool,
    ) -> Result<Option<Finding>> {
        let old = self.get(id).context("it is no finding")?;
        let has_input = |kept: &KeptSignature| !old.inputs_of(kept).is_empty();
        let (mut moved, stays): (Vec<_>, Vec<_>) =
            old.signatures[1..].iter().cloned().partition(|kept| differs(kept) && has_input(kept));
        let inputs = Vec::from_iter(moved.iter().map(|kept| old.inputs_of(kept)));
        let Some(first) = moved.first_mut() else { return Ok(None) };
        first.is_companion = false;
        let signature = first.signature.clone();
        let own_input = &inputs[0][0].1;
        // An open one is replayed, and gets a whole report then. A fixed one needs the rate for its next recheck.
        let replayed = Some(&old.details).filter(|_| !record.state.is_open());
        let details = Details {
            hits: inputs.iter().map(Vec::len).sum::<usize>() as u64,
            reproduces: replayed.and_then(|details| details.reproduces),
            replays: replayed.and_then(|details| details.replays),
            aliases: Vec::new(),
            companions: Vec::new(),
            minimised: false,
            ..old.details.clone().with_place_of(&signature)
        };
        let id = self.free_id(&signature);
        let mut files = vec![
            (MAIN_INPUT.into(), own_input.clone()),
            ("original".into(), own_input.clone()),
            ("report.txt".into(), report_of(&signature, &old.id).into()),
            ("history".into(), old.earlier().iter().map(Vec::as_slice).collect::<Sequence>().0),
            ("state.json".into(), serde_json::to_vec_pretty(&record)?),
        ];
        files.extend(fs::read(old.path.join(conditions::FILE)).map(|json| (conditions::FILE.into(), json)));
        let path = self.root.join(&id);
        let signatures = vec![KeptSignature::first(signature, &first.build)];
        self.insert(
            Finding { id: id.clone(), path: path.clone(), details, signatures, ..Finding::default() },
            files,
        )?;
        for (kept, inputs) in moved.iter_mut().zip(&inputs) {
            kept.inputs = inputs
                .iter()
                .map(|(_, input)| save_later_input(&self.folder, &path, input))
                .collect::<Result<_>>()?;
        }
        moved[0].inputs.extend([MAIN_INPUT, "original"].map(String::from));
        let split = self.set_signatures(&id, moved)?;
        let hits = old.details.hits.saturating_sub(split.details.hits).max(1);
        self.update(&old.id, |details| details.hits = hits);
        let stays = self.set_signatures(&old.id, [&old.signatures[..1], &stays].concat())?.signatures;
        let is_left = |name: &&String| {
            name.starts_with("more/") && stays.iter().all(|kept| !kept.inputs.contains(name))
        };
        for name in old.signatures.iter().flat_map(|kept| &kept.inputs).filter(is_left) {
            _ = fs::remove_file(old.path.join(name));
        }
        Ok(Some(split))
    }
}

/// A report for a `signature` that was kept in the finding `id`, which had only that of its first.
fn report_of(signature: &Signature, id: &str) -> String {
    let frames =
        signature.frames.iter().enumerate().map(|(number, frame)| format!("    #{number} {frame}\n"));
    printable(&format!("{}\n{}\nIt was a part of {id}.\n", signature.message, String::from_iter(frames)))
}
