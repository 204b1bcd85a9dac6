//! Coverage by file, function and line.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use kraken_os::text::one_line;
use kraken_workdir::source_paths::is_toolchain_file;

use crate::Coverage;
use crate::flow::Line;

/// The number of inputs that reach each line that has code.
type Lines = BTreeMap<u32, u64>;

/// The coverage of one source file.
#[derive(Debug, Clone, Default)]
pub struct SourceFile {
    /// The number of inputs that reach each line that has code.
    pub lines: Lines,
    /// The same for each function, by its first line and its name.
    pub functions: BTreeMap<(u32, String), Lines>,
    /// For each branch, its line and the number of inputs that take each side. A number is `None` if the branch is
    /// not reached.
    pub(super) branches: Vec<(u32, Vec<Option<u64>>)>,
}

/// Counts at least so many `inputs` for `line`.
fn raise(lines: &mut Lines, line: u32, inputs: u64) {
    let most = lines.entry(line).or_default();
    *most = inputs.max(*most);
}

/// The coverage of source files whose control flow is not known, by their paths.
#[derive(Debug, Default)]
pub struct SourceFiles(pub(super) BTreeMap<String, SourceFile>);

impl SourceFiles {
    /// Adds `lines` of the file at `path`, each with the inputs that reach it. The `function` has its first line and its name.
    pub fn add_function(
        &mut self,
        path: &str,
        function: (u32, String),
        lines: impl IntoIterator<Item = (u32, u64)>,
    ) {
        for (line, inputs) in lines.into_iter().filter(|_| !is_toolchain_file(path)) {
            let file = self.0.entry(path.into()).or_default();
            raise(&mut file.lines, line, inputs);
            raise(file.functions.entry(function.clone()).or_default(), line, inputs);
        }
    }

    /// Counts `line` of the file at `path` as reached, if it has code.
    pub(super) fn reach(&mut self, path: &str, line: u32) {
        let file = self.0.get_mut(path).into_iter();
        let counts = file.flat_map(|file| file.functions.values_mut().chain([&mut file.lines]));
        counts.filter_map(|lines| lines.get_mut(&line)).for_each(|inputs| *inputs = 1.max(*inputs));
    }
}

impl Coverage {
    /// The coverage of each source file, by its path. It leaves out the toolchain's headers, and code that was
    /// built without `-g`.
    pub fn files(&self) -> BTreeMap<String, SourceFile> {
        let mut scopes: Vec<SourceFile> = self.flow.scopes.iter().map(|_| SourceFile::default()).collect();
        for (block, &inputs) in self.flow.blocks.iter().zip(&self.inputs) {
            block.lines.iter().for_each(|line| raise(&mut scopes[line.scope].lines, line.number, inputs));
            if let Some(Line { scope, number: line @ 1.. }) = block.branch {
                let sides = block
                    .successors
                    .iter()
                    .map(|next| (inputs > 0).then(|| self.inputs[next.block].min(inputs)));
                scopes[scope].branches.push((line, sides.collect()));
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
        for (path, file) in &self.without_flow.0 {
            files.entry(path.clone()).or_insert_with(|| file.clone());
        }
        files
    }
}

/// Formats `files` as an lcov tracefile. Its counts are of inputs, not of executions.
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
        // `genhtml` wants a count for the first line of each function, which may have no code.
        let mut counted_lines = file.lines.clone();
        // A name may stand only once in a file.
        let mut names = BTreeSet::new();
        let mut counts = Vec::new();
        for ((line, name), lines) in file.functions.iter().filter(|((_, name), _)| names.insert(name)) {
            let name = one_line(name);
            let inputs = lines.values().copied().max().unwrap_or(0);
            let line = if *line > 0 { *line } else { lines.keys().copied().next().unwrap_or(1) };
            _ = writeln!(text, "FN:{line},{name}\nFNDA:{inputs},{name}");
            let count = counted_lines.entry(line).or_default();
            *count = inputs.max(*count);
            counts.push(inputs);
        }
        totals(&mut text, "FN", counts);
        // `genhtml` refuses a line that is reached, while none of its branches has a count.
        let is_taken =
            |(_, sides): &&(u32, Vec<Option<u64>>)| sides.iter().flatten().any(|&inputs| inputs > 0);
        let taken = BTreeSet::from_iter(file.branches.iter().filter(is_taken).map(|(line, _)| line));
        let agrees =
            |line| file.lines.contains_key(line) && (counted_lines[line] > 0) == taken.contains(line);
        let branches = Vec::from_iter(file.branches.iter().filter(|(line, _)| agrees(line)));
        for (block, (line, sides)) in branches.iter().enumerate() {
            for (side, inputs) in sides.iter().enumerate() {
                _ = writeln!(
                    text,
                    "BRDA:{line},{block},{side},{}",
                    inputs.map_or("-".into(), |inputs| inputs.to_string())
                );
            }
        }
        totals(
            &mut text,
            "BR",
            branches.iter().flat_map(|(_, sides)| sides).map(|inputs| inputs.unwrap_or(0)).collect(),
        );
        counted_lines.iter().for_each(|(line, inputs)| _ = writeln!(text, "DA:{line},{inputs}"));
        totals(&mut text, "L", counted_lines.into_values().collect());
        text += "end_of_record\n";
    }
    text
}
