//! Makes targets of Go's fuzz tests, and archives for OSS-Fuzz's scripts.

mod archive;
pub(crate) mod lines;
mod tests;
mod tool;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use archive::TestArchive;
use kraken_targets::languages::go::{Form, Origin};
use kraken_targets::{Target, target_file};
#[cfg(feature = "self-fuzzing")]
pub use lines::read_as_profile;
use log::{info, warn};
use tool::{Go, Package};

use crate::wrapper::{folder_in_cache, link_draft};

/// The fuzz tests of some packages.
#[derive(Debug)]
pub struct FuzzTests {
    go: Go,
    /// Each package that has any, with the name of the target for each of its functions.
    packages: Vec<(Package, BTreeMap<String, String>)>,
    /// The number of packages whose tests could not be listed.
    unreadable: usize,
    /// The folder that their targets are built in.
    pub folder: PathBuf,
}

/// The name of the target for `function`, such as `FuzzA` or `internal.parser.FuzzA`. It has the package's path within its `module`.
fn target_name(import_path: &str, module: &str, function: &str) -> String {
    let within = Path::new(import_path).strip_prefix(module).unwrap_or(import_path.as_ref());
    let parts = within.iter().map(OsStr::to_string_lossy).chain([function.into()]);
    Vec::from_iter(parts).join(".")
}

/// Takes `name`, with a number if it is `taken`, as for the packages `a/b` and `a.b`.
fn unique(name: &str, taken: &mut BTreeSet<String>) -> String {
    let mut names = [name.into()].into_iter().chain((2..).map(|number| format!("{name}-{number}")));
    names.find(|name: &String| taken.insert(name.clone())).expect("the numbers do not end")
}

impl Go {
    fn origin(&self, package: &Package, function: &str, form: Form) -> Origin {
        Origin {
            folder: package.dir.display().to_string(),
            function: function.into(),
            form,
            tags: self.tags.clone(),
        }
    }
}

/// Links `program` from `archive`, so that it runs the test of `origin`.
fn link_test(archive: &TestArchive, origin: &Origin, program: &Path) -> Result<()> {
    if archive.has_made(origin, program)? {
        return Ok(());
    }
    let entry = archive.entry(origin)?;
    let draft = link_draft(program, |command| {
        _ = command.arg(entry).arg(archive.path()).args(&archive.libraries).arg("-lFuzzingEngine")
    })?;
    // A campaign takes a new file for a new build.
    if fs::read(program).ok() != Some(fs::read(&draft)?) {
        draft.persist(program).with_context(|| format!("cannot write {}", program.display()))?;
    }
    Ok(())
}

impl FuzzTests {
    /// Finds those of the packages that match `patterns`, with these build `tags`.
    pub fn find(patterns: &[PathBuf], tags: Option<&str>) -> Result<Self> {
        let here = std::env::current_dir()?;
        let go = Go::new(&here, tags)?;
        let (mut found, mut problems) = (Vec::new(), Vec::new());
        for (package, functions) in tests::find(&go, patterns)? {
            match functions {
                Ok(functions) => found.extend((!functions.is_empty()).then_some((package, functions))),
                Err(problem) => problems.push(format!("{}: {problem}", package.import_path)),
            }
        }
        let patterns = Vec::from_iter(patterns.iter().map(|pattern| pattern.to_string_lossy())).join(" ");
        let none = format!("no test file of {patterns} has a function such as FuzzXxx(f *testing.F)");
        ensure!(!found.is_empty(), "{}", if problems.is_empty() { none } else { problems.join("\n") });
        problems.iter().for_each(|problem| warn!("left out {problem}"));

        let module_of = |package: &Package| package.module.clone().unwrap_or_default().path;
        let has_one_module = found.iter().all(|(package, _)| module_of(package) == module_of(&found[0].0));
        let mut taken = BTreeSet::new();
        let named = |(package, functions): (Package, Vec<String>)| {
            let module = if has_one_module { module_of(&package) } else { String::new() };
            let names = functions.into_iter().map(|function| {
                (unique(&target_name(&package.import_path, &module, &function), &mut taken), function)
            });
            let names = names.collect();
            (package, names)
        };
        let folder = folder_in_cache("go", &[here.as_ref(), go.tags.as_ref()])?;
        Ok(Self { packages: found.into_iter().map(named).collect(), go, unreadable: problems.len(), folder })
    }

    /// The names of their targets.
    pub fn names(&self) -> Vec<&str> {
        self.packages.iter().flat_map(|(_, names)| names.keys().map(String::as_str)).collect()
    }

    /// Builds the targets whose names are wanted. Packages that do not compile are left out with a warning and counted,
    /// unless all are.
    pub fn build(&self, is_wanted: impl Fn(&str) -> bool) -> Result<(Vec<PathBuf>, usize)> {
        let (mut programs, mut errors) = (Vec::new(), Vec::new());
        for (package, names) in &self.packages {
            let wanted = names.iter().filter(|(name, _)| is_wanted(name));
            let wanted = Vec::from_iter(wanted.map(|(name, function)| {
                (self.folder.join(name), self.go.origin(package, function, Form::Test))
            }));
            let Some((_, first)) = wanted.first() else { continue };
            info!("building {}", package.import_path);
            let link_all = |archive: TestArchive| {
                wanted.iter().try_for_each(|(program, origin)| link_test(&archive, origin, program))
            };
            match TestArchive::build(&self.go, package, first).and_then(link_all) {
                Ok(()) => programs.extend(wanted.into_iter().map(|(program, _)| program)),
                Err(error) => errors.push(format!("{}: {error:#}", package.import_path)),
            }
        }
        ensure!(
            !programs.is_empty(),
            "{}",
            if errors.is_empty() { "every target is skipped".into() } else { errors.join("\n") }
        );
        errors.iter().for_each(|error| warn!("left out {error}"));
        Ok((programs, self.unreadable + errors.len()))
    }
}

/// Makes the target of the test of `origin` again, if `kraken go` has put it at `program` in the cache, and it cannot be used.
pub(crate) fn restore(origin: &Origin, program: &Path) -> Result<()> {
    let folder = Path::new(&origin.folder);
    if target_file::open(program).map(Target::close).is_ok()
        || origin.form != Form::Test
        || !folder.is_dir()
        || program.ancestors().nth(2) != folder_in_cache("go", &[])?.parent()
    {
        return Ok(());
    }
    let go = Go::new(folder, Some(&origin.tags))?;
    link_test(&TestArchive::build(&go, &go.package(".")?, origin)?, origin, program)
}

/// Writes an archive to `output` whose harness calls `function` in the package `path`. That is a fuzz test, or else takes bytes.
pub(crate) fn write_archive(
    path: &str,
    function: &str,
    is_test: bool,
    tags: Option<&str>,
    output: &Path,
) -> Result<()> {
    let go = Go::new(&std::env::current_dir()?, tags)?;
    let package = go.package(path)?;
    if !is_test {
        return archive::write_for_bytes(&go, &package, &go.origin(&package, function, Form::Bytes), output);
    }
    let form = if tests::is_outside_test_files(&package, function) { Form::MovedTest } else { Form::Test };
    if form == Form::Test {
        let functions = tests::find(&go, &[path])?
            .pop()
            .context("the package has gone")?
            .1
            .map_err(|problem| anyhow!(problem))?;
        ensure!(functions.iter().any(|own| own == function), "{path} has no func {function}(f *testing.F)");
    }
    let origin = go.origin(&package, function, form);
    TestArchive::build(&go, &package, &origin)?.write_whole(&origin, output)
}

#[test]
fn a_target_is_named_after_its_function_and_the_way_to_its_package() {
    for (import_path, module, expected) in
        [("a.b/m", "a.b/m", "FuzzA"), ("a.b/m/x/y", "a.b/m", "x.y.FuzzA"), ("a.b/m/x", "", "a.b.m.x.FuzzA")]
    {
        assert_eq!(target_name(import_path, module, "FuzzA"), expected);
    }
}

#[test]
fn no_two_targets_have_one_name() {
    let mut taken = BTreeSet::new();
    assert_eq!(["a", "b", "a", "a"].map(|name| unique(name, &mut taken)), ["a", "b", "a-2", "a-3"]);
}
