//! Works out how many inputs of a corpus reach each basic block of the target.

use std::collections::{BTreeMap, HashMap};
use std::time::SystemTime;

use anyhow::{Result, ensure};
use kraken_targets::Target;
use kraken_targets::forkserver::NO_MODULE;
use kraken_targets::forkserver::measurement::CounterMap;
use kraken_targets::replay::Replayer;
use kraken_targets::secrets::Secrets;
use kraken_workdir::Frame;
use libafl_kraken::comparisons::Operands;
use log::warn;

use crate::flow::{Block, ControlFlowGraph, Line, Successor};
use crate::measure::CoverageMeter;
use crate::progress::StartProgress;

/// The coverage of a corpus, on the target's control-flow graph.
#[derive(Debug)]
pub struct Coverage {
    pub(super) flow: ControlFlowGraph,
    /// For each block, the number of inputs that reach it. For a block without a counter this is a lower bound.
    pub(super) inputs: Vec<u64>,
    /// The operands that each comparison has been seen with, by its site.
    pub(super) comparisons: HashMap<u32, Operands>,
    /// The values that are kept out of those.
    pub(super) secrets: Secrets,
    /// When the latest of the target and its instrumented libraries was built.
    pub(super) built: Option<SystemTime>,
    pub(super) start_progress: StartProgress,
}

/// Says so if `target` has code whose lines are not known. That is an error if `flow` has no others.
pub(super) fn check_language(target: &Target, flow: &ControlFlowGraph) -> Result<()> {
    let language = target.facts.language;
    if !language.has_plugin {
        let gap = format!("Kraken cannot tell which lines of {} an input reaches", language.name);
        ensure!(!flow.blocks.is_empty(), "{gap}: run the corpus under that language's own coverage tool");
        warn!("{gap}, so only the code that kraken-cc has compiled is counted");
    }
    Ok(())
}

impl Coverage {
    /// Measures `corpus`, by running it on several `processes`. If `lines_suffice`, the result may know of nothing else.
    pub fn of(
        corpus: &[Vec<u8>],
        replayer: &Replayer,
        processes: usize,
        lines_suffice: bool,
        start_progress: StartProgress,
    ) -> Result<Self> {
        let mut maps = BTreeMap::<CounterMap, Vec<u64>>::new();
        let mut comparisons = HashMap::new();
        let failures = CoverageMeter { replayer, processes, traces: true, domains: &[], start_progress }
            .measure(corpus, |_, measurement| {
                for (map, edges) in measurement.maps {
                    let counts = maps.entry(map).or_insert_with_key(|map| vec![0; map.len]);
                    edges.iter().for_each(|hit| counts[hit.edge as usize] += 1);
                }
                comparisons.extend(measurement.comparisons);
            })?;
        ensure!(failures < corpus.len(), "the corpus has no input that the target passes");
        if failures > 0 {
            warn!("{failures} inputs of the corpus fail on this target, and are not counted");
        }
        let built = maps.keys().filter_map(|map| map.module.metadata().ok()?.modified().ok()).max();
        let mut flow = ControlFlowGraph::default();
        let mut inputs = Vec::new();
        // An interpreter's counters are in no file.
        for (CounterMap { module, len }, counts) in
            maps.into_iter().filter(|(map, _)| map.module != *NO_MODULE)
        {
            let mut blocks = if lines_suffice { flow.read_line_tables(&module, len)? } else { 0..0 };
            if blocks.is_empty() {
                blocks = flow.read(&module, len)?;
            }
            inputs.extend(
                flow.blocks[blocks]
                    .iter()
                    .map(|block| block.counter.and_then(|counter| counts.get(counter)).unwrap_or(&0)),
            );
        }
        check_language(&replayer.target, &flow)?;
        ensure!(
            !flow.blocks.is_empty(),
            "the target records no control flow: compile its sources with kraken-cc. For Rust without regions, only --lcov works"
        );
        let mut coverage =
            Self { flow, inputs, comparisons, secrets: Secrets::of(&replayer.target), built, start_progress };
        while coverage.infer_uncounted_blocks() {}
        Ok(coverage)
    }

    /// Counts the lines of these `frames` as reached, and all that must run before them. A failing input is not measured.
    pub fn add_failure(&mut self, frames: &[Frame]) {
        let ControlFlowGraph { blocks, scopes, .. } = &mut self.flow;
        for Frame { file, line, .. } in frames {
            let is_line = |own: &Line| own.number == *line && scopes[own.scope].file == *file;
            let has_line = |block: &usize| blocks[*block].lines.iter().any(is_line);
            let candidates = Vec::from_iter((0..blocks.len()).filter(has_line));
            // Of several copies of the line, none is known to have run, and the first stands for them.
            let mut next = candidates
                .first()
                .copied()
                .filter(|_| candidates.iter().all(|&block| self.inputs[block] == 0));
            // The block has run only as far as that line, so the rest becomes a block of its own.
            if let Some(index) = next {
                let only = vec![Successor { block: blocks.len(), case: None }];
                let block = &mut blocks[index];
                let end = block.lines.iter().rposition(is_line).map_or(0, |last| last + 1);
                let rest = Block {
                    lines: block.lines.split_off(end),
                    successors: std::mem::replace(&mut block.successors, only),
                    branch: block.branch.take(),
                    site: block.site.take(),
                    scope: block.scope,
                    function: block.function,
                    dominator: index,
                    ..Block::default()
                };
                blocks.push(rest);
                self.inputs.push(0);
            }
            while let Some(block) = next.filter(|&block| self.inputs[block] == 0) {
                self.inputs[block] = 1;
                next = Some(blocks[block].dominator);
            }
        }
    }

    /// Infers the counts of blocks that have no counter. SanitizerCoverage gives none to a block that dominates all
    /// its successors, nor to one that all its predecessors must come to. Returns whether any more blocks are known
    /// to be reached.
    fn infer_uncounted_blocks(&mut self) -> bool {
        let blocks = &self.flow.blocks;
        let inputs = &mut self.inputs;
        let mut has_grown = false;
        let mut raise = |inputs: &mut [u64], block: usize, from: usize| {
            if blocks[block].counter.is_none() && inputs[block] < inputs[from] {
                has_grown |= inputs[block] == 0;
                inputs[block] = inputs[from];
            }
        };
        (0..blocks.len()).rev().for_each(|index| raise(inputs, blocks[index].dominator, index));
        for (index, block) in blocks.iter().enumerate() {
            if let [only] = block.successors[..] {
                raise(inputs, only.block, index);
            }
        }
        has_grown
    }
}
