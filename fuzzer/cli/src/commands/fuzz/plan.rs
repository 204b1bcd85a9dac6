//! Finds the targets that the user has named, and checks what they have in common.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kraken_builder::python;
use kraken_manager::plan::Plan;
use kraken_os::text::shell_word;
use kraken_sync::store::{Address, kept_credentials};
use kraken_targets::discovery::{self, ProjectTarget};
use kraken_targets::inputs::dictionary;
use kraken_targets::spec::Choices;
use kraken_targets::{Target, config, left_out, target_file};
use kraken_workdir::Workspace;

use super::Options;
use crate::args::values::{DEFAULT_FOLDER, file_name};

/// The targets that the user has named together.
pub(super) struct Project {
    /// The folder that they are from.
    pub source: PathBuf,
    pub targets: Vec<ProjectTarget>,
    /// The number of scripts that cannot start.
    pub left_out: usize,
}

/// Makes a target of each of the Atheris `scripts`. Those that cannot start are left out with a warning and counted, unless all are.
fn build_scripts(scripts: &[PathBuf]) -> Result<(Vec<PathBuf>, usize)> {
    let (programs, mut errors) = python::Recipe::default().build_each(scripts)?;
    let fatal = errors.pop_if(|_| programs.is_empty());
    errors.iter().for_each(|error| log::warn!("{error:#}"));
    fatal.map_or(Ok((programs, errors.len())), Err)
}

/// The targets in the folder that the user or the project's file names. The user may also name several scripts.
pub(super) fn find_project(options: &Options, choices: &Choices) -> Result<Project> {
    if let [first, second, ..] = &options.targets[..] {
        ensure!(
            options.targets.iter().all(|target| python::is_script(target)),
            "name one target, or a folder of them. For seeds, say -i {}",
            shell_word(second)
        );
        let (built, left_out) = build_scripts(&options.targets)?;
        let source = std::path::absolute(first)?.with_file_name("");
        return Ok(Project { source, targets: discovery::at(built, &choices.config), left_out });
    }
    let config = &choices.config;
    let folder = options.targets.first().cloned().or(config.file.is_some().then(|| config.out()));
    let folder = folder.with_context(|| {
        format!("name a target or a folder of them, or have `kraken init` write a {}", config::FILE)
    })?;
    let mut scripts = python::scripts_in(&folder);
    // `kraken build` may have put a script's target beside it.
    scripts.retain(|script| target_file::intended_kind(&script.with_extension("")).is_none());
    let (built, left_out) = if scripts.is_empty() { (Vec::new(), 0) } else { build_scripts(&scripts)? };
    let targets = discovery::find_beside(&folder, built, config);
    let named = options.seeds.iter().map(OsString::from).chain(choices.spec.dictionaries.clone());
    left_out::warn_of_unused(&folder, targets.as_deref().unwrap_or_default(), &Vec::from_iter(named));
    Ok(Project { source: folder, targets: targets?, left_out })
}

/// The target at `path`, with the other builds of it that `--also` names.
pub(super) fn find_single(options: &Options, choices: &Choices, path: &Path) -> Result<ProjectTarget> {
    ensure!(
        options.only.is_empty() && options.skip.is_empty(),
        "--only and --skip are for a project: name a folder of targets"
    );
    let paths: Vec<PathBuf> = [path.into()].into_iter().chain(options.also.clone()).collect();
    let mut files = HashSet::new();
    for path in paths.iter().filter(|_| paths.len() > 1) {
        target_file::open(path)?.close();
        ensure!(files.insert(path.canonicalize()?), "{} is named twice", path.display());
    }
    let spec = choices.config.spec_for(path).clone();
    Ok(ProjectTarget { name: file_name(path), builds: discovery::builds_of(paths), spec, weight: 1.0 })
}

/// Gives `seeds` to the `targets`. In a project, a target that has a folder of its name there gets only that.
fn distribute(
    seeds: &Path,
    targets: &mut [ProjectTarget],
    skipped: &[String],
    is_project: bool,
) -> Result<()> {
    if Address::of(seeds)?.is_none() {
        seeds.metadata().with_context(|| format!("cannot read the seeds in {}", seeds.display()))?;
    }
    let may_be_by_name = is_project && Workspace::open(seeds).is_err();
    let has_own = |name: &str| may_be_by_name && seeds.join(name).is_dir();
    let names = HashSet::<&str>::from_iter(
        targets.iter().map(|target| &*target.name).chain(skipped.iter().map(|name| &**name)),
    );
    let entries = seeds.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let others = Vec::from_iter(entries.filter(|path| !path.is_dir() || !names.contains(&*file_name(path))));
    let is_by_name = names.iter().any(|name| has_own(name));
    if let Some(first) = others.iter().min().filter(|_| targets.iter().any(|target| has_own(&target.name))) {
        log::warn!(
            "a target that has a folder of its name in {} gets only that, and not the {} other entries there, such as {}. \
             To give it those too, name them with -i",
            seeds.display(),
            others.len(),
            first.display()
        );
    }
    for ProjectTarget { name, spec, .. } in targets {
        if has_own(name) {
            spec.seeds.push(seeds.join(name).into());
        } else if !is_by_name || !others.is_empty() {
            spec.seeds.push(seeds.into());
        }
    }
    Ok(())
}

/// Plans a campaign on those of `targets` that the user has chosen. They are a project's if they have a `source`. What all
/// have in common is checked here, so that a mistake in that is not reported for each.
pub(super) fn plan(
    options: &Options,
    choices: &Choices,
    source: Option<PathBuf>,
    targets: Vec<ProjectTarget>,
) -> Result<Plan> {
    let is_project = source.is_some();
    ensure!(
        options.also.is_empty() || !is_project,
        "--also is for one target: give a project's builds one name, in folders side by side"
    );
    ensure!(
        choices.spec.input_file.is_none() || !is_project,
        "--input-file is for one target: give a project's `input_file` in {}",
        config::FILE
    );
    ensure!(
        options.folder.iter().all(|folder| matches!(Address::of(folder), Ok(None))),
        "-o takes a folder on this machine: name a store with --sync"
    );
    let address = options.sync.as_deref().map(Address::parse).transpose()?;
    let mut skipped = Vec::from_iter(targets.iter().map(|target| target.name.clone()));
    let mut targets = discovery::select(targets, &options.only, &options.skip)?;
    skipped.retain(|name| targets.iter().all(|target| target.name != *name));
    targets.iter_mut().for_each(|target| target.spec = choices.spec.clone().or(&target.spec));
    options.seeds.iter().try_for_each(|seeds| distribute(seeds, &mut targets, &skipped, is_project))?;

    let mut input_files = HashSet::new();
    let shares_file = |ProjectTarget { builds, spec, .. }: &ProjectTarget| {
        spec.shares_input_file() && (builds.len() > 1 || !input_files.insert(spec.input_file.clone()))
    };
    ensure!(
        !targets.iter().any(shares_file),
        "here a fixed input file is one real file, which can serve only one build of one target: give the programs their input's path with @@"
    );
    if let Some(base) = &options.base {
        base.metadata().with_context(|| format!("cannot use the base {}", base.display()))?;
        ensure!(
            base.is_dir() || targets.len() == 1,
            "for a project, --base takes the folder of its builds without the change"
        );
    }
    let plan = Plan {
        folder: options.folder.clone().unwrap_or(DEFAULT_FOLDER.into()),
        source,
        targets,
        skipped,
        options: options.campaign()?,
        credentials: kept_credentials(),
    };
    if plan.only_job().is_none() {
        let mut opened =
            plan.targets.iter().flat_map(|target| &target.builds).map(|build| target_file::open(&build.path));
        if let Some(Err(error)) = opened.next().map(|first| first.map(Target::close))
            && opened.all(|other| other.map(Target::close).is_err())
        {
            return Err(error.context("no target can be fuzzed"));
        }
        choices.spec.permissions()?.announce(plan.targets.iter().flat_map(|target| &target.spec.variables));
        choices.spec.dictionaries.iter().try_for_each(|path| dictionary::load(path.as_ref()).map(drop))?;
    }
    if let Some(address) = address.filter(|_| is_project) {
        kraken_sync::fleet::project::create(&address, options.store.access())?;
    }
    Ok(plan)
}
