//! `kraken completions` prints a script that is made from the options' own descriptions.

use std::io::{Write, stdout};

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use crate::outcome::Outcome;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Example:
  kraken completions bash > ~/.local/share/bash-completion/completions/kraken")]
/// The options of `kraken completions`.
pub(crate) struct Options {
    /// The shell
    shell: Shell,
}

/// Prints the script.
pub(crate) fn run(options: &Options) -> Result<Outcome> {
    let mut script = Vec::new();
    clap_complete::generate(options.shell, &mut crate::Cli::command(), "kraken", &mut script);
    Ok(stdout().write_all(&script).map(|()| Outcome::Clean)?)
}
