//! The reached branches that have the most unreached code behind them.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};
use std::rc::Rc;

use kraken_workdir::Frame;
use kraken_workdir::source_paths::is_toolchain_file;
use libafl_kraken::comparisons::Operands;
use serde::Serialize;

use crate::Coverage;
use crate::calls::Calls;
use crate::flow::{Line, Successor};
use crate::minor::{Minor, Project};
use crate::source_text::SourceText;

/// How many blockers are listed.
pub(super) const MAX_BLOCKERS: usize = 30;

/// An edge from a reached block to an unreached one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct UntakenEdge {
    pub from: usize,
    pub to: Successor,
}

/// A branch, and a way out of it that no input takes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Branch {
    /// Where it is.
    #[serde(flatten)]
    pub frame: Frame,
    /// The text of its line, if the file can be read.
    pub source: Option<String>,
    /// The number of inputs that reach it.
    pub inputs: u64,
    /// The name of a short one in the corpus.
    pub input: Option<String>,
    /// What it compares, in words.
    pub compared: Option<String>,
    /// The first line on the side that is not taken.
    pub untaken: Option<Frame>,
    /// The text of that line.
    pub untaken_source: Option<String>,
}

/// A [`Branch`], with the code that it holds back.
#[derive(Debug, Default, Serialize)]
pub struct Blocker {
    /// The branch.
    #[serde(flatten)]
    pub branch: Branch,
    /// The number of unreached blocks that it leads to, in its own function and in those that they call, and that no
    /// blocker before it does.
    pub blocks: usize,
    /// The number of source lines in those blocks that no reached block has.
    pub lines: usize,
    /// Whether only a failed allocation leads there, so that no input can.
    pub needs_failed_allocation: bool,
    /// Why it is unlikely to be worth any work, if it is.
    pub minor: Option<Minor>,
    /// The target that its input is for.
    pub target: String,
    /// The file and the number of each of those lines, the nearest first.
    #[serde(skip)]
    pub(super) lines_behind: Vec<(Rc<str>, u32)>,
}

/// Finds the unreached code behind branches, and gives each block to only one.
struct Search<'a> {
    coverage: &'a Coverage,
    calls: Calls<'a>,
    /// The number of the last search that met each block, or `usize::MAX` once a blocker has it.
    marks: Vec<usize>,
    searches: usize,
    /// For each function that has been looked at, whether it has only a failed allocation left to show.
    fails_only_by_allocation: HashMap<usize, bool>,
}

impl Search<'_> {
    /// The unreached blocks that `start` leads to, and that no blocker has yet.
    fn unreached_from(&mut self, start: usize) -> Vec<usize> {
        self.searches += 1;
        let mut found = Vec::new();
        let mut visit = |block: usize, found: &mut Vec<usize>| {
            if self.coverage.inputs[block] == 0 && self.marks[block] < self.searches {
                self.marks[block] = self.searches;
                found.push(block);
            }
        };
        visit(start, &mut found);
        let mut done = 0;
        while let Some(&block) = found.get(done) {
            let successors = self.coverage.flow.blocks[block].successors.iter().map(|next| next.block);
            successors.chain(self.calls.likely_callees(block)).for_each(|next| visit(next, &mut found));
            done += 1;
        }
        found
    }

    /// Whether the branch of `block` tests an allocation, or the result of a function in which nothing else is left to vary.
    fn needs_failed_allocation(&mut self, block: usize) -> bool {
        let flow = &self.coverage.flow;
        let callee = flow.blocks[block].tested_call.and_then(|symbol| flow.entry_blocks.get(&symbol));
        let Some(callee) =
            callee.map(|&entry| flow.blocks[entry].function).filter(|_| !flow.blocks[block].tests_allocation)
        else {
            return flow.blocks[block].tests_allocation;
        };
        // A function that recurses meets this first answer.
        if !self.fails_only_by_allocation.contains_key(&callee) {
            self.fails_only_by_allocation.insert(callee, false);
            let untaken = Vec::from_iter(self.coverage.untaken_edges(flow.functions[callee].blocks.clone()));
            let answer =
                !untaken.is_empty() && untaken.iter().all(|edge| self.needs_failed_allocation(edge.from));
            self.fails_only_by_allocation.insert(callee, answer);
        }
        self.fails_only_by_allocation[&callee]
    }
}

impl Coverage {
    fn is_own(&self, line: &Line) -> bool {
        !is_toolchain_file(&self.flow.scopes[line.scope].file)
    }

    /// The untaken ways out of the reached branches among `blocks`.
    fn untaken_edges(&self, blocks: std::ops::Range<usize>) -> impl Iterator<Item = UntakenEdge> {
        let branches =
            blocks.filter(|&block| self.inputs[block] > 0 && self.flow.blocks[block].branch.is_some());
        let edges = branches.flat_map(|from| {
            self.flow.blocks[from].successors.iter().map(move |&to| UntakenEdge { from, to })
        });
        edges.filter(|edge| self.inputs[edge.to.block] == 0)
    }

    /// The blockers, with at most one for each line. The largest come first, and the [minor](Minor) ones last.
    pub fn blockers(&self) -> Vec<Blocker> {
        let flow = &self.flow;
        let mut search = Search {
            coverage: self,
            calls: Calls::of(flow),
            marks: vec![0; flow.blocks.len()],
            searches: 0,
            fails_only_by_allocation: HashMap::new(),
        };
        let is_in_own_code =
            |edge: &UntakenEdge| flow.blocks[edge.from].branch.is_some_and(|line| self.is_own(&line));
        let edges = Vec::from_iter(self.untaken_edges(0..flow.blocks.len()).filter(is_in_own_code));
        let reached = flow.blocks.iter().zip(&self.inputs).filter(|(_, inputs)| **inputs > 0);
        let reached: HashSet<&Line> = reached.flat_map(|(block, _)| &block.lines).collect();
        let mut counted = reached.clone();
        // A side within a macro, or in an inlined copy, may lead to many blocks and to no new line.
        let weight_of = |behind: &[usize], counted: &HashSet<&Line>| {
            let mut lines = behind.iter().flat_map(|&block| &flow.blocks[block].lines);
            (lines.any(|line| self.is_own(line) && !counted.contains(line)), behind.len())
        };
        let mut text = SourceText::default();
        let project = Project::of(flow);
        let mut progress = (self.start_progress)("branches weighed", edges.len());
        let weigh = |(&edge, done): (&UntakenEdge, usize)| {
            progress.set(done);
            let minor = if search.needs_failed_allocation(edge.from) {
                Some(Minor::FailedAllocation)
            } else if project.is_dependency(&flow.frame_of(edge.from).file) {
                Some(Minor::Dependency)
            } else {
                self.is_error_check(edge.to.block, &mut text).then_some(Minor::ErrorCheck)
            };
            (Reverse(minor), weight_of(&search.unreached_from(edge.to.block), &counted), Reverse(edge))
        };
        let mut ranking: BinaryHeap<_> = edges.iter().zip(1..).map(weigh).collect();

        let files: Vec<Rc<str>> = flow.scopes.iter().map(|scope| scope.file.as_str().into()).collect();
        let mut listed = HashSet::new();
        let mut blockers = Vec::new();
        while blockers.len() < MAX_BLOCKERS
            && let Some((Reverse(minor), weight, Reverse(edge))) = ranking.pop()
        {
            // The blockers before it may have taken some of its blocks, and it must then compete again.
            let behind = search.unreached_from(edge.to.block);
            let left = weight_of(&behind, &counted);
            if left < weight {
                ranking.extend((!behind.is_empty()).then_some((Reverse(minor), left, Reverse(edge))));
                continue;
            }
            // Inlining and macros repeat a branch. Without lines, only its block tells one from another.
            if !listed.insert(flow.blocks[edge.from].branch.filter(|line| line.number > 0).ok_or(edge.from)) {
                continue;
            }
            behind.iter().for_each(|&block| search.marks[block] = usize::MAX);
            let lines = behind.iter().flat_map(|&block| &flow.blocks[block].lines);
            let lines = lines.filter(|line| self.is_own(line) && counted.insert(line));
            let lines_behind: Vec<_> =
                lines.map(|line| (Rc::clone(&files[line.scope]), line.number)).collect();
            let mut branch = self.describe(edge, &mut text);
            // Another inlined copy of the branch may go there.
            if self.first_line_behind(edge).is_some_and(|line| reached.contains(&line)) {
                (branch.untaken, branch.untaken_source) = (None, None);
            }
            blockers.push(Blocker {
                branch,
                blocks: behind.len(),
                lines: lines_behind.len(),
                needs_failed_allocation: minor == Some(Minor::FailedAllocation),
                minor,
                target: String::new(),
                lines_behind,
            });
        }
        blockers
    }

    /// The first line in the branch's own function on the side that `edge` leads to.
    fn first_line_behind(&self, edge: UntakenEdge) -> Option<Line> {
        const MAX_BLOCKS: usize = 4;
        let blocks = &self.flow.blocks;
        let branch = blocks[edge.from].branch?;
        let next =
            |&block: &usize| if let [only] = blocks[block].successors[..] { Some(only.block) } else { None };
        let chain = std::iter::successors(Some(edge.to.block), next).take(MAX_BLOCKS);
        // The side may have no code of its own, and the lines where the sides join say nothing of a case.
        let mut lines = chain
            .take_while(|&block| edge.to.case.is_none() || self.inputs[block] == 0)
            .flat_map(|block| &blocks[block].lines);
        lines.find(|line| line.scope == branch.scope && line.number != branch.number).copied()
    }

    /// The name of an input that gets to the end of `block`. One that has gone on from there is the surest.
    fn example_for(&self, block: usize) -> Option<String> {
        let after = self.flow.blocks[block]
            .successors
            .iter()
            .map(|next| next.block)
            .filter(|&next| self.flow.blocks[next].dominator == block);
        after.chain([block]).find_map(|block| self.examples.get(block)?.as_deref().map(String::from))
    }

    /// Says where the branch of `edge` is, what it compares, and where its untaken side leads.
    pub(super) fn describe(&self, edge: UntakenEdge, text: &mut SourceText) -> Branch {
        let block = &self.flow.blocks[edge.from];
        let frame = self.flow.frame_of(edge.from);
        let untaken = self.first_line_behind(edge).map(|line| Frame { line: line.number, ..frame.clone() });
        let is_switch = block.successors.iter().any(|next| next.case.is_some());
        let shown = |variable: Option<&str>, operand| variable.map_or(operand, |name| format!("${{{name}}}"));
        let compared = match (edge.to.case, block.site.and_then(|site| self.comparisons.get(&site))) {
            (Some(case), _) => Some(
                match untaken.as_ref().and_then(|code| text.case_label(&frame.file, frame.line, code.line)) {
                    Some(name) => format!("needs the case {name}"),
                    None => format!("needs the case {case} ({case:#x})"),
                },
            ),
            (None, _) if is_switch => Some("needs a value that has no case".into()),
            (None, Some(Operands::Integers(numbers))) => {
                let [first, second] = numbers
                    .map(|number| shown(self.secrets.variable_in_number(number), format!("{number:#x}")));
                Some(format!("compared {second} with {first}"))
            }
            (None, Some(Operands::Bytes(texts))) => {
                let [first, second] = texts.each_ref().map(|text| {
                    shown(self.secrets.variable_in(text), format!("\"{}\"", text.escape_ascii()))
                });
                Some(format!("compared {first} with {second}"))
            }
            (None, None) => None,
        };
        Branch {
            source: text.line(&frame.file, frame.line),
            untaken_source: untaken.as_ref().and_then(|code| text.line(&code.file, code.line)),
            inputs: self.inputs[edge.from],
            input: self.example_for(edge.from),
            frame,
            compared,
            untaken,
        }
    }
}
