//! `kraken cargo` builds the targets of a cargo-fuzz project, and fuzzes them.

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use kraken_builder::rust::{self, BuildRequest, FuzzTargets, RustSanitizer};
use kraken_os::text::shell_word;
use kraken_targets::discovery::{self, ProjectTarget};
use kraken_targets::facts::Features;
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
#[command(mut_args(fuzz::rename_target(
    "NAME",
    "The name of a target of the cargo-fuzz project [default: list them]"
)))]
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
    features: Vec<String>,
    /// Leave the fuzz crate's default features off
    #[arg(long)]
    no_default_features: bool,
    /// Turn all its features on
    #[arg(long)]
    all_features: bool,
    /// Build without debug assertions and overflow checks
    #[arg(short = 'O', long)]
    release: bool,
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

impl Options {
    fn features(&self) -> Features {
        let chosen =
            self.features.iter().flat_map(|list| list.split([',', ' '])).filter(|name| !name.is_empty());
        let flags =
            Features::FLAGS.into_iter().zip([self.no_default_features, self.all_features, self.release]);
        Features {
            chosen: chosen.map(String::from).collect(),
            flags: flags.filter(|(_, is_given)| *is_given).map(|(flag, _)| flag.into()).collect(),
            ..Features::default()
        }
    }

    /// Keeps those of the crate's `targets` that are to be built.
    fn choose(&self, mut targets: FuzzTargets) -> Result<FuzzTargets> {
        let names = Vec::from_iter(targets.keys().map(String::as_str));
        match &self.fuzz.targets[..] {
            [name] => {
                let (name, all) = (name.to_string_lossy(), names.join(", "));
                targets.retain(|own, _| *own == name);
                ensure!(!targets.is_empty(), "the fuzz crate has no target called {name}, only these: {all}");
            }
            [_, second, ..] => {
                bail!("name one target, or give --all. For seeds, say -i {}", shell_word(second))
            }
            // A campaign must know the targets that it skips.
            [] if !self.build_only => {}
            [] => {
                let is_chosen = discovery::name_filter(&names, &self.fuzz.only, &self.fuzz.skip)?;
                targets.retain(|name, _| is_chosen(name));
            }
        }
        ensure!(!targets.is_empty(), "there is no target to build");
        Ok(targets)
    }
}

/// Builds the targets, and goes on as `kraken fuzz` with the corpus and work folder inside the fuzz crate.
pub(crate) fn run(options: &Options) -> Result<Outcome> {
    let Options { mut fuzz, all, fuzz_dir, no_regions, sanitizer, build_only, .. } = options.clone();
    fuzz.adopt_libfuzzer_flags().map_err(UsageError)?;
    let folder = rust::find_fuzz_crate(fuzz_dir).map_err(UsageError)?;
    let name = fuzz.targets.pop();
    let targets = rust::targets_in(&folder)?;
    if name.is_none() && !all && !build_only {
        targets.keys().try_for_each(|name| writeln!(stdout(), "{name}"))?;
        log::info!("nothing was fuzzed: name one of these targets, or give --all");
        return Ok(Outcome::Clean);
    }
    let request = BuildRequest {
        folder: &folder,
        targets: &options.choose(targets).map_err(UsageError)?,
        features: &options.features(),
        regions: !no_regions,
        sanitizer,
        is_quiet: false,
    };
    let programs = rust::build(&request)?;
    let left_out = request.targets.len().saturating_sub(programs.len());
    if build_only {
        programs.iter().try_for_each(|program| writeln!(stdout(), "{}", program.display()))?;
        return Outcome::Clean.unless_left_out(left_out, "targets");
    }
    kraken_sync::store::withdraw_credentials()?;
    let work = folder.join(DEFAULT_FOLDER);
    fuzz.ignored_by_git = fuzz.folder.is_none().then(|| work.clone());
    fuzz.folder.get_or_insert_with(|| work.join(name.as_deref().unwrap_or(ALL_TARGETS.as_ref())));
    if let Some(name) = name {
        fuzz.seeds.extend(Some(folder.join("corpus").join(name)).filter(|corpus| corpus.is_dir()));
        fuzz.targets = programs;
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
    fuzz::run_targets(&fuzz, &choices, Some(folder), targets)?.unless_left_out(left_out, "targets")
}
