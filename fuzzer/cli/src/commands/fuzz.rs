//! `kraken fuzz` runs a campaign, and shows it as it goes.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use kraken_campaign::config::flags::Remark;
use kraken_campaign::config::modes::{Parallelism, Selection};
use kraken_campaign::inputs::dictionary;
use kraken_campaign::target::Kind;
use kraken_campaign::target::info::TargetInfo;
use kraken_manager::conditions::DEFAULT_TIMEOUT;
use kraken_manager::events::CampaignEvent;
use kraken_manager::oss_fuzz_files::OssFuzzFiles;
use kraken_manager::run::Peers;
use kraken_manager::run::settings::Settings;
use kraken_manager::usage_error::UsageError;
use kraken_manager::workdir::WorkDir;
use kraken_manager::{run, target_file};
use kraken_os::signals::SignalFlags;
use kraken_os::text::{one_line, shell_word};
use kraken_os::watch::Limits;
use kraken_policy::roles::{PerRole, Role};
use kraken_sync::node::{SyncHandle, build_id};
use kraken_sync::store::Address;
use libafl_kraken::limits::{MAX_INPUT_LEN, MAX_WORKERS};
use log::warn;

use crate::args::source::fetch_seeds;
use crate::args::store::StoreArgs;
use crate::args::values::{cpus, duration, suffix, up_to};
use crate::outcome::Outcome;
use crate::ui::{Console, summary};

#[derive(Debug, clap::Args)]
#[command(args_override_self = true)]
#[command(after_help = "\
Examples:
  kraken fuzz ./target -i seeds -o work --time 10m
  kraken fuzz ./program -i seeds -o work -- --parse @@
  kraken fuzz ./target -o work --sync s3://bucket/campaign")]
/// The options of `kraken fuzz`.
pub(crate) struct Options {
    /// A harness built with `kraken-cc -fsanitize=fuzzer`, or a program built with `kraken-cc`
    pub(super) target: PathBuf,
    /// Seeds: a folder, a work folder, a file, a zip archive or the URL of a store; may be repeated
    #[arg(short = 'i', value_name = "PATH")]
    pub(super) seeds: Vec<PathBuf>,
    /// The work folder; an existing one is resumed [default: kraken-work]
    #[arg(short = 'o', value_name = "DIR")]
    pub(super) folder: Option<PathBuf>,
    /// The most workers [default: the CPUs that this process may use]
    #[arg(short = 'j', value_name = "N", value_parser = up_to(MAX_WORKERS))]
    cap: Option<usize>,
    /// Stop after this long, such as 90s or 10m [default: at Ctrl-C]
    #[arg(long, value_parser = duration)]
    time: Option<Duration>,
    /// Stop after this many executions
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    runs: Option<u64>,
    /// Stop at the first new finding
    #[arg(long)]
    stop_on_finding: bool,
    /// A dictionary file, or a folder with one token in each file; may be repeated
    #[arg(long = "dict", value_name = "PATH")]
    dictionaries: Vec<PathBuf>,
    /// An input that runs for longer is a finding [default: 1s]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    timeout: Option<Duration>,
    /// The longest input, in bytes [default: 1 MiB, or the longest seed]
    #[arg(long, value_name = "N", value_parser = up_to(MAX_INPUT_LEN))]
    max_len: Option<usize>,
    /// A worker that uses more memory is a finding; 0 for no limit [default: 2048]
    #[arg(long, value_name = "MB")]
    rss_limit: Option<u32>,
    /// The extension of a program's input file, such as .xml
    #[arg(long, value_name = "EXT", default_value = "", hide_default_value = true, value_parser = suffix)]
    suffix: String,
    /// The fixed path from which a program reads its input; this allows only one worker
    #[arg(long, value_name = "PATH", conflicts_with = "suffix")]
    input_file: Option<PathBuf>,
    /// Seeds the random choices; with -j 1 and --runs, it repeats a run
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// How the number of workers is chosen
    #[arg(long, value_name = "MODE", default_value = "adaptive", value_parser = one_of(&[
        ("adaptive", Parallelism::Adaptive, "Anneal it, within a budget for probing"),
        ("paper", Parallelism::Paper, "The paper's Algorithm 1"),
        ("fixed", Parallelism::Fixed, "Always the most (KRAKEN-C)"),
    ]))]
    parallelism: Parallelism,
    /// How a worker picks its next input
    #[arg(long, value_name = "MODE", default_value = "aco", value_parser = one_of(&[
        ("aco", Selection::Aco, "The tuned ant colony"),
        ("paper", Selection::Paper, "The paper's ant colony"),
        ("standard", Selection::Standard, "LibAFL's weighted scheduler (KRAKEN-A)"),
    ]))]
    selection: Selection,
    /// The roles that workers may take, separated by commas [default: all, or `plain` under a `paper` mode]
    #[arg(long, value_name = "ROLES", value_delimiter = ',', value_parser = role())]
    roles: Vec<Role>,
    /// Share inputs and findings with other machines, through a store at s3://, gs:// or file://
    #[arg(long, value_name = "URL")]
    sync: Option<String>,
    /// The longest time between two syncs
    #[arg(long, value_name = "TIME", default_value = "60s", requires = "sync", value_parser = sync_interval)]
    sync_interval: Duration,
    #[command(flatten)]
    store: StoreArgs,
    /// Print plain lines, even on a terminal
    #[arg(long)]
    plain: bool,
    /// The target's arguments. A program gets its input's path for @@, and otherwise the input on stdin
    #[arg(last = true, value_name = "ARGS")]
    arguments: Vec<OsString>,
}

/// A parser for one of `modes`, each of which is a name, a value and a line of help.
fn one_of<T: Copy + Send + Sync>(modes: &'static [(&str, T, &str)]) -> impl TypedValueParser<Value = T> {
    let names =
        PossibleValuesParser::new(modes.iter().map(|&(name, _, help)| PossibleValue::new(name).help(help)));
    names.try_map(|name| modes.iter().find(|mode| mode.0 == name).map(|mode| mode.1).ok_or("unknown mode"))
}

fn role() -> impl TypedValueParser<Value = Role> {
    static ROLES: LazyLock<PerRole<(&str, Role, &str)>> =
        LazyLock::new(|| Role::ALL.map(|role| (role.name(), role, role.purpose())));
    one_of(&*ROLES)
}

/// Returns the roles that were `named`, each once, or else the default for these modes.
fn allowed_roles(named: &[Role], parallelism: Parallelism, selection: Selection) -> Vec<Role> {
    let is_paper = parallelism == Parallelism::Paper || selection == Selection::Paper;
    let is_allowed =
        |role: &Role| if named.is_empty() { !is_paper || *role == Role::Plain } else { named.contains(role) };
    Role::ALL.into_iter().filter(is_allowed).collect()
}

fn sync_interval(text: &str) -> Result<Duration, String> {
    let range = Duration::from_millis(100)..=Duration::from_secs(24 * 3600);
    Some(duration(text)?)
        .filter(|interval| range.contains(interval))
        .ok_or("it must be from 100ms to 24h".into())
}

/// Names the variables by which the user may think to steer the run, as under AFL++. `kraken-cc` reads the others.
fn warn_of_afl_variables() {
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let is_ignored = |name: &String| {
        name.starts_with("AFL_")
            && !name.starts_with("AFL_USE_")
            && !["AFL_HARDEN", "AFL_QUIET"].contains(&&**name)
    };
    let ignored: BTreeSet<String> = names.filter(is_ignored).collect();
    if !ignored.is_empty() {
        warn!("these variables have no effect on Kraken: {}", Vec::from_iter(ignored).join(", "));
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
fn prepare(mut options: Options) -> Result<PreparedRun> {
    let address = options.sync.as_deref().map(Address::parse).transpose()?;
    ensure!(
        options.folder.iter().all(|folder| matches!(Address::of(folder), Ok(None))),
        "-o takes a folder on this machine: name a store with --sync"
    );
    let mut target = target_file::open(&options.target)?;
    let OssFuzzFiles { seeds, dictionary, flags, variables, remarks } = OssFuzzFiles::of(&options.target)?;
    remarks.iter().for_each(Remark::log);
    for (found, named) in [(seeds, &mut options.seeds), (dictionary, &mut options.dictionaries)] {
        let found = found.filter(|found| !named.contains(found));
        named.extend(found.inspect(|found| log::info!("using {}", found.display())));
    }
    target.arguments = options.arguments;
    target.suffix = options.suffix;
    target.variables = variables;
    target.input_file = options.input_file.map(std::path::absolute).transpose()?.map(OsString::from);
    ensure!(
        target.kind == Kind::Program || target.suffix.is_empty() && !target.names_input(),
        "{} is a harness, which reads no input file: leave out @@, --suffix and --input-file",
        options.target.display()
    );
    let cap = options.cap.unwrap_or_else(cpus);
    if target.input_file.is_some() && cap > 1 {
        warn!(
            "--input-file allows only one worker. To use all cores, give the program its input's path with @@"
        );
    }
    let cap = if target.input_file.is_some() { 1 } else { cap };
    warn_of_afl_variables();
    let seeds = options
        .seeds
        .iter()
        .map(|path| fetch_seeds(path, options.store.access()))
        .collect::<Result<Vec<_>>>()?;
    let dictionary =
        options.dictionaries.iter().map(|path| dictionary::load(path)).collect::<Result<Vec<_>>>()?;
    let info = TargetInfo::take(&target)?;
    let timeout = options.timeout.or(flags.has("timeout").then(|| flags.duration("timeout")));
    let rss_limit_mb = options.rss_limit.map_or(flags.positive("rss_limit_mb").unwrap_or(0), u64::from);
    let settings = Settings {
        target,
        folder: options.folder.unwrap_or(crate::args::values::DEFAULT_FOLDER.into()),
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
        dictionary: dictionary.into_iter().flatten().collect(),
    };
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

/// Fuzzes until a limit or a signal, and then prints a summary.
pub(crate) fn run(options: Options) -> Result<Outcome> {
    let signals = SignalFlags::from_signals()?;
    signals.is_idle.store(true, Relaxed);
    let console = Console::new(Arc::clone(&signals.stop), options.plain);
    let PreparedRun { settings, info, seeds, mut sync } = prepare(options).map_err(UsageError)?;

    let mut outcome = Outcome::Clean;
    let mut latest = None;
    let mut unsent = None;
    let peers = sync.as_mut().map(|sync| sync as &mut dyn Peers);
    let result = run::run(&settings, info, seeds, peers, &signals, &mut |event| match event {
        CampaignEvent::Status(status) => {
            if latest.is_none()
                && let Ok(folder) = WorkDir::open(&settings.folder)
            {
                console.set_findings(|| folder.read_findings().unwrap_or_default());
                console.set_history(|| folder.history());
            }
            console.show(latest.insert(*status));
        }
        CampaignEvent::Resized(note) => console.say_if_plain(&note),
        CampaignEvent::Suspending => console.hide_dashboard(),
        CampaignEvent::Note(note) | CampaignEvent::Unsaved(note) => console.say(&note),
        CampaignEvent::Unwritable => {}
        CampaignEvent::Unsent(error) => unsent = Some(error),
        CampaignEvent::Finding(finding) => {
            outcome = Outcome::Finding;
            let title = one_line(&finding.title());
            let path = shell_word(&finding.path);
            console.say(&format!("new finding: {title}\n  see it with: kraken repro {path}"));
            console.add_finding(*finding);
        }
    });
    console.hide_dashboard();
    if let (Ok(()), Some(status)) = (&result, latest) {
        console.say(&format!("saved in {}\n{}", settings.folder.display(), summary(&status)));
    }
    match unsent {
        Some(error) if result.is_ok() && outcome == Outcome::Clean => return Err(error),
        Some(error) => warn!("{error:#}"),
        None => {}
    }
    result.map(|()| outcome)
}
