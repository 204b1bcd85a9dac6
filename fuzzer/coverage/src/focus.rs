//! Finds the edges at and shortly before a change, whose inputs the workers are to favour.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::Result;
use kraken_campaign::config::worker_config::FocusModule;
use kraken_targets::Kind;
use kraken_targets::forkserver::measurement::CounterMap;
use kraken_targets::inputs::seeds;
use kraken_targets::replay::Replayer;
use kraken_workdir::WorkDir;
use regex::Regex;

use crate::calls::Calls;
use crate::change::{Change, ChangedFile, is_document, is_remark, is_source};
use crate::changed_lines::Code;
use crate::flow::ControlFlowGraph;

/// The most edges that may lie between one of the focus and the change.
const MAX_DISTANCE: u8 = 8;
/// A deletion, or a changed line that has no code, stands for the nearest lines with code within so many.
const NEIGHBOURHOOD: u32 = 3;
/// The most time for running inputs in search of libraries, since that delays the campaign.
const SEARCH_TIME: Duration = Duration::from_secs(10);

/// What a target has to do with a change.
#[derive(Debug, Default)]
pub struct Focus {
    /// Its modules, with their edges at or before the change. There are none if no changed code is known to be within reach.
    pub modules: Vec<FocusModule>,
    /// Whether the change is known to make no difference to it.
    pub is_unaffected: bool,
}

/// The changed source files that have no `code` in a target.
fn absent_files<'a>(code: &BTreeMap<&str, Code>, change: &'a Change) -> Vec<&'a str> {
    change
        .files
        .keys()
        .map(String::as_str)
        .filter(|file| is_source(file) && !code.contains_key(file))
        .collect()
}

/// Whether all that has `changed` in the file at `path`, which has this `text`, is in functions. A macro, a type, a table or a
/// grammar may act anywhere. The file has this `code` in the target, if any.
fn is_in_functions(path: &str, text: &str, changed: &ChangedFile, code: Option<&Code>) -> bool {
    static BODY: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\)[^;={}]*\{").expect("the pattern is valid"));
    let Some(code) = code else {
        let is_unit = [".c", ".cc", ".cpp", ".cxx", ".rs"].iter().any(|extension| path.ends_with(extension));
        return is_document(path) || is_unit && BODY.is_match(text);
    };
    let is_amid_code = |line: u32| {
        let has = |lines| code.range(lines).next().is_some();
        has(line.saturating_sub(NEIGHBOURHOOD)..=line) && has(line..=line.saturating_add(NEIGHBOURHOOD))
    };
    let lines = text.lines().zip(1..).filter(|(text, line)| changed.lines.contains(line) && !is_remark(text));
    let mut deletions = changed.deletions.iter().copied();
    deletions.all(is_amid_code) && { lines }
        .all(|(text, line)| !text.trim_start().starts_with('#') && is_amid_code(line))
}

/// Adds the libraries that the target loads for any of the `seeds`, or of the corpus in the work `folder`, to `modules`.
fn add_late_libraries(
    modules: &mut Vec<CounterMap>,
    replayer: &Replayer,
    seeds: &[Vec<u8>],
    folder: &Path,
) -> Result<()> {
    let corpora = WorkDir::open(folder).map(|folder| folder.corpora()).into_iter().flatten();
    let inputs = seeds.iter().cloned().chain(corpora.flat_map(|corpus| seeds::read_all(&corpus)).flatten());
    let mut runner = replayer.serve()?;
    let started = Instant::now();
    for input in inputs.take_while(|_| started.elapsed() < SEARCH_TIME) {
        for counters in runner.run(&input, None)?.unwrap_or_default() {
            let map = CounterMap { module: counters.module.into(), len: counters.hits.len() };
            if !modules.contains(&map) && map.module.is_file() {
                modules.push(map);
            }
        }
    }
    Ok(())
}

/// The blocks that have a changed line, or the code next to one that has none.
fn changed_blocks(code: &BTreeMap<&str, Code>, change: &Change) -> Vec<usize> {
    let mut blocks = Vec::new();
    for (&file, lines) in code {
        let changed = &change.files[file];
        for &line in changed.lines.iter().chain(&changed.deletions) {
            let before = lines.range(line.saturating_sub(NEIGHBOURHOOD)..line).next_back();
            let after = lines.range(line..=line.saturating_add(NEIGHBOURHOOD)).next();
            let has_code = changed.lines.contains(&line) && lines.contains_key(&line);
            blocks
                .extend(after.into_iter().chain(before.filter(|_| !has_code)).flat_map(|(_, blocks)| blocks));
        }
    }
    blocks
}

/// Finds out what the target has to do with `change`, and tells the user.
///
/// A changed file may be in a library that only some inputs load. The `seeds` and the corpus in the work `folder` show those.
pub fn focus_on(change: &Change, replayer: &Replayer, seeds: &[Vec<u8>], folder: &Path) -> Result<Focus> {
    let mut modules = replayer.modules().to_vec();
    let (mut flow, mut blocks_of) = ControlFlowGraph::of(&modules)?;
    let mut code = flow.lines_in(change);
    // A program's late libraries are numbered in the order in which each execution loads them, so theirs could not be told.
    if replayer.target.kind == Kind::Harness && !absent_files(&code, change).is_empty() {
        add_late_libraries(&mut modules, replayer, seeds, folder)?;
        if modules.len() > blocks_of.len() {
            (flow, blocks_of) = ControlFlowGraph::of(&modules)?;
            code = flow.lines_in(change);
        }
    }
    if flow.blocks.iter().all(|block| block.lines.is_empty()) {
        log::warn!(
            "Kraken knows no lines of this target, so no input is favoured for the change. It knows those of C and C++ with -g, and of Rust with regions"
        );
        return Ok(Focus::default());
    }
    let absent = absent_files(&code, change);
    if let [first, others @ ..] = &absent[..] {
        let more = if others.is_empty() {
            String::new()
        } else {
            format!(" and {} more of the changed files", others.len())
        };
        log::info!(
            "as far as Kraken can see, the target has no code from {first}{more}, so no input is favoured for that"
        );
    }
    let calls = Calls::of(&flow);
    let reachable = calls.within_reach(&blocks_of);
    let predecessors = calls.predecessors();
    let mut changed = changed_blocks(&code, change);
    changed.retain(|&block| reachable[flow.blocks[block].function]);
    // A block that always leads to blocks of its own has no counter, and theirs show that it has run.
    let own_successors = |&block: &usize| {
        let successors = flow.blocks[block].successors.iter().map(|next| next.block);
        Vec::from_iter(
            successors
                .filter(|&next| flow.blocks[block].counter.is_none() && flow.blocks[next].dominator == block),
        )
    };
    let stand_ins = Vec::from_iter(changed.iter().flat_map(own_successors));
    let mut left: VecDeque<(usize, u8)> =
        changed.into_iter().chain(stand_ins).map(|block| (block, 0)).collect();
    let mut is_seen = vec![false; flow.blocks.len()];
    let module = |map: &CounterMap| FocusModule {
        path: map.module.clone().into(),
        len: map.len,
        distances: [].into(),
    };
    let mut focus = Vec::from_iter(modules.iter().map(module));
    while let Some((index, distance)) = left.pop_front() {
        if distance <= MAX_DISTANCE && !std::mem::replace(&mut is_seen[index], true) {
            let block = &flow.blocks[index];
            // An input that stops at a branch without a counter shows that on the branch's other side.
            let sides = block
                .successors
                .iter()
                .filter(|_| block.counter.is_none())
                .map(|next| &flow.blocks[next.block]);
            for (module, _) in focus.iter_mut().zip(&blocks_of).filter(|(_, blocks)| blocks.contains(&index))
            {
                // The nearer blocks come first.
                for counter in sides.clone().chain([block]).filter_map(|block| block.counter) {
                    module.distances.entry(counter).or_insert(distance);
                }
            }
            left.extend(predecessors[index].iter().map(|&before| (before, distance + 1)));
        }
    }
    let edges: usize = focus.iter().map(|module| module.distances.len()).sum();
    if edges > 0 {
        log::info!("favouring the inputs that reach {edges} edges at and before the change");
        return Ok(Focus { modules: focus, is_unaffected: false });
    }
    let is_plain = |(path, changed): (&String, &ChangedFile)| {
        is_in_functions(path, &change.text(path).unwrap_or_default(), changed, code.get(path.as_str()))
    };
    let is_unaffected = change.unseen.is_empty()
        && replayer.target.facts.language.has_plugin
        && (absent.is_empty() || replayer.target.kind == Kind::Harness)
        && change.files.iter().all(is_plain);
    log::info!(
        "{}, so no input is favoured",
        if is_unaffected {
            "no changed line has code that the harness can reach"
        } else {
            "it is not known where the change acts in this target"
        }
    );
    Ok(Focus { modules: Vec::new(), is_unaffected })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_change_within_functions_is_known_to_stay_there() {
        let text = "#define A 1\nint t[] = {1};\n// why\nint f() {\n#undef A\nint x;\nreturn A; }";
        let code = Code::from([(4, vec![0]), (7, vec![0])]);
        for (path, line, code, expected) in [
            ("a.c", 1, Some(&code), false),
            ("a.c", 2, Some(&code), false),
            ("a.c", 3, Some(&code), true),
            ("a.c", 5, Some(&code), false),
            ("a.c", 6, Some(&code), true),
            ("a.c", 7, None, true),
            ("a.h", 7, None, false),
            ("a.y", 7, None, false),
            ("a.md", 7, None, true),
        ] {
            let changed = ChangedFile { lines: [line].into(), ..ChangedFile::default() };
            assert_eq!(is_in_functions(path, text, &changed, code), expected, "{path}:{line}");
        }
        assert!(!is_in_functions("tables.c", "int t[] = {1};", &ChangedFile::default(), None));
    }
}
