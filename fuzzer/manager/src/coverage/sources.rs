//! Coverage by file, function and line.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use kraken_os::text::one_line;

use super::Coverage;
use crate::triage::dedup::is_toolchain_file;

/// The number of inputs that reach each line that has code.
type Lines = BTreeMap<u32, u64>;

#[derive(Debug, Default)]
pub struct SourceFile {
    pub lines: Lines,
    /// By first line and name.
    pub functions: BTreeMap<(u32, String), Lines>,
    /// For each branch, its line and the inputs that take each way, if it is reached.
    branches: Vec<(u32, Vec<Option<u64>>)>,
}

impl Coverage {
    /// By path, without the toolchain's headers. Code that was built without `-g` is in none.
    pub fn files(&self) -> BTreeMap<String, SourceFile> {
        let mut scopes: Vec<SourceFile> = self.flow.scopes.iter().map(|_| SourceFile::default()).collect();
        let raise = |lines: &mut Lines, line: u32, inputs: u64| {
            let most = lines.entry(line).or_default();
            *most = inputs.max(*most);
        };
        for (block, &inputs) in self.flow.blocks.iter().zip(&self.inputs) {
            block.lines.iter().for_each(|&(scope, line)| raise(&mut scopes[scope].lines, line, inputs));
            if let Some((scope, line @ 1..)) = block.branch {
                let ways = block
                    .successors
                    .iter()
                    .map(|&(next, _)| (inputs > 0).then(|| self.inputs[next].min(inputs)));
                scopes[scope].branches.push((line, ways.collect()));
            }
        }
        let mut files = BTreeMap::<String, SourceFile>::new();
        for (scope, found) in self.flow.scopes.iter().zip(scopes) {
            if !found.lines.is_empty() && !is_toolchain_file(&scope.file) {
                let file = files.entry(scope.file.clone()).or_default();
                found.lines.iter().for_each(|(&line, &inputs)| raise(&mut file.lines, line, inputs));
                file.functions.insert((scope.line, scope.function.clone()), found.lines);
                file.branches.extend(found.branches);
            }
        }
        files
    }
}

/// `files` as an lcov tracefile. A count is of inputs, not of executions.
pub fn lcov(files: &BTreeMap<String, SourceFile>) -> String {
    let mut text = String::new();
    let totals = |text: &mut String, name: &str, counts: Vec<u64>| {
        _ = writeln!(
            text,
            "{name}F:{}\n{name}H:{}",
            counts.len(),
            counts.iter().filter(|&&count| count > 0).count()
        );
    };
    for (path, file) in files {
        _ = writeln!(text, "TN:\nSF:{}", one_line(path));
        // A name may stand only once in a file.
        let (mut names, mut counts) = (BTreeSet::new(), Vec::new());
        for ((line, name), lines) in file.functions.iter().filter(|((_, name), _)| names.insert(name)) {
            let (name, inputs) = (one_line(name), lines.values().copied().max().unwrap_or(0));
            _ = writeln!(text, "FN:{},{name}\nFNDA:{inputs},{name}", line.max(&1));
            counts.push(inputs);
        }
        totals(&mut text, "FN", counts);
        let branches: Vec<_> =
            file.branches.iter().filter(|(line, _)| file.lines.contains_key(line)).collect();
        for (block, (line, ways)) in branches.iter().enumerate() {
            for (way, inputs) in ways.iter().enumerate() {
                _ = writeln!(
                    text,
                    "BRDA:{line},{block},{way},{}",
                    inputs.map_or("-".into(), |inputs| inputs.to_string())
                );
            }
        }
        totals(
            &mut text,
            "BR",
            branches.iter().flat_map(|(_, ways)| ways).map(|inputs| inputs.unwrap_or(0)).collect(),
        );
        file.lines.iter().for_each(|(line, inputs)| _ = writeln!(text, "DA:{line},{inputs}"));
        totals(&mut text, "L", file.lines.values().copied().collect());
        text += "end_of_record\n";
    }
    text
}
