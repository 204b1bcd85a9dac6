//! Replaces a store's many batches by a few, while nodes run.
//!
//! A compaction needs no lock: it writes under an id of its own, and then deletes only what it has read.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use log::debug;
use rangemap::RangeSet;

use super::reader::Fleet;
use super::retention::{grace_seconds, is_retired, vote};
use crate::format::envelope::{next_batch, pack};
use crate::format::findings::SharedFinding;
use crate::format::headers::{InputsHeader, MergeHeader};
use crate::format::names::{Key, NodeId};
use crate::format::runs::Run;
use crate::store::{Access, Address};

/// A compaction that has read the store, and waits to be told which inputs are needed.
pub struct Compaction {
    fleet: Fleet,
    /// The id under which it writes.
    id: NodeId,
    /// The inputs that were read, each once.
    pub inputs: Vec<Vec<u8>>,
    /// For each of `inputs`, the builds that have found it needless.
    needless_for: Vec<BTreeSet<String>>,
    /// The runs whose heartbeats are to be deleted.
    retired: BTreeSet<NodeId>,
}

/// What a compaction has done.
#[derive(Debug)]
pub struct Compacted {
    /// The number of inputs that were kept.
    pub kept: usize,
    /// How many of those were kept only because other builds may need them.
    pub spared: usize,
    /// The other builds in the store.
    pub other_builds: Vec<String>,
    /// The number of objects that were deleted.
    pub deleted: usize,
    /// The number of objects that were written.
    pub written: usize,
}

/// The inputs that are kept, grouped by the builds that have found them needless.
type InputGroups<'a> = BTreeMap<BTreeSet<String>, Vec<&'a [u8]>>;

impl Compaction {
    /// Reads the store, except for the batches that running nodes may not have read yet. If those were deleted, each
    /// such node would have to read the whole corpus in their place.
    pub fn begin(address: &Address, access: Access) -> Result<Self> {
        Self::read(Fleet::open_even_if_empty(address, access)?, NodeId::random()?)
    }

    /// Does the work of [`Self::begin`] on a store that is open.
    pub(crate) fn read(mut fleet: Fleet, id: NodeId) -> Result<Self> {
        let age = |run: &Run| fleet.store.age(run.stored);
        let grace = grace_seconds(fleet.runs.values(), age);
        let retired = fleet.runs.values().filter(|run| is_retired(run, age(run), grace));
        let retired = retired.map(|run| run.node).collect();
        fleet.load(|fleet, entry| match entry.key {
            Key::Inputs(node, _) => {
                fleet.merges.contains_key(&node) || fleet.store.age(entry.modified) >= grace
            }
            key => matches!(key, Key::Findings(..)),
        })?;
        debug!(
            "merge {id} has read {} inputs, and leaves the batches of the last {grace} s",
            fleet.inputs.len()
        );
        let (inputs, needless_for) = std::mem::take(&mut fleet.inputs).into_iter().unzip();
        Ok(Self { fleet, id, inputs, needless_for, retired })
    }

    /// Keeps the inputs that `build` has `needed`, which are given by their indices. It drops another input only if
    /// every build in the store has found it needless, or with `only_this_build`.
    pub fn finish(self, build: &str, needed: &BTreeSet<usize>, only_this_build: bool) -> Result<Compacted> {
        let voters = if only_this_build { [build.into()].into() } else { self.fleet.builds.clone() };
        let mut groups = InputGroups::new();
        for (index, (input, needless_for)) in self.inputs.iter().zip(&self.needless_for).enumerate() {
            if let Some(needless_for) = vote(needless_for.clone(), build, needed.contains(&index), &voters) {
                groups.entry(needless_for).or_default().push(input);
            }
        }
        let kept = groups.values().map(Vec::len).sum();
        let replaced = self.replaced_keys();
        let mut written = 0;
        if !replaced.is_empty() {
            let context = || format!("cannot compact {}, which has lost nothing", self.fleet.address());
            written = self.write_all(groups, &voters).with_context(context)?;
            self.fleet.store.delete(&replaced).with_context(context)?;
        }
        Ok(Compacted {
            kept,
            spared: kept - needed.len(),
            other_builds: voters.into_iter().filter(|other| other != build).collect(),
            deleted: replaced.len(),
            written,
        })
    }

    /// Returns whether the object was read, and was neither damaged nor refused.
    fn is_intact(&self, key: Key) -> bool {
        self.fleet.loaded.get(&key).is_some_and(|object| object.is_intact)
    }

    /// Returns the objects to delete, in order.
    fn replaced_keys(&self) -> Vec<Key> {
        let must_stay = |key| matches!(key, Key::Heartbeat(node) if !self.retired.contains(&node));
        self.fleet.loaded.keys().copied().filter(|&key| self.is_intact(key) && !must_stay(key)).collect()
    }

    /// Returns the batches of inputs that were read, and those that an earlier merge among them had replaced.
    fn covers(&self) -> BTreeMap<NodeId, RangeSet<u32>> {
        let mut covers = BTreeMap::<NodeId, RangeSet<u32>>::new();
        for &key in self.fleet.loaded.keys().filter(|&&key| self.is_intact(key)) {
            if let Key::Inputs(node, number) = key {
                covers.entry(node).or_default().insert(number..number + 1);
            }
        }
        let is_complete = |&(&node, merge): &(&NodeId, &MergeHeader)| {
            (0..merge.batches).all(|number| self.is_intact(Key::Inputs(node, number)))
        };
        for (&node, ranges) in
            self.fleet.merges.iter().filter(is_complete).flat_map(|(_, merge)| &merge.covers)
        {
            // Nobody looks for the batches of a node whose heartbeat has gone, so those need not be named again.
            if self.is_intact(Key::Heartbeat(node)) {
                covers
                    .entry(node)
                    .or_default()
                    .extend(ranges.iter().filter(|range| !range.is_empty()).cloned());
            }
        }
        covers
    }

    /// Writes `items` in batches under the next of `keys`, and returns the number of batches.
    fn write_batches<T>(
        &self,
        keys: &mut impl Iterator<Item = Key>,
        mut items: impl Iterator<Item = T>,
        len: impl Fn(&T) -> usize,
        pack: impl Fn(&[T]) -> Vec<u8>,
    ) -> Result<u32> {
        let batches = std::iter::from_fn(|| next_batch(&mut items, &len)).zip(keys);
        batches.map(|(batch, key)| Ok(self.fleet.store.put(key, &pack(&batch)).map(|()| 1)?)).sum()
    }

    /// Writes the inputs, the findings, the runs and last the merge's own object. It returns the number of objects.
    fn write_all(&self, groups: InputGroups, voters: &BTreeSet<String>) -> Result<usize> {
        let keys = |kind: fn(NodeId, u32) -> Key| (0..).map(move |number| kind(self.id, number));
        let mut input_keys = keys(Key::Inputs);
        let mut batches = 0;
        for (needless_for, inputs) in groups {
            let header = InputsHeader { builds: voters.clone(), needless_for };
            let pack = |batch: &[&[u8]]| pack(&header, batch);
            batches += self.write_batches(&mut input_keys, inputs.into_iter(), |input| input.len(), pack)?;
        }

        let findings = self.fleet.findings.values();
        let finding_batches = self.write_batches(
            &mut keys(Key::Findings),
            findings,
            |finding| finding.len(),
            SharedFinding::pack,
        )?;

        // A run is written even if its heartbeat stays, because the latest copy may be from a batch that is deleted.
        let runs = self.fleet.runs.values().map(serde_json::to_vec).collect::<Result<Vec<_>, _>>()?;
        let pack_runs = |batch: &[Vec<u8>]| pack(&serde_json::json!({}), batch);
        let run_batches = self.write_batches(&mut keys(Key::Runs), runs.into_iter(), Vec::len, pack_runs)?;

        let covers = self.covers().into_iter().map(|(node, ranges)| (node, ranges.into_iter().collect()));
        let header = MergeHeader { batches, covers: covers.collect() };
        let no_blobs: &[&[u8]] = &[];
        self.fleet.store.put(Key::Merge(self.id), &pack(&header, no_blobs))?;
        Ok((batches + finding_batches + run_batches + 1) as usize)
    }
}
