//! `kraken completions` and `kraken man`, both made from the options' own descriptions.

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Command;
use clap_complete::Shell;

use crate::outcome::Outcome;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Example:
  kraken completions bash > ~/.local/share/bash-completion/completions/kraken")]
/// The options of `kraken completions`.
pub(crate) struct Completions {
    /// The shell
    shell: Shell,
}

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kraken man | man -l -
  kraken man --dir ~/.local/share/man/man1")]
/// The options of `kraken man`.
pub(crate) struct Man {
    /// Instead, write a page for each subcommand into this folder
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
}

/// Prints the completion script for `command`.
pub(crate) fn completions(options: &Completions, mut command: Command) -> Result<Outcome> {
    let mut script = Vec::new();
    clap_complete::generate(options.shell, &mut command, "kraken", &mut script);
    Ok(stdout().write_all(&script).map(|()| Outcome::Clean)?)
}

/// Prints one manual page for all of `command`, or writes a page for each subcommand.
pub(crate) fn man(options: &Man, command: Command) -> Result<Outcome> {
    let mut command = command.disable_help_subcommand(true);
    if let Some(folder) = &options.dir {
        let written =
            std::fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(command, folder));
        return written
            .map(|()| Outcome::Clean)
            .with_context(|| format!("cannot write to {}", folder.display()));
    }
    command.build();
    let mut page = Vec::new();
    clap_mangen::Man::new(command.clone()).render(&mut page)?;
    for subcommand in command.get_subcommands() {
        let mut section = Vec::new();
        let man = clap_mangen::Man::new(subcommand.clone());
        man.render_synopsis_section(&mut section)?;
        man.render_options_section(&mut section)?;
        man.render_extra_section(&mut section)?;
        writeln!(page, ".SH \"KRAKEN {}\"", subcommand.get_name().to_uppercase())?;
        page.extend(
            String::from_utf8_lossy(&section).replace(".SH EXTRA", ".PP").replace("\n.SH ", "\n.SS ").bytes(),
        );
    }
    Ok(stdout().write_all(&page).map(|()| Outcome::Clean)?)
}
