//! The `kraken` program.

#![forbid(unsafe_code)]

mod args;
mod commands;
mod doctor;
mod outcome;
mod report;
mod ui;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use kraken_campaign::logging::{self, Style};
use kraken_os::text::printable;

use crate::outcome::{Outcome, exit_status, is_closed_pipe};

/// A parallel coverage-guided fuzzer that adapts to the program
#[derive(Debug, Parser)]
#[command(name = "kraken", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Also print debugging lines: worker starts and restarts, annealing decisions, sync rounds. RUST_LOG chooses others
    #[arg(short, long, global = true)]
    verbose: bool,
}

const EXAMPLES: &str = "\
Examples:
  kraken-cc -g -O1 -fsanitize=fuzzer,address harness.c -o target
  kraken fuzz ./target -i seeds -o work --time 10m
  kraken fuzz ./program -i seeds -- --parse @@
  kraken build build.sh --sanitizer address,undefined
  kraken fuzz out -o work --time 8h
  kraken findings work
  kraken report work -o report.html";

#[derive(Debug, Subcommand)]
enum Command {
    /// Fuzz a target or a whole project, until Ctrl-C or a limit
    Fuzz(commands::fuzz::Options),
    /// Run an OSS-Fuzz build script, or make a target of an Atheris script
    Build(commands::build::Options),
    /// Build the targets of a cargo-fuzz project, and fuzz them
    #[command(after_help = "Examples:\n  kraken cargo parse --time 10m\n  kraken cargo --all --time 8h")]
    Cargo(commands::cargo::Options),
    /// Show a campaign's counts, while it runs or afterwards
    Status(commands::status::Options),
    /// List the bugs that a campaign has found, or check which a fix has removed
    Findings(commands::findings::Options),
    /// Run a finding again and show its report, or debug it
    Repro(commands::repro::Options),
    /// Shorten an input for as long as it fails in the same way
    #[command(alias = "minimise")]
    Minimize(commands::minimize::Options),
    /// Pick the fewest inputs that have the coverage of all
    Merge(commands::merge::Options),
    /// Explain a campaign: its course, findings, coverage and blockers
    Report(commands::report::Options),
    /// Check this machine, and a target, for what would hinder fuzzing
    Doctor(commands::doctor::Options),
    /// List a target's regions by function and source line
    Regions(commands::regions::Options),
    /// Print completions for a shell
    Completions(commands::manual::Completions),
    /// Print the manual page
    Man(commands::manual::Man),
}

fn run() -> anyhow::Result<Outcome> {
    kraken_campaign::worker::program::work_if_asked()?;
    let Cli { command, verbose } = Cli::parse();
    logging::init(Style { warning: "warning: ", note: "", print: crate::ui::print_line }, verbose);
    // A build may need the store's credentials for a cache of its own. No target may see them.
    // A coordinator's manager is handed them.
    if !matches!(
        command,
        Command::Build(_)
            | Command::Cargo(_)
            | Command::Fuzz(commands::fuzz::Options { coordinated: true, .. })
    ) {
        kraken_sync::store::withdraw_credentials()?;
    }
    match command {
        Command::Fuzz(options) => commands::fuzz::run(&options),
        Command::Build(options) => commands::build::run(&options),
        Command::Cargo(options) => commands::cargo::run(options),
        Command::Status(options) => commands::status::run(&options),
        Command::Findings(options) => commands::findings::run(&options),
        Command::Minimize(options) => commands::minimize::run(&options),
        Command::Merge(options) => commands::merge::run(&options),
        Command::Report(options) => commands::report::run(&options),
        Command::Doctor(options) => commands::doctor::run(&options),
        Command::Completions(options) => commands::manual::completions(&options, Cli::command()),
        Command::Man(options) => commands::manual::man(&options, Cli::command()),
        Command::Repro(options) => commands::repro::run(&options),
        Command::Regions(options) => commands::regions::run(&options),
    }
}

fn main() -> ExitCode {
    let result = run();
    kraken_os::confinement::remove_unused_scratch_folders();
    if let Err(error) = &result
        && !is_closed_pipe(error)
    {
        _ = writeln!(std::io::stderr(), "kraken: error: {}", printable(&format!("{error:#}")));
    }
    ExitCode::from(exit_status(&result))
}
