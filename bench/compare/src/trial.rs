//! One engine on one library, from start to verdict.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};

use crate::bugs::judge::BugJudge;
use crate::bugs::planted;
use crate::corpus::{History, Input, inputs_in};
use crate::engines::{Campaign, Contender, Engine, Job};
use crate::judge::Judge;
use crate::library::{Library, Measure};
use crate::options::Options;
use crate::results::{Trial, empty_folder};
use crate::samples;
use crate::schedule::Entry;
use crate::suite::{Build, Suite};
use crate::toolchain::Toolchain;

/// Speed alone settles quickly.
const LONGEST_SPEED_TRIAL: Duration = Duration::from_secs(10);
pub const TIMEOUT: Duration = Duration::from_secs(1);

/// The judges that a library's measure needs.
#[derive(Default)]
pub struct Judges {
    coverage: Option<Judge>,
    bugs: Option<BugJudge>,
}

impl Judges {
    /// Builds the judges, and brings the library's seeds into the state that its trials start from.
    pub fn prepare(tools: &Toolchain, library: &Library, options: &Options) -> Result<Self> {
        let mut judges = Self::default();
        match library.measure {
            Measure::Coverage | Measure::NewCoverage => {
                judges.coverage = Some(Judge::build(tools, library, Build::Plain)?)
            }
            Measure::KnownBugs => judges.bugs = Some(BugJudge::build(tools, library)?),
            Measure::PlantedBugs | Measure::Speed => {}
        }
        // A user's own seeds are left as they are.
        if options.seeds.is_none() {
            judges.bugs.iter().try_for_each(|judge| judge.old.remove_failing(&library.seeds))?;
            if library.measure == Measure::NewCoverage {
                let libfuzzer = Contender::plain(Engine::Libfuzzer).build(tools, library)?;
                samples::merge(options, &library.name, &libfuzzer)?;
            }
        }
        Ok(judges)
    }
}

/// The work folder stays until the next trial of the same pair, for a look at its logs and corpus.
pub fn run(
    tools: &Toolchain,
    entry: &Entry,
    judges: &Judges,
    options: &Options,
    cpus: &[usize],
) -> Result<Trial> {
    let Entry { library, contender, program } = entry;
    let folder = options.dir().join("work").join(options.suite.name()).join(entry.path());
    empty_folder(&folder)?;
    let (time, cpus) = match library.measure {
        Measure::Speed => (options.time().min(LONGEST_SPEED_TRIAL), &cpus[..1]),
        _ => (options.time(), cpus),
    };
    let job = Job {
        tools,
        library,
        program,
        contender,
        folder: &folder,
        cpus,
        is_pinned: true,
        time,
        timeout: TIMEOUT,
    };
    let started = SystemTime::now();
    let (mut trial, [mut inputs, mut failures]) =
        fuzz(&job, started).with_context(|| format!("{} on {}", contender.name, library.name))?;

    if options.suite == Suite::Realistic {
        samples::keep_corpus(options, &library.name, &contender.name, &inputs)?;
    }
    if let Some(judge) = &judges.coverage {
        let seeds = inputs_in(&library.seeds)?;
        let known = match library.measure {
            Measure::NewCoverage => judge.branches(tools, &seeds, &folder.join("judge-seeds"))?,
            _ => 0,
        };
        // Engines differ in whether they copy the seeds to their corpus.
        inputs.extend(seeds);
        trial.coverage = judge.coverage(tools, &inputs, time, &folder.join("judge"))?;
        trial.coverage.iter_mut().for_each(|point| point.branches = point.branches.saturating_sub(known));
    }
    match &judges.bugs {
        Some(judge) => [trial.bugs, trial.unfixed_bugs] = judge.bugs(&mut failures, time)?,
        None => trial.bugs = planted::found_in(&folder, started, time)?,
    }
    Ok(trial)
}

/// Returns the engine's own figures, every input that its corpus has held, and every one that it has saved as a failure.
fn fuzz(job: &Job, started: SystemTime) -> Result<(Trial, [Vec<Input>; 2])> {
    let mut corpus = History::new(job.folder.join("history"), started)?;
    let mut failures = History::new(job.folder.join("failures"), started)?;
    let mut scan = |campaign: &dyn Campaign| {
        campaign.corpus_folders().iter().try_for_each(|folder| corpus.scan(folder))?;
        failures.add(&campaign.failures())
    };
    let (campaign, trial) = job.run(&mut scan)?;
    scan(&*campaign)?;
    Ok((trial, [corpus.inputs, failures.inputs]))
}
