//! The id by which nodes tell whether they run the same build of a target.

use std::fs::File;

use anyhow::{Context, Result};
use kraken_targets::Target;
use kraken_targets::info::TargetInfo;
use kraken_targets::inputs::corpus::{name_of, name_of_all};

/// Hashes the target's file and arguments. Nodes with the same id give edges and regions the same numbers.
pub fn build_id(target: &Target, info: TargetInfo) -> Result<String> {
    let file = File::open(&target.pinned).and_then(name_of_all);
    let file = file.with_context(|| format!("cannot read {}", target.path().display()))?;
    let words = target.arguments.iter().map(|word| word.as_encoded_bytes());
    let head = format!("{file} {} {}", info.edges, info.regions);
    Ok(name_of(&[head.as_bytes()].into_iter().chain(words).collect::<Vec<_>>().join(&0))[..12].into())
}
