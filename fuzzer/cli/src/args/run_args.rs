//! The arguments that say how a target is run, which every command that runs one has.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use kraken_targets::conditions::{Conditions, Setup};
use kraken_targets::config::Config;
use kraken_targets::credentials::look_up;
use kraken_targets::forkserver::fallback::Executor;
use kraken_targets::spec::{Choices, RunSpec, parse_suffix};
use kraken_targets::target_file;

use super::values::{duration, one_of};

const EXECUTORS: [(&str, Executor, &str); 2] = [
    ("auto", Executor::Auto, "Rewind one process after each input, for as long as that works"),
    ("fork", Executor::Fork, "Fork a process for each input"),
];

/// See the [module](self). What they leave out is as `kraken.toml` or the work folder has it.
#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Running the target")]
pub(crate) struct RunArgs {
    /// An input that runs for longer has failed [default: 1s]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub timeout: Option<Duration>,
    /// An input that makes its process use more memory has failed; 0 for no limit [default: 2048]
    #[arg(long, value_name = "MB")]
    pub rss_limit: Option<u32>,
    /// The extension of a program's input file, such as .xml
    #[arg(long, value_name = "EXT", value_parser = parse_suffix)]
    suffix: Option<String>,
    /// The fixed path from which a program reads its input
    #[arg(long, value_name = "PATH", conflicts_with = "suffix")]
    input_file: Option<OsString>,
    /// Make a program's options a part of each input, and give it those that an input has
    #[arg(long)]
    fuzz_options: bool,
    /// How a program is run on many inputs [default: auto]
    #[arg(long, value_name = "MODE", value_parser = one_of(&EXECUTORS))]
    executor: Option<Executor>,
    /// Give the target this variable, even if it looks like a credential; may be repeated
    #[arg(long, value_name = "NAME[=VALUE]", value_parser = variable)]
    env: Vec<(String, String)>,
    /// Let the target change this real file or folder; may be repeated [default: its writes stay private, or are refused]
    #[arg(long, value_name = "PATH")]
    allow_write: Vec<OsString>,
    /// Let the target change any of your files
    #[arg(long)]
    unconfined: bool,
    /// The settings of the project [default: kraken.toml, if there is one]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The target's arguments. A program gets its input's path for @@, and otherwise the input on stdin
    #[arg(last = true, value_name = "ARGS", help_heading = None::<&str>)]
    pub arguments: Vec<OsString>,
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some(("", _)) => Err("it has no name"),
        Some((name, value)) => Ok((name.into(), value.into())),
        None => look_up(text).ok_or("no variable of that name is set: export it, or give NAME=VALUE"),
    }
}

impl RunArgs {
    /// Reads the project's file, and returns all that the user has chosen, with the target `named`.
    pub(crate) fn choices(&self, named: Option<&Path>) -> Result<Choices> {
        let this = self.clone();
        let spec = RunSpec {
            arguments: this.arguments,
            suffix: this.suffix,
            input_file: this.input_file,
            fuzzes_options: this.fuzz_options,
            executor: this.executor,
            timeout: this.timeout,
            rss_limit_mb: this.rss_limit,
            variables: this.env,
            writable: this.allow_write,
            is_unconfined: this.unconfined,
            ..RunSpec::default()
        };
        Ok(Choices { target: named.map(PathBuf::from), spec, config: Config::find(self.config.as_deref())? })
    }
}

/// Opens the target that `choices` name, or else a recorded one, and prepares to run it. It runs under the conditions of a
/// `finding` if there are any, and otherwise under the campaign's `latest`.
pub(crate) fn setup(choices: &Choices, finding: Option<&Conditions>, latest: &Conditions) -> Result<Setup> {
    let recorded = finding.unwrap_or(latest);
    if choices.target.is_none() {
        kraken_builder::restore(recorded)?;
    }
    kraken_builder::start_checked(&choices.choose_target(recorded, latest)?, |path| {
        choices.setup(target_file::open(path)?, recorded, finding.is_some())
    })
}

/// Like [`setup`], for the build at `path`.
pub(crate) fn setup_build(choices: &Choices, path: &Path, latest: &Conditions) -> Result<Setup> {
    setup(&Choices { target: Some(path.into()), ..choices.clone() }, None, latest)
}
