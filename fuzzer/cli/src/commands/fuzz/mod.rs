//! `kraken fuzz` runs a campaign on one target or on a project, and shows it as it goes.

mod display;
pub(crate) mod project;
mod single;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::TypedValueParser;
use glob::Pattern;
use kraken_builder::python;
use kraken_campaign::config::modes::{Parallelism, Selection};
use kraken_coverage::change::Change;
use kraken_policy::roles::{PerRole, Role};
use kraken_sync::store::Address;
use kraken_targets::usage_error::UsageError;
use libafl_kraken::limits::{MAX_INPUT_LEN, MAX_WORKERS};
use log::warn;

use crate::args::permissions::PermissionArgs;
use crate::args::store::StoreArgs;
use crate::args::values::{DEFAULT_FOLDER, duration, one_of, suffix, up_to};
use crate::outcome::Outcome;

const PARALLELISMS: [(&str, Parallelism, &str); 3] = [
    ("adaptive", Parallelism::Adaptive, "Anneal it, within a budget for probing"),
    ("paper", Parallelism::Paper, "The paper's Algorithm 1"),
    ("fixed", Parallelism::Fixed, "Always the most (KRAKEN-C)"),
];
const SELECTIONS: [(&str, Selection, &str); 3] = [
    ("aco", Selection::Aco, "The tuned ant colony"),
    ("paper", Selection::Paper, "The paper's ant colony"),
    ("standard", Selection::Standard, "LibAFL's weighted scheduler (KRAKEN-A)"),
];

/// Which findings give the exit status 77.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum FailOn {
    /// One that is new, or that has regressed
    New,
    /// Every one that is open
    Any,
}

#[derive(Debug, Clone, clap::Args)]
#[command(args_override_self = true)]
#[command(after_help = "\
Examples:
  kraken fuzz ./target -i seeds -o work --time 10m
  kraken fuzz out -o work --time 8h
  kraken fuzz out -o work --time 5m --diff origin/main --base base-out
  kraken fuzz ./plain --also ./asan --also ./msan
  kraken fuzz ./program -i seeds -o work -- --parse @@
  kraken fuzz ./target -o work --sync s3://bucket/campaign")]
/// The options of `kraken fuzz`.
pub(crate) struct Options {
    /// A harness built with `kraken-cc -fsanitize=fuzzer`, a program built with `kraken-cc`, or a folder of
    /// harnesses [default: the targets of kraken.toml]
    pub(crate) target: Option<PathBuf>,
    /// Another build of the target, with other sanitizers; may be repeated
    #[arg(long, value_name = "PATH", requires = "target")]
    also: Vec<PathBuf>,
    /// Of a project, only the targets whose names match, as in 'read_*'; may be repeated
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    only: Vec<Pattern>,
    /// Not the targets whose names match; may be repeated
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    skip: Vec<Pattern>,
    /// The settings of a project [default: kraken.toml, if there is one]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Seeds: a folder, a work folder, a file, a zip archive or the URL of a store; may be repeated
    #[arg(short = 'i', value_name = "PATH")]
    pub(crate) seeds: Vec<PathBuf>,
    /// The work folder; an existing one is resumed [default: kraken-work]
    #[arg(short = 'o', value_name = "DIR")]
    pub(crate) folder: Option<PathBuf>,
    /// The most workers [default: the CPUs that this process may use]
    #[arg(short = 'j', value_name = "N", value_parser = up_to(MAX_WORKERS))]
    cap: Option<usize>,
    /// Stop after this long, such as 90s or 10m [default: at Ctrl-C]
    #[arg(long, value_parser = duration)]
    time: Option<Duration>,
    /// Stop after this many executions
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    runs: Option<u64>,
    /// Stop after this long without a new edge or finding; in a project, once every target has had such a stretch
    #[arg(long, value_name = "TIME", value_parser = duration)]
    until_plateau: Option<Duration>,
    /// Stop at the first new finding
    #[arg(long)]
    stop_on_finding: bool,
    /// Which findings fail the run
    #[arg(long, value_name = "WHICH", default_value = "new")]
    fail_on: FailOn,
    /// Favour the code that has changed since this git revision, or in this patch file, and say how much of it was reached
    #[arg(long, value_name = "REV|PATCH")]
    diff: Option<PathBuf>,
    /// The target without the change, or a project's folder of such. A failure that it shows too does not fail the run
    #[arg(long, value_name = "PATH")]
    base: Option<PathBuf>,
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
    /// The fixed path from which a program reads its input
    #[arg(long, value_name = "PATH", conflicts_with = "suffix")]
    input_file: Option<PathBuf>,
    #[command(flatten)]
    permissions: PermissionArgs,
    /// Seeds the random choices; with -j 1 and --runs, it repeats a run
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// How the number of workers is chosen
    #[arg(long, value_name = "MODE", default_value = "adaptive", value_parser = one_of(&PARALLELISMS))]
    parallelism: Parallelism,
    /// How a worker picks its next input
    #[arg(long, value_name = "MODE", default_value = "aco", value_parser = one_of(&SELECTIONS))]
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
    /// Take orders from a coordinator on standard input
    #[arg(long, hide = true)]
    pub(crate) coordinated: bool,
    /// The target's arguments. A program gets its input's path for @@, and otherwise the input on stdin
    #[arg(last = true, value_name = "ARGS")]
    arguments: Vec<OsString>,
}

fn role() -> impl TypedValueParser<Value = Role> {
    static ROLES: LazyLock<PerRole<(&str, Role, &str)>> =
        LazyLock::new(|| Role::ALL.map(|role| (role.name(), role, role.purpose())));
    one_of(&*ROLES)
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

impl Options {
    fn work_folder(&self) -> PathBuf {
        self.folder.clone().unwrap_or(DEFAULT_FOLDER.into())
    }

    /// Checks the options that name places, and returns the store's address if there is one.
    fn store_address(&self) -> Result<Option<Address>> {
        let address = self.sync.as_deref().map(Address::parse).transpose()?;
        ensure!(
            self.folder.iter().all(|folder| matches!(Address::of(folder), Ok(None))),
            "-o takes a folder on this machine: name a store with --sync"
        );
        Ok(address)
    }

    /// Reads the change that `--diff` names.
    fn change(&self) -> Result<Option<Change>> {
        Ok(self.diff.as_deref().map(Change::read).transpose().map_err(UsageError)?)
    }

    /// Refuses the options that choose among a project's targets.
    fn check_single(&self) -> Result<()> {
        ensure!(
            self.only.is_empty() && self.skip.is_empty() && self.config.is_none(),
            "--only, --skip and --config are for a project: name a folder of targets"
        );
        Ok(())
    }
}

/// Fuzzes until a limit or a signal, and then prints a summary.
pub(crate) fn run(options: Options) -> Result<Outcome> {
    let Some(target) = options.target.clone().filter(|target| !target.is_dir()) else {
        return project::run_folder(&options);
    };
    options.check_single().map_err(UsageError)?;
    let fuzz = |target: &Path| match (options.coordinated, options.also.is_empty()) {
        (true, _) => single::run_coordinated(target, options.clone()),
        (false, true) => single::run(target, options.clone()),
        (false, false) => project::run_builds(target, &options),
    };
    if python::is_script(&target) {
        return python::build_and_start(&target, None, None, fuzz);
    }
    fuzz(&target)
}
