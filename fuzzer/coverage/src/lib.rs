//! Measures which code a corpus reaches, and finds the branches that keep it from the rest.

#![forbid(unsafe_code)]

mod added_feedback;
mod blockers;
mod blocks;
mod call_graph;
mod calls;
pub mod change;
mod changed_lines;
mod flow;
mod focus;
mod inference;
mod line_tables;
mod measure;
mod merger;
mod minor;
mod outline;
pub mod progress;
mod repeats;
mod source_text;
mod sources;
mod uncalled;
mod union;

pub use blockers::{Blocker, Branch};
pub use blocks::{Coverage, NoLines};
pub use call_graph::CallGraph;
pub use changed_lines::{ChangedLines, LineState};
pub use focus::{Focus, focus_on};
pub use line_tables::{COUNTS_EVERY_BLOCK, file_of_function};
pub use measure::CoverageMeter;
pub use merger::{Cover, Merger};
pub use minor::Minor;
pub use outline::Outline;
pub use repeats::RepeatedRuns;
pub use source_text::read_source;
pub use sources::{SourceFile, SourceFiles, lcov};
pub use uncalled::UncalledFunction;
pub use union::{LineCounts, SourceCoverage};
