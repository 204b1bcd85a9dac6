//! Says for each line of a change whether the corpus reaches it, and if not, what is in the way.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};

use kraken_workdir::source_paths::is_toolchain_file;

use crate::blockers::UntakenEdge;
use crate::calls::Calls;
use crate::change::{Change, ChangedFile, is_document, is_source, lines_in_copy};
use crate::flow::{ControlFlowGraph, Successor};
use crate::source_text::{SourceText, read_source};
use crate::{Branch, Coverage, SourceFile};

/// What is known of one changed line. Of several targets, the one with the latest of these states counts.
#[derive(Debug, Clone, PartialEq, Eq, strum::EnumDiscriminants)]
#[strum_discriminants(name(Progress), vis(pub(crate)), derive(PartialOrd))]
pub enum LineState {
    /// No target has code from its file.
    NotBuilt,
    /// A target whose lines cannot be measured may have it.
    Unknown,
    /// It has no code, as a comment or a declaration has none.
    NoCode,
    /// No input reaches it. What is in the way is not known.
    Unreached,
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

/// The blocks of each line of a file that has code.
pub(super) type Code = BTreeMap<u32, Vec<usize>>;

impl ControlFlowGraph {
    /// The code of each file of `change` that has any here, under its own name or through a generated copy.
    pub(super) fn lines_in<'a>(&self, change: &'a Change) -> BTreeMap<&'a str, Code> {
        let mut compiled = BTreeMap::<&str, Code>::new();
        for (index, block) in self.blocks.iter().enumerate() {
            for line in &block.lines {
                compiled
                    .entry(&self.scopes[line.scope].file)
                    .or_default()
                    .entry(line.number)
                    .or_default()
                    .push(index);
            }
        }
        let mut lines = BTreeMap::<_, Code>::new();
        let mut others = Vec::new();
        for (path, code) in compiled {
            match change.file_for(path) {
                Some(file) => code.into_iter().for_each(|(line, blocks)| {
                    lines.entry(file).or_default().entry(line).or_default().extend(blocks)
                }),
                None if is_toolchain_file(path) => {}
                None => others.push((path, code)),
            }
        }
        let absent = change.files.keys().filter(|file| is_source(file) && !lines.contains_key(file.as_str()));
        let absent = Vec::from_iter(absent.filter_map(|file| Some((file.as_str(), change.text(file)?))));
        for (path, code) in others.into_iter().filter(|_| !absent.is_empty()) {
            let Some(generated) = read_source(path).filter(|_| change.may_be_generated(path)) else {
                continue;
            };
            for (file, source) in &absent {
                for (number, own) in lines_in_copy(source, &generated).into_iter().flatten() {
                    code.get(&number).inspect(|blocks| {
                        lines.entry(file).or_default().entry(own).or_default().extend(*blocks)
                    });
                }
            }
        }
        lines
    }

    /// The blocks of the first line with `code` at or after the `place` of a deletion, if that is within the same function.
    pub(super) fn blocks_after<'a>(&self, code: &'a Code, place: u32) -> Option<&'a Vec<usize>> {
        let (&number, blocks) = code.range(place..).next()?;
        let mut lines = self.blocks[blocks[0]].lines.iter().filter(|line| line.number == number);
        lines.any(|line| self.scopes[line.scope].line < place).then_some(blocks)
    }
}

/// The state of each line of a change, by its file and its number.
type States = BTreeMap<String, BTreeMap<u32, LineState>>;

/// What a campaign has reached of a change.
#[derive(Debug)]
pub struct ChangedLines {
    /// The lines that were added or altered.
    pub lines: States,
    /// The lines before which code was deleted.
    deletions: States,
}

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
        let states = |part: fn(&ChangedFile) -> &BTreeSet<u32>| {
            let lines = |changed| part(changed).iter().map(|&line| (line, LineState::NotBuilt)).collect();
            change.files.iter().map(|(file, changed)| (file.clone(), lines(changed))).collect()
        };
        Self { lines: states(|file| &file.lines), deletions: states(|file| &file.deletions) }
    }

    /// Takes in a target whose lines cannot be measured.
    pub fn add_unmeasured(&mut self) {
        let files = self.lines.iter_mut().chain(&mut self.deletions).filter(|(file, _)| !is_document(file));
        files
            .flat_map(|(_, states)| states.values_mut())
            .for_each(|state| state.raise_to(LineState::Unknown));
    }

    /// Takes in the `coverage` of one target.
    pub fn add(&mut self, change: &Change, coverage: &Coverage) {
        let flow = &coverage.flow;
        let predecessors = Calls::of(flow).predecessors();
        let mut text = SourceText::default();
        let mut state_of = |blocks: Option<&Vec<usize>>| match blocks {
            None => LineState::NoCode,
            Some(blocks) if blocks.iter().any(|&block| coverage.inputs[block] > 0) => LineState::Reached,
            Some(blocks) => match coverage.nearest_untaken_edge(blocks, &predecessors) {
                Some(edge) => LineState::Blocked(coverage.describe(edge, &mut text).into()),
                None => LineState::NotCalled(flow.scopes[flow.blocks[blocks[0]].scope].function.clone()),
            },
        };
        let warn_if_newer = |file: &str| {
            if change.modified(file) > coverage.built {
                log::warn!(
                    "{file} is newer than a target that has it, so the states of its lines may be wrong: build again"
                );
            }
        };
        let with_flow = flow.lines_in(change);
        for (path, measured) in &coverage.without_flow.0 {
            if let Some(file) = change.file_for(path).filter(|file| !with_flow.contains_key(file)) {
                warn_if_newer(file);
                self.add_lines(file, measured);
            }
        }
        for (file, code) in with_flow {
            warn_if_newer(file);
            for (line, state) in self.lines.get_mut(file).into_iter().flatten() {
                state.raise_to(state_of(code.get(line)));
            }
            for (&line, state) in self.deletions.get_mut(file).into_iter().flatten() {
                state.raise_to(state_of(flow.blocks_after(&code, line)));
            }
        }
        if coverage.is_partial {
            self.add_unmeasured();
        }
    }

    /// Takes in the coverage of a `file` of which only the lines have been `measured`.
    fn add_lines(&mut self, file: &str, measured: &SourceFile) {
        let state_of = |inputs: Option<&u64>| match inputs {
            None => LineState::NoCode,
            Some(0) => LineState::Unreached,
            Some(_) => LineState::Reached,
        };
        for (line, state) in self.lines.get_mut(file).into_iter().flatten() {
            state.raise_to(state_of(measured.lines.get(line)));
        }
        for (&place, state) in self.deletions.get_mut(file).into_iter().flatten() {
            let around = measured.functions.iter().filter(|((first, _), _)| *first < place);
            let next = around.filter_map(|(_, lines)| lines.range(place..).next()).min();
            state.raise_to(state_of(next.map(|(_, inputs)| inputs)));
        }
    }

    /// The file, the line and the state of each place at which code was deleted, and none was put instead.
    pub fn deletions(&self) -> Vec<(String, u32, LineState)> {
        let has_code = |state: &LineState| Progress::from(state) > Progress::NoCode;
        let mut places = Vec::new();
        for (file, deletions) in self.deletions.iter().filter(|(file, _)| !is_document(file)) {
            for (&place, state) in deletions {
                let mut instead = (place..).map_while(|line| self.lines[file].get(&line)).peekable();
                if instead.peek().is_none() || has_code(state) && !instead.any(has_code) {
                    places.push((file.clone(), place, state.clone()));
                }
            }
        }
        places
    }
}
