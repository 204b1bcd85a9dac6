//! Finds the modules of a target that have counters: its program, and its instrumented shared libraries.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::forkserver::measurement::CounterMap;
use crate::replay::Replayer;

impl Replayer {
    /// The counters that the target has after the empty input, in the order of their loading. A build is started for this only once.
    pub fn modules(&self) -> &[CounterMap] {
        let find = || {
            let mut runner = self.serve().ok()?;
            runner.run(&[], None).ok()?;
            Some(
                runner
                    .counters()
                    .iter()
                    .map(|map| CounterMap { module: map.module.into(), len: map.hits.len() })
                    .collect(),
            )
        };
        self.target.facts.modules.get_or_init(|| find().unwrap_or_default())
    }

    /// The files of those [modules](Self::modules) that are libraries.
    pub fn libraries(&self) -> BTreeSet<PathBuf> {
        let libraries = self.modules().iter().filter(|map| map.module != self.target.path());
        libraries.filter_map(|map| map.module.canonicalize().ok()).collect()
    }
}
