//! What a campaign needs to know of its target's control flow.

use kraken_policy::frontier::FlowBlock;
use kraken_targets::forkserver::measurement::CounterMap;
use kraken_targets::gaps::Gaps;
use kraken_targets::replay::Replayer;
use kraken_targets::target_file;

use crate::calls::Calls;
use crate::flow::ControlFlowGraph;

/// A target's control flow in brief. It is empty for a target that Kraken's plugin has not compiled.
#[derive(Debug, Default)]
pub struct Outline {
    /// The edges in functions that the harness cannot call.
    pub unreachable_edges: u64,
    /// The blocks of all modules. An edge's number is its offset in their counters, end to end.
    pub blocks: Vec<FlowBlock>,
    /// What its instrumented code lacks.
    pub gaps: Gaps,
}

impl Outline {
    /// Reads the outline of a target that has so many `edges` with its libraries.
    pub fn of(replayer: &Replayer, edges: usize) -> Self {
        let module = replayer.target.pinned.clone();
        let len = target_file::sections(&module, "__sancov_cntrs").map_or(0, |counters| counters.len());
        // Only a target that has libraries needs to be started for their names.
        let maps = if len < edges { replayer.linked_modules() } else { vec![CounterMap { module, len }] };
        let target = &replayer.target;
        let libraries = maps.iter().map(|map| map.module.clone());
        let libraries = libraries.filter(|module| module != target.program() && *module != target.pinned);
        let gaps = Gaps::of(target, &libraries.collect());
        let Ok((flow, modules)) = ControlFlowGraph::of(&maps) else {
            return Self { gaps, ..Self::default() };
        };
        let calls = Calls::of(&flow);
        let reachable = calls.within_reach(&modules);
        let unreachable =
            flow.blocks.iter().filter(|block| block.counter.is_some() && !reachable[block.function]);
        let mut blocks = Vec::new();
        let mut offset = 0;
        for (map, indices) in maps.iter().zip(modules) {
            blocks.extend(indices.map(|index| {
                FlowBlock {
                    dominator: flow.blocks[index].dominator.min(index) as u32,
                    edge: flow.blocks[index]
                        .counter
                        .filter(|&edge| edge < map.len)
                        .map(|edge| (offset + edge) as u32),
                    callees: calls.likely_callees(index).into_iter().map(|entry| entry as u32).collect(),
                }
            }));
            offset += map.len;
        }
        Self { unreachable_edges: unreachable.count() as u64, blocks, gaps }
    }
}
