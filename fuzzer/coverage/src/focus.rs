//! Finds the edges at and shortly before a change, whose inputs the workers are to favour.

use std::collections::VecDeque;

use anyhow::Result;
use kraken_campaign::config::worker_config::FocusEdge;
use kraken_targets::forkserver::NO_MODULE;
use kraken_targets::replay::Replayer;

use crate::blocks::check_language;
use crate::calls::{Calls, flow_of_file};
use crate::change::Change;
use crate::flow::ControlFlowGraph;

/// The most edges that may lie between one of the focus and the change.
const MAX_DISTANCE: u8 = 8;
/// A deletion, or a changed line that has no code, stands for the nearest lines with code within so many.
const NEIGHBOURHOOD: u32 = 3;

/// Reads the control flow of the target and of its libraries, which are known only once it has run an input.
fn flow_of(replayer: &Replayer) -> Result<ControlFlowGraph> {
    if replayer.modules().is_empty() {
        return flow_of_file(&replayer.target.pinned);
    }
    let mut flow = ControlFlowGraph::default();
    let mut in_files = replayer.modules().iter().filter(|map| map.module != *NO_MODULE);
    in_files.try_for_each(|map| flow.read(&map.module, map.len).map(drop))?;
    Ok(flow)
}

/// The blocks that have a changed line, or the code next to one that has none.
fn changed_blocks(flow: &ControlFlowGraph, change: &Change) -> Vec<usize> {
    let mut blocks = Vec::new();
    for (file, lines) in flow.lines_in(change) {
        let changed = &change.files[file];
        for &line in changed.lines.iter().chain(&changed.deletions) {
            let before = lines.range(line.saturating_sub(NEIGHBOURHOOD)..line).next_back();
            let after = lines.range(line..=line.saturating_add(NEIGHBOURHOOD)).next();
            let has_code = changed.lines.contains(&line) && lines.contains_key(&line);
            blocks
                .extend(after.into_iter().chain(before.filter(|_| !has_code)).flat_map(|(_, blocks)| blocks));
        }
    }
    blocks
}

/// The edges of the target that are at or before `change`. There are none if its harness cannot reach the change.
pub fn focus_on(change: &Change, replayer: &Replayer) -> Result<Vec<FocusEdge>> {
    let flow = flow_of(replayer)?;
    check_language(&replayer.target, &flow)?;
    anyhow::ensure!(
        flow.blocks.iter().any(|block| !block.lines.is_empty()),
        "--diff needs the lines of the target's code: build it with kraken-cc and -g, or for Rust with regions"
    );
    let calls = Calls::of(&flow);
    let reachable = calls.reachable(|_| false);
    let predecessors = calls.predecessors();
    let mut changed = changed_blocks(&flow, change);
    changed.retain(|&block| reachable[flow.blocks[block].function]);
    // A block that always leads to blocks of its own has no counter, and theirs show that it has run.
    let own_successors = |&block: &usize| {
        let successors = flow.blocks[block].successors.iter().map(|next| next.block);
        Vec::from_iter(
            successors
                .filter(|&next| flow.blocks[block].counter.is_none() && flow.blocks[next].dominator == block),
        )
    };
    let stand_ins = Vec::from_iter(changed.iter().flat_map(own_successors));
    let mut left: VecDeque<(usize, u8)> =
        changed.into_iter().chain(stand_ins).map(|block| (block, 0)).collect();
    let mut is_seen = vec![false; flow.blocks.len()];
    let mut focus = Vec::new();
    while let Some((index, distance)) = left.pop_front() {
        if distance <= MAX_DISTANCE && !std::mem::replace(&mut is_seen[index], true) {
            let block = &flow.blocks[index];
            let map_len = flow.functions[block.function].map_len;
            focus.extend(block.counter.map(|index| FocusEdge { map_len, index, distance }));
            // An input that stops at a branch without a counter shows that on the branch's other side.
            let sides = block
                .successors
                .iter()
                .filter(|_| block.counter.is_none())
                .map(|next| &flow.blocks[next.block]);
            focus.extend(sides.filter_map(|side| side.counter).map(|index| FocusEdge {
                map_len,
                index,
                distance,
            }));
            left.extend(predecessors[index].iter().map(|&before| (before, distance + 1)));
        }
    }
    focus.sort_by_key(|edge| (edge.map_len, edge.index, edge.distance));
    focus.dedup_by_key(|edge| (edge.map_len, edge.index));
    Ok(focus)
}
