//! Measures which code a corpus reaches, and finds the branches that keep it from the rest.

mod added_feedback;
mod blockers;
mod blocks;
mod flow;
mod measure;
mod sources;
mod union;

pub use added_feedback::wanted_by_added_feedback;
pub use blockers::Blocker;
pub use blocks::Coverage;
pub use measure::CoverageMeter;
pub use sources::{SourceFile, lcov};
pub use union::{LineCounts, SourceCoverage};
