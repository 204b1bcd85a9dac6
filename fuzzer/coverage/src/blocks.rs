//! Works out how many inputs of a corpus reach each basic block of the target.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::rc::Rc;
use std::time::SystemTime;

use anyhow::{Result, bail, ensure};
use kraken_targets::Target;
use kraken_targets::forkserver::NO_MODULE;
use kraken_targets::forkserver::measurement::CounterMap;
use kraken_targets::inputs::corpus::name_of;
use kraken_targets::replay::Replayer;
use kraken_targets::secrets::Secrets;
use kraken_workdir::Frame;
use libafl_kraken::comparisons::Operands;
use log::warn;

use crate::SourceFiles;
use crate::flow::{ControlFlowGraph, Line};
use crate::inference::{Reach, infer};
use crate::measure::CoverageMeter;
use crate::progress::StartProgress;

/// The coverage of a corpus, on the target's control-flow graph.
#[derive(Debug)]
pub struct Coverage {
    pub(super) flow: ControlFlowGraph,
    /// For each block, the number of inputs that reach it. For a block without a counter this is a lower bound.
    pub(super) inputs: Vec<u64>,
    /// For each block that has been measured, the name of a short input that reaches it.
    pub(super) examples: Vec<Option<Rc<str>>>,
    /// The code that has no blocks, since the plugin has not compiled it.
    pub(super) without_flow: SourceFiles,
    /// Whether the target has other code, whose lines are not known.
    pub(super) is_partial: bool,
    /// The operands that each comparison has been seen with, by its site.
    pub(super) comparisons: HashMap<u32, Operands>,
    /// The values that are kept out of those.
    pub(super) secrets: Secrets,
    /// When the latest of the target and its instrumented libraries was built.
    pub(super) built: Option<SystemTime>,
    pub(super) start_progress: StartProgress,
}

/// The error for a target of which no line is known.
#[derive(Debug)]
pub struct NoLines(String);

impl fmt::Display for NoLines {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for NoLines {}

/// Says why some code of `target` has no lines, if that is so. It `has_unfiled_counters` if some of those lie in no module.
fn gap_in(target: &Target, other_lines: &Result<SourceFiles>, has_unfiled_counters: bool) -> Option<String> {
    let language = target.facts.language;
    match other_lines {
        Err(error) => Some(format!("the lines of {} cannot be measured: {error:#}", language.name)),
        Ok(_) if language.has_plugin && has_unfiled_counters => {
            Some("the lines of what gcc has compiled cannot be measured: run the corpus under gcov".into())
        }
        Ok(_) => None,
    }
}

impl Coverage {
    /// Measures `corpus`, by running it on several `processes`. `other_lines` are those that the language's own tool has measured.
    pub fn of(
        corpus: &[Vec<u8>],
        replayer: &Replayer,
        processes: usize,
        other_lines: Result<SourceFiles>,
        start_progress: StartProgress,
    ) -> Result<Self> {
        let mut maps = BTreeMap::<CounterMap, Vec<Reach>>::new();
        let mut comparisons = HashMap::new();
        let failures = CoverageMeter { replayer, processes, traces: true, start_progress }.measure(
            corpus,
            |index, measurement| {
                for (map, edges) in measurement.maps {
                    let counts = maps.entry(map).or_insert_with_key(|map| vec![Reach::default(); map.len]);
                    for hit in edges {
                        let Reach { inputs, example } = &mut counts[hit.edge as usize];
                        *inputs += 1;
                        *example = example
                            .iter()
                            .copied()
                            .chain([index])
                            .min_by_key(|&one| (corpus[one].len(), one));
                    }
                }
                comparisons.extend(measurement.comparisons);
            },
        )?;
        ensure!(failures < corpus.len(), "the corpus has no input that the target passes");
        if failures > 0 {
            warn!("{failures} inputs of the corpus fail on this target, and are not counted");
        }
        let built = maps.keys().filter_map(|map| map.module.metadata().ok()?.modified().ok()).max();
        // A language's own tool measures the sources as they are now.
        let built = if other_lines.as_ref().is_ok_and(|files| !files.0.is_empty()) {
            Some(SystemTime::now())
        } else {
            built
        };
        let mut flow = ControlFlowGraph::default();
        let mut reach = Vec::new();
        // Those of an interpreter, and of gcc's objects, are in no file.
        let has_unfiled_counters = maps.keys().any(|map| map.module == *NO_MODULE);
        let gap = gap_in(&replayer.target, &other_lines, has_unfiled_counters);
        let mut without_flow = other_lines.unwrap_or_default();
        for (CounterMap { module, len }, counts) in
            maps.into_iter().filter(|(map, _)| map.module != *NO_MODULE)
        {
            without_flow.read_line_tables(&module, &counts)?;
            let blocks = flow.read(&module, len)?;
            reach.extend(flow.blocks[blocks].iter().map(|block| {
                block.counter.and_then(|counter| counts.get(counter).copied()).unwrap_or_default()
            }));
        }
        if flow.blocks.is_empty() && without_flow.0.is_empty() {
            bail!(NoLines(
                gap.unwrap_or(
                    "the target records no control flow: compile its sources with kraken-cc".into()
                )
            ));
        }
        gap.iter().for_each(|gap| warn!("only the code that kraken-cc has compiled is counted, and {gap}"));
        infer(&mut flow, &mut reach);
        let mut names = HashMap::<usize, Rc<str>>::new();
        let mut name =
            |index: usize| Rc::clone(names.entry(index).or_insert_with(|| name_of(&corpus[index]).into()));
        Ok(Self {
            inputs: reach.iter().map(|reach| reach.inputs).collect(),
            examples: reach.iter().map(|reach| reach.example.map(&mut name)).collect(),
            // A language's own tool sees no test files, and no modules that are not instrumented.
            is_partial: !replayer.target.facts.language.has_plugin
                || gap.is_some()
                || without_flow.0.is_empty() && flow.blocks.iter().all(|block| block.lines.is_empty()),
            without_flow,
            flow,
            comparisons,
            secrets: Secrets::of(&replayer.target),
            built,
            start_progress,
        })
    }

    /// Counts the lines of these `frames` as reached, and all that must run before them. A failing input is not measured.
    pub fn add_failure(&mut self, frames: &[Frame]) {
        for Frame { file, line, .. } in frames {
            self.without_flow.reach(file, *line);
            let ControlFlowGraph { blocks, scopes, .. } = &self.flow;
            let is_line = |own: &Line| own.number == *line && scopes[own.scope].file == *file;
            let has_line = |block: &usize| blocks[*block].lines.iter().any(is_line);
            let candidates = Vec::from_iter((0..blocks.len()).filter(has_line));
            // Of several copies of the line, none is known to have run, and the first stands for them.
            let mut next = candidates
                .first()
                .copied()
                .filter(|_| candidates.iter().all(|&block| self.inputs[block] == 0));
            // The block has run only as far as that line, so the rest becomes a block of its own.
            if let Some(index) = next {
                let end = blocks[index].lines.iter().rposition(is_line).map_or(0, |last| last + 1);
                self.flow.split(index, end);
                self.inputs.push(0);
            }
            while let Some(block) = next.filter(|&block| self.inputs[block] == 0) {
                self.inputs[block] = 1;
                next = Some(self.flow.blocks[block].dominator);
            }
        }
    }
}
