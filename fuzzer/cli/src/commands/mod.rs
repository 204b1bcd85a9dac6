//! One file for each subcommand.

pub(crate) mod build;
pub(crate) mod cargo;
pub(crate) mod fuzz;
pub(crate) mod regions;
pub(crate) mod repro;
pub(crate) mod status;

/// The work folder, unless the user names one.
const DEFAULT_FOLDER: &str = "kraken-work";
