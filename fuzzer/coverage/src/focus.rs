//! Finds the edges at and shortly before a change, whose inputs the workers are to favour.

use std::collections::VecDeque;
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use kraken_campaign::config::worker_config::FocusModule;
use kraken_targets::Kind;
use kraken_targets::forkserver::NO_MODULE;
use kraken_targets::forkserver::measurement::CounterMap;
use kraken_targets::inputs::seeds;
use kraken_targets::replay::Replayer;
use kraken_workdir::WorkDir;

use crate::blocks::check_language;
use crate::calls::Calls;
use crate::change::{Change, is_source};
use crate::flow::ControlFlowGraph;

/// The most edges that may lie between one of the focus and the change.
const MAX_DISTANCE: u8 = 8;
/// A deletion, or a changed line that has no code, stands for the nearest lines with code within so many.
const NEIGHBOURHOOD: u32 = 3;
/// The most time for running inputs in search of libraries, since that delays the campaign.
const SEARCH_TIME: Duration = Duration::from_secs(10);

/// Reads the control flow of `modules`, and returns it with the blocks of each.
fn flow_of(modules: &[CounterMap]) -> Result<(ControlFlowGraph, Vec<Range<usize>>)> {
    let mut flow = ControlFlowGraph::default();
    let read =
        |map: &CounterMap| if map.module == *NO_MODULE { Ok(0..0) } else { flow.read(&map.module, map.len) };
    let blocks = modules.iter().map(read).collect::<Result<_>>()?;
    Ok((flow, blocks))
}

/// The changed source files of which `flow` has no code.
fn absent_files<'a>(flow: &ControlFlowGraph, change: &'a Change) -> Vec<&'a str> {
    let present = flow.lines_in(change);
    change
        .files
        .keys()
        .map(String::as_str)
        .filter(|file| is_source(file) && !present.contains_key(file))
        .collect()
}

/// Adds the libraries that the target loads for any of the `seeds`, or of the corpus in the work `folder`, to `modules`.
fn add_late_libraries(
    modules: &mut Vec<CounterMap>,
    replayer: &Replayer,
    seeds: &[Vec<Vec<u8>>],
    folder: &Path,
) -> Result<()> {
    let corpora = WorkDir::open(folder).map(|folder| folder.corpora()).into_iter().flatten();
    let inputs =
        seeds.iter().flatten().cloned().chain(corpora.flat_map(|corpus| seeds::read_all(&corpus)).flatten());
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
fn changed_blocks(flow: &ControlFlowGraph, change: &Change) -> Vec<usize> {
    let mut blocks = Vec::new();
    for (file, lines) in flow.lines_in(change) {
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

/// The modules of the target, with their edges at or before `change`. There are none if its harness cannot reach the change.
///
/// A changed file may be in a library that only some inputs load. The `seeds` and the corpus in the work `folder` show those.
pub fn focus_on(
    change: &Change,
    replayer: &Replayer,
    seeds: &[Vec<Vec<u8>>],
    folder: &Path,
) -> Result<Vec<FocusModule>> {
    let mut modules = replayer.modules().to_vec();
    let (mut flow, mut blocks_of) = flow_of(&modules)?;
    // A program's late libraries are numbered in the order in which each execution loads them, so theirs could not be told.
    if replayer.target.kind == Kind::Harness && !absent_files(&flow, change).is_empty() {
        add_late_libraries(&mut modules, replayer, seeds, folder)?;
        if modules.len() > blocks_of.len() {
            (flow, blocks_of) = flow_of(&modules)?;
        }
    }
    check_language(&replayer.target, &flow)?;
    anyhow::ensure!(
        flow.blocks.iter().any(|block| !block.lines.is_empty()),
        "--diff needs the lines of the target's code: build it with kraken-cc and -g, or for Rust with regions"
    );
    if let [first, others @ ..] = &absent_files(&flow, change)[..] {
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
    let by_name = calls.reachable(|_| false);
    // A library that nothing calls by name is entered through `dlsym`, at any of its functions.
    let is_entered = |block: usize| {
        by_name[flow.blocks[block].function] && !flow.functions[flow.blocks[block].function].is_constructor
    };
    let plugins = Vec::from_iter(blocks_of.iter().filter(|blocks| !Range::clone(blocks).any(is_entered)));
    let reachable = calls.reachable(|block| plugins.iter().any(|blocks| blocks.contains(&block)));
    let predecessors = calls.predecessors();
    let mut changed = changed_blocks(&flow, change);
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
    Ok(if focus.iter().all(|module| module.distances.is_empty()) { Vec::new() } else { focus })
}
