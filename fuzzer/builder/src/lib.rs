//! Builds targets, for the subcommands that do so.

#![forbid(unsafe_code)]

mod c_source;
pub mod go;
mod oss_fuzz;
pub mod project;
pub mod python;
pub mod revision;
pub mod rust;
mod rust_cc;
pub mod script;
mod source_copy;
pub mod stand_ins;
pub mod wrapper;

use std::path::Path;

use anyhow::Result;
use kraken_coverage::{CoverageMeter, SourceFiles};
use kraken_targets::conditions::{Conditions, Setup};
use kraken_targets::info::TargetInfo;

/// Hands `start` the path of the program for what the user has `named`. A script is first made into one, and `start` may
/// then be called again if it has failed.
pub fn start<T>(named: &Path, start: impl Fn(&Path) -> Result<T>) -> Result<T> {
    if python::is_script(named) {
        python::Recipe::default().build_and_start(named, start)
    } else {
        start(named)
    }
}

/// Like [`start`], where `prepare` does not start the program. One that has just been made is started once to check it.
pub fn start_checked(named: &Path, prepare: impl Fn(&Path) -> Result<Setup>) -> Result<Setup> {
    start(named, |path| {
        let setup = prepare(path)?;
        (path != named).then(|| TargetInfo::take(&setup.replayer.target)).transpose()?;
        Ok(setup)
    })
}

/// Makes the target of the `recorded` conditions again, if it runs a script or a Go test and the cache has lost it.
pub fn restore(recorded: &Conditions) -> Result<()> {
    recorded.go.iter().try_for_each(|origin| go::restore(origin, recorded.target.as_ref()))?;
    recorded
        .script
        .iter()
        .try_for_each(|script| python::restore(script, &recorded.sanitizers, recorded.target.as_ref()))
}

/// Measures the lines of `corpus` that only the own means of the target's language can tell. There are none in C or Rust.
pub fn measure_lines(meter: CoverageMeter, corpus: &[Vec<u8>]) -> Result<SourceFiles> {
    match &meter.replayer.target.facts {
        facts if facts.language.has_plugin => Ok(SourceFiles::default()),
        facts if facts.script.is_some() => python::lines::measure(meter, corpus),
        _ => go::lines::measure(meter.replayer, corpus),
    }
}
