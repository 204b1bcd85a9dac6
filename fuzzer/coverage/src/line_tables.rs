//! Reads a program's line tables: for the lines of each counter, if it is Rust that was built without the plugin.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use kraken_targets::target_file::{has_text, sections};
use kraken_triage::dedup::module::Module;
use kraken_workdir::Frame;

use crate::SourceFiles;
use crate::inference::Reach;

/// The symbol that marks a program in which every block has a counter. In any other, the lines of a block without one would
/// be taken for its neighbour's.
pub const COUNTS_EVERY_BLOCK: &str = "kraken_counts_every_block";

/// The source file of the function in `module` whose symbol has this `name`.
pub fn file_of_function(module: &Path, name: &str) -> Option<String> {
    Module::open(module)?.file_of(name)
}

impl SourceFiles {
    /// Adds the lines of the counters of `module`, which have this `reach`, if that has the mark.
    pub(super) fn read_line_tables(&mut self, module: &Path, reach: &[Reach]) -> Result<()> {
        if !has_text(&sections(module, ".strtab")?, COUNTS_EVERY_BLOCK)
            || sections(module, "__sancov_cntrs")?.len() != reach.len()
        {
            return Ok(());
        }
        let tables = Module::open(module)
            .with_context(|| format!("cannot read the line tables of {}", module.display()))?;
        let mut functions = BTreeMap::<_, Vec<(u32, u64)>>::new();
        for (frames, reach) in tables.frames_of_counters().zip(reach) {
            for Frame { function, file, line } in frames {
                functions.entry((file, function)).or_default().push((line, reach.inputs));
            }
        }
        for ((file, function), lines) in functions {
            let first = lines.iter().map(|(line, _)| *line).min().unwrap_or(0);
            self.add_function(&file, (first, function), lines);
        }
        Ok(())
    }
}
