//! `kraken build` runs an OSS-Fuzz build script, once for each sanitizer, or makes a target of a Python script.

use std::path::PathBuf;

use anyhow::Result;
use kraken_builder::project::Request;
use kraken_builder::script::SANITIZERS;
use kraken_os::text::{printable, shell_word};
use kraken_targets::config::{Config, Sanitizer};
use kraken_targets::usage_error::UsageError;

use crate::args::values::one_of;
use crate::outcome::Outcome;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kraken build build.sh
  kraken build build.sh --sanitizer address,undefined,memory
  kraken build fuzz/*.py")]
/// The options of `kraken build`.
pub(crate) struct Options {
    /// An OSS-Fuzz build script, which runs in the current folder, or Atheris scripts [default: that of kraken.toml]
    script: Vec<PathBuf>,
    /// The sanitizers to build with, separated by commas. Each of several gets a copy of the sources, and a folder in
    /// $OUT [default: address; for Python, what its extensions need]
    #[arg(long, value_delimiter = ',', value_parser = one_of(&SANITIZERS))]
    sanitizer: Vec<Sanitizer>,
    /// $SRC [default: the script's folder]
    #[arg(long, value_name = "DIR")]
    src: Option<PathBuf>,
    /// $OUT, where the script leaves the targets [default: out]
    #[arg(short = 'o', long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// $WORK [default: a temporary folder]
    #[arg(long, value_name = "DIR")]
    work: Option<PathBuf>,
    /// The settings of a project [default: kraken.toml, if there is one]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

/// Runs the script, and prints the command that fuzzes what it has built.
pub(crate) fn run(options: &Options) -> Result<Outcome> {
    let Options { script, sanitizer, src, out, config, .. } = options;
    let request = |config| Request::new(config, script.clone(), sanitizer, src.clone(), out.clone());
    let config = Config::find(config.as_deref()).map_err(UsageError)?;
    let is_named = config.file.is_some() && out.is_none();
    let request = request(config).map_err(UsageError)?;
    request.run(options.work.as_deref())?;
    let config =
        options.config.iter().map(|file| format!(" --config {}", shell_word(file))).collect::<String>();
    let out = if is_named { String::new() } else { format!(" {}", shell_word(&request.out)) };
    eprintln!("To fuzz what it built:\n  kraken fuzz{}", printable(&(out + &config)));
    Ok(Outcome::Clean)
}
