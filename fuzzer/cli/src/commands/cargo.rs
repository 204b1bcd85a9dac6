//! `kraken cargo` builds the targets of a cargo-fuzz project, and fuzzes them.

use std::io::{Write, stdout};
use std::path::{Path, PathBuf};

use anyhow::Result;
use kraken_builder::rust::{self, BuildRequest, RustSanitizer};
use kraken_targets::discovery::{self, ProjectTarget};
use kraken_targets::usage_error::UsageError;
use kraken_workdir::WorkDir;

use super::fuzz;
use crate::args::values::DEFAULT_FOLDER;
use crate::outcome::Outcome;

/// The name of the work folder for `--all`, beside those of single targets.
const ALL_TARGETS: &str = "all-targets";

/// The options of `kraken cargo`.
#[derive(Debug, Clone, clap::Args)]
#[group(skip)]
#[command(mut_arg("target", |target| target.help("The name of a target of the cargo-fuzz project [default: list them]")))]
#[command(after_help = "Examples:\n  kraken cargo parse --time 10m\n  kraken cargo --all --time 8h")]
pub(crate) struct Options {
    /// Build and fuzz all its targets
    #[arg(long, conflicts_with = "target")]
    all: bool,
    /// The folder of the fuzz crate [default: fuzz, here or further up]
    #[arg(long, value_name = "DIR")]
    fuzz_dir: Option<PathBuf>,
    /// Features of the fuzz crate to turn on
    #[arg(long, value_name = "LIST")]
    features: Option<String>,
    /// Do not load the region pass into rustc
    #[arg(long)]
    no_regions: bool,
    /// The sanitizer to build with
    #[arg(long, default_value = "none")]
    sanitizer: RustSanitizer,
    /// Only build, and print the path of each program; without a name, build all
    #[arg(long)]
    build_only: bool,
    #[command(flatten)]
    fuzz: fuzz::Options,
}

/// Builds the targets, and goes on as `kraken fuzz` with the corpus and work folder inside the fuzz crate.
pub(crate) fn run(options: &Options) -> Result<Outcome> {
    let Options { mut fuzz, all, fuzz_dir, features, no_regions, sanitizer, build_only } = options.clone();
    let folder = rust::find_fuzz_crate(fuzz_dir).map_err(UsageError)?;
    let name = fuzz.target.take();
    if name.is_none() && !all && !build_only {
        rust::target_names(&folder)?.iter().try_for_each(|name| writeln!(stdout(), "{name}"))?;
        log::info!("nothing was fuzzed: name one of these targets, or give --all");
        return Ok(Outcome::Clean);
    }
    let request = BuildRequest {
        folder: &folder,
        name: name.as_deref().map(Path::as_os_str),
        features,
        regions: !no_regions,
        sanitizer,
        is_quiet: false,
    };
    let mut programs = rust::build(&request)?;
    if build_only {
        programs.iter().try_for_each(|program| writeln!(stdout(), "{}", program.display()))?;
        return Ok(Outcome::Clean);
    }
    kraken_sync::store::withdraw_credentials()?;
    let work = folder.join(DEFAULT_FOLDER);
    fuzz.folder.get_or_insert_with(|| work.join(name.as_deref().unwrap_or(ALL_TARGETS.as_ref())));
    if let Some(name) = name {
        fuzz.seeds.extend(Some(folder.join("corpus").join(name)).filter(|corpus| corpus.is_dir()));
        fuzz.target = programs.pop();
        return fuzz::run(&fuzz);
    }
    let choices = fuzz.choices()?;
    let mut targets = discovery::among(programs, &choices.config);
    for ProjectTarget { name, spec, .. } in &mut targets {
        let corpus = Some(folder.join("corpus").join(&name)).filter(|corpus| corpus.is_dir());
        // A campaign on this target alone may have run before.
        let earlier = Some(work.join(&name)).filter(|earlier| WorkDir::open(earlier).is_ok());
        spec.seeds.extend(corpus.into_iter().chain(earlier).map(PathBuf::into_os_string));
    }
    fuzz::run_targets(&fuzz, &choices, Some(folder), targets)
}
