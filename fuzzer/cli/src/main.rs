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

use clap::Parser;
use kraken_campaign::logging::{self, Style};
use kraken_os::text::printable;

use crate::commands::Command;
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
  kraken init && kraken build && kraken fuzz
  kraken-cc -g -O1 -fsanitize=fuzzer,address harness.c -o target
  kraken fuzz ./target -i seeds -o work --time 10m
  kraken fuzz ./program -i seeds -- --parse @@
  kraken build build.sh --sanitizer address,undefined
  kraken fuzz out -o work --time 8h
  kraken findings work
  kraken report work -o report.html";

fn run() -> anyhow::Result<Outcome> {
    kraken_campaign::worker::program::work_if_asked()?;
    let style = Style { warning: "warning: ", note: "", print: crate::ui::print_line };
    if let Some(help) = kraken_builder::stand_ins::help_if_asked() {
        logging::init(style, false);
        kraken_sync::store::withdraw_credentials()?;
        return help().map(|()| Outcome::Clean);
    }
    let Cli { command, verbose } = Cli::parse();
    logging::init(style, verbose);
    // A build may need the store's credentials for a cache of its own. No target may see them.
    // A coordinator's manager is handed them.
    if !matches!(
        command,
        Command::Build(_)
            | Command::Cargo(_)
            | Command::Go(_)
            | Command::Fuzz(commands::fuzz::Options { coordinated: true, .. })
    ) {
        kraken_sync::store::withdraw_credentials()?;
    }
    command.run()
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
