//! Follows calls in the control-flow graph, those through pointers too, and finds the functions that a harness can reach.

use std::collections::HashMap;
use std::ops::Range;

use crate::flow::{Block, ControlFlowGraph};

/// The functions that Kraken, or the C library, calls by name. A Rust harness's is the last.
const ENTRY_POINTS: [&str; 6] = [
    "main",
    "LLVMFuzzerTestOneInput",
    "LLVMFuzzerInitialize",
    "LLVMFuzzerCustomMutator",
    "LLVMFuzzerCustomCrossOver",
    "rust_fuzzer_test_input",
];
/// If a call through a pointer may go to more functions than this, its type says too little.
const MAX_LIKELY_CALLEES: usize = 32;

/// The calls of a [`ControlFlowGraph`]. A function is known here by its entry block.
#[derive(Debug)]
pub(super) struct Calls<'a> {
    pub flow: &'a ControlFlowGraph,
    /// The functions whose addresses are taken, by their signatures.
    by_signature: HashMap<u64, Vec<usize>>,
}

impl<'a> Calls<'a> {
    pub(super) fn of(flow: &'a ControlFlowGraph) -> Self {
        let mut by_signature = HashMap::<_, Vec<_>>::new();
        let is_taken = |symbol| flow.address_taken.contains(symbol);
        for function in flow.functions.iter().filter(|function| function.symbols.iter().any(is_taken)) {
            by_signature.entry(function.signature).or_default().push(function.blocks.start);
        }
        Self { flow, by_signature }
    }

    fn entries(&self, symbols: &'a [u64]) -> impl Iterator<Item = usize> + use<'a> {
        let flow = self.flow;
        symbols.iter().filter_map(|symbol| flow.entry_blocks.get(symbol).copied())
    }

    /// The functions of this type whose addresses are taken.
    pub(super) fn with_signature(&self, signature: u64) -> &[usize] {
        self.by_signature.get(&signature).map_or(&[], Vec::as_slice)
    }

    /// The functions that `block` calls, or is likely to. A call through a pointer goes to those of its type in the tables
    /// that its function names, or else to all of its type if they are few.
    pub(super) fn likely_callees(&self, block: usize) -> Vec<usize> {
        let Block { calls, indirect_calls, function, .. } = &self.flow.blocks[block];
        let mut callees = Vec::from_iter(self.entries(calls));
        for &signature in indirect_calls {
            let has_type =
                |entry: &usize| self.flow.functions[self.flow.blocks[*entry].function].signature == signature;
            let tabled =
                Vec::from_iter(self.entries(&self.flow.functions[*function].tabled).filter(has_type));
            let all = Some(self.with_signature(signature)).filter(|all| all.len() <= MAX_LIKELY_CALLEES);
            callees.extend(if tabled.is_empty() { all.unwrap_or_default() } else { &tabled });
        }
        callees
    }

    /// For each block, those that can come just before it, in its own function or as callers.
    pub(super) fn predecessors(&self) -> Vec<Vec<usize>> {
        let mut predecessors = vec![Vec::new(); self.flow.blocks.len()];
        for (index, block) in self.flow.blocks.iter().enumerate() {
            let next = block.successors.iter().map(|next| next.block).chain(self.likely_callees(index));
            next.for_each(|next| predecessors[next].push(index));
        }
        predecessors
    }

    /// For each function, whether it can be called from an entry point or from a block that `is_reached`. If that cannot
    /// be told, as when the harness was built by another compiler, all can.
    pub(super) fn reachable(&self, is_reached: impl Fn(usize) -> bool) -> Vec<bool> {
        let ControlFlowGraph { functions, blocks, scopes, .. } = self.flow;
        let is_entry = |entry: usize| {
            ENTRY_POINTS
                .contains(&scopes[blocks[entry].scope].function.rsplit("::").next().unwrap_or_default())
        };
        let entries = || functions.iter().map(|function| function.blocks.start);
        if !entries().any(is_entry) {
            return vec![true; functions.len()];
        }
        let is_root = |&entry: &usize| {
            is_entry(entry) || is_reached(entry) || functions[blocks[entry].function].is_constructor
        };
        let mut left = Vec::from_iter(entries().filter(is_root));
        let mut reachable = vec![false; functions.len()];
        let mut called_signatures = std::collections::HashSet::new();
        while let Some(entry) = left.pop() {
            let function = blocks[entry].function;
            if !std::mem::replace(&mut reachable[function], true) {
                left.extend(self.entries(&functions[function].tabled));
                for Block { calls, indirect_calls, .. } in &blocks[functions[function].blocks.clone()] {
                    left.extend(self.entries(calls));
                    let new = indirect_calls.iter().filter(|signature| called_signatures.insert(**signature));
                    left.extend(new.flat_map(|signature| self.with_signature(*signature)));
                }
            }
        }
        reachable
    }

    /// For each function, whether the harness can call it. The graph has these blocks for each of its `modules`.
    pub(super) fn within_reach(&self, modules: &[Range<usize>]) -> Vec<bool> {
        let ControlFlowGraph { blocks, functions, .. } = self.flow;
        let by_name = self.reachable(|_| false);
        // A library that nothing calls by name is entered through `dlsym`, at any of its functions.
        let is_entered = |block: usize| {
            by_name[blocks[block].function] && !functions[blocks[block].function].is_constructor
        };
        let plugins = Vec::from_iter(modules.iter().filter(|blocks| !Range::clone(blocks).any(is_entered)));
        if plugins.is_empty() {
            by_name
        } else {
            self.reachable(|block| plugins.iter().any(|blocks| blocks.contains(&block)))
        }
    }
}
