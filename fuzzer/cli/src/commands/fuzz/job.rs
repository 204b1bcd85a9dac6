//! Opens all that a job names and runs it, for the user or for a coordinator.

use std::ffi::OsString;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use kraken_coverage::{Focus, focus_on};
use kraken_manager::plan::Job;
use kraken_manager::run::settings::Settings;
use kraken_manager::run::{self, CoordinatorLink, Peers};
use kraken_os::signals::SignalFlags;
use kraken_sync::node::{SyncHandle, build_id};
use kraken_sync::store::{Access, Address};
use kraken_targets::conditions::Conditions;
use kraken_targets::discovery::NamedBuilds;
use kraken_targets::flags::Remark;
use kraken_targets::info::TargetInfo;
use kraken_targets::inputs::dictionary;
use kraken_targets::options::learn;
use kraken_targets::oss_fuzz_files::OssFuzzFiles;
use kraken_targets::replay::Replayer;
use kraken_targets::usage_error::UsageError;
use kraken_targets::{Kind, Permissions, Target, facts, target_file};
use kraken_triage::events::CampaignEvent;
use libafl_kraken::arguments::split;
use libafl_kraken::mutators::options::ProgramOption;
use log::{debug, info, warn};

use crate::args::source::fetch_seeds;
use crate::outcome::{Outcome, exit_status};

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

/// Goes on without a base that has the change itself, since that would make the change's own bugs old.
fn drop_changed_base(Settings { base, options, .. }: &mut Settings) {
    if let Some(file) =
        base.as_ref().zip(options.change.as_ref()).and_then(|(base, change)| change.source_of(&base.pinned))
    {
        warn!(
            "the base was built from the changed {file}, so each finding counts as new: build it without the change"
        );
        *base = None;
    }
}

/// Warns if the base is not wholly another build than the target.
fn warn_of_shared_code(Settings { replayer, base, .. }: &Settings) {
    let Some(base) = base.as_ref().map(|base| replayer.for_build(base)) else { return };
    for library in replayer.libraries().intersection(&base.libraries()) {
        warn!(
            "the target and its base both load {}, so no bug in that can be shown to be old: give the base its own copy",
            library.display()
        );
    }
    if replayer.libraries().is_empty() && replayer.code().is_some() && replayer.code() == base.code() {
        warn!(
            "the base has the very same code as the target, so every finding is old. If code has changed, build the base without that"
        );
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

/// Finds the options of a program, which is run on one of its `seeds` for that.
fn learn_options(replayer: &mut Replayer, seeds: &[Vec<u8>]) -> Result<Vec<ProgramOption>> {
    let sample =
        seeds.iter().map(|seed| split(seed).0).filter(|file| !file.is_empty()).min_by_key(|file| file.len());
    let options = learn(replayer, sample.unwrap_or_default())?;
    if options.is_empty() {
        warn!("no option of {} has been found, so only its input is fuzzed", replayer.target.file.display());
    }
    options.iter().for_each(|option| {
        debug!("option {}", option.words(&format!("{{{}}}", option.values.join(","))).join(" "))
    });
    Ok(options)
}

/// All that a run needs, read and checked.
struct PreparedRun {
    settings: Settings,
    info: TargetInfo,
    seeds: Vec<Vec<u8>>,
    sync: Option<SyncHandle>,
    /// See [`Focus::is_unaffected`].
    is_unaffected: bool,
}

/// Reads and checks all that `job` names, before anything is written.
fn prepare(
    Job { name, is_in_project, build, folder, mut spec, mut options }: Job,
    is_alone: bool,
) -> Result<PreparedRun> {
    let target = target_file::open(build.as_ref())?;
    let OssFuzzFiles { seeds, dictionary, flags, remarks, .. } = OssFuzzFiles::of(build.as_ref())?;
    remarks.iter().for_each(Remark::log);
    for (found, named) in [(seeds, &mut spec.seeds), (dictionary, &mut spec.dictionaries)] {
        let found = found.map(OsString::from).filter(|found| !named.contains(found));
        named.extend(found.inspect(|found| info!("using {}", found.display())));
    }
    ensure!(
        !spec.fuzzes_options || is_in_project || target.kind == Kind::Program,
        "{} is a harness, which has no options to fuzz: leave out --fuzz-options",
        build.display()
    );
    let mut replayer = Conditions::none().restore(target, &spec)?.replayer;
    warn_of_relative_paths(&replayer.target);
    if replayer.target.shares_input_file() && std::mem::replace(&mut options.cap, 1) > 1 {
        warn!(
            "here --input-file is one real file, which allows only one worker. To use all cores, give the program its input's path with @@"
        );
    }
    let access = Access { instance_credentials: options.instance_credentials };
    let seeds = spec
        .seeds
        .iter()
        .map(|path| fetch_seeds(&name, path.as_ref(), access))
        .collect::<Result<Vec<_>>>()?;
    let dictionary =
        spec.dictionaries.iter().map(|path| dictionary::load(path.as_ref())).collect::<Result<Vec<_>>>()?;
    let info = TargetInfo::take(&replayer.target)?;
    let mut seeds = Vec::from_iter(seeds.into_iter().flatten());
    (replayer.target.facts.language.complete_seeds)(&replayer, &mut seeds)?;
    let program_options =
        replayer.target.options.is_some().then(|| learn_options(&mut replayer, &seeds)).transpose()?;
    let base =
        options.base.as_ref().map(|base| open_base(base.as_ref(), &name, &replayer.target)).transpose()?;
    let mut settings = Settings {
        base: base.flatten(),
        program_options,
        max_len: spec.max_len.or_else(|| flags.max_len()),
        only_ascii: flags.is_on("only_ascii"),
        is_repeatable: options.seed.is_some() && options.cap == 1 && is_alone,
        dictionary: dictionary.into_iter().flatten().collect(),
        ..Settings::new(replayer, folder.into(), options)
    };
    drop_changed_base(&mut settings);
    warn_of_shared_code(&settings);
    let mut is_unaffected = false;
    if let Some(change) = &settings.options.change {
        Focus { modules: settings.focus, is_unaffected } =
            focus_on(change, &settings.replayer, &seeds, &settings.folder)?;
    }
    let connect = |url: &String| {
        let address = Address::parse(url)?;
        let address = if is_in_project { address.of_target(&name) } else { address };
        SyncHandle::connect(
            &address,
            access,
            settings.options.sync_interval,
            build_id(&settings.replayer.target, info)?,
        )
    };
    let sync = settings.options.store.as_ref().map(connect).transpose()?;
    Ok(PreparedRun { settings, info, seeds, sync, is_unaffected })
}

/// Runs `job` in this process, which has a `link` if a coordinator has started it.
pub(super) fn run(
    job: Job,
    link: Option<&CoordinatorLink>,
    signals: &SignalFlags,
    on_event: &mut dyn FnMut(CampaignEvent),
) -> Result<()> {
    let PreparedRun { settings, info, seeds, mut sync, is_unaffected } =
        prepare(job, link.is_none()).map_err(UsageError)?;
    if let Some(link) = link.filter(|_| settings.options.change.is_some()) {
        link.report_reach(!is_unaffected);
    }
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

/// Runs the job of the coordinator that has started this process, and tells it all that happens.
pub(super) fn run_coordinated() -> Result<Outcome> {
    let signals = SignalFlags::from_signals()?;
    signals.is_idle.store(true, Relaxed);
    let link = CoordinatorLink::connect()?;
    Permissions::skip_announcement();
    kraken_sync::store::adopt_credentials(link.assignment.credentials.clone());
    let job = link.assignment.job.clone();
    let result = run(job, Some(&link), &signals, &mut |event| link.forward(event)).map(|()| Outcome::Clean);
    if let Err(error) = &result {
        // The coordinator shows the error, so it is not printed here.
        link.fail(error);
        std::process::exit(exit_status(&result).into());
    }
    result
}
