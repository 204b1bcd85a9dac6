//! `kraken cargo` builds a target of a cargo-fuzz project, and fuzzes it.

use std::path::PathBuf;

use anyhow::{Context, Result};
use kraken_manager::usage_error::UsageError;

use super::fuzz;
use crate::args::values::DEFAULT_FOLDER;
use crate::build::rust;
use crate::build::rust::BuildRequest;
use crate::outcome::Outcome;

/// The options of `kraken cargo`.
#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(mut_arg("target", |target| target.help("The name of a target of the cargo-fuzz project")))]
pub(crate) struct Options {
    #[command(flatten)]
    fuzz: fuzz::Options,
    /// The folder of the fuzz crate [default: fuzz, here or further up]
    #[arg(long, value_name = "DIR")]
    fuzz_dir: Option<PathBuf>,
    /// Features of the fuzz crate to turn on
    #[arg(long, value_name = "LIST")]
    features: Option<String>,
    /// Do not load the region pass into rustc
    #[arg(long)]
    no_regions: bool,
}

/// The folder `named`, or else the nearest `fuzz` crate in the current folder or above it.
fn find_fuzz_crate(named: Option<PathBuf>) -> Result<PathBuf> {
    let is_crate = |folder: &PathBuf| folder.join("Cargo.toml").is_file();
    if let Some(folder) = named {
        let missing = format!("{} has no Cargo.toml", folder.display());
        return Some(folder).filter(is_crate).context(missing);
    }
    let here = std::env::current_dir()?;
    let found = here.ancestors().map(|folder| folder.join("fuzz")).find(is_crate);
    let found =
        found.context("found no fuzz/Cargo.toml here or further up: name its folder with --fuzz-dir")?;
    Ok(found.strip_prefix(&here).map_or(found.clone(), PathBuf::from))
}

/// Builds the target, and goes on as `kraken fuzz` with the corpus and work folder inside the fuzz crate.
pub(crate) fn run(Options { mut fuzz, fuzz_dir, features, no_regions }: Options) -> Result<Outcome> {
    let folder = find_fuzz_crate(fuzz_dir).map_err(UsageError)?;
    let name = fuzz.target;
    fuzz.target = rust::build(&BuildRequest {
        folder: &folder,
        name: name.as_os_str(),
        features,
        regions: !no_regions,
    })?;
    fuzz.seeds.extend(Some(folder.join("corpus").join(&name)).filter(|corpus| corpus.is_dir()));
    fuzz.folder.get_or_insert_with(|| folder.join(DEFAULT_FOLDER).join(&name));
    kraken_sync::store::withdraw_credentials()?;
    fuzz::run(fuzz)
}
