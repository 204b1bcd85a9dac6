//! A library at one age: the inputs that its trials start from, and the judges of what they reach.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::bugs::judge::BugJudge;
use crate::corpus::{Input, files_in, inputs_in};
use crate::crates;
use crate::engines::{Contender, Engine, libfuzzer};
use crate::experiments::lab::{Lab, PinnedTrial};
use crate::experiments::run::Plan;
use crate::judge::Judge;
use crate::library::Library;
use crate::process::output_of;
use crate::results::{Point, Trial, empty_folder};
use crate::samples::make_once;
use crate::suite::Build;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Age {
    /// One small seed, and no dictionary
    One,
    /// Real files and a dictionary
    Real,
    /// The merged corpus of a long campaign from those. Only new branches count
    Old,
}

impl Age {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// What counts the branches and the bugs.
enum Judges {
    /// llvm-cov, with the profile of the seeds.
    C { coverage: Judge, seeds: PathBuf },
    /// A libFuzzer build, which counts edges.
    Rust { libfuzzer: PathBuf, bugs: BugJudge },
}

pub struct Start {
    pub library: Library,
    pub age: Age,
    judges: Judges,
    /// The branches that do not count.
    known: u64,
}

/// The crates are old releases with known bugs. The others have no sanitizer, so that a short trial gets further.
pub fn library(lab: &Lab, name: &str) -> Result<Library> {
    let build = if crates::target(name).exists() { Build::Old } else { Build::Plain };
    Library::bundled(name, build)?.with_samples(&lab.options.dir())
}

/// Returns the merged corpus of a campaign of this `length` on `library`. It is made only once, and `recipe` says how.
pub fn old_corpus(lab: &Lab, library: &Library, program: &Path, length: Duration) -> Result<PathBuf> {
    let name = format!("old/{}-{}s", library.name, length.as_secs());
    let folder = lab.folder.join(&name);
    make_once(&folder, |partial| {
        eprintln!("Making the old corpus of {}", library.name);
        let arguments = || ["--"].into_iter().chain(library.arguments.iter().flatten().map(String::as_str));
        let plan = Plan::new(lab, &name, program, 1).time(length).option("-i", &library.seeds);
        let plan = plan.options("--dict", &library.dictionary).args(arguments());
        let campaign = plan.command_line();
        let mut merge = lab.command("kraken");
        merge.arg("merge").arg(program).arg("-i").arg(plan.run()?.work.join("corpus"));
        output_of(merge.arg("-o").arg(partial.join("seeds")).args(["-j", "1"]).args(arguments()))?;
        let version = output_of(lab.command("kraken").arg("--version"))?;
        Ok(fs::write(partial.join("recipe"), format!("{version}{campaign}\n{merge:?}\n"))?)
    })?;
    Ok(folder.join("seeds"))
}

/// Returns a folder that has only the harness's own seed, or else the shortest real file.
fn one_seed(lab: &Lab, library: &Library) -> Result<PathBuf> {
    let own = library.harness.join("seeds");
    let folder = lab.folder.join("one").join(&library.name);
    make_once(&folder, |partial| {
        let files = files_in(if own.is_dir() { &own } else { &library.seeds })?;
        let shortest = files.iter().min_by_key(|file| file.metadata().map_or(u64::MAX, |facts| facts.len()));
        Ok(fs::copy(shortest.context("there is no seed")?, partial.join("seed")).map(drop)?)
    })?;
    Ok(folder)
}

impl Start {
    /// Only the old age needs the `old_corpus`.
    pub fn prepare(lab: &Lab, library: &Library, age: Age, old_corpus: Option<&PathBuf>) -> Result<Self> {
        let tools = &lab.tools;
        let bugs = library.is_rust().then(|| BugJudge::build(tools, library)).transpose()?;
        bugs.iter().try_for_each(|bugs| bugs.old.remove_failing(&library.seeds))?;
        let library = match age {
            Age::One => Library { seeds: one_seed(lab, library)?, dictionary: None, ..library.clone() },
            Age::Real => library.clone(),
            Age::Old => {
                Library { seeds: old_corpus.context("no old corpus was made")?.clone(), ..library.clone() }
            }
        };
        let scratch = lab.work(&format!("seeds/{}-{}", library.name, age.name()));
        empty_folder(&scratch)?;
        let judges = match bugs {
            Some(bugs) => {
                Judges::Rust { libfuzzer: Contender::plain(Engine::Libfuzzer).build(tools, &library)?, bugs }
            }
            None => {
                let coverage = Judge::build(tools, &library, Build::Plain)?;
                let seeds = coverage.profile(&inputs_in(&library.seeds)?, &scratch.join("judge"))?;
                Judges::C { coverage, seeds }
            }
        };
        let mut start = Self { library, age, judges, known: 0 };
        if age == Age::Old {
            start.known = start.branches(lab, &[], &scratch)?;
        }
        Ok(start)
    }

    /// The branches of the seeds and the `corpora` together.
    fn branches(&self, lab: &Lab, corpora: &[PathBuf], folder: &Path) -> Result<u64> {
        match &self.judges {
            Judges::Rust { libfuzzer, .. } => {
                libfuzzer::edges_of(libfuzzer, corpora.iter().chain([&self.library.seeds]), folder)
            }
            Judges::C { coverage, seeds } => {
                // Kraken names an input by its content, so these are the seeds that it has copied.
                let seed_files = files_in(&self.library.seeds)?;
                let names: HashSet<_> = seed_files.iter().map(|file| file.file_name()).collect();
                let mut inputs = Vec::new();
                for corpus in corpora {
                    inputs.extend(inputs_in(corpus)?);
                }
                inputs.retain(|input| !names.contains(&input.path.file_name()));
                let scratch = folder.join("judge-found");
                let found = coverage.profile(&inputs, &scratch)?;
                coverage.count(&lab.tools, &[seeds.clone(), found], &scratch)
            }
        }
    }

    /// Runs one side of a pair on `cpu`. It calls `wait` before the judges take any time from the other side.
    pub fn run(
        &self,
        lab: &Lab,
        (contender, program): (&Contender, &Path),
        cpu: usize,
        time: Duration,
        wait: impl FnOnce(),
    ) -> Result<Trial> {
        let Self { library, judges, .. } = self;
        let outcome = lab.run_pinned(library, contender, program, cpu, time);
        wait();
        let PinnedTrial { mut trial, folder, corpora, failures } =
            outcome.with_context(|| format!("a trial on {}", library.name))?;
        let branches = self.branches(lab, &corpora, &folder)?.saturating_sub(self.known);
        trial.coverage.push(Point { seconds: trial.seconds, branches });
        if let Judges::Rust { bugs, .. } = judges {
            let failures = failures.into_iter().map(|path| Input { found: Duration::ZERO, path });
            [trial.bugs, trial.unfixed_bugs] = bugs.bugs(&mut Vec::from_iter(failures), time)?;
        }
        Ok(trial)
    }
}
