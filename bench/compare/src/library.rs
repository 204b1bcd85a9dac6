//! What is fuzzed: a harness with its seeds and dictionary.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::corpus::files_in;
use crate::insertion::Insertion;
use crate::options::{Options, checkout};
use crate::suite::{Build, Suite};
use crate::{crates, samples};

/// What the trials on a library compare.
#[derive(Clone, Copy, PartialEq)]
pub enum Measure {
    Coverage,
    /// The branches that the seeds do not have.
    NewCoverage,
    /// The time to find each bug of `programs/planted.c`.
    PlantedBugs,
    /// The time to find each bug of an old release.
    KnownBugs,
    Speed,
}

/// The benchmark's own harnesses, in `programs`.
const SPECIAL: [(&str, Measure); 2] = [("planted", Measure::PlantedBugs), ("empty", Measure::Speed)];

#[derive(Clone)]
pub struct Library {
    /// Also the name of the program that `harnesses/build` leaves.
    pub name: String,
    /// A folder with a `build.sh`, or one source file.
    pub harness: PathBuf,
    pub build: Build,
    pub measure: Measure,
    /// Those of a program with a `main` of its own, from the file `arguments`. `@@` is the input's path.
    pub arguments: Option<Vec<String>>,
    pub seeds: PathBuf,
    pub dictionary: Option<PathBuf>,
    /// Lines that are added to its sources.
    pub insertion: Option<Insertion>,
}

impl Library {
    pub fn chosen_by(options: &Options) -> Result<Vec<Self>> {
        let build = options.suite.build();
        match &options.harness {
            Some(_) if options.suite == Suite::Bugs => bail!("--suite bugs takes no --harness"),
            Some(harness) => Ok(vec![Self::new(harness.clone(), build)?.in_suite(options)?]),
            None => {
                let names = options.libraries.clone().unwrap_or(options.suite.libraries());
                names.iter().map(|name| Self::bundled(name, build)?.in_suite(options)).collect()
            }
        }
    }

    /// The harness with its own seeds, and no dictionary.
    pub fn new(harness: PathBuf, build: Build) -> Result<Self> {
        let name = if harness.is_dir() { harness.file_name() } else { harness.file_stem() };
        let mut name = name.context("the harness's path has no name")?.to_string_lossy().into_owned();
        if harness == crates::target(&name) {
            name = name.replace('_', "-");
        }
        // AFL++ and LibAFL cannot start without a seed.
        let seeds = Some(harness.join("seeds")).filter(|seeds| seeds.is_dir());
        let seeds = seeds.unwrap_or_else(|| programs().join("seeds"));
        let special = SPECIAL.iter().find(|(name, _)| harness == program(name));
        let measure = special.map_or(Measure::Coverage, |&(_, measure)| measure);
        let listed = std::fs::read_to_string(harness.join("arguments")).ok();
        let arguments = listed.map(|lines| lines.lines().map(String::from).collect());
        Ok(Self { name, harness, build, measure, arguments, seeds, dictionary: None, insertion: None })
    }

    /// One of the project's own harnesses. Those of crates are known only to `Build::Old`.
    pub fn bundled(name: &str, build: Build) -> Result<Self> {
        Self::new(bundled(name, build)?, build)
    }

    /// Starts from the library's real files and dictionary, which are kept under `dir`.
    pub fn with_samples(self, dir: &Path) -> Result<Self> {
        let folder = samples::fetch(dir, &self)?;
        let dictionary = Some(folder.join("dict")).filter(|file| file.exists());
        Ok(Self { seeds: folder.join("seeds"), dictionary, ..self })
    }

    /// Takes the seeds, the dictionary and the measure that the suite and the other options ask for.
    fn in_suite(mut self, options: &Options) -> Result<Self> {
        if options.suite != Suite::Small && options.harness.is_none() {
            self = self.with_samples(&options.dir())?;
        }
        self.dictionary = options.dict.clone().or(self.dictionary);
        self.seeds = options.seeds.clone().unwrap_or(self.seeds);
        ensure!(!files_in(&self.seeds)?.is_empty(), "no seeds in {}", self.seeds.display());
        match options.suite {
            Suite::Small | Suite::Realistic | Suite::Programs => {}
            Suite::Saturated => {
                self.seeds = options.seeds.clone().unwrap_or(samples::saturated(options, &self.name));
                self.measure = Measure::NewCoverage;
            }
            Suite::Bugs | Suite::Crashes => self.measure = Measure::KnownBugs,
        }
        Ok(self)
    }

    pub fn built_as(&self, build: Build) -> Self {
        Self { build, ..self.clone() }
    }

    pub fn is_rust(&self) -> bool {
        self.harness == crates::target(&self.name)
    }

    /// The files that decide what a trial measures.
    pub fn files(&self) -> Result<Vec<PathBuf>> {
        let mut files = match self.harness.is_dir() {
            true => files_in(&self.harness)?,
            false => vec![self.harness.clone()],
        };
        files.extend(files_in(&self.seeds)?);
        files.extend(self.dictionary.clone());
        Ok(files)
    }
}

/// The folder of the benchmark's own C files.
pub fn programs() -> PathBuf {
    checkout().join("bench/compare/programs")
}

fn program(name: &str) -> PathBuf {
    programs().join(name).with_extension("c")
}

fn bundled(name: &str, build: Build) -> Result<PathBuf> {
    if build == Build::Old {
        let known = Suite::Bugs.libraries();
        ensure!(
            known.contains(&name.into()),
            "'{name}' has no old release; these have: {}",
            known.join(", ")
        );
        if crates::target(name).exists() {
            return Ok(crates::target(name));
        }
    }
    let harnesses = checkout().join("harnesses");
    let has_recipe = |folder: &Path| folder.join("build.sh").is_file();
    if SPECIAL.iter().any(|special| special.0 == name) {
        return Ok(program(name));
    }
    let places = [harnesses, checkout().join("bench/compare/commands")];
    if let Some(folder) = places.iter().map(|place| place.join(name)).find(|folder| has_recipe(folder)) {
        return Ok(folder);
    }
    let folders = places
        .iter()
        .flat_map(|place| place.read_dir())
        .flatten()
        .flatten()
        .filter(|entry| has_recipe(&entry.path()));
    let mut known: Vec<_> = folders.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
    known.sort();
    known.extend(SPECIAL.map(|(name, _)| name.into()));
    bail!("unknown library '{name}'; the known ones are {}", known.join(", "))
}
