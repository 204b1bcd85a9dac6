//! Puts a store's many batches into few, while nodes run. It needs no lock: it writes under a name of its own, and
//! then deletes only what it has read.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use object_store::PutPayload;
use rangemap::RangeSet;

use super::Fleet;
use crate::format::envelope::{next_batch, pack};
use crate::format::findings::SharedFinding;
use crate::format::layout::{Inputs, Key, Merge, NodeId};
use crate::store::{Access, Address};

pub struct Compaction {
    fleet: Fleet,
    /// The inputs that were read, each once.
    pub inputs: Vec<Vec<u8>>,
    /// For each, the builds that have found it needless.
    verdicts: Vec<BTreeSet<String>>,
    /// The runs that are over, and whose heartbeats are put away.
    retired: BTreeSet<NodeId>,
}

/// What a compaction has done.
#[derive(Debug)]
pub struct Compacted {
    pub kept: usize,
    /// How many of those are kept only for the sake of other builds, and those builds.
    pub spared: usize,
    pub other_builds: Vec<String>,
    pub deleted: usize,
    pub written: usize,
}

impl Compaction {
    /// Reads all but the batches that running nodes may not have read yet. If those went, each such node would have
    /// to read the whole corpus in their place.
    pub fn begin(address: &Address, access: Access) -> Result<Self> {
        let mut fleet = Fleet::open_even_if_empty(address, access)?;
        let age = |run: &crate::format::runs::Run| fleet.store.age(run.stored);
        let running = fleet.runs.values().filter(|run| run.is_running(age(run)));
        let grace = running.map(|run| run.patience()).fold(0.0, f64::max);
        let over = fleet.runs.values().filter(|run| !run.is_running(age(run)) && age(run) >= grace);
        let retired = over.map(|run| run.node).collect();
        fleet.load(|fleet, entry| match entry.key {
            Key::Inputs(node, _) => {
                fleet.merges.contains_key(&node) || fleet.store.age(entry.modified) >= grace
            }
            key => matches!(key, Key::Findings(..)),
        })?;
        let (inputs, verdicts) = std::mem::take(&mut fleet.inputs).into_iter().unzip();
        Ok(Self { fleet, inputs, verdicts, retired })
    }

    fn is_sound(&self, key: Key) -> bool {
        self.fleet.read.get(&key).is_some_and(|&(_, is_sound)| is_sound)
    }

    /// The batches that were read, and those that an earlier merge among them stood for.
    fn covers(&self) -> BTreeMap<NodeId, RangeSet<u32>> {
        let mut covers = BTreeMap::<NodeId, RangeSet<u32>>::new();
        for &key in self.fleet.read.keys().filter(|&&key| self.is_sound(key)) {
            if let Key::Inputs(node, number) = key {
                covers.entry(node).or_default().insert(number..number + 1);
            }
        }
        let is_whole = |&(&node, merge): &(&NodeId, &Merge)| {
            (0..merge.batches).all(|number| self.is_sound(Key::Inputs(node, number)))
        };
        for (&node, all) in self.fleet.merges.iter().filter(is_whole).flat_map(|(_, merge)| &merge.covers) {
            // Only a heartbeat still leads anyone to look for them.
            if self.is_sound(Key::Heartbeat(node)) {
                covers.entry(node).or_default().extend(all.iter().filter(|some| !some.is_empty()).cloned());
            }
        }
        covers
    }

    /// Writes `items` in batches, and returns how many.
    fn write<T>(
        &self,
        keys: &mut impl Iterator<Item = Key>,
        mut items: impl Iterator<Item = T>,
        len: impl Fn(&T) -> usize,
        pack: impl Fn(&[T]) -> PutPayload,
    ) -> Result<u32> {
        let batches = std::iter::from_fn(|| next_batch(&mut items, &len)).zip(keys);
        batches
            .map(|(batch, key)| Ok(self.fleet.store.put(&key.to_string(), &pack(&batch)).map(|()| 1)?))
            .sum()
    }

    /// Keeps the inputs that `build` has `needed`, by their indices. Another input goes only once every build in the
    /// store has found it needless, or if `build` `is_alone`.
    pub fn finish(self, build: &str, needed: &BTreeSet<usize>, is_alone: bool) -> Result<Compacted> {
        let address = self.fleet.store.address.clone();
        self.replace(build, needed, is_alone)
            .with_context(|| format!("cannot compact {address}, which has lost nothing"))
    }

    fn replace(mut self, build: &str, needed: &BTreeSet<usize>, is_alone: bool) -> Result<Compacted> {
        let builds = if is_alone { [build.into()].into() } else { self.fleet.builds.clone() };
        let mut groups = BTreeMap::<BTreeSet<String>, Vec<&[u8]>>::new();
        for (index, mut verdicts) in std::mem::take(&mut self.verdicts).into_iter().enumerate() {
            verdicts.retain(|other| other != build && builds.contains(other));
            verdicts.extend((!needed.contains(&index)).then(|| build.into()));
            if needed.contains(&index) || !verdicts.is_superset(&builds) {
                groups.entry(verdicts).or_default().push(&self.inputs[index]);
            }
        }
        let (own, kept) = (NodeId::random()?, groups.values().map(Vec::len).sum());
        let mut done = Compacted {
            kept,
            spared: kept - needed.len(),
            other_builds: builds.iter().filter(|other| *other != build).cloned().collect(),
            deleted: 0,
            written: 0,
        };
        let is_put_away = |key: &Key| !matches!(key, Key::Heartbeat(node) if !self.retired.contains(node));
        let mut old: Vec<Key> = self.fleet.read.keys().copied().filter(|&key| self.is_sound(key)).collect();
        old.retain(is_put_away);
        if old.is_empty() {
            return Ok(done);
        }

        let (mut keys, mut batches) = ((0..).map(|number| Key::Inputs(own, number)), 0);
        for (needless_for, inputs) in groups {
            let header = Inputs { builds: builds.clone(), needless_for };
            batches +=
                self.write(&mut keys, inputs.into_iter(), |input| input.len(), |batch| pack(&header, batch))?;
        }
        let keys = &mut (0..).map(|number| Key::Findings(own, number));
        let findings =
            self.write(keys, self.fleet.findings.values(), |record| record.len(), SharedFinding::pack)?;
        // A run is written even if it stays, since what was read of it may be from a batch that goes.
        let runs = self.fleet.runs.values().map(serde_json::to_vec).collect::<Result<Vec<_>, _>>()?;
        let keys = &mut (0..).map(|number| Key::Runs(own, number));
        let runs =
            self.write(keys, runs.into_iter(), Vec::len, |batch| pack(&serde_json::json!({}), batch))?;
        let covers = self.covers().into_iter().map(|(node, all)| (node, all.into_iter().collect())).collect();
        self.fleet
            .store
            .put(&Key::Merge(own).to_string(), &pack(&Merge { batches, covers }, &[[0u8; 0]; 0]))?;

        old.sort_unstable();
        self.fleet.store.delete(&old.iter().map(Key::to_string).collect::<Vec<_>>())?;
        (done.deleted, done.written) = (old.len(), (batches + findings + runs + 1) as usize);
        Ok(done)
    }
}
