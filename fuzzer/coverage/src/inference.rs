//! Works out from the counted blocks which others have run, and which have run only up to a call that never came back.
//!
//! SanitizerCoverage gives no counter to a block that dominates all its successors, nor to one that all its predecessors must
//! come to. A counter is at the start of its block.

use crate::calls::Calls;
use crate::flow::{Call, ControlFlowGraph};

/// The inputs of a corpus that reach a block.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Reach {
    /// How many do. For a block without a counter this is a lower bound.
    pub inputs: u64,
    /// The index of one of them.
    pub example: Option<usize>,
}

/// What has been inferred so far.
struct Inference<'a> {
    flow: &'a ControlFlowGraph,
    calls: Calls<'a>,
    reach: &'a mut [Reach],
    /// For each block, whether a later one shows that it has run to its end.
    is_complete: Vec<bool>,
    /// For each function, whether it has ever returned.
    has_returned: Vec<bool>,
    has_grown: bool,
}

impl Inference<'_> {
    fn is_reached(&self, block: usize) -> bool {
        self.reach[block].inputs > 0
    }

    /// The function that `call` has entered, if its code is known.
    fn callee(&self, call: &Call) -> Option<usize> {
        let entry = *self.flow.entry_blocks.get(&call.callee?)?;
        self.is_reached(entry).then(|| self.flow.blocks[entry].function)
    }

    /// The first call in `block` of a function that has never returned. Through a pointer, none of its type may have.
    fn fatal_call(&self, block: usize) -> Option<&Call> {
        let never_returns = |call: &&Call| {
            let signatures = self.flow.blocks[block].indirect_calls.iter().filter(|_| call.callee.is_none());
            let through_pointer = signatures
                .flat_map(|&signature| self.calls.with_signature(signature))
                .filter(|&&entry| self.is_reached(entry));
            let mut callees = through_pointer
                .map(|&entry| self.flow.blocks[entry].function)
                .chain(self.callee(call))
                .peekable();
            callees.peek().is_some() && callees.all(|callee| !self.has_returned[callee])
        };
        self.flow.blocks[block].exits.iter().filter(|_| !self.is_complete[block]).find(never_returns)
    }

    fn raise(&mut self, block: usize, from: usize) {
        if self.flow.blocks[block].counter.is_none() && self.reach[block].inputs < self.reach[from].inputs {
            self.has_grown |= !self.is_reached(block);
            self.reach[block] = self.reach[from];
        }
    }

    /// Draws each conclusion once.
    fn step(&mut self) {
        let blocks = &self.flow.blocks;
        for (index, block) in blocks.iter().enumerate().rev() {
            self.raise(block.dominator, index);
            self.is_complete[block.dominator] |= block.dominator != index && self.is_reached(index);
        }
        for (index, block) in blocks.iter().enumerate() {
            if self.is_reached(index) && self.fatal_call(index).is_none() {
                if let [only] = block.successors[..] {
                    self.raise(only.block, index);
                }
                let callees = Vec::from_iter(block.exits.iter().filter_map(|call| self.callee(call)));
                for function in callees.into_iter().chain(block.returns.then_some(block.function)) {
                    self.has_grown |= !std::mem::replace(&mut self.has_returned[function], true);
                }
            }
        }
    }

    /// The call at which every run of the reached `block` has stopped, if there is one.
    fn stop(&self, block: usize) -> Option<&Call> {
        let own = &self.flow.blocks[block];
        let is_dead_end =
            !own.successors.is_empty() && own.successors.iter().all(|next| !self.is_reached(next.block));
        // If several calls may be to blame, no line after the first is known to have run.
        self.fatal_call(block).or(own.exits.first().filter(|_| is_dead_end))
    }
}

/// Completes the `reach` of the blocks of `flow`. The lines after a call that never came back become an unreached block.
pub(crate) fn infer(flow: &mut ControlFlowGraph, reach: &mut Vec<Reach>) {
    let [is_complete, has_returned] = [flow.blocks.len(), flow.functions.len()].map(|len| vec![false; len]);
    let mut inference =
        Inference { flow, calls: Calls::of(flow), reach, is_complete, has_returned, has_grown: true };
    while std::mem::take(&mut inference.has_grown) {
        inference.step();
    }
    let reached = (0..flow.blocks.len()).filter(|&block| inference.is_reached(block));
    let stops = Vec::from_iter(reached.filter_map(|block| Some((block, inference.stop(block)?.lines))));
    stops.into_iter().for_each(|(block, lines)| flow.split(block, lines));
    reach.resize(flow.blocks.len(), Reach::default());
}
