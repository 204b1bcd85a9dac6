//! Finds the modules of a target that have counters: its program, and its instrumented shared libraries.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::forkserver::measurement::CounterMap;
use crate::inputs::corpus::name_of;
use crate::replay::Replayer;
use crate::target_file::sections;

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

    /// A hash of the machine code and the constants of the target and its [libraries](Self::libraries). A script has none.
    pub fn code(&self) -> Option<String> {
        let hash = || {
            let files = [self.target.pinned.clone()].into_iter().chain(self.libraries());
            let parts = files.flat_map(|file| {
                [".text", ".rodata", ".data"].map(|name| sections(&file, name).unwrap_or_default())
            });
            name_of(String::from_iter(parts.map(|bytes| name_of(&bytes))).as_bytes())
        };
        self.target.facts.script.is_none().then(|| self.target.facts.code.get_or_init(hash).clone())
    }

    /// The files of those [modules](Self::modules) that are libraries.
    pub fn libraries(&self) -> BTreeSet<PathBuf> {
        let libraries = self.modules().iter().filter(|map| map.module != self.target.path());
        libraries.filter_map(|map| map.module.canonicalize().ok()).collect()
    }
}
