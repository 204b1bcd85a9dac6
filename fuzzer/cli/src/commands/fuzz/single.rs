//! Fuzzes one build of one target, for the user or for a coordinator.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use kraken_campaign::config::modes::{Parallelism, Selection};
use kraken_coverage::change::Change;
use kraken_coverage::focus_on;
use kraken_manager::protocol::Assignment;
use kraken_manager::run::settings::Settings;
use kraken_manager::run::{self, CoordinatorLink, Peers};
use kraken_os::signals::SignalFlags;
use kraken_os::watch::Limits;
use kraken_policy::roles::Role;
use kraken_sync::node::{SyncHandle, build_id};
use kraken_targets::conditions::DEFAULT_TIMEOUT;
use kraken_targets::discovery::NamedBuilds;
use kraken_targets::flags::Remark;
use kraken_targets::info::TargetInfo;
use kraken_targets::inputs::dictionary;
use kraken_targets::libraries::instrumented_libraries;
use kraken_targets::oss_fuzz_files::OssFuzzFiles;
use kraken_targets::usage_error::UsageError;
use kraken_targets::{Permissions, Target, facts, target_file};
use kraken_triage::events::CampaignEvent;
use log::{info, warn};

use super::display::show_campaign;
use super::{Options, warn_of_afl_variables};
use crate::args::source::fetch_seeds;
use crate::args::values::{cpus, file_name};
use crate::outcome::{Outcome, exit_status};

/// Returns the roles that were `named`, each once, or else the default for these modes.
fn allowed_roles(named: &[Role], parallelism: Parallelism, selection: Selection) -> Vec<Role> {
    let is_paper = parallelism == Parallelism::Paper || selection == Selection::Paper;
    let is_allowed =
        |role: &Role| if named.is_empty() { !is_paper || *role == Role::Plain } else { named.contains(role) };
    Role::ALL.into_iter().filter(is_allowed).collect()
}

/// Opens the base build of `target`, which is called `name`. A folder of builds may have none, since the target is new.
fn open_base(named: &Path, name: &str, target: &Target) -> Result<Option<Target>> {
    let build = facts::build_name(&target.facts.sanitizers);
    let builds = named.is_dir().then(|| NamedBuilds::of_target(named, name)).transpose()?;
    let Some(path) = builds.as_ref().map_or(Some(named), |builds| builds.path(name, Some(&build))) else {
        warn!("{} has no build of {name}, so each of its findings counts as new", named.display());
        return Ok(None);
    };
    let base = target_file::open(path).context("cannot use the base")?;
    ensure!(
        path.canonicalize()? != target.path().canonicalize()?,
        "--base names the target itself: give it the build without the change"
    );
    ensure!(base.kind == target.kind, "of the target and its base, one is a harness and the other a program");
    let [own_script, base_script] = [target, &base]
        .map(|one| target_file::sections(&one.pinned, one.facts.language.script_section?).ok());
    ensure!(
        own_script.is_none() || own_script != base_script,
        "the base runs the same script in the same interpreter as the target: build it from a checkout and an environment of its own"
    );
    let base_build = facts::build_name(&base.facts.sanitizers);
    if base_build != build {
        warn!(
            "the target's sanitizer is {build} and its base's is {base_build}, so an old bug may seem new: build both alike"
        );
    }
    Ok(Some(base))
}

/// Warns of each instrumented library that the target and its base both load, since the base then has the change too.
fn warn_of_shared_libraries(Settings { target, base, limits, .. }: &Settings) {
    let own = base.as_ref().map(|_| instrumented_libraries(target, *limits)).unwrap_or_default();
    if let Some(base) = base.clone().filter(|_| !own.is_empty()) {
        let base = Target {
            arguments: target.arguments.clone(),
            variables: target.variables.clone(),
            permissions: target.permissions.clone(),
            ..base
        };
        for library in own.intersection(&instrumented_libraries(&base, *limits)) {
            warn!(
                "the target and its base both load {}, so a new bug in that seems old: give the base its own copy",
                library.display()
            );
        }
    }
}

/// Warns of each argument that names a file in the current folder, if `target` runs in another that lacks it.
fn warn_of_relative_paths(target: &Target) {
    let Some(folder) = target.own_folder() else { return };
    let words = target.arguments.iter().filter_map(|word| word.to_str()?.rsplit('=').next());
    for word in words.filter(|word| Path::new(word).is_file() && !folder.join(word).exists()) {
        warn!(
            "the target runs in {}, where it does not find {word}: give an absolute path",
            folder.display()
        );
    }
}

/// All that a run needs, read and checked.
struct PreparedRun {
    settings: Settings,
    info: TargetInfo,
    seeds: Vec<Vec<u8>>,
    sync: Option<SyncHandle>,
}

/// Reads and checks all that the user named, before anything is written. Options win over an `.options` file.
fn prepare(
    path: &Path,
    mut options: Options,
    change: Option<&Change>,
    assignment: Option<&Assignment>,
) -> Result<PreparedRun> {
    let address = options.store_address()?;
    let folder = options.work_folder();
    let mut target = target_file::open(path)?;
    let OssFuzzFiles { seeds, dictionary, flags, variables, remarks } = OssFuzzFiles::of(path)?;
    remarks.iter().for_each(Remark::log);
    for (found, named) in [(seeds, &mut options.seeds), (dictionary, &mut options.dictionaries)] {
        let found = found.filter(|found| !named.contains(found));
        named.extend(found.inspect(|found| log::info!("using {}", found.display())));
    }
    target.arguments = options.arguments;
    target.suffix = options.suffix;
    target.variables = variables;
    target.variables.extend(assignment.iter().flat_map(|assignment| assignment.variables.clone()));
    target.variables.extend(options.permissions.env);
    target.permissions = Permissions::new(options.permissions.unconfined, &options.permissions.allow_write)?;
    target.permissions.announce(target.variables.iter());
    target.set_input_file(options.input_file.as_deref())?;
    warn_of_relative_paths(&target);
    let cap = options.cap.unwrap_or_else(cpus);
    if target.shares_input_file() && cap > 1 {
        warn!(
            "here --input-file is one real file, which allows only one worker. To use all cores, give the program its input's path with @@"
        );
    }
    let cap = if target.shares_input_file() { 1 } else { cap };
    if assignment.is_none() {
        warn_of_afl_variables();
    }
    let name = assignment.map_or_else(|| file_name(path), |assignment| assignment.name.clone());
    let seeds = options
        .seeds
        .iter()
        .map(|path| fetch_seeds(&name, path, options.store.access()))
        .collect::<Result<Vec<_>>>()?;
    let dictionary =
        options.dictionaries.iter().map(|path| dictionary::load(path)).collect::<Result<Vec<_>>>()?;
    let info = TargetInfo::take(&target)?;
    let timeout = options.timeout.or(flags.has("timeout").then(|| flags.duration("timeout")));
    let rss_limit_mb = options.rss_limit.map_or(flags.positive("rss_limit_mb").unwrap_or(0), u64::from);
    let base = options.base.as_deref().map(|base| open_base(base, &name, &target)).transpose()?.flatten();
    let mut settings = Settings {
        target,
        base,
        has_base: options.base.is_some(),
        focus: Vec::new(),
        plateau: options.until_plateau,
        folder,
        cap,
        time: options.time,
        waits_for_start: false,
        runs: options.runs,
        stop_on_finding: options.stop_on_finding,
        parallelism: options.parallelism,
        selection: options.selection,
        roles: allowed_roles(&options.roles, options.parallelism, options.selection),
        limits: Limits::new(timeout.unwrap_or(DEFAULT_TIMEOUT), rss_limit_mb),
        checks: flags.checks(rss_limit_mb),
        max_len: options.max_len.or_else(|| flags.max_len()),
        only_ascii: flags.is_on("only_ascii"),
        seed: options.seed,
        is_repeatable: options.seed.is_some() && cap == 1 && assignment.is_none(),
        dictionary: dictionary.into_iter().flatten().collect(),
    };
    warn_of_shared_libraries(&settings);
    if let Some(change) = change {
        settings.focus = focus_on(change, &settings.replayer())?;
        match settings.focus.len() {
            0 => info!("no changed line has code that the harness can reach, so no input is favoured"),
            edges => info!("favouring the inputs that reach {edges} edges at and before the change"),
        }
    }
    let connect = |address| {
        SyncHandle::connect(
            &address,
            options.store.access(),
            options.sync_interval,
            build_id(&settings.target, info)?,
        )
    };
    let sync = address.map(connect).transpose()?;
    Ok(PreparedRun { settings, info, seeds: seeds.into_iter().flatten().collect(), sync })
}

fn fuzz(
    path: &Path,
    options: Options,
    change: Option<&Change>,
    link: Option<&CoordinatorLink>,
    signals: &SignalFlags,
    on_event: &mut dyn FnMut(CampaignEvent),
) -> Result<()> {
    let PreparedRun { settings, info, seeds, mut sync } =
        prepare(path, options, change, link.map(|link| &link.assignment)).map_err(UsageError)?;
    link.filter(|_| change.is_some()).iter().for_each(|link| link.report_reach(!settings.focus.is_empty()));
    run::run(
        &settings,
        info,
        seeds,
        sync.as_mut().map(|sync| sync as &mut dyn Peers),
        link,
        signals,
        on_event,
    )
}

/// Fuzzes the target at `path` for the user.
pub(super) fn run(path: &Path, options: Options) -> Result<Outcome> {
    let change = options.change()?;
    show_campaign(&options, change.as_ref(), |signals, on_event| {
        fuzz(path, options.clone(), change.as_ref(), None, signals, on_event)
    })
}

/// Fuzzes the target at `path` for the coordinator that has started this process, and tells it all that happens.
pub(super) fn run_coordinated(path: &Path, options: Options) -> Result<Outcome> {
    let signals = SignalFlags::from_signals()?;
    signals.is_idle.store(true, Relaxed);
    let link = CoordinatorLink::connect()?;
    Permissions::skip_announcement();
    kraken_sync::store::adopt_credentials(link.assignment.credentials.clone());
    let result = fuzz(path, options, link.assignment.change.as_ref(), Some(&link), &signals, &mut |event| {
        link.forward(event)
    })
    .map(|()| Outcome::Clean);
    if let Err(error) = &result {
        // The coordinator shows the error, so it is not printed here.
        link.fail(error);
        std::process::exit(exit_status(&result).into());
    }
    result
}
