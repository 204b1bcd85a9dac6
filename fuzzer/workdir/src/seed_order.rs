//! `WORK/seed-order`: after a run that ended before its seeds did, the order in which the next one runs them.

use std::collections::{HashMap, HashSet};
use std::fs;

use crate::{Fingerprint, WorkDir};

const FILE: &str = "seed-order";

/// The seeds of a run, in the order to run them. It has no entry for the empty input, which always comes first.
#[derive(Debug)]
pub struct SeedOrder {
    /// The fingerprint of each seed.
    seeds: Vec<u64>,
    /// The seeds that earlier runs have run, the least recent first.
    earlier: Vec<u64>,
}

/// Two long seeds that share this are only run at about the same time, so it need not read all of them.
fn fingerprint(seed: &[u8]) -> u64 {
    const END_LEN: usize = 1024;
    let len = seed.len();
    Fingerprint::of(
        &[&len.to_le_bytes(), &seed[..len.min(END_LEN)], &seed[len.saturating_sub(END_LEN)..]].concat(),
    )
    .0
}

impl SeedOrder {
    /// Moves those of `seeds` that are in `earlier` to the end, in that order.
    fn new(seeds: &mut [Vec<u8>], earlier: Vec<u64>) -> Self {
        let ranks: HashMap<u64, usize> = earlier.iter().copied().zip(0..).collect();
        if !ranks.is_empty() {
            seeds.sort_by_cached_key(|seed| ranks.get(&fingerprint(seed)));
        }
        Self {
            seeds: seeds.iter().filter(|seed| !seed.is_empty()).map(|seed| fingerprint(seed)).collect(),
            earlier,
        }
    }

    /// Puts those of `seeds` first that the runs in `folder` have not got to.
    pub fn arrange(folder: &WorkDir, seeds: &mut [Vec<u8>]) -> Self {
        let file = fs::read(folder.root.join(FILE)).unwrap_or_default();
        Self::new(seeds, serde_json::from_slice(&file).unwrap_or_default())
    }

    /// The number of seeds.
    pub fn count(&self) -> usize {
        self.seeds.len()
    }

    /// The seeds that have been run, the least recent first, once this run has got through `done` of them.
    fn history(&self, done: usize) -> Vec<u64> {
        let (run_now, rest) = self.seeds.split_at(done);
        let earlier: HashSet<&u64> = self.earlier.iter().collect();
        rest.iter().filter(|seed| earlier.contains(seed)).chain(run_now).copied().collect()
    }

    /// Records that `done` seeds have been run. An error is ignored, since it only makes the next run repeat them.
    pub fn save(&self, folder: &WorkDir, done: usize) {
        let path = folder.root.join(FILE);
        if done >= self.count() {
            _ = fs::remove_file(path);
        } else if let Ok(json) = serde_json::to_vec(&self.history(done)) {
            _ = folder.write(&path, &json);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_run_goes_on_where_the_last_one_stopped_and_new_seeds_come_first() {
        let mut history = Vec::new();
        for (given, done, expected) in
            [("abcde", 2, "abcde"), ("abcde", 2, "cdeab"), ("abcdez", 3, "ezabcd"), ("abcdez", 0, "bcdeza")]
        {
            let mut seeds: Vec<Vec<u8>> =
                [Vec::new()].into_iter().chain(given.bytes().map(|byte| vec![byte])).collect();
            history = SeedOrder::new(&mut seeds, history).history(done);
            assert!(seeds[0].is_empty());
            assert_eq!(seeds.concat(), expected.as_bytes());
        }
    }
}
