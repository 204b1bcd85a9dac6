//! One engine on one library, from start to verdict.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};

use crate::corpus::{History, Input, files_in};
use crate::engines::{Contender, Job};
use crate::judge::Judge;
use crate::library::{Library, Measure};
use crate::options::Options;
use crate::planted;
use crate::process::{POLL, check_interrupt};
use crate::results::{Trial, remove_folder};
use crate::toolchain::Toolchain;

/// Speed alone settles quickly.
const LONGEST_SPEED_TRIAL: Duration = Duration::from_secs(10);
const SCAN_INTERVAL: Duration = Duration::from_secs(1);

/// What the trials of one engine on one library share.
pub struct Setup<'a> {
    pub tools: &'a Toolchain,
    pub library: &'a Library,
    pub contender: &'a Contender,
    pub program: PathBuf,
    pub judge: Option<Judge>,
}

/// The work folder stays until the next trial of the same pair, for a look at its logs and corpus.
pub fn run(setup: &Setup, options: &Options, cpus: &[usize], fingerprint: u64) -> Result<Trial> {
    let Setup { tools, library, contender, program, judge } = setup;
    let folder = options.dir().join("work").join(&library.name).join(&contender.name);
    remove_folder(&folder)?;
    fs::create_dir_all(&folder)?;
    let (time, cpus) = match library.measure {
        Measure::Coverage | Measure::Bugs => (options.time, cpus),
        Measure::Speed => (options.time.min(LONGEST_SPEED_TRIAL), &cpus[..1]),
    };
    let job = Job { tools, library, program, contender, folder: &folder, cpus, time };
    let started = SystemTime::now();
    let (executions, mut inputs) =
        fuzz(contender, &job, started).with_context(|| format!("{} on {}", contender.name, library.name))?;

    // Engines differ in whether they copy the seeds to their corpus.
    inputs.extend(files_in(&library.seeds)?.into_iter().map(|path| Input { found: Duration::ZERO, path }));
    let coverage = judge.as_ref().map(|judge| judge.coverage(tools, &inputs, time, &folder.join("judge")));
    let coverage = coverage.transpose()?.unwrap_or_default();
    let bugs = planted::found_in(&folder, started, time)?;
    Ok(Trial { fingerprint, seconds: time.as_secs_f64(), executions, coverage, bugs })
}

/// Returns the number of executions, and every input that the engine's corpus has held.
fn fuzz(contender: &Contender, job: &Job, started: SystemTime) -> Result<(u64, Vec<Input>)> {
    let mut history = History::new(job.folder.join("history"), started)?;
    let start = Instant::now();
    let mut campaign = contender.engine.start(job)?;
    let folders = campaign.corpus_folders();
    let mut next_scan = SCAN_INTERVAL;
    while let Some(left) = job.time.checked_sub(start.elapsed()) {
        check_interrupt()?;
        campaign.supervise(left)?;
        if start.elapsed() >= next_scan {
            folders.iter().try_for_each(|folder| history.scan(folder))?;
            next_scan += SCAN_INTERVAL;
        }
        std::thread::sleep(POLL.min(left));
    }
    let executions = campaign.finish()?;
    ensure!(executions > 0, "no input was run; the logs are in {}", job.folder.display());
    folders.iter().try_for_each(|folder| history.scan(folder))?;
    Ok((executions, history.inputs))
}
