//! The measurements that are no suite. Each file is one of them, and `docs/benchmarks.md` has its method.

mod ab;
mod change;
mod confinement;
mod executors;
mod lab;
mod languages;
mod project;
mod run;
mod speed;

use std::time::Duration;

use anyhow::Result;
use clap::{Args, Subcommand};
use lab::Lab;

use crate::engines::Contender;
use crate::options::{Options, whole_seconds};

#[derive(Subcommand)]
pub enum Experiment {
    /// Measure what changes to Kraken gain, in many short pairs of trials
    Ab {
        #[command(flatten)]
        setup: ab::Setup,
        #[command(flatten)]
        size: Size,
    },
    /// Compare the speed of this build of Kraken with another's, on the same inputs
    Speed {
        /// The build whose programs are in DIR
        #[arg(long, value_name = "NAME=DIR", value_parser = Contender::parse_other_build)]
        against: Contender,
        #[command(flatten)]
        size: Size,
    },
    /// Measure the fuzzing of a change, from the corpora of `--suite saturated`
    Change {
        part: change::Part,
        #[command(flatten)]
        size: Size,
    },
    /// Measure campaigns on several targets and on several builds
    Project {
        part: project::Part,
        #[command(flatten)]
        size: Size,
    },
    /// Compare Kraken with libFuzzer on Rust, Go or Python
    Languages {
        part: languages::Part,
        #[command(flatten)]
        size: Size,
    },
    /// Time the ways of running a program, on the corpora of `--suite programs`
    Executors {
        #[command(flatten)]
        size: Size,
    },
    /// Measure what it costs to confine a target
    Confinement {
        part: confinement::Part,
        #[command(flatten)]
        size: Size,
    },
}

#[derive(Args)]
pub struct Size {
    /// The length of a campaign [default: the part's]
    #[arg(long, env = "TIME", value_parser = whole_seconds)]
    time: Option<Duration>,

    /// The number of trials, for a part that has them; 0 only builds [default: the part's]
    #[arg(long, env = "TRIALS", value_name = "N")]
    trials: Option<u32>,

    /// The libraries, for a part that has several [default: the part's]
    #[arg(long, env = "LIBRARIES", value_name = "NAMES")]
    libraries: Option<String>,
}

impl Experiment {
    /// Returns the report.
    pub fn run(&self, options: &Options) -> Result<String> {
        match self {
            Self::Ab { setup, size } => setup.run(&Lab::open(options, size, "ab")?),
            Self::Speed { against, size } => speed::measure(&Lab::open(options, size, "speed")?, against),
            Self::Change { part, size } => part.run(&Lab::open(options, size, "change")?),
            Self::Project { part, size } => part.run(&Lab::open(options, size, "project")?),
            Self::Languages { part, size } => part.run(&Lab::open(options, size, "languages")?),
            Self::Executors { size } => executors::measure(&Lab::open(options, size, "executors")?),
            Self::Confinement { part, size } => part.run(&Lab::open(options, size, "confinement")?),
        }
    }
}
