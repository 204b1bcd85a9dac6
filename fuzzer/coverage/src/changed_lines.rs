//! Says for each line of a change whether the corpus reaches it, and if not, what is in the way.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use crate::blockers::UntakenEdge;
use crate::calls::Calls;
use crate::change::Change;
use crate::flow::{ControlFlowGraph, Successor};
use crate::source_text::SourceText;
use crate::{Branch, Coverage};

/// What is known of one changed line. Of several targets, the one with the latest of these states counts.
#[derive(Debug, Clone, PartialEq, Eq, strum::EnumDiscriminants)]
#[strum_discriminants(name(Progress), vis(pub(crate)), derive(PartialOrd))]
pub enum LineState {
    /// No target has code from its file.
    NotBuilt,
    /// It has no code, as a comment or a declaration has none.
    NoCode,
    /// It is in this function, which no reached code calls.
    NotCalled(String),
    /// This branch is the nearest that would lead to it.
    Blocked(Box<Branch>),
    /// An input reaches it.
    Reached,
}

impl LineState {
    fn raise_to(&mut self, other: Self) {
        if Progress::from(&other) > Progress::from(&*self) {
            *self = other;
        }
    }
}

impl ControlFlowGraph {
    /// For each file of `change` that has code here, the blocks of each of its lines.
    pub(super) fn lines_in<'a>(&self, change: &'a Change) -> BTreeMap<&'a str, BTreeMap<u32, Vec<usize>>> {
        let mut known = HashMap::new();
        let files = Vec::from_iter(
            self.scopes
                .iter()
                .map(|scope| *known.entry(&scope.file).or_insert_with(|| change.file_for(&scope.file))),
        );
        let mut lines = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
        for (index, block) in self.blocks.iter().enumerate() {
            for (file, number) in
                block.lines.iter().filter_map(|line| Some((files[line.scope]?, line.number)))
            {
                lines.entry(file).or_default().entry(number).or_default().push(index);
            }
        }
        lines
    }
}

/// The state of each line of a change, by its file and its number.
#[derive(Debug)]
pub struct ChangedLines(pub BTreeMap<String, BTreeMap<u32, LineState>>);

impl Coverage {
    /// Searches backwards from the unreached `blocks` for the nearest branch that inputs reach.
    fn nearest_untaken_edge(&self, blocks: &[usize], predecessors: &[Vec<usize>]) -> Option<UntakenEdge> {
        let mut left = VecDeque::from(blocks.to_vec());
        let mut seen = HashSet::<usize>::from_iter(blocks.iter().copied());
        let mut through_pointer = None;
        while let Some(block) = left.pop_front() {
            for &from in &predecessors[block] {
                let side = self.flow.blocks[from].successors.iter().find(|next| next.block == block);
                match side.filter(|_| self.flow.blocks[from].branch.is_some()) {
                    _ if self.inputs[from] == 0 => left.extend(seen.insert(from).then_some(from)),
                    Some(&to) => return Some(UntakenEdge { from, to }),
                    None => {
                        _ = through_pointer
                            .get_or_insert(UntakenEdge { from, to: Successor { block, case: None } })
                    }
                }
            }
        }
        through_pointer
    }
}

impl ChangedLines {
    /// The lines of `change`, before any target has been measured.
    pub fn of(change: &Change) -> Self {
        let lines = |lines: &std::collections::BTreeSet<u32>| {
            lines.iter().map(|&line| (line, LineState::NotBuilt)).collect()
        };
        Self(change.files.iter().map(|(file, changed)| (file.clone(), lines(&changed.lines))).collect())
    }

    /// Takes in the `coverage` of one target.
    pub fn add(&mut self, change: &Change, coverage: &Coverage) {
        let predecessors = Calls::of(&coverage.flow).predecessors();
        let mut text = SourceText::default();
        for (file, code) in coverage.flow.lines_in(change) {
            if change.modified(file) > coverage.built {
                log::warn!(
                    "{file} is newer than a target that has it, so the states of its lines may be wrong: build again"
                );
            }
            for (line, state) in
                self.0.get_mut(file).into_iter().flatten().filter(|(_, state)| **state != LineState::Reached)
            {
                state.raise_to(match code.get(line) {
                    None => LineState::NoCode,
                    Some(blocks) if blocks.iter().any(|&block| coverage.inputs[block] > 0) => {
                        LineState::Reached
                    }
                    Some(blocks) => match coverage.nearest_untaken_edge(blocks, &predecessors) {
                        Some(edge) => LineState::Blocked(coverage.describe(edge, &mut text).into()),
                        None => LineState::NotCalled(
                            coverage.flow.scopes[coverage.flow.blocks[blocks[0]].scope].function.clone(),
                        ),
                    },
                });
            }
        }
    }
}
