//! `kraken bisect` finds the commit that has brought a finding, or the one that has removed it.

use std::ffi::OsString;
use std::io::{Write, stdout};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, bail, ensure};
use kraken_builder::revision::{Recipe, Wanted, Workshop};
use kraken_builder::rust::find_fuzz_crate;
use kraken_os::git::Repository;
use kraken_os::signals::SignalFlags;
use kraken_os::text::one_line;
use kraken_targets::conditions::Conditions;
use kraken_targets::inputs::corpus::name_of;
use kraken_targets::spec::Choices;
use kraken_targets::usage_error::UsageError;
use kraken_targets::{FailureKind, config, target_file};
use kraken_triage::bisect::{Search, sight_on};
use kraken_triage::probe::runs_needed;
use kraken_triage::reproducer::Reproducer;
use kraken_workdir::{Bisection, Commit, Finding, FindingState, Sight};
use log::{info, warn};

use crate::args::finding::FindingArgs;
use crate::args::run_args::RunArgs;
use crate::args::source::Source;
use crate::outcome::Outcome;

/// The most commits that are listed, if the search leaves several.
const MAX_LISTED: usize = 20;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kraken bisect sigfpe-0339 -o work --good v1.2
  kraken bisect sigfpe-0339 -o work --script build.sh
  kraken bisect sigfpe-0339 -o work --fixed")]
/// The options of `kraken bisect`.
pub(crate) struct Options {
    #[command(flatten)]
    finding: FindingArgs,
    /// A revision without the bug [default: one that is found by stepping back; with --fixed, HEAD]
    #[arg(long, value_name = "REV")]
    good: Option<OsString>,
    /// A revision with the bug [default: HEAD; for a fixed bug, the one that last showed it]
    #[arg(long, value_name = "REV")]
    bad: Option<OsString>,
    /// Find the commit that has removed the bug
    #[arg(long)]
    fixed: bool,
    /// The OSS-Fuzz build script [default: that of kraken.toml, or else cargo builds]
    #[arg(long, value_name = "FILE")]
    script: Option<PathBuf>,
    /// The script's $SRC [default: that of kraken.toml, or the script's folder]
    #[arg(long, value_name = "DIR")]
    src: Option<PathBuf>,
    /// The folder of the fuzz crate [default: fuzz, here or further up]
    #[arg(long, value_name = "DIR", conflicts_with = "script")]
    fuzz_dir: Option<PathBuf>,
    #[command(flatten)]
    run_args: RunArgs,
}

/// The one sanitizer of a build with this name that a failure of this `kind` needs.
fn needed_sanitizer<'a>(build: &'a str, kind: &FailureKind) -> &'a str {
    match build.split('+').next().unwrap_or_default() {
        _ if *kind == FailureKind::UndefinedBehavior => "undefined",
        "leak" => "address",
        costliest => costliest,
    }
}

/// Works out how the target of a finding with these `conditions` is built.
fn recipe(options: &Options, choices: &Choices, conditions: &Conditions) -> Result<Recipe> {
    let real = |path: &Path| path.canonicalize().with_context(|| format!("cannot use {}", path.display()));
    let is_cargo = options.fuzz_dir.is_some() || conditions.features.is_some();
    let python = conditions.script.as_ref().map(|script| PathBuf::from(&script.path));
    if let Some(script) =
        options.script.clone().or(python).or(choices.config.script.clone().filter(|_| !is_cargo))
    {
        let path = real(&script)?;
        let src =
            options.src.clone().or(choices.config.src.clone()).unwrap_or_else(|| path.with_file_name(""));
        return Ok(Recipe::Script { path, src: real(&src)? });
    }
    let folder = find_fuzz_crate(options.fuzz_dir.clone());
    ensure!(
        folder.is_ok() || is_cargo,
        "name the script that builds the target, with --script or as `script` in {}",
        config::FILE
    );
    Ok(Recipe::Cargo {
        folder: real(&folder?)?,
        features: conditions.features.clone().unwrap_or_default().arguments(),
    })
}

/// The older end of the search, if one is known, and the newer.
fn ends(options: &Options, repository: &Repository, finding: &Finding) -> Result<(Option<String>, String)> {
    let commit = |name: &OsString| {
        let hint = if repository.is_shallow() {
            ": this clone is shallow, so run `git fetch --unshallow`"
        } else {
            ""
        };
        repository
            .commit(name)
            .with_context(|| format!("{} is no commit of this repository{hint}", name.display()))
    };
    let [good, bad] = [&options.good, &options.bad].map(|name| name.as_ref().map(commit).transpose());
    let (good, head) = (good?, commit(&"HEAD".into())?);
    let shown = finding
        .details
        .code
        .as_ref()
        .and_then(|code| code.revision.as_ref())
        .filter(|revision| !revision.is_modified);
    let shown = shown.filter(|_| options.fixed || finding.record.state == FindingState::Fixed);
    let bad = bad?.or_else(|| repository.commit(shown?.commit.as_ref()));
    if !options.fixed {
        return Ok((good, bad.unwrap_or(head)));
    }
    let is_before = |good: &String| {
        bad.iter().any(|bad| repository.run(&format!("merge-base --is-ancestor {good} {bad}"), &[]).is_ok())
    };
    if good.as_ref().is_some_and(is_before) {
        info!("--good comes before the bug, so its fix is looked for up to HEAD");
    }
    let new = good.filter(|good| !is_before(good)).unwrap_or(head);
    Ok((bad, new))
}

/// All that is needed to say what a commit shows of a finding.
struct Bench {
    finding: Finding,
    conditions: Conditions,
    choices: Choices,
    workshop: Workshop,
    signals: SignalFlags,
    record: Bisection,
    builds: usize,
}

impl Bench {
    /// Builds `commit`, and runs the finding's inputs on it.
    fn try_commit(&mut self, commit: &str) -> Result<Sight> {
        self.builds += 1;
        let path = match self.workshop.build(commit)? {
            Ok(path) => path,
            Err(reason) => return Ok(Sight::Skipped(reason)),
        };
        let start = || {
            Reproducer::start(self.choices.setup(target_file::open(&path)?, &self.conditions, true)?.replayer)
        };
        let mut reproducer = match start() {
            Ok(reproducer) => reproducer,
            Err(error) => return Ok(Sight::Skipped(format!("its target cannot be run: {error:#}"))),
        };
        reproducer.cancelled = self.signals.stop.clone();
        let (sight, place) = sight_on(&mut reproducer, &self.finding);
        reproducer.replayer.target.close();
        if let Some(frame) = place.first().filter(|frame| self.workshop.is_users(frame.file.as_ref())) {
            bail!(
                "the build of {commit:.12} has used your own {}: have the script find the sources through $SRC, or by relative paths",
                frame.file
            );
        }
        Ok(sight)
    }

    /// What `commit` shows, of which so many are `left`. A commit is built only once.
    fn look(&mut self, commit: &str, left: Option<usize>) -> Result<Sight> {
        if let Some(sight) = self.record.sights.get(commit) {
            return Ok(sight.clone());
        }
        let title = self
            .workshop
            .worktree
            .text("log -1 --no-show-signature", &["--format=%h %s".as_ref(), commit.as_ref()])?;
        let rest = left.map(|left| format!(", one of {left} that are left")).unwrap_or_default();
        info!("building {}{rest}", one_line(&title));
        let sight = self.try_commit(commit);
        ensure!(!self.signals.stop.load(Relaxed), "stopped: the same command goes on from here");
        let sight = sight?;
        match &sight {
            Sight::Present => info!("  it shows the bug"),
            Sight::Absent => info!("  it does not show the bug"),
            Sight::Skipped(reason) => info!("  skipped, since {}", one_line(reason)),
        }
        self.record.sights.insert(commit.into(), sight.clone());
        self.record.save(&self.finding).map(|()| sight)
    }
}

/// Checks all that the user has named. Returns the bench, and the ends of the search.
fn prepare(
    options: &Options,
    source: &Source,
    finding: Finding,
) -> Result<(Bench, (Option<String>, String))> {
    ensure!(
        matches!(source, Source::Folder(_)),
        "a store does not say how a target is run: name a work folder with -o"
    );
    finding.input()?;
    ensure!(
        finding.details.rate().is_none_or(|rate| runs_needed(rate).is_some()),
        "no replay has ever shown {}, so no commit can be told to be without it",
        finding.id
    );
    ensure!(
        finding.details.rate().is_some(),
        "{} has not been replayed yet: resume its campaign for a few seconds",
        finding.id
    );
    let repository = Repository::around(".".as_ref())
        .context("run this in the repository that has the target's sources")?;
    let conditions = finding.conditions().map_or_else(|| source.conditions(None), Ok)?;
    let mut choices = options.run_args.choices(None)?;
    let recipe = recipe(options, &choices, &conditions)?;
    let ends = ends(options, &repository, &finding)?;
    let script = if let Recipe::Script { path, .. } = &recipe { std::fs::read(path)? } else { Vec::new() };
    let wanted = Wanted {
        recipe,
        sanitizer: needed_sanitizer(&conditions.build_name(), &finding.details.kind).into(),
        target: conditions.target.clone().into(),
        sources: finding.details.frames.iter().map(|frame| PathBuf::from(&frame.file)).collect(),
    };
    let flags = ["CFLAGS", "CXXFLAGS", "RUSTFLAGS"].map(std::env::var_os);
    let recipe = name_of(
        format!("{:?}", (&wanted, &choices.spec, name_of(&script), flags, finding.input()?)).as_bytes(),
    );
    let mut record = Bisection::of(&finding);
    if record.recipe != recipe {
        record = Bisection { recipe, sights: [].into(), ..record };
    }
    let signals = SignalFlags::to_stop()?;
    let workshop = Workshop::open(repository, wanted)?;
    choices.spec.variables.splice(..0, workshop.variables());
    Ok((Bench { finding, conditions, choices, workshop, signals, record, builds: 0 }, ends))
}

/// Runs the search, and prints its answer as the last line.
pub(crate) fn run(options: &Options) -> Result<Outcome> {
    let (source, finding) = options.finding.open()?;
    let (mut bench, (old, new)) = prepare(options, &source, finding).map_err(UsageError)?;
    let worktree = &bench.workshop.worktree.clone();
    let wanted = if options.fixed { Sight::Absent } else { Sight::Present };
    let found = Search { worktree, wanted, look: &mut |commit, left| bench.look(commit, left) }.run(old, new);
    let Bench { finding, mut record, builds, signals, .. } = bench;
    ensure!(found.is_ok() || !signals.stop.load(Relaxed), "stopped: the same command goes on from here");
    // Whatever has kept a commit from building may have been mended by the next search.
    record.sights.retain(|_, sight| !matches!(sight, Sight::Skipped(_)));
    if let Ok(found) = &found {
        if options.fixed { &mut record.fixed } else { &mut record.introduced }.clone_from(found);
    }
    record.save(&finding)?;
    let found = found?;
    let deed = if options.fixed { "removed" } else { "brought" };
    let print = |Commit { hash, subject }: &Commit| writeln!(stdout(), "{hash} {}", one_line(subject));
    if let [only] = &found[..] {
        info!("after {builds} builds, this commit {deed} {}:", finding.id);
        return Ok(print(only).map(|()| Outcome::Clean)?);
    }
    found.iter().take(MAX_LISTED).try_for_each(print)?;
    if found.len() > MAX_LISTED {
        warn!("those are only the newest {MAX_LISTED}");
    }
    bail!(
        "one of these {} commits {deed} {}. The first of them {}, and skipped commits keep the search from going on",
        found.len(),
        finding.id,
        if options.fixed { "is without it" } else { "has it" }
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_sanitizer_that_has_noticed_the_bug_is_built() {
        for (build, kind, expected) in [
            ("address+undefined", "heap-buffer-overflow", "address"),
            ("address+undefined", "undefined-behavior", "undefined"),
            ("leak", "leak", "address"),
            ("none", "sigsegv", "none"),
        ] {
            assert_eq!(needed_sanitizer(build, &kind.to_owned().into()), expected);
        }
    }
}
