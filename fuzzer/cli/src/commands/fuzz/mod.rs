//! `kraken fuzz` runs a campaign on one target or on a project, and shows it as it goes.

mod display;
mod job;
mod libfuzzer_flags;
mod plan;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Result;
use clap::Arg;
use clap::builder::TypedValueParser;
use glob::Pattern;
use kraken_campaign::config::modes::{Parallelism, Selection};
use kraken_coverage::change::Change;
use kraken_manager::plan::CampaignOptions;
use kraken_manager::project;
use kraken_policy::roles::{PerRole, Role};
use kraken_targets::discovery::ProjectTarget;
use kraken_targets::spec::Choices;
use kraken_targets::usage_error::UsageError;
use libafl_kraken::limits::{MAX_INPUT_LEN, MAX_WORKERS};
use log::warn;

use crate::args::run_args::RunArgs;
use crate::args::store::{STORES, StoreArgs};
use crate::args::values::{cpus, duration, one_of, up_to};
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
    /// A harness built with `kraken-cc -fsanitize=fuzzer`, a program built with `kraken-cc`, Atheris scripts, or a folder
    /// of harnesses or of such scripts [default: the targets of kraken.toml]
    #[arg(id = "target", value_name = "TARGET")]
    pub(crate) targets: Vec<PathBuf>,
    /// Seeds: a folder, a work folder, a file, a zip archive or the URL of a store; may be repeated
    #[arg(short = 'i', long, value_name = "PATH")]
    pub(crate) seeds: Vec<PathBuf>,
    /// The work folder; an existing one is resumed [default: kraken-work]
    #[arg(short = 'o', long = "work", value_name = "DIR")]
    pub(crate) folder: Option<PathBuf>,
    /// A folder that Kraken has chosen among the user's sources, and that git is therefore to ignore.
    #[arg(skip)]
    pub(crate) ignored_by_git: Option<PathBuf>,
    /// The most workers [default: the CPUs that this process may use]
    #[arg(short = 'j', long = "jobs", value_name = "N", value_parser = up_to(MAX_WORKERS))]
    cap: Option<usize>,
    /// A dictionary file, or a folder with one token in each file; may be repeated
    #[arg(long = "dict", value_name = "PATH")]
    dictionaries: Vec<OsString>,
    /// The longest input, in bytes [default: 1 MiB, or the longest seed]
    #[arg(long, value_name = "N", value_parser = up_to(MAX_INPUT_LEN))]
    max_len: Option<usize>,
    /// Print plain lines, even on a terminal
    #[arg(long)]
    plain: bool,
    /// Take a job and orders from a coordinator on standard input
    #[arg(long, hide = true)]
    pub(crate) coordinated: bool,

    /// Stop after this long, such as 90s or 10m [default: at Ctrl-C]
    #[arg(long, value_parser = duration, help_heading = STOPPING)]
    time: Option<Duration>,
    /// Stop after this many executions
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..), help_heading = STOPPING)]
    runs: Option<u64>,
    /// Stop after this long without a new edge or finding; in a project, once every target has had such a stretch
    #[arg(long, value_name = "TIME", value_parser = duration, help_heading = STOPPING)]
    until_plateau: Option<Duration>,
    /// Stop at the first new finding
    #[arg(long, help_heading = STOPPING)]
    stop_on_finding: bool,
    /// Which findings fail the run
    #[arg(long, value_name = "WHICH", default_value = "new", help_heading = STOPPING)]
    fail_on: FailOn,

    #[command(flatten)]
    run_args: RunArgs,

    /// Another build of the target, with other sanitizers; may be repeated
    #[arg(long, value_name = "PATH", requires = "target", help_heading = PROJECTS)]
    also: Vec<PathBuf>,
    /// Of a project, only the targets whose names match, as in 'read_*'; may be repeated
    #[arg(long, value_name = "PATTERN", value_delimiter = ',', help_heading = PROJECTS)]
    pub(crate) only: Vec<Pattern>,
    /// Not the targets whose names match; may be repeated
    #[arg(long, value_name = "PATTERN", value_delimiter = ',', help_heading = PROJECTS)]
    pub(crate) skip: Vec<Pattern>,

    /// Favour the code that has changed since this git revision, or in this patch file, and say how much of it was reached
    #[arg(long, value_name = "REV|PATCH", help_heading = CHANGES)]
    diff: Option<PathBuf>,
    /// The target without the change, or a project's folder of such. A failure that it shows too does not fail the run
    #[arg(long, value_name = "PATH", help_heading = CHANGES)]
    base: Option<PathBuf>,

    /// Share inputs and findings with other machines, through a store at s3://, gs:// or file://
    #[arg(long, value_name = "URL", help_heading = STORES)]
    sync: Option<String>,
    /// The longest time between two syncs
    #[arg(long, value_name = "TIME", default_value = "60s", requires = "sync", value_parser = sync_interval, help_heading = STORES)]
    sync_interval: Duration,
    #[command(flatten)]
    store: StoreArgs,

    /// Seeds the random choices; with -j 1 and --runs, it repeats a run
    #[arg(long, value_name = "N", help_heading = EXPERIMENTS)]
    seed: Option<u64>,
    /// The roles that workers may take, separated by commas [default: all, or `plain` under a `paper` mode]
    #[arg(long, value_name = "ROLES", value_delimiter = ',', value_parser = role(), help_heading = EXPERIMENTS)]
    roles: Vec<Role>,
    /// How the number of workers is chosen
    #[arg(long, value_name = "MODE", default_value = "adaptive", value_parser = one_of(&PARALLELISMS), help_heading = EXPERIMENTS)]
    parallelism: Parallelism,
    /// How a worker picks its next input
    #[arg(long, value_name = "MODE", default_value = "aco", value_parser = one_of(&SELECTIONS), help_heading = EXPERIMENTS)]
    selection: Selection,
}

const STOPPING: &str = "When to stop";
const PROJECTS: &str = "Several targets or builds";
const CHANGES: &str = "Judging a change";
const EXPERIMENTS: &str = "Experiments and the paper's ablations";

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

/// Gives the first argument of a command that includes [`Options`] another `name` and `help`. `Command::mut_arg` would move
/// it behind the target's arguments.
pub(crate) fn rename_target(name: &'static str, help: &'static str) -> impl Fn(Arg) -> Arg {
    move |argument| {
        if argument.get_id() == "target" { argument.value_name(name).help(help) } else { argument }
    }
}

impl Options {
    /// Reads the project's file, and returns all that the user has chosen about running the targets.
    pub(crate) fn choices(&self) -> Result<Choices> {
        let mut choices = self.run_args.choices(None).map_err(UsageError)?;
        choices.spec.max_len = self.max_len;
        choices.spec.dictionaries.clone_from(&self.dictionaries);
        Ok(choices)
    }

    /// Reads the change that `--diff` names, and returns all that the user has chosen about the campaign.
    fn campaign(&self) -> Result<CampaignOptions> {
        let is_paper = self.parallelism == Parallelism::Paper || self.selection == Selection::Paper;
        let is_default = |role: &Role| self.roles.is_empty() && (!is_paper || *role == Role::Plain);
        let change = self.diff.as_deref().map(Change::read).transpose()?;
        change.iter().flat_map(|change| &change.unseen).for_each(|part| warn!("{part}"));
        Ok(CampaignOptions {
            cap: self.cap.unwrap_or_else(cpus),
            time: self.time,
            runs: self.runs,
            plateau: self.until_plateau,
            stop_on_finding: self.stop_on_finding,
            parallelism: self.parallelism,
            selection: self.selection,
            roles: Role::ALL
                .into_iter()
                .filter(|role| is_default(role) || self.roles.contains(role))
                .collect(),
            seed: self.seed,
            change,
            base: self.base.clone().map(OsString::from),
            store: self.sync.clone(),
            sync_interval: self.sync_interval,
            instance_credentials: self.store.access().instance_credentials,
        })
    }
}

/// Fuzzes `targets` until a limit or a signal, and then prints a summary. They are a project's if they have a `source`.
pub(crate) fn run_targets(
    options: &Options,
    choices: &Choices,
    source: Option<PathBuf>,
    targets: Vec<ProjectTarget>,
) -> Result<Outcome> {
    let plan = plan::plan(options, choices, source, targets).map_err(UsageError)?;
    warn_of_afl_variables();
    display::show_campaign(options, choices, &plan, |signals, on_event| match plan.only_job() {
        Some(job) => job::run(job, None, signals, on_event),
        None => project::run(&plan, signals, on_event),
    })
}

/// Fuzzes what the user has named.
pub(crate) fn run(options: &Options) -> Result<Outcome> {
    if options.coordinated {
        return job::run_coordinated();
    }
    let choices = options.choices()?;
    let Some(named) = options.targets.first().filter(|target| options.targets.len() == 1 && !target.is_dir())
    else {
        let plan::Project { source, targets, left_out } =
            plan::find_project(options, &choices).map_err(UsageError)?;
        return run_targets(options, &choices, Some(source), targets)?.unless_left_out(left_out, "scripts");
    };
    kraken_builder::start(named, |path| {
        let target = plan::find_single(options, &choices, path).map_err(UsageError)?;
        run_targets(options, &choices, None, vec![target])
    })
}
