//! `WORK/progress.json`: the work that pays only once for an input and has been done, so that the next run skips it.

use std::collections::HashMap;
use std::fs;

use kraken_campaign::target::Target;
use kraken_os::shm::SharedCells;
use libafl_kraken::stages::claims::after_rebuild;
use serde::{Deserialize, Serialize};

use super::{Fingerprint, WorkDir};
use crate::target_file;

const FILE: &str = "progress.json";

/// The content of the file.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct SavedProgress {
    /// The target's path and arguments.
    command: String,
    /// A hash of its code and constants. A library that it loads may still have changed.
    code: u64,
    /// The word of claims of each input, by its fingerprint.
    claims: HashMap<u64, u32>,
}

impl SavedProgress {
    /// Keeps what still holds for `command` with this `code`.
    fn for_build(mut self, command: String, code: u64) -> Self {
        if self.command != command {
            self.claims.clear();
        } else if self.code != code {
            self.claims.values_mut().for_each(|word| *word = after_rebuild(*word));
        }
        Self { command, code, ..self }
    }

    /// Writes the file. An error is ignored, since it only makes the next run repeat some work.
    pub(crate) fn save(&self, folder: &WorkDir) {
        _ = serde_json::to_vec(self).map(|json| folder.write(&folder.root.join(FILE), &json));
    }
}

/// Carries the claims of the corpus's inputs from one run to the next.
#[derive(Debug)]
pub(crate) struct Progress {
    earlier: SavedProgress,
    /// The fingerprint of each of this run's inputs, by its serial number.
    inputs: HashMap<u32, u64>,
}

impl Progress {
    /// Reads what earlier runs have done to the inputs in `folder`, as far as that holds for `target`.
    pub(crate) fn read(folder: &WorkDir, target: &Target) -> Self {
        let section = |name| target_file::sections(&target.pinned, name).unwrap_or_default();
        let code = Fingerprint::of(&[".text", ".rodata"].map(section).concat()).0;
        let saved: SavedProgress =
            serde_json::from_slice(&fs::read(folder.root.join(FILE)).unwrap_or_default()).unwrap_or_default();
        let command = format!(
            "{:016x}",
            Fingerprint::of(format!("{:?} {:?}", target.file, target.arguments).as_bytes()).0
        );
        Self { earlier: saved.for_build(command, code), inputs: HashMap::new() }
    }

    /// Takes in an input that has joined the corpus, and gives it the claims that it had before.
    pub(crate) fn on_input(&mut self, serial: u32, input: &[u8], claims: &SharedCells) {
        let fingerprint = Fingerprint::of(input).0;
        self.inputs.insert(serial, fingerprint);
        if let Some(word) = self.earlier.claims.remove(&fingerprint) {
            claims.set(serial as usize, word);
        }
    }

    /// Returns what to save. Until the run `is_seeded`, inputs that it has not met keep their claims too.
    pub(crate) fn snapshot(&self, claims: &SharedCells, is_seeded: bool) -> SavedProgress {
        let mut saved = self.earlier.clone();
        saved.claims.retain(|_, _| !is_seeded);
        let present =
            self.inputs.iter().map(|(&serial, &fingerprint)| (fingerprint, claims.get(serial as usize)));
        saved.claims.extend(present.filter(|&(_, word)| word != 0));
        saved
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn claims_hold_for_the_same_code_and_partly_for_a_rebuild() {
        let saved = SavedProgress { command: "a".into(), code: 1, claims: [(7, 0x507)].into() };
        for (command, code, expected) in [("a", 1, Some(0x507)), ("a", 2, Some(4)), ("b", 1, None)] {
            assert_eq!(saved.clone().for_build(command.into(), code).claims.get(&7).copied(), expected);
        }
    }
}
