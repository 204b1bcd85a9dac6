//! Joins the coverage of several targets by source line, since each numbers its blocks in its own way.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

use crate::blockers::MAX_BLOCKERS;
use crate::{Blocker, Coverage, SourceFile, UncalledFunction};

/// How many lines one target reaches.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct LineCounts {
    /// The lines that it reaches.
    pub reached: usize,
    /// Those of them that no other target reaches.
    pub alone: usize,
    /// Its lines that have code.
    pub all: usize,
}

/// The coverage of the sources by one target or more.
#[derive(Debug, Default)]
pub struct SourceCoverage {
    /// Each source file, with the inputs of all targets.
    pub files: BTreeMap<String, SourceFile>,
    /// Whether the control flow of any code is known. Without it there can be no blockers.
    pub has_flow: bool,
    /// Each target's name and its counts. Those of lines that it reaches alone are worked out at the end.
    targets: Vec<(String, LineCounts)>,
    /// For each file and reached line, the number of the target that reaches it, or `None` if several do.
    reached_by: HashMap<String, HashMap<u32, Option<usize>>>,
    blockers: Vec<Blocker>,
    /// The functions that some target cannot call, and those that some target can, by their places.
    uncalled: HashMap<String, UncalledFunction>,
    callable: HashSet<String>,
}

impl SourceFile {
    /// Adds the inputs of another target. A branch is the same if it has its place on its line, and as many sides.
    fn add(&mut self, other: Self) {
        let add_lines = |own: &mut BTreeMap<u32, u64>, other: BTreeMap<u32, u64>| {
            other.into_iter().for_each(|(line, inputs)| *own.entry(line).or_default() += inputs);
        };
        add_lines(&mut self.lines, other.lines);
        other
            .functions
            .into_iter()
            .for_each(|(key, lines)| add_lines(self.functions.entry(key).or_default(), lines));
        let mut unmatched = HashMap::<_, Vec<usize>>::new();
        for (index, (line, sides)) in self.branches.iter().enumerate().rev() {
            unmatched.entry((*line, sides.len())).or_default().push(index);
        }
        for (line, sides) in other.branches {
            let Some(index) = unmatched.get_mut(&(line, sides.len())).and_then(Vec::pop) else {
                self.branches.push((line, sides));
                continue;
            };
            for (own, inputs) in self.branches[index].1.iter_mut().zip(sides) {
                *own = own.take().into_iter().chain(inputs).reduce(|a, b| a + b);
            }
        }
    }
}

impl SourceCoverage {
    /// Adds the `coverage` of the target called `name`, with its blockers and uncalled functions if they are wanted.
    pub fn add(&mut self, name: &str, coverage: &Coverage, wants_blockers: bool) {
        self.add_files(name, coverage.files());
        self.has_flow |= !coverage.flow.blocks.is_empty();
        if wants_blockers {
            self.blockers.extend(
                coverage.blockers().into_iter().map(|blocker| Blocker { target: name.into(), ..blocker }),
            );
            let (uncalled, callable) = coverage.uncalled_and_callable();
            self.uncalled.extend(uncalled.into_iter().map(|function| (function.frame.to_string(), function)));
            self.callable.extend(callable.iter().map(ToString::to_string));
        }
    }

    /// The largest functions that no target can call.
    pub fn uncalled(&self) -> Vec<UncalledFunction> {
        const LISTED: usize = 15;
        let mut functions =
            Vec::from_iter(self.uncalled.iter().filter(|(place, _)| !self.callable.contains(*place)));
        functions.sort_by_key(|(place, function)| (Reverse(function.blocks), *place));
        functions.into_iter().take(LISTED).map(|(_, function)| function.clone()).collect()
    }

    fn add_files(&mut self, name: &str, files: BTreeMap<String, SourceFile>) {
        let mut counts = LineCounts::default();
        for (path, file) in files {
            let reached_by = self.reached_by.entry(path.clone()).or_default();
            for (&line, _) in file.lines.iter().filter(|(_, inputs)| **inputs > 0) {
                reached_by
                    .entry(line)
                    .and_modify(|target| *target = None)
                    .or_insert(Some(self.targets.len()));
                counts.reached += 1;
            }
            counts.all += file.lines.len();
            self.files.entry(path).or_default().add(file);
        }
        self.targets.push((name.into(), counts));
    }

    /// Each target's name and its own counts.
    pub fn targets(&self) -> Vec<(String, LineCounts)> {
        let mut targets = self.targets.clone();
        self.reached_by
            .values()
            .flat_map(HashMap::values)
            .flatten()
            .for_each(|&target| targets[target].1.alone += 1);
        targets
    }

    /// The branches that no target gets through, with the largest first and at most one for each line.
    pub fn take_blockers(&mut self) -> Vec<Blocker> {
        let mut blockers = std::mem::take(&mut self.blockers);
        if self.targets.len() > 1 {
            let is_reached = |(file, line): &(Rc<str>, u32)| {
                self.reached_by.get(&**file).is_some_and(|lines| lines.contains_key(line))
            };
            blockers.retain(|blocker| !blocker.lines_behind.first().is_some_and(is_reached));
            for blocker in &mut blockers {
                blocker.lines = blocker.lines_behind.iter().filter(|line| !is_reached(line)).count();
            }
            blockers.sort_by_key(|blocker| (blocker.minor, Reverse((blocker.lines, blocker.blocks))));
            let mut listed = HashSet::new();
            blockers.retain(|blocker| listed.insert(blocker.branch.frame.to_string()));
            blockers.truncate(MAX_BLOCKERS);
        }
        blockers
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Branch;
    use kraken_workdir::Frame;

    fn file(lines: &[(u32, u64)], sides: [Option<u64>; 2]) -> BTreeMap<String, SourceFile> {
        let lines = lines.iter().copied().collect();
        [("l.c".into(), SourceFile { lines, branches: vec![(1, sides.into())], ..SourceFile::default() })]
            .into()
    }

    fn blocker(line: u32, behind: &[u32]) -> Blocker {
        Blocker {
            branch: Branch {
                frame: Frame { function: "f".into(), file: "l.c".into(), line },
                ..Branch::default()
            },
            blocks: 1,
            lines: behind.len(),
            lines_behind: behind.iter().map(|&line| ("l.c".into(), line)).collect(),
            ..Blocker::default()
        }
    }

    #[test]
    fn a_line_or_a_side_counts_as_reached_if_any_target_reaches_it() {
        let mut union = SourceCoverage::default();
        union.add_files("a", file(&[(1, 2), (2, 2), (3, 0), (4, 0)], [Some(2), Some(0)]));
        union.add_files("b", file(&[(1, 1), (2, 0), (3, 1), (4, 0), (9, 1)], [Some(0), Some(1)]));
        union.add_files("c", file(&[(1, 0)], [None, None]));
        assert_eq!(union.files["l.c"].lines, [(1, 3), (2, 2), (3, 1), (4, 0), (9, 1)].into());
        assert_eq!(union.files["l.c"].branches, [(1, vec![Some(2), Some(1)])]);
        let counts =
            union.targets().into_iter().map(|(_, counts)| [counts.reached, counts.alone, counts.all]);
        assert_eq!(Vec::from_iter(counts), [[2, 1, 4], [3, 2, 5], [0, 0, 1]]);

        union.blockers = vec![blocker(1, &[3, 4]), blocker(2, &[4, 9]), blocker(2, &[4])];
        assert_eq!(
            Vec::from_iter(
                union.take_blockers().iter().map(|blocker| (blocker.branch.frame.line, blocker.lines))
            ),
            [(2, 1)]
        );
    }
}
