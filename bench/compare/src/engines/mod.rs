//! The fuzzers: how each is built, started, stopped and asked for its count of executions.

mod aflpp;
pub mod kraken;
mod libafl;
pub mod libfuzzer;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::library::Library;
use crate::options::Options;
use crate::pace::Pace;
use crate::process::{Group, POLL, check_interrupt};
use crate::results::Trial;
use crate::toolchain::Toolchain;

/// How long an engine may take to stop once the trial's time is up. What it finds then does not count.
const STOP_TIMEOUT: Duration = Duration::from_secs(20);
const WATCH_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Engine {
    Kraken,
    Libfuzzer,
    /// libFuzzer with its value profile
    LibfuzzerVp,
    Aflpp,
    /// AFL++ without its CmpLog build
    AflppPlain,
    Libafl,
}

impl Engine {
    /// libFuzzer and the LibAFL peer take only harnesses, and only Kraken and libFuzzer take those of cargo-fuzz.
    pub fn can_fuzz(self, library: &Library) -> bool {
        match self {
            Self::Kraken => true,
            Self::Libfuzzer | Self::LibfuzzerVp => library.arguments.is_none(),
            Self::Aflpp | Self::AflppPlain => !library.is_rust(),
            Self::Libafl => library.arguments.is_none() && !library.is_rust(),
        }
    }

    fn start<'a>(self, job: &'a Job) -> Result<Box<dyn Campaign + 'a>> {
        Ok(match self {
            Self::Kraken => Box::new(kraken::Kraken::start(job)?),
            Self::Libfuzzer | Self::LibfuzzerVp => Box::new(libfuzzer::LibFuzzer::start(job)?),
            Self::Aflpp | Self::AflppPlain => Box::new(aflpp::AflPlusPlus::start(job)?),
            Self::Libafl => Box::new(libafl::LibAfl::start(job)?),
        })
    }
}

/// An engine under a name, with more arguments if it is a variant of Kraken.
#[derive(Clone, Debug, PartialEq)]
pub struct Contender {
    pub name: String,
    pub engine: Engine,
    /// Set while its programs are compiled.
    pub variables: Vec<(String, String)>,
    pub arguments: Vec<String>,
    /// Set while Kraken runs.
    pub environment: Vec<(&'static str, OsString)>,
    /// The folder of its programs, if it is another build of Kraken.
    pub kraken_dir: Option<PathBuf>,
    /// The number of runs into which Kraken's time is divided.
    pub runs: u32,
    /// Whether each of those starts from the seeds, in a work folder of its own.
    pub is_afresh: bool,
}

impl Contender {
    /// The path of one of Kraken's programs, in this contender's build.
    fn kraken_program(&self, tools: &Toolchain, name: &str) -> PathBuf {
        self.kraken_dir.as_ref().unwrap_or(&tools.kraken_dir).join(name)
    }

    /// The files that tell one version of the engine from another. libFuzzer's version is LLVM's.
    pub fn files(&self, tools: &Toolchain) -> Vec<PathBuf> {
        match self.engine {
            Engine::Kraken => ["kraken", "kraken-cc"].map(|name| self.kraken_program(tools, name)).into(),
            Engine::Libfuzzer | Engine::LibfuzzerVp => Vec::new(),
            Engine::Aflpp | Engine::AflppPlain => vec![aflpp::fuzzer(tools)],
            Engine::Libafl => vec![libafl::archive(tools)],
        }
    }

    /// Brings the engine and its build of the library up to date, and returns the program.
    pub fn build(&self, tools: &Toolchain, library: &Library) -> Result<PathBuf> {
        match self.engine {
            Engine::Kraken => kraken::build(tools, library, self),
            Engine::Libfuzzer | Engine::LibfuzzerVp => libfuzzer::build(tools, library),
            Engine::Aflpp | Engine::AflppPlain => aflpp::build(tools, library, self.engine),
            Engine::Libafl => libafl::build(tools, library),
        }
    }

    /// Kraken first, then its variants, then the peers.
    pub fn chosen_by(options: &Options) -> Result<Vec<Self>> {
        let mut all: Vec<_> = options.engines.iter().map(|&engine| Self::plain(engine)).collect();
        all.extend(options.variants.iter().chain(&options.other_builds).cloned());
        let resumed =
            |runs| Self { name: format!("kraken-in-{runs}-runs"), runs, ..Self::plain(Engine::Kraken) };
        all.extend(options.resumed.map(resumed));
        all.sort_by_key(Self::is_peer);
        for (index, contender) in all.iter().enumerate() {
            ensure!(
                all[..index].iter().all(|other| other.name != contender.name),
                "'{}' is named twice",
                contender.name
            );
        }
        for name in &options.redo {
            ensure!(
                all.iter().any(|one| one.name == *name),
                "--redo {name}: no such engine or variant in this run"
            );
        }
        Ok(all)
    }

    pub fn plain(engine: Engine) -> Self {
        Self::called(engine.to_possible_value().expect("no engine is hidden").get_name(), engine)
    }

    pub fn called(name: &str, engine: Engine) -> Self {
        Self {
            name: name.into(),
            engine,
            variables: Vec::new(),
            arguments: Vec::new(),
            environment: Vec::new(),
            kraken_dir: None,
            runs: 1,
            is_afresh: false,
        }
    }

    /// Kraken under another `name`.
    fn named(name: &str) -> Result<Self, &'static str> {
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
            return Err("a variant's name is made of letters, digits, '-' and '_'");
        }
        if Engine::from_str(name, true).is_ok() {
            return Err("a variant cannot have the name of an engine");
        }
        Ok(Self::called(name, Engine::Kraken))
    }

    /// Reads `NAME=DIR`.
    pub fn parse_other_build(text: &str) -> Result<Self, &'static str> {
        let (name, folder) = text.split_once('=').ok_or("expected NAME=DIR")?;
        let folder = std::fs::canonicalize(folder).ok().filter(|folder| folder.join("kraken-cc").is_file());
        Ok(Self { kraken_dir: Some(folder.ok_or("the folder has no kraken-cc")?), ..Self::named(name)? })
    }

    /// Reads `NAME=ARGS`. The arguments are split at white space, and may begin with `VARIABLE=VALUE`.
    pub fn parse_variant(text: &str) -> Result<Self, &'static str> {
        let (name, arguments) = text.split_once('=').ok_or("expected NAME=ARGS")?;
        let words: Vec<&str> = arguments.split_whitespace().collect();
        let variables =
            words.iter().map_while(|word| word.split_once('=').filter(|_| !word.starts_with('-')));
        let variables: Vec<_> = variables.map(|(name, value)| (name.into(), value.into())).collect();
        let arguments = words[variables.len()..].iter().map(|&word| word.into()).collect();
        Ok(Self { variables, arguments, ..Self::named(name)? })
    }

    pub fn is_peer(&self) -> bool {
        self.engine != Engine::Kraken
    }
}

/// What an engine is asked to do in one trial.
pub struct Job<'a> {
    pub tools: &'a Toolchain,
    pub library: &'a Library,
    pub program: &'a Path,
    pub contender: &'a Contender,
    /// Empty at the start. The engine writes only here.
    pub folder: &'a Path,
    pub cpus: &'a [usize],
    /// Otherwise `cpus` gives only the number of workers.
    pub is_pinned: bool,
    pub time: Duration,
    /// An input that runs for longer is a hang.
    pub timeout: Duration,
}

impl Job<'_> {
    /// Runs the engine for the job's time, and shows it to `watch` every second. Returns the finished engine, and the
    /// trial with its own figures.
    pub fn run(
        &self,
        mut watch: impl FnMut(&dyn Campaign) -> Result<()>,
    ) -> Result<(Box<dyn Campaign + '_>, Trial)> {
        let start = Instant::now();
        let mut campaign = self.contender.engine.start(self)?;
        let mut next_look = WATCH_INTERVAL;
        while let Some(left) = self.time.checked_sub(start.elapsed()) {
            check_interrupt()?;
            campaign.supervise(left)?;
            if start.elapsed() >= next_look {
                watch(&*campaign)?;
                next_look += WATCH_INTERVAL;
            }
            std::thread::sleep(POLL.min(left));
        }
        let executions = campaign.finish()?;
        ensure!(executions > 0, "no input was run; the logs are in {}", self.folder.display());
        let trial =
            Trial { seconds: self.time.as_secs_f64(), executions, pace: campaign.pace(), ..Trial::default() };
        Ok((campaign, trial))
    }

    /// The folder for the engine's own files.
    fn output(&self) -> PathBuf {
        self.folder.join("out")
    }

    fn spawn(&self, command: &mut Command, cpus: &[usize], log_name: &str) -> Result<Group> {
        let cpus = if self.is_pinned { cpus } else { &[] };
        Group::start(command.current_dir(self.folder), cpus, &self.folder.join(format!("{log_name}.log")))
    }
}

/// A running engine. Dropping it ends its processes.
pub trait Campaign {
    fn corpus_folders(&self) -> Vec<PathBuf>;

    /// The inputs that it has saved because they failed.
    fn failures(&self) -> Vec<PathBuf>;

    /// Called often, with the time that is left. Fails if the engine has given up.
    fn supervise(&mut self, left: Duration) -> Result<()>;

    /// Stops the engine and returns its number of executions.
    fn finish(&mut self) -> Result<u64>;

    /// How it has used its time, once it has finished.
    fn pace(&self) -> Option<Pace> {
        None
    }
}

fn expect_running(group: &mut Group) -> Result<()> {
    match group.status() {
        Some(status) => Err(group.failure(&format!("it stopped early ({status})"))),
        None => Ok(()),
    }
}

/// The number after each `key` in `text`, with any spaces and colons between them skipped.
pub fn numbers_after<'a>(key: &'a str, text: &'a str) -> impl Iterator<Item = u64> + 'a {
    text.split(key).skip(1).filter_map(|rest| {
        rest.trim_start_matches([' ', ':']).split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variant_keeps_equals_signs_in_its_arguments() {
        let variant = Contender::parse_variant("kraken-a=RULE=dense --selection=standard  -j 4").unwrap();
        assert_eq!((variant.name.as_str(), variant.engine), ("kraken-a", Engine::Kraken));
        assert_eq!(variant.variables, [("RULE".into(), "dense".into())]);
        assert_eq!(variant.arguments, ["--selection=standard", "-j", "4"]);
    }

    #[test]
    fn another_build_needs_a_folder_that_has_the_wrapper() {
        let folder = tempfile::tempdir().unwrap();
        let text = format!("old={}", folder.path().display());
        assert_eq!(Contender::parse_other_build(&text), Err("the folder has no kraken-cc"));
        std::fs::write(folder.path().join("kraken-cc"), "").unwrap();
        assert_eq!(
            Contender::parse_other_build(&text).unwrap().kraken_dir,
            folder.path().canonicalize().ok()
        );
    }

    #[test]
    fn a_variant_needs_a_usable_name() {
        for text in ["plain", "=-j 1", "../x=-j 1", "aflpp=-j 1"] {
            assert!(Contender::parse_variant(text).is_err(), "{text}");
        }
    }
}
