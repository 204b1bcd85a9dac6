//! `WORK/progress.json`: the work that pays only once for an input and has been done, and what the first worker has
//! learned. With it the next run goes on where this one was.

mod bandits;

use std::collections::HashMap;
use std::fs;

use bandits::{Bandits, Unnamed};
use kraken_campaign::config::worker_config::FocusModule;
use kraken_os::shm::SharedCells;
use kraken_targets::{Target, target_file};
use libafl_kraken::launcher::Learned;
use libafl_kraken::stages::claims::after_rebuild;
use serde::{Deserialize, Serialize};

use crate::{Fingerprint, WorkDir};

const FILE: &str = "progress.json";

/// The content of the file.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SavedProgress {
    /// The target's path and arguments.
    command: String,
    /// A hash of its code and constants. A library that it loads may still have changed.
    code: u64,
    /// The word of claims of each input, by its fingerprint.
    claims: HashMap<u64, u32>,
    /// The bits of each input's pheromone, by its fingerprint.
    pheromones: HashMap<u64, u32>,
    /// What each role, stage and mutation has cost and found.
    bandits: Bandits,
    #[serde(flatten, skip_serializing)]
    unnamed: Unnamed,
}

impl SavedProgress {
    /// Reads what earlier runs have left in `folder`, as far as that holds for `target`. Under a new `focus`, inputs are
    /// solved again as on a new build.
    pub fn read(folder: &WorkDir, target: &Target, focus: &[FocusModule]) -> Self {
        let section = |name| target_file::sections(&target.pinned, name).unwrap_or_default();
        let code = Fingerprint::of(&[".text", ".rodata"].map(section).concat()).0;
        let code =
            if focus.is_empty() { code } else { code ^ Fingerprint::of(format!("{focus:?}").as_bytes()).0 };
        let mut saved: Self =
            serde_json::from_slice(&fs::read(folder.root.join(FILE)).unwrap_or_default()).unwrap_or_default();
        std::mem::take(&mut saved.unnamed).add_to(&mut saved.bandits);
        let command = Fingerprint::of(format!("{:?} {:?}", target.file, target.arguments).as_bytes()).0;
        saved.for_build(format!("{command:016x}"), code)
    }

    /// Keeps what still holds for `command` with this `code`.
    fn for_build(mut self, command: String, code: u64) -> Self {
        if self.command != command {
            self = Self::default();
        } else if self.code != code {
            // New code makes old inputs and stages pay again. The format, and so the best mutations, stay the same.
            self.claims.values_mut().for_each(|word| *word = after_rebuild(*word));
            self.pheromones.clear();
            self.bandits.roles.clear();
            self.bandits.stages.clear();
        }
        Self { command, code, ..self }
    }

    /// Writes the file. An error is ignored, since it only makes the next run repeat some work.
    pub fn save(&self, folder: &WorkDir) {
        _ = serde_json::to_vec(self).map(|json| folder.write(&folder.root.join(FILE), &json));
    }
}

/// Carries the progress from one run to the next.
#[derive(Debug)]
pub struct Progress {
    earlier: SavedProgress,
    /// The fingerprint of each of this run's inputs, by its serial number.
    inputs: HashMap<u32, u64>,
    claims: SharedCells,
    learned: Learned,
}

impl Progress {
    /// Goes on from `earlier`, in a campaign that has these `claims` and whose first worker has `learned`.
    pub fn resume(earlier: SavedProgress, claims: SharedCells, learned: Learned) -> Self {
        earlier.bandits.write_to(&learned);
        Self { earlier, inputs: HashMap::new(), claims, learned }
    }

    /// Takes in an input that has joined the corpus, and gives it the claims and the pheromone that it had before.
    pub fn on_input(&mut self, serial: u32, input: &[u8]) {
        let fingerprint = Fingerprint::of(input).0;
        self.inputs.insert(serial, fingerprint);
        if let Some(word) = self.earlier.claims.remove(&fingerprint) {
            self.claims.set(serial as usize, word);
        }
        if let Some(word) = self.earlier.pheromones.remove(&fingerprint) {
            self.learned.pheromones().set(serial as usize, word);
        }
    }

    /// Forgets an input that has left the corpus.
    pub fn on_retired(&mut self, serial: u32) {
        self.inputs.remove(&serial);
    }

    /// Returns what to save. Until the run `is_seeded`, inputs that it has not met keep what they had too.
    pub fn snapshot(&self, is_seeded: bool) -> SavedProgress {
        let mut saved = self.earlier.clone();
        for (words, cells) in
            [(&mut saved.claims, &self.claims), (&mut saved.pheromones, &self.learned.pheromones())]
        {
            words.retain(|_, _| !is_seeded);
            let present =
                self.inputs.iter().map(|(&serial, &fingerprint)| (fingerprint, cells.get(serial as usize)));
            words.extend(present.filter(|&(_, word)| word != 0));
        }
        saved.bandits = Bandits::of(&self.learned);
        saved
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn progress_holds_for_the_same_code_and_partly_for_a_rebuild() {
        let arms = r#"{"any": [1, 0, 0, 0, 0, 0]}"#;
        let saved: SavedProgress = serde_json::from_str(&format!(
            r#"{{"command": "a", "code": 1, "claims": {{"7": 7}}, "pheromones": {{"7": 1}},
                "bandits": {{"roles": {arms}, "stages": {arms}, "mutations": {arms}}}}}"#
        ))
        .unwrap();
        for (command, code, claims, lens) in
            [("a", 1, Some(7), [1, 1, 1]), ("a", 2, Some(4), [0, 0, 1]), ("b", 1, None, [0, 0, 0])]
        {
            let kept = saved.clone().for_build(command.into(), code);
            assert_eq!(kept.claims.get(&7).copied(), claims);
            assert_eq!(
                [kept.pheromones.len(), kept.bandits.stages.len(), kept.bandits.mutations.len()],
                lens
            );
            assert_eq!(kept.bandits.roles, kept.bandits.stages);
        }
    }
}
