//! The command line.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Parser;

use crate::engines::{Contender, Engine};
use crate::experiments::Experiment;
use crate::suite::Suite;

/// Runs Kraken and its peers side by side. Finished trials are kept, so the same command resumes a run.
#[derive(Parser)]
#[command(name = "cargo make bench", args_conflicts_with_subcommands = true)]
pub struct Options {
    #[command(subcommand)]
    pub experiment: Option<Experiment>,

    /// What the engines start from, and what is counted
    #[arg(long, default_value = "small")]
    pub suite: Suite,

    /// Folders of harnesses/; `planted` measures the time to find bugs, and `empty` executions/s on one core
    /// [default: the suite's]
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    pub libraries: Option<Vec<String>>,

    /// Your own harness instead: a C or C++ file, or a folder with a build.sh
    #[arg(long, value_name = "PATH", conflicts_with = "libraries", value_parser = existing)]
    pub harness: Option<PathBuf>,

    /// A folder of seeds [default: the suite's, or seeds/ in the harness's folder, else one short input]
    #[arg(long, value_name = "DIR", value_parser = existing)]
    pub seeds: Option<PathBuf>,

    /// A dictionary for every engine
    #[arg(long, value_name = "FILE", value_parser = existing)]
    pub dict: Option<PathBuf>,

    /// The engines to run; with no names, only the variants
    #[arg(
        long,
        num_args = 0..=1,
        value_delimiter = ',',
        value_name = "NAMES",
        default_value = "kraken,libfuzzer,libfuzzer-vp,aflpp,aflpp-plain,libafl"
    )]
    pub engines: Vec<Engine>,

    /// Also run Kraken with more arguments, as in 'kraken-a=--selection standard'; repeatable
    #[arg(long = "variant", value_name = "NAME=ARGS", value_parser = Contender::parse_variant)]
    pub variants: Vec<Contender>,

    /// Also run another build of Kraken, whose programs are in DIR; repeatable
    #[arg(long = "other-build", value_name = "NAME=DIR", value_parser = Contender::parse_other_build)]
    pub other_builds: Vec<Contender>,

    /// Also run Kraken with the trial's time divided into N runs on one work folder
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(2..))]
    pub resumed: Option<u32>,

    /// Trials of each engine on each library
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    pub trials: u32,

    /// The length of a trial [default: the suite's]
    #[arg(long, value_parser = whole_seconds)]
    time: Option<Duration>,

    /// Cores for each trial
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u16).range(1..))]
    pub cores: u16,

    /// Run this many trials side by side, each on cores of its own
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    pub at_once: u16,

    /// Discard the finished trials of these engines or variants
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    pub redo: Vec<String>,

    /// Build the programs and stop
    #[arg(long, conflicts_with_all = ["report_only", "redo"])]
    pub build_only: bool,

    /// Report the finished trials, even those of an earlier build, and run none
    #[arg(long, conflicts_with = "redo")]
    pub report_only: bool,

    /// Where builds and results are kept [default: target/bench]
    #[arg(long, global = true, value_name = "DIR", value_parser = |path: &str| std::path::absolute(path))]
    dir: Option<PathBuf>,

    /// The folder of kraken, kraken-cc and kraken-cxx [default: target/release]
    #[arg(long, global = true, env = "KRAKEN_DIR", value_name = "DIR", value_parser = existing)]
    kraken_dir: Option<PathBuf>,
}

impl Options {
    pub fn time(&self) -> Duration {
        self.time.unwrap_or(self.suite.time())
    }

    pub fn dir(&self) -> PathBuf {
        self.dir.clone().unwrap_or_else(|| checkout().join("target/bench"))
    }

    pub fn kraken_dir(&self) -> PathBuf {
        let target = std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into());
        self.kraken_dir.clone().unwrap_or_else(|| checkout().join(target).join("release"))
    }
}

/// The root of the checkout that this program was built from.
pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("the package is in bench/compare")
}

fn existing(path: &str) -> std::io::Result<PathBuf> {
    std::fs::canonicalize(path)
}

/// A bare number is of seconds.
pub fn whole_seconds(text: &str) -> Result<Duration, String> {
    let time = text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text));
    let time = time.map_err(|error| error.to_string())?;
    if time.is_zero() || time.subsec_nanos() != 0 {
        return Err("give a whole number of seconds, at least 1s".into());
    }
    Ok(time)
}

#[test]
fn a_time_is_whole_seconds() {
    for (text, seconds) in
        [("40", Some(40)), ("2m", Some(120)), ("0", None), ("1500ms", None), ("soon", None)]
    {
        assert_eq!(whole_seconds(text).ok(), seconds.map(Duration::from_secs), "{text}");
    }
}
