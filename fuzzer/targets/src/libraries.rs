//! Finds the instrumented shared libraries of a target.

use std::collections::BTreeSet;
use std::path::PathBuf;

use kraken_os::watch::Limits;

use crate::Target;
use crate::forkserver::CoverageRunner;

/// The libraries with counters that `target` has loaded after the empty input. There are none if it fails on that.
pub fn instrumented_libraries(target: &Target, limits: Limits) -> BTreeSet<PathBuf> {
    let find = || {
        let mut runner = CoverageRunner::new(target.clone(), limits).ok()?;
        let program = target.pinned.canonicalize().ok()?;
        let maps = runner.run(&[], None).ok()??;
        let modules = maps.iter().filter_map(|map| map.module.canonicalize().ok());
        Some(modules.filter(|module| *module != program).collect())
    };
    find().unwrap_or_default()
}
