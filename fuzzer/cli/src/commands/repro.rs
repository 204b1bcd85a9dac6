//! `kraken repro` runs one input again, by itself or under a debugger.

use std::io::{Write, stdout};
use std::process::Command;

use anyhow::{Context, Result, anyhow};
use kraken_campaign::target::ReportStyle;
use kraken_campaign::target::replay::Replayer;
use kraken_manager::triage::dedup::Symbols;
use kraken_manager::triage::reproducer::slices;
use kraken_manager::usage_error::UsageError;
use kraken_os::signals::SignalFlags;
use kraken_os::text::printable;

use crate::args::input::{InputArgs, NamedInput};
use crate::outcome::Outcome;

/// How often a finding is run for its report, once it is known to fail by chance.
const MAX_TRIES: usize = 30;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kraken repro work/findings/sigfpe-0339a438
  kraken repro sigfpe -o work --gdb
  kraken repro input.bin --target ./program -- @@")]
/// The options of `kraken repro`.
pub(crate) struct Options {
    #[command(flatten)]
    input: InputArgs,
    /// Run it under gdb, which stops at the failure
    #[arg(long)]
    gdb: bool,
    /// Run it under lldb
    #[arg(long, conflicts_with = "gdb")]
    lldb: bool,
}

/// The command that starts the debugger `name`. It also tries names such as `lldb-19`, which distributions use.
fn debugger(name: &str, arguments: &[&str]) -> Result<Command> {
    let versions = (14..40).rev().map(|version| format!("{name}-{version}"));
    let path = [name.to_owned()].into_iter().chain(versions).find_map(|name| which::which(name).ok());
    let mut command =
        Command::new(path.ok_or_else(|| UsageError(anyhow!("{name} is not on the PATH: install it")))?);
    command.args(arguments);
    Ok(command)
}

/// Runs the input, and prints what the target printed with its stacks symbolised.
pub(crate) fn run(options: &Options) -> Result<Outcome> {
    let named = options.input.resolve().map_err(UsageError)?;
    let NamedInput { setup, input, earlier, finding, .. } = &named;
    if !earlier.is_empty() {
        eprintln!("running {} earlier inputs first", earlier.len());
    }
    if options.gdb || options.lldb {
        let debugger = if options.gdb {
            debugger("gdb", &["-q", "-ex", "run", "--args"])
        } else {
            debugger("lldb", &["-o", "run", "--"])
        }?;
        // Ctrl-C is meant for the debugger. It must not end this process, which holds the input's file open.
        let _signals = SignalFlags::to_stop()?;
        Replayer { reports: ReportStyle::Debugged, ..setup.replayer.clone() }.debug(
            debugger,
            &slices(earlier),
            input,
        )?;
        return Ok(Outcome::Clean);
    }
    let run = |replayer: &Replayer| {
        replayer.run_after(&slices(earlier), input, &|| false)?.context("the replay was cancelled")
    };
    let mut replay = run(&setup.replayer)?;
    if replay.cause.is_none()
        && finding.is_some()
        && let Some((reproducer, _)) = named.find_failure()?
    {
        if !reproducer.replayer.target.inherits_environment {
            eprintln!(
                "it passes in the present environment, so it is run with only the variables that it needs"
            );
        }
        for _ in 0..MAX_TRIES {
            replay = run(&reproducer.replayer)?;
            if replay.cause.is_some() {
                break;
            }
        }
    }
    _ = stdout()
        .write_all(printable(&Symbols::of(&setup.replayer.target).symbolise(&replay.output)).as_bytes());
    Ok(match replay.kind() {
        Some(kind) => {
            eprintln!("the target failed: {kind}");
            Outcome::Finding
        }
        None => {
            eprintln!("the target did not fail");
            named.warn_of_doubts();
            Outcome::Clean
        }
    })
}
