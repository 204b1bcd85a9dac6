//! `kraken init`: writes a build script, harnesses and seeds for the project in a folder.
//!
//! Names and types only suggest what a harness might call. Each suggestion is then built and run on samples under the
//! sanitizers, and stays only if it is clean and adds coverage. That is the method of OGHarn (ICSE 2025).
//!
//! This crate has no stable API, and may change in any release.

#![forbid(unsafe_code)]

mod cover;
mod lab;
mod literals;
mod names;
mod native;
mod output;
mod rust;
mod samples;
mod seeds;
#[cfg(feature = "self-fuzzing")]
pub mod self_fuzzing;
mod tree;

use std::path::Path;

use anyhow::Result;
use kraken_coverage::progress::StartProgress;
use lab::Lab;
pub use output::{Origin, Summary, Target};
use samples::Samples;
use tree::Tree;

/// Sets up the project in the current folder. It runs up to so many `processes` at once, and writes nothing until its end.
pub fn run(processes: usize, start_progress: StartProgress) -> Result<Summary> {
    let tree = Tree::read(Path::new("."))?;
    let lab = Lab::new(processes, start_progress)?;
    let project = Project { samples: Samples::gather(&tree), tree, lab };
    let draft =
        if project.tree.has("Cargo.toml") { rust::set_up(&project) } else { native::set_up(&project) };
    // An interrupted compiler looks like one that has failed.
    project.lab.check_for_stop()?;
    draft?.write(&project.tree)
}

/// What each language's part works with.
struct Project {
    tree: Tree,
    samples: Samples,
    lab: Lab,
}
