//! The reached branches that have the most unreached code behind them.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::rc::Rc;

use libafl_kraken::comparisons::Operands;

use super::Coverage;
use super::flow::{Block, Line, Successor};
use crate::source_paths::is_toolchain_file;
use crate::workdir::Frame;

/// How many blockers are listed.
pub(super) const MAX_BLOCKERS: usize = 30;
const MAX_SOURCE_CHARS: usize = 160;

/// An edge from a reached block to an unreached one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct UntakenEdge {
    from: usize,
    to: Successor,
}

/// A side of a branch that no input takes.
#[derive(Debug)]
pub struct Blocker {
    /// Where the branch is.
    pub frame: Frame,
    /// The text of its line, if the file can be read.
    pub source: Option<String>,
    /// The number of inputs that reach the branch.
    pub inputs: u64,
    /// The number of unreached blocks that it leads to, in its own function and in those that they call.
    pub blocks: usize,
    /// The number of source lines in those blocks that no reached block has.
    pub lines: usize,
    /// What the branch compares, in words.
    pub compared: Option<String>,
    /// The file and the number of each of those lines, the nearest first.
    pub(super) lines_behind: Vec<(Rc<str>, u32)>,
}

fn source_line(frame: &Frame) -> Option<String> {
    let file = Some(Path::new(&frame.file))
        .filter(|path| path.is_file())
        .and_then(|path| std::fs::File::open(path).ok())?;
    let line = BufReader::new(file).split(b'\n').nth(frame.line.checked_sub(1)? as usize)?.ok()?;
    Some(String::from_utf8_lossy(&line).trim().chars().take(MAX_SOURCE_CHARS).collect())
}

impl Coverage {
    /// The blockers, with the largest first and at most one for each line.
    pub fn blockers(&self) -> Vec<Blocker> {
        let flow = &self.flow;
        let is_reached = |block: usize| self.inputs[block] > 0;
        let is_own = |line: &Line| !is_toolchain_file(&flow.scopes[line.scope].file);
        let reached = || (0..flow.blocks.len()).filter(|&block| is_reached(block));
        let branches = reached().filter(|&block| flow.blocks[block].branch.as_ref().is_some_and(is_own));
        let edges = branches.flat_map(|block| {
            flow.blocks[block].successors.iter().map(move |&to| UntakenEdge { from: block, to })
        });
        let edges: Vec<_> = edges.filter(|edge| !is_reached(edge.to.block)).collect();

        let (mut visits, mut progress) =
            (vec![0; flow.blocks.len()], (self.start_progress)("branches weighed", edges.len()));
        let weigh = |(&edge, visit): (&UntakenEdge, usize)| {
            progress.set(visit);
            (Reverse(self.unreached_from(edge.to.block, &mut visits, visit).len()), edge)
        };
        let mut ranking: Vec<_> = edges.iter().zip(1..).map(weigh).collect();
        ranking.sort_unstable();

        // Inlining and macros repeat a branch. Without lines, only its block tells one from another.
        let mut listed = HashSet::new();
        let place = |block: usize| flow.blocks[block].branch.filter(|line| line.number > 0).ok_or(block);
        ranking.retain(|(_, edge)| listed.insert(place(edge.from)));
        let covered: HashSet<_> = reached().flat_map(|block| &flow.blocks[block].lines).collect();
        let files: Vec<Rc<str>> = flow.scopes.iter().map(|scope| scope.file.as_str().into()).collect();
        let describe = |((_, edge), visit): ((_, UntakenEdge), usize)| {
            let block = edge.from;
            let behind = self.unreached_from(edge.to.block, &mut visits, visit);
            let mut listed = HashSet::new();
            let lines = behind.iter().flat_map(|&block| &flow.blocks[block].lines);
            let lines_behind: Vec<_> = lines
                .filter(|line| is_own(line) && !covered.contains(line) && listed.insert(*line))
                .map(|line| (Rc::clone(&files[line.scope]), line.number))
                .collect();
            let unknown_line = Line { scope: flow.blocks[block].scope, number: 0 };
            let Line { scope, number: line } = flow.blocks[block].branch.unwrap_or(unknown_line);
            let frame = Frame {
                function: flow.scopes[scope].function.clone(),
                file: flow.scopes[scope].file.clone(),
                line,
            };
            Blocker {
                source: source_line(&frame),
                frame,
                inputs: self.inputs[block],
                blocks: behind.len(),
                lines: lines_behind.len(),
                lines_behind,
                compared: self.describe_comparison(&flow.blocks[block], edge.to.case),
            }
        };
        ranking.into_iter().take(MAX_BLOCKERS).zip(edges.len() + 1..).map(describe).collect()
    }

    /// The unreached blocks that `start` leads to. The search marks them in `visits` with the number `visit`, which
    /// must be new for each search.
    fn unreached_from(&self, start: usize, visits: &mut [usize], visit: usize) -> Vec<usize> {
        let mut found = vec![start];
        let mut done = 0;
        visits[start] = visit;
        while let Some(&block) = found.get(done) {
            let Block { successors, calls, .. } = &self.flow.blocks[block];
            let callees = calls.iter().filter_map(|symbol| self.flow.entry_blocks.get(symbol).copied());
            let onward = successors.iter().map(|next| next.block).chain(callees);
            found.extend(onward.filter(|&next| {
                self.inputs[next] == 0 && std::mem::replace(&mut visits[next], visit) != visit
            }));
            done += 1;
        }
        found
    }

    /// Says what the branch of `block` compares, or which `case` of a switch is needed.
    fn describe_comparison(&self, block: &Block, case: Option<u64>) -> Option<String> {
        let is_switch = block.successors.iter().any(|next| next.case.is_some());
        match (case, block.site.and_then(|site| self.comparisons.get(&site))) {
            (Some(case), _) => Some(format!("needs the case {case} ({case:#x})")),
            (None, _) if is_switch => None,
            (None, Some(Operands::Integers([first, second]))) => {
                Some(format!("compared {second:#x} with {first:#x}"))
            }
            (None, Some(Operands::Bytes([first, second]))) => {
                Some(format!("compared \"{}\" with \"{}\"", first.escape_ascii(), second.escape_ascii()))
            }
            (None, None) => None,
        }
    }
}
