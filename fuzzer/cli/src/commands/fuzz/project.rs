//! Plans a campaign on several targets or builds, and makes the command line of each one's manager.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use kraken_manager::project::{self, Launch, Plan};
use kraken_sync::store::{Address, kept_credentials};
use kraken_targets::config::{self, Config};
use kraken_targets::inputs::dictionary;
use kraken_targets::spec::{TargetSettings, TargetSpec};
use kraken_targets::usage_error::UsageError;
use kraken_targets::{Permissions, discovery, target_file};
use kraken_workdir::Workspace;

use super::display::show_campaign;
use super::{Options, PARALLELISMS, SELECTIONS, warn_of_afl_variables};
use crate::args::permissions::PermissionArgs;
use crate::args::values::{cpus, file_name};
use crate::outcome::Outcome;

/// The word for `value` among the `modes` of an option.
fn word_for<T: PartialEq>(modes: &[(&'static str, T, &str)], value: T) -> Option<OsString> {
    modes.iter().find(|mode| mode.1 == value).map(|mode| mode.0.into())
}

fn text(value: impl ToString) -> OsString {
    value.to_string().into()
}

/// The command for one manager, which syncs with `store`. The user's `options` win over the target's own settings.
fn manager_command(options: &Options, store: Option<Address>, launch: &Launch) -> Command {
    let own = &launch.target.settings;
    let time = |time| text(humantime::format_duration(time));
    let suffix = Some(options.suffix.clone()).filter(|suffix| !suffix.is_empty()).or(own.suffix.clone());
    // A manager that starts again must not repeat its choices.
    let seed = options.seed.map(|seed| seed.wrapping_add(launch.earlier_starts));
    let single = [
        ("-o", Some(launch.folder.into())),
        ("-j", Some(text(if own.shares_input_file() { 1 } else { options.cap.unwrap_or_else(cpus) }))),
        ("--runs", launch.runs.map(text)),
        ("--timeout", options.timeout.or(own.timeout).map(time)),
        ("--max-len", options.max_len.or(own.max_len).map(text)),
        ("--rss-limit", options.rss_limit.or(own.rss_limit).map(text)),
        ("--suffix", suffix.map(text)),
        ("--input-file", own.input_file.clone().map(OsString::from)),
        ("--base", options.base.clone().map(OsString::from)),
        ("--seed", seed.map(text)),
        ("--parallelism", word_for(&PARALLELISMS, options.parallelism)),
        ("--selection", word_for(&SELECTIONS, options.selection)),
        ("--sync-interval", store.is_some().then(|| time(options.sync_interval))),
        ("--sync", store.map(text)),
    ];
    let seeds = own.seeds.iter().map(PathBuf::as_path).chain(launch.main_folder);
    let values = (single.into_iter().filter_map(|(flag, value)| Some((flag, value?))))
        .chain(seeds.map(|path| ("-i", path.into())))
        .chain(own.dictionaries.iter().chain(&options.dictionaries).map(|path| ("--dict", path.into())))
        .chain(own.writable.iter().map(|path| ("--allow-write", path.into())))
        .chain(options.roles.iter().map(|role| ("--roles", role.name().into())));

    // This path works even if the program's file has been replaced.
    let mut command = Command::new("/proc/self/exe");
    command.arg0("kraken").args(["fuzz", "--coordinated"]).arg(Path::new(".").join(&launch.build.path));
    command.args(values.map(|(flag, value)| [flag.as_ref(), &*value].join(OsStr::new("="))));
    command.args(own.is_unconfined.then_some("--unconfined"));
    command.args(options.store.access().instance_credentials.then_some("--instance-credentials"));
    command.args(log::log_enabled!(log::Level::Debug).then_some("--verbose"));
    command.arg("--").args(if options.arguments.is_empty() { &own.arguments } else { &options.arguments });
    command
}

/// Gives `seeds` to the `targets`. If it is a folder that has folders of their names, each gets only its own.
fn distribute(seeds: &Path, targets: &mut [TargetSpec], is_project: bool) -> Result<()> {
    if Address::of(seeds)?.is_none() {
        seeds.metadata().with_context(|| format!("cannot read the seeds in {}", seeds.display()))?;
    }
    let has_own = |target: &TargetSpec| seeds.join(&target.name).is_dir();
    let is_by_name = is_project && Workspace::open(seeds).is_err() && targets.iter().any(has_own);
    for target in targets.iter_mut().filter(|target| !is_by_name || has_own(target)) {
        target.settings.seeds.push(if is_by_name { seeds.join(&target.name) } else { seeds.into() });
    }
    Ok(())
}

/// Checks what all `targets` have in common, so that a mistake in that is not reported for each. Returns the store.
fn check(options: &Options, targets: &mut [TargetSpec], is_project: bool) -> Result<Option<Address>> {
    let address = options.store_address()?;
    ensure!(
        options.input_file.is_none() || !is_project,
        "--input-file is for one target: give a project's `input_file` in {}",
        config::FILE
    );
    let PermissionArgs { allow_write, unconfined, env } = &options.permissions;
    let permissions = Permissions::new(*unconfined, allow_write)?;
    for TargetSpec { settings, .. } in targets.iter_mut() {
        settings.variables.extend(env.clone());
        settings.writable.extend(allow_write.clone());
        settings.is_unconfined = *unconfined;
        settings.input_file = options.input_file.clone().or(settings.input_file.take());
    }
    permissions.announce(targets.iter().flat_map(|target| &target.settings.variables));
    let mut input_files = HashSet::new();
    let shares_file = |TargetSpec { builds, settings, .. }: &TargetSpec| {
        settings.shares_input_file() && (builds.len() > 1 || !input_files.insert(settings.input_file.clone()))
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
    options.seeds.iter().try_for_each(|seeds| distribute(seeds, targets, is_project))?;
    options.dictionaries.iter().try_for_each(|path| dictionary::load(path).map(drop))?;
    if let Some(address) = address.as_ref().filter(|_| is_project) {
        kraken_sync::fleet::project::create(address, options.store.access())?;
    }
    warn_of_afl_variables();
    Ok(address)
}

/// Fuzzes the `targets` of the project in the folder `source`, or else the builds of one target. The project
/// also has those that are `skipped`.
fn run(
    options: &Options,
    source: Option<PathBuf>,
    mut targets: Vec<TargetSpec>,
    skipped: Vec<String>,
) -> Result<Outcome> {
    let is_project = source.is_some();
    let address = check(options, &mut targets, is_project).map_err(UsageError)?;
    let command = |launch: &Launch| {
        let store = |address: &Address| {
            if is_project { address.of_target(&launch.target.name) } else { address.clone() }
        };
        manager_command(options, address.as_ref().map(store), launch)
    };
    let plan = Plan {
        folder: options.work_folder(),
        source,
        targets,
        skipped,
        cores: options.cap.unwrap_or_else(cpus),
        time: options.time,
        runs: options.runs,
        plateau: options.until_plateau,
        change: options.change()?,
        stop_on_finding: options.stop_on_finding,
        credentials: kept_credentials(),
        command: &command,
    };
    show_campaign(options, plan.change.as_ref(), |signals, on_event| project::run(&plan, signals, on_event))
}

/// Fuzzes those of a project's `targets` that the user has chosen. They are from the folder `source`.
pub(crate) fn run_targets(options: &Options, source: PathBuf, targets: Vec<TargetSpec>) -> Result<Outcome> {
    let mut skipped = Vec::from_iter(targets.iter().map(|target| target.name.clone()));
    let choose = || {
        ensure!(
            options.also.is_empty(),
            "--also is for one target: give a project's builds one name, in folders side by side"
        );
        discovery::select(targets, &options.only, &options.skip)
    };
    let chosen = choose().map_err(UsageError)?;
    skipped.retain(|name| chosen.iter().all(|target| target.name != *name));
    run(options, Some(source), chosen, skipped)
}

/// Reads the project's file, if there is one.
pub(crate) fn read_config(options: &Options) -> Result<Config> {
    Ok(Config::find(options.config.as_deref()).map_err(UsageError)?)
}

/// Fuzzes the targets in the folder that the user or the project's file names.
pub(super) fn run_folder(options: &Options) -> Result<Outcome> {
    let config = read_config(options)?;
    let find = || {
        let folder = options.target.clone().or(config.file.is_some().then(|| config.out()));
        let folder = folder
            .with_context(|| format!("name a target or a folder of them, or write a {}", config::FILE))?;
        discovery::find(&folder, &config).map(|targets| (folder, targets))
    };
    let (folder, targets) = find().map_err(UsageError)?;
    run_targets(options, folder, targets)
}

/// Fuzzes `target` and the other builds of it that `--also` names.
pub(super) fn run_builds(target: &Path, options: &Options) -> Result<Outcome> {
    let paths: Vec<PathBuf> = [target.into()].into_iter().chain(options.also.clone()).collect();
    let mut files = HashSet::new();
    for path in &paths {
        let mut open = || {
            target_file::open(path)?.close();
            ensure!(files.insert(path.canonicalize()?), "{} is named twice", path.display());
            Ok(())
        };
        open().map_err(UsageError)?;
    }
    let spec = TargetSpec {
        name: file_name(target),
        builds: discovery::builds_of(paths),
        settings: TargetSettings::default(),
    };
    run(options, None, vec![spec], Vec::new())
}
