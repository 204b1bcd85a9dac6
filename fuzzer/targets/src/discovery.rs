//! Finds the targets in a folder, and groups their builds.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use glob::Pattern;
use log::{info, warn};
use walkdir::WalkDir;

use crate::config::Config;
use crate::spec::RunSpec;
use crate::wrapper_script::WrapperScript;
use crate::{Kind, facts, target_file};

/// The most builds that one run takes.
const MAX_BUILDS: usize = 4096;

/// One file of a target.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Build {
    /// A name that no other build of the target has. It is safe in a path.
    pub name: String,
    /// The file.
    pub path: PathBuf,
}

/// One target of a project.
#[derive(Debug, Clone)]
pub struct ProjectTarget {
    /// Its name, which is safe in a path.
    pub name: String,
    /// Its builds, of which there is at least one. The first is the fastest, and is called the *main* one.
    pub builds: Vec<Build>,
    /// How it is run.
    pub spec: RunSpec,
    /// How much its time and its finds count.
    pub weight: f64,
}

impl ProjectTarget {
    /// The target called `name` that has the builds at `paths`, with what `config` says about it.
    fn new(name: String, paths: Vec<PathBuf>, config: &Config) -> Self {
        let (spec, weight) =
            config.targets.get(&name).map_or((&config.common, 1.0), |own| (&own.spec, own.weight));
        Self { name, builds: builds_of(paths), spec: spec.clone(), weight }
    }
}

/// Names the builds at `paths`, and puts the fastest first. Among equals the order stays, and a file that cannot be read
/// comes last.
pub fn builds_of(paths: Vec<PathBuf>) -> Vec<Build> {
    let mut all: Vec<_> = paths.into_iter().map(|path| (target_file::sanitizers(&path).ok(), path)).collect();
    all.sort_by_key(|(found, _)| found.as_ref().map_or(usize::MAX, facts::slowness));
    let mut counts = BTreeMap::new();
    let build = |(found, path): (Option<BTreeSet<String>>, PathBuf)| {
        let name = found.map_or("unknown".into(), |found| facts::build_name(&found));
        let count = *counts.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1);
        Build { name: if count > 1 { format!("{name}-{count}") } else { name }, path }
    };
    all.into_iter().map(build).collect()
}

/// The harnesses and the programs in `folder` and in its own folders, by their names.
pub fn files_in(folder: &Path) -> Result<BTreeMap<String, Vec<(Kind, PathBuf)>>> {
    std::fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))?;
    let mut files = BTreeMap::<_, Vec<_>>::new();
    let entries = WalkDir::new(folder).max_depth(2).follow_links(true).sort_by_file_name().into_iter();
    // A folder of seeds may hold damaged programs.
    let is_searched = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        let holds_inputs = entry.file_type().is_dir() && (name.contains("corpus") || name.contains("seed"));
        entry.depth() == 0 || !name.starts_with('.') && !holds_inputs
    };
    for entry in entries.filter_entry(is_searched).flatten().filter(|entry| entry.file_type().is_file()) {
        if let Some(kind) = target_file::intended_kind(entry.path()) {
            files
                .entry(entry.file_name().to_string_lossy().into_owned())
                .or_default()
                .push((kind, entry.into_path()));
        }
    }
    Ok(files)
}

/// Keeps only the newest of the files that have the same sanitizers, since the others are left from earlier builds.
fn without_stale(mut paths: Vec<PathBuf>) -> Vec<PathBuf> {
    paths.sort_by_key(|path| std::cmp::Reverse(path.metadata().and_then(|file| file.modified()).ok()));
    let mut newest = BTreeMap::new();
    for path in paths {
        let name = target_file::sanitizers(&path).map(|found| facts::build_name(&found)).ok();
        let kept: &PathBuf = newest.entry(name).or_insert_with(|| path.clone());
        if *kept != path && kept.canonicalize().ok() != path.canonicalize().ok() {
            warn!(
                "{} is skipped, since {} has the same name and sanitizers, and is newer",
                path.display(),
                kept.display()
            );
        }
    }
    newest.into_values().collect()
}

/// The targets in `folder`, and those that `config` names, sorted by their names.
pub fn find(folder: &Path, config: &Config) -> Result<Vec<ProjectTarget>> {
    find_beside(folder, Vec::new(), config)
}

/// Like [`find`], as if the `harnesses` lay in `folder` too.
pub fn find_beside(folder: &Path, harnesses: Vec<PathBuf>, config: &Config) -> Result<Vec<ProjectTarget>> {
    let needs_folder =
        config.targets.is_empty() || config.targets.values().any(|target| target.paths.is_empty());
    let mut files = if needs_folder || folder.exists() { files_in(folder)? } else { BTreeMap::new() };
    for path in harnesses {
        files
            .entry(path.file_name().unwrap_or_default().to_string_lossy().into())
            .or_default()
            .push((Kind::Harness, path));
    }
    let paths_of =
        |files: Vec<(Kind, PathBuf)>| without_stale(files.into_iter().map(|(_, path)| path).collect());
    let mut targets = Vec::new();
    for (name, configured) in &config.targets {
        let found = files.remove(name).map(paths_of);
        // A target that is missing is reported when it cannot be started, so that it does not stop the others.
        let paths = Some(configured.paths.clone()).filter(|paths| !paths.is_empty()).or(found);
        targets.push(ProjectTarget::new(
            name.clone(),
            paths.unwrap_or_else(|| vec![folder.join(name)]),
            config,
        ));
    }
    // A harness that scripts share is no target by itself.
    let paths = files.values().flatten().map(|(_, path)| path);
    let paths = paths.chain(targets.iter().flat_map(|target| &target.builds).map(|build| &build.path));
    let shared = paths.filter_map(|path| Some(WrapperScript::at(path)?.program));
    let configured = config.targets.values().flat_map(|target| target.paths.clone());
    let taken = BTreeSet::from_iter(configured.chain(shared).filter_map(|path| path.canonicalize().ok()));
    let mut programs = Vec::new();
    for (name, mut files) in files {
        files.retain(|(_, path)| path.canonicalize().is_ok_and(|path| !taken.contains(&path)));
        let had_files = !files.is_empty();
        files.retain(|(kind, _)| *kind == Kind::Harness);
        if !files.is_empty() {
            targets.push(ProjectTarget::new(name, paths_of(files), config));
        } else if had_files {
            programs.push(name);
        }
    }
    if !programs.is_empty() {
        info!("these are programs, which take part only if kraken.toml names them: {}", programs.join(", "));
    }
    ensure!(
        !targets.is_empty(),
        "{} and its folders have no harness that was built with `kraken-cc -fsanitize=fuzzer`",
        folder.display()
    );
    targets.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(targets)
}

/// The harnesses among `files`, each with what `config` says about it.
pub fn among(mut files: Vec<PathBuf>, config: &Config) -> Vec<ProjectTarget> {
    files.retain(|path| target_file::intended_kind(path) == Some(Kind::Harness));
    at(files, config)
}

/// A target for each of `files`, with what `config` says about it.
pub fn at(mut files: Vec<PathBuf>, config: &Config) -> Vec<ProjectTarget> {
    files.sort();
    let target = |path: PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        ProjectTarget::new(name, vec![path], config)
    };
    let targets: Vec<ProjectTarget> = files.into_iter().map(target).collect();
    for name in config.targets.keys().filter(|name| targets.iter().all(|target| target.name != **name)) {
        warn!("the settings for {name} have no effect, since no such harness was built");
    }
    targets
}

/// Checks the patterns `only` and `skip` against the `names` of the targets. Returns a test of whether a name matches one of the first,
/// if there are any, and none of the second.
pub fn name_filter<'a>(
    names: &[&str],
    only: &'a [Pattern],
    skip: &'a [Pattern],
) -> Result<impl Fn(&str) -> bool + use<'a>> {
    let matches_none = |pattern: &&Pattern| !names.iter().any(|name| pattern.matches(name));
    if let Some(pattern) = only.iter().find(matches_none) {
        anyhow::bail!(
            "--only {pattern} matches no target. A pattern must match a whole name, of these: {}",
            names.join(", ")
        );
    }
    Ok(|name: &str| {
        let is_in = |patterns: &[Pattern]| patterns.iter().any(|pattern| pattern.matches(name));
        (only.is_empty() || is_in(only)) && !is_in(skip)
    })
}

/// Keeps the `targets` that pass the [`name_filter`]. A weight of 0 skips one too.
pub fn select(
    mut targets: Vec<ProjectTarget>,
    only: &[Pattern],
    skip: &[Pattern],
) -> Result<Vec<ProjectTarget>> {
    let names = Vec::from_iter(targets.iter().map(|target| &*target.name));
    let is_chosen = name_filter(&names, only, skip)?;
    for pattern in skip.iter().filter(|pattern| !names.iter().any(|name| pattern.matches(name))) {
        warn!("--skip {pattern} matches no target");
    }
    let names = names.join(", ");
    targets.retain(|target| is_chosen(&target.name) && target.weight != 0.0);
    ensure!(!targets.is_empty(), "every target is skipped or has the weight 0: {names}");
    let builds: usize = targets.iter().map(|target| target.builds.len()).sum();
    ensure!(
        builds <= MAX_BUILDS,
        "one run takes at most {MAX_BUILDS} builds, not {builds}: choose some with --only"
    );
    Ok(targets)
}

/// The files that `--target` stands for in a project: one build of one target, or all that are in a folder.
#[derive(Debug)]
pub struct NamedBuilds(BTreeMap<String, Vec<Build>>);

impl NamedBuilds {
    /// Reads the file or folder `named`.
    pub fn of(named: &Path) -> Result<Self> {
        if named.is_dir() {
            let builds = |(name, files): (String, Vec<(Kind, PathBuf)>)| {
                (name, builds_of(without_stale(files.into_iter().map(|(_, path)| path).collect())))
            };
            return Ok(Self(files_in(named)?.into_iter().map(builds).collect()));
        }
        target_file::open(named)?.close();
        let name = named.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self([(name, builds_of(vec![named.into()]))].into()))
    }

    /// Like [`Self::of`] for a `folder`, but it looks only at the files that are called `name`.
    pub fn of_target(folder: &Path, name: &str) -> Result<Self> {
        let entries =
            std::fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))?;
        let paths = [folder.into()]
            .into_iter()
            .chain(entries.flatten().map(|entry| entry.path()))
            .map(|place: PathBuf| place.join(name));
        let builds = builds_of(without_stale(
            paths.filter(|path| target_file::intended_kind(path).is_some()).collect(),
        ));
        Ok(Self([(name.into(), builds)].into()))
    }

    /// The file of `target` that is called `build`, or else its fastest.
    pub fn path(&self, target: &str, build: Option<&str>) -> Option<&Path> {
        let builds = self.0.get(target)?;
        builds.iter().find(|one| Some(&*one.name) == build).or(builds.first()).map(|build| &*build.path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_whole_names_and_skip_wins() {
        for (only, skip, expected) in [
            ("", "", "read read_file write"),
            ("read", "", "read"),
            ("read* wri?e", "*file", "read write"),
            ("", "nothing", "read read_file write"),
            ("read file", "", "--only file matches no target"),
            ("read", "r*", "every target is skipped"),
        ] {
            let target = |name: &str| ProjectTarget::new(name.into(), Vec::new(), &Config::default());
            let patterns =
                |text: &str| Vec::from_iter(text.split_whitespace().map(|word| Pattern::new(word).unwrap()));
            match select(["read", "read_file", "write"].map(target).into(), &patterns(only), &patterns(skip))
            {
                Ok(targets) => {
                    assert_eq!(Vec::from_iter(targets.into_iter().map(|one| one.name)).join(" "), expected)
                }
                Err(error) => assert!(error.to_string().starts_with(expected), "{error}"),
            }
        }
    }
}
