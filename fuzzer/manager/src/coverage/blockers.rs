//! The reached branches that have the most unreached code behind them.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::io::{BufRead, BufReader};
use std::path::Path;

use libafl_kraken::comparisons::Operands;

use super::Coverage;
use super::flow::Block;
use crate::triage::dedup::is_toolchain_file;
use crate::workdir::Frame;

/// How many blockers are listed.
const MOST: usize = 30;
const MAX_SOURCE_CHARS: usize = 160;

/// A block, one of its successors, and the case that leads there.
type Way = (usize, (usize, Option<u64>));

/// A way out of a branch that no input takes.
#[derive(Debug)]
pub struct Blocker {
    pub frame: Frame,
    /// The text of its line, if the file can be read.
    pub source: Option<String>,
    /// The inputs that reach the branch.
    pub inputs: u64,
    /// The unreached blocks that the way leads to, in its own function and in those that they call.
    pub blocks: usize,
    /// The lines that only unreached blocks have, of those.
    pub lines: usize,
    /// In words.
    pub compared: Option<String>,
}

fn source_line(frame: &Frame) -> Option<String> {
    let file = Some(Path::new(&frame.file))
        .filter(|path| path.is_file())
        .and_then(|path| std::fs::File::open(path).ok())?;
    let line = BufReader::new(file).split(b'\n').nth(frame.line.checked_sub(1)? as usize)?.ok()?;
    Some(String::from_utf8_lossy(&line).trim().chars().take(MAX_SOURCE_CHARS).collect())
}

impl Coverage {
    /// The largest first, and one for each line.
    pub fn blockers(&self) -> Vec<Blocker> {
        let (flow, is_reached) = (&self.flow, |block: usize| self.inputs[block] > 0);
        let is_own = |&(scope, _): &(usize, u32)| !is_toolchain_file(&flow.scopes[scope].file);
        let reached = || (0..flow.blocks.len()).filter(|&block| is_reached(block));
        let branches = reached().filter(|&block| flow.blocks[block].branch.as_ref().is_some_and(is_own));
        let ways =
            branches.flat_map(|block| flow.blocks[block].successors.iter().map(move |&way| (block, way)));
        let ways: Vec<_> = ways.filter(|&(_, (next, _))| !is_reached(next)).collect();

        let (mut visits, mut progress) =
            (vec![0; flow.blocks.len()], (self.start_progress)("branches weighed", ways.len()));
        let weigh = |(&way, visit): (&Way, usize)| {
            progress.set(visit);
            (Reverse(self.behind(way.1.0, &mut visits, visit).len()), way)
        };
        let mut ranking: Vec<_> = ways.iter().zip(1..).map(weigh).collect();
        ranking.sort_unstable();

        // Inlining and macros repeat a branch. Without lines, only its block tells one from another.
        let mut listed = HashSet::new();
        let place = |block: usize| flow.blocks[block].branch.filter(|&(_, line)| line > 0).ok_or(block);
        ranking.retain(|&(_, (block, _))| listed.insert(place(block)));
        let covered: HashSet<_> = reached().flat_map(|block| &flow.blocks[block].lines).collect();
        let describe = |((_, (block, (next, case))), visit): ((_, Way), usize)| {
            let behind = self.behind(next, &mut visits, visit);
            let lines: HashSet<_> = behind
                .iter()
                .flat_map(|&block| &flow.blocks[block].lines)
                .filter(|line| is_own(line))
                .collect();
            let (scope, line) = flow.blocks[block].branch.unwrap_or((flow.blocks[block].scope, 0));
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
                lines: lines.difference(&covered).count(),
                compared: self.compared(&flow.blocks[block], case),
            }
        };
        ranking.into_iter().take(MOST).zip(ways.len() + 1..).map(describe).collect()
    }

    /// The unreached blocks that `start` leads to. Each search needs a new number for its `visit`.
    fn behind(&self, start: usize, visits: &mut [usize], visit: usize) -> Vec<usize> {
        let (mut found, mut done) = (vec![start], 0);
        visits[start] = visit;
        while let Some(&block) = found.get(done) {
            let Block { successors, calls, .. } = &self.flow.blocks[block];
            let callees = calls.iter().filter_map(|symbol| self.flow.entries.get(symbol).copied());
            let onward = successors.iter().map(|&(next, _)| next).chain(callees);
            found.extend(onward.filter(|&next| {
                self.inputs[next] == 0 && std::mem::replace(&mut visits[next], visit) != visit
            }));
            done += 1;
        }
        found
    }

    fn compared(&self, block: &Block, case: Option<u64>) -> Option<String> {
        let is_switch = block.successors.iter().any(|(_, case)| case.is_some());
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
