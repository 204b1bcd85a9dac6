//! What a corpus reaches of its target, and what stands in its way.

mod added_feedback;
mod blockers;
mod flow;
mod measure;
mod sources;

use std::collections::{BTreeMap, HashMap};

pub use added_feedback::wanted_by_added_feedback;
use anyhow::{Result, ensure};
pub use blockers::Blocker;
use flow::Flow;
use kraken_campaign::target::forkserver::measurement::CounterMap;
use kraken_campaign::target::replay::Replayer;
use libafl_kraken::comparisons::Operands;
use log::warn;
pub use measure::CoverageMeter;
pub use sources::{SourceFile, lcov};

use crate::progress::StartProgress;

#[derive(Debug)]
pub struct Coverage {
    flow: Flow,
    /// For each block, the inputs that reach it. For one without a counter it is the least that there can be.
    inputs: Vec<u64>,
    /// What each site has been seen to compare.
    comparisons: HashMap<u32, Operands>,
    start_progress: StartProgress,
}

impl Coverage {
    /// Runs `corpus` on several `processes`.
    pub fn of(
        corpus: &[Vec<u8>],
        replayer: &Replayer,
        processes: usize,
        start_progress: StartProgress,
    ) -> Result<Self> {
        let (mut maps, mut comparisons) = (BTreeMap::<CounterMap, Vec<u64>>::new(), HashMap::new());
        let failures = CoverageMeter { replayer, processes, traces: true, start_progress }.measure(
            corpus,
            |_, measurement| {
                for (map, edges) in measurement.maps {
                    let counts = maps.entry(map).or_insert_with_key(|map| vec![0; map.len]);
                    edges.iter().for_each(|hit| counts[hit.edge as usize] += 1);
                }
                comparisons.extend(measurement.comparisons);
            },
        )?;
        ensure!(failures < corpus.len(), "the corpus has no input that the target passes");
        if failures > 0 {
            warn!("{failures} inputs of the corpus fail on this target, and are not counted");
        }
        let (mut flow, mut inputs) = (Flow::default(), Vec::new());
        for (CounterMap { module, len }, counts) in maps {
            let blocks = flow.read(&module, len)?;
            inputs.extend(
                flow.blocks[blocks]
                    .iter()
                    .map(|block| block.counter.and_then(|counter| counts.get(counter)).unwrap_or(&0)),
            );
        }
        ensure!(
            !flow.blocks.is_empty(),
            "the target records no control flow: compile its sources with kraken-cc"
        );
        let mut coverage = Self { flow, inputs, comparisons, start_progress };
        while coverage.infer() {}
        Ok(coverage)
    }

    /// SanitizerCoverage gives no counter to a block that dominates all its successors, nor to one that all its
    /// predecessors must come to. Returns whether any more blocks are now known to be reached.
    fn infer(&mut self) -> bool {
        let (blocks, inputs, mut has_grown) = (&self.flow.blocks, &mut self.inputs, false);
        let mut raise = |inputs: &mut [u64], block: usize, from: usize| {
            if blocks[block].counter.is_none() && inputs[block] < inputs[from] {
                has_grown |= inputs[block] == 0;
                inputs[block] = inputs[from];
            }
        };
        (0..blocks.len()).rev().for_each(|index| raise(inputs, blocks[index].dominator, index));
        for (index, block) in blocks.iter().enumerate() {
            if let [(only, _)] = block.successors[..] {
                raise(inputs, only, index);
            }
        }
        has_grown
    }
}
