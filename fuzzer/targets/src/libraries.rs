//! Finds the modules of a target that have counters: its program, and its instrumented shared libraries.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use crate::forkserver::CoverageRunner;
use crate::forkserver::measurement::CounterMap;
use crate::inputs::corpus::name_of;
use crate::replay::Replayer;
use crate::target_file::sections;

fn maps_of(runner: &CoverageRunner) -> Vec<CounterMap> {
    runner
        .counters()
        .iter()
        .map(|map| CounterMap { module: map.module.into(), len: map.hits.len() })
        .collect()
}

impl Replayer {
    /// The counters that the target has after the empty input, in the order of their loading. A build is started for this only once.
    pub fn modules(&self) -> &[CounterMap] {
        let find = || {
            let mut runner = self.serve().ok()?;
            runner.run(&[], None).ok().map(drop).map(|()| maps_of(&runner))
        };
        self.target.facts.modules.get_or_init(|| find().unwrap_or_default())
    }

    /// Like [`Self::modules`], less those that are loaded late. Only the target's constructors are run for this.
    pub fn linked_modules(&self) -> Vec<CounterMap> {
        let Ok(mut runner) = self.serve() else { return Vec::new() };
        runner.load().map(|()| maps_of(&runner)).unwrap_or_default()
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

    /// Like [`Self::code`]. For a script, it is a hash of the modules in the packages that have these `files`.
    pub fn code_for<'a>(&self, files: impl Iterator<Item = &'a Path>) -> Option<String> {
        const MAX_MODULES: usize = 5000;
        let Some(script) = &self.target.facts.script else { return self.code() };
        let is_package = |folder: &Path| folder.join("__init__.py").exists();
        let top = |file: &'a Path| {
            file.ancestors()
                .skip(1)
                .find(|folder| !is_package(folder) || !folder.parent().is_some_and(is_package))
        };
        let is_module =
            |path: &PathBuf| path.extension().is_some_and(|extension| extension == "py" || extension == "so");
        let modules = |top| {
            let entries = WalkDir::new(top).sort_by_file_name().into_iter();
            entries.filter_entry(|entry| {
                entry.depth() == 0 || !entry.file_type().is_dir() || is_package(entry.path())
            })
        };
        let tops = BTreeSet::from_iter(files.filter(|file| file.is_absolute()).filter_map(top));
        let all = Vec::from_iter(
            tops.into_iter()
                .flat_map(modules)
                .flatten()
                .map(DirEntry::into_path)
                .filter(is_module)
                .take(MAX_MODULES),
        );
        let hashes = all.iter().map(|module| name_of(&std::fs::read(module).unwrap_or_default()));
        (1..MAX_MODULES)
            .contains(&all.len())
            .then(|| name_of((script.interpreter.clone() + &String::from_iter(hashes)).as_bytes()))
    }

    /// The files of those [modules](Self::modules) that are libraries.
    pub fn libraries(&self) -> BTreeSet<PathBuf> {
        let libraries = self.modules().iter().filter(|map| map.module != self.target.program());
        libraries.filter_map(|map| map.module.canonicalize().ok()).collect()
    }
}
