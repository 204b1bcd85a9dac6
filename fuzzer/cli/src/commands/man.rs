//! `kraken man` prints the manual page, which is made from the options' own descriptions.

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;

use crate::outcome::Outcome;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kraken man | man -l -
  kraken man --dir ~/.local/share/man/man1")]
/// The options of `kraken man`.
pub(crate) struct Options {
    /// Instead, write a page for each subcommand into this folder
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
}

/// Prints one manual page for all of `kraken`, or writes a page for each subcommand.
pub(crate) fn run(options: &Options) -> Result<Outcome> {
    let mut command = crate::Cli::command().disable_help_subcommand(true);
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
