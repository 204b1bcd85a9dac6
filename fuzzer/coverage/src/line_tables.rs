//! Finds the lines of each counter in the line tables, for a Rust target that was built without the plugin.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};
use kraken_targets::target_file::{has_text, sections};
use kraken_triage::dedup::module::Module;
use kraken_workdir::Frame;

use crate::flow::{Block, ControlFlowGraph, Line};

/// The symbol that marks a program in which every block has a counter. In any other, the lines of a block without one would
/// be taken for its neighbour's.
pub const COUNTS_EVERY_BLOCK: &str = "kraken_counts_every_block";

impl ControlFlowGraph {
    /// Adds a block for each of the `len` counters of `module`, if that has the mark. The blocks have only their lines.
    pub(super) fn read_line_tables(&mut self, module: &Path, len: usize) -> Result<Range<usize>> {
        let first = self.blocks.len();
        if has_text(&sections(module, ".strtab")?, COUNTS_EVERY_BLOCK)
            && sections(module, "__sancov_cntrs")?.len() == len
        {
            let tables = Module::open(module)
                .with_context(|| format!("cannot read the line tables of {}", module.display()))?;
            let mut scopes = HashMap::new();
            for (counter, frames) in tables.frames_of_counters().enumerate() {
                let line = |Frame { function, file, line }| {
                    let scope = *scopes.entry((function, file)).or_insert_with_key(|(function, file)| {
                        self.scopes.push(Frame { function: function.clone(), file: file.clone(), line });
                        self.scopes.len() - 1
                    });
                    self.scopes[scope].line = line.min(self.scopes[scope].line);
                    Line { scope, number: line }
                };
                let lines = frames.into_iter().map(line).collect();
                self.blocks.push(Block {
                    counter: Some(counter),
                    dominator: self.blocks.len(),
                    lines,
                    ..Block::default()
                });
            }
        }
        Ok(first..self.blocks.len())
    }
}
