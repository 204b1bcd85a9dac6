//! Says which edges of a target lie behind the functions that it exports.

use std::collections::HashMap;

use anyhow::Result;
use kraken_targets::forkserver::measurement::CounterMap;

use crate::calls::Calls;
use crate::flow::ControlFlowGraph;

#[derive(Debug, Clone, Default)]
struct Function {
    edges: Vec<usize>,
    callees: Vec<usize>,
}

/// The functions of a target. An edge's number is its offset in the counters of all modules, end to end.
#[derive(Debug)]
pub struct CallGraph {
    functions: Vec<Function>,
    by_symbol: HashMap<u64, usize>,
}

impl CallGraph {
    /// Reads the graph of these `modules`.
    pub fn of(modules: &[CounterMap]) -> Result<Self> {
        let (flow, blocks) = ControlFlowGraph::of(modules)?;
        let calls = Calls::of(&flow);
        let mut functions = vec![Function::default(); flow.functions.len()];
        let mut offset = 0;
        for (module, indices) in modules.iter().zip(blocks) {
            for index in indices {
                let block = &flow.blocks[index];
                let Function { edges, callees } = &mut functions[block.function];
                edges.extend(block.counter.filter(|&edge| edge < module.len).map(|edge| offset + edge));
                callees
                    .extend(calls.likely_callees(index).into_iter().map(|entry| flow.blocks[entry].function));
            }
            offset += module.len;
        }
        let by_symbol =
            flow.entry_blocks.iter().map(|(&symbol, &entry)| (symbol, flow.blocks[entry].function)).collect();
        Ok(Self { functions, by_symbol })
    }

    /// The edges of the functions that the linker knows by these `names`, and of all that they are likely to call.
    pub fn edges_behind<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Vec<usize> {
        // `symbolOf` in the plugin has the same hash.
        let symbol = |name: &str| xxhash_rust::xxh3::xxh3_64(name.as_bytes()) >> 16;
        let mut left = Vec::from_iter(names.into_iter().filter_map(|name| self.by_symbol.get(&symbol(name))));
        let (mut is_visited, mut edges) = (vec![false; self.functions.len()], Vec::new());
        while let Some(&function) = left.pop() {
            if !std::mem::replace(&mut is_visited[function], true) {
                edges.extend(&self.functions[function].edges);
                left.extend(&self.functions[function].callees);
            }
        }
        edges
    }
}
