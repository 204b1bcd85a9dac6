//! `kraken go` builds the fuzz tests of Go packages, and fuzzes them as one project.

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};
use kraken_builder::go::FuzzTests;
use kraken_builder::script::SANITIZERS;
use kraken_targets::config::Sanitizer;
use kraken_targets::discovery;
use kraken_targets::usage_error::UsageError;

use super::fuzz;
use crate::args::values::{DEFAULT_FOLDER, one_of};
use crate::outcome::Outcome;

/// The options of `kraken go`.
#[derive(Debug, Clone, clap::Args)]
#[group(skip)]
#[command(mut_args(fuzz::rename_target(
    "PACKAGES",
    "The packages, as `go test` takes them [default: that of this folder]"
)))]
#[command(after_help = "\
Examples:
  kraken go ./... --time 10m
  kraken go ./parser --only '*FuzzHeader'
  kraken findings --export testdata/fuzz")]
pub(crate) struct Options {
    /// Build tags, separated by commas [default: those of GOFLAGS]
    #[arg(long, value_name = "LIST")]
    tags: Option<String>,
    /// Only build, and print the path of each program
    #[arg(long)]
    build_only: bool,
    /// Only `none` works, and any other gets the reason
    #[arg(long, hide = true, value_parser = one_of(&SANITIZERS))]
    sanitizer: Option<Sanitizer>,
    #[command(flatten)]
    fuzz: fuzz::Options,
}

/// Builds the tests, and goes on as `kraken fuzz`.
pub(crate) fn run(options: &Options) -> Result<Outcome> {
    let Options { mut fuzz, tags, build_only, sanitizer } = options.clone();
    if sanitizer.is_some_and(|sanitizer| sanitizer != Sanitizer::None) {
        bail!(UsageError(anyhow!(
            "Go tests are fuzzed without a sanitizer, and without Go's race detector. To look for races, use `go test -race -fuzz`"
        )));
    }
    let choices = fuzz.choices()?;
    let mut patterns = std::mem::take(&mut fuzz.targets);
    patterns.extend(patterns.is_empty().then(|| PathBuf::from(".")));
    let tests = FuzzTests::find(&patterns, tags.as_deref()).map_err(UsageError)?;
    let is_chosen = discovery::name_filter(&tests.names(), &fuzz.only, &fuzz.skip).map_err(UsageError)?;
    let (programs, left_out) = tests.build(&is_chosen).map_err(UsageError)?;
    if build_only {
        programs.iter().try_for_each(|program| writeln!(stdout(), "{}", program.display()))?;
        return Outcome::Clean.unless_left_out(left_out, "packages");
    }
    kraken_sync::store::withdraw_credentials()?;
    // A campaign must know the targets that it skips.
    let skipped =
        tests.names().into_iter().filter(|name| !is_chosen(name)).map(|name| tests.folder.join(name));
    let targets = discovery::at(programs.into_iter().chain(skipped).collect(), &choices.config);
    drop(is_chosen);
    fuzz.ignored_by_git = fuzz.folder.is_none().then(|| DEFAULT_FOLDER.into());
    fuzz::run_targets(&fuzz, &choices, Some(tests.folder), targets)?.unless_left_out(left_out, "packages")
}
