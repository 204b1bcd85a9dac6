//! The worker for a program that has a `main` of its own.
//!
//! This worker is a `kraken` process, which runs the program through its fork server. When the program dies by a
//! signal the worker does the same, so its supervisor records the failure as it does a harness's.

use std::convert::Infallible;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, bail};
use kraken_os::process::die_by;
use kraken_targets::forkserver::Program;
use kraken_targets::forkserver::client::{Outcome, Parent};
use kraken_targets::forkserver::fallback::Fallback;
use kraken_targets::forkserver::shm::Part;
use kraken_targets::{ReportStyle, Start};
use libafl_kraken::comparisons::ComparisonLog;
use libafl_kraken::launcher::supervisor::{Supervision, give_up};
use libafl_kraken::launcher::worker::ManagerConnection;
use libafl_kraken::mutators::tokens_in;
use libafl_kraken::shim::Section;
use nix::sys::signal::SigSet;

use super::{Campaign, Harness, Instrumentation, LateMap};
use crate::config::worker_config::{Mode, WorkerConfig};

struct ProgramHarness {
    program: Program,
    connection: ManagerConnection,
    /// How much of the counters and of the marks the worker observes.
    observed: [usize; 2],
}

impl ProgramHarness {
    /// Ends the worker over trouble that is ours, and not the program's.
    fn expect<T>(&self, result: Result<T>) -> T {
        result.unwrap_or_else(|error| give_up(&self.connection, &format!("{error:#}")))
    }

    fn execute(&mut self, input: &[u8], is_traced: bool) -> bool {
        let outcome = self.program.execute(input, is_traced);
        if let Outcome::Signal(signal) = self.expect(outcome) {
            die_by(signal);
        }
        true
    }
}

impl Harness for ProgramHarness {
    fn initialise(&mut self) {
        // The program may signal its whole process group.
        _ = SigSet::all().thread_block();
        let started = self.program.start(Stdio::inherit(), Parent::Worker);
        self.expect(started);
    }

    fn run(&mut self, input: &[u8]) -> bool {
        self.execute(input, false)
    }

    fn trace(&mut self, input: &[u8], log: &mut ComparisonLog) -> bool {
        self.program.shm.lend(log, || self.execute(input, true))
    }

    fn stack_depth(&self) -> usize {
        self.program.shm.stack_depth()
    }

    /// Libraries that are loaded late follow the others in the shared memory, in the order of their loading.
    fn late_map(&mut self) -> Option<LateMap> {
        let Self { program: Program { shm, .. }, observed, .. } = self;
        let mut parts = [Part::Counters, Part::Marks].into_iter().zip(observed);
        let (part, observed) = parts.find(|(part, observed)| shm.len(*part) > **observed)?;
        let from = std::mem::replace(observed, shm.len(part));
        let section = if matches!(part, Part::Marks) { Section::Marks } else { Section::Counters };
        Some(LateMap { name: LateMap::name(b"", from), section, map: shm.map(part, from) })
    }
}

/// If a manager started this process, works for it and returns only with an error.
///
/// It must be called before any thread is started.
pub fn work_if_asked() -> Result<()> {
    match ManagerConnection::from_env_if_single_threaded()? {
        Some(connection) => work(&connection).map(drop).context("cannot start a worker"),
        None => Ok(()),
    }
}

fn work(connection: &ManagerConnection) -> Result<Infallible> {
    let config = WorkerConfig::of(connection)?;
    let (target, input_folder) = match &config.mode {
        Mode::Program { target, input_folder } => (target, input_folder),
        Mode::Harness(target) => {
            return Ok(super::supervise_command(connection, &config, || {
                Start::new(target, ReportStyle::Raw, None)?.into_command()
            })?);
        }
        Mode::LibFuzzer { .. } => bail!("the target is its own worker"),
    };
    // The workers of a manager that was killed may still be removing theirs.
    let name = format!("worker-{}-{}", std::os::unix::process::parent_id(), connection.index);
    let folder =
        (target.names_input() && target.input_file.is_none()).then(|| Path::new(input_folder).join(name));
    if let Some(folder) = &folder {
        fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    }
    let mut program = Program::new(target.clone(), config.limits, folder.clone())?;
    program.fallback = Fallback(connection.campaign_shm.harness_cells());
    program.is_supervised = true;
    program.survey(Stdio::inherit(), Parent::Worker)?;
    let shm = program.shm;
    let instrumentation = Instrumentation {
        counters: vec![shm.map(Part::Counters, 0)],
        marks: vec![shm.map(Part::Marks, 0)],
        scores: shm.scores(),
        tokens: tokens_in([&shm.tokens()[..]]),
        mutator: None,
    };
    let shared_file = target.input_file.as_ref().filter(|_| target.shares_input_file());
    let supervision = Supervision {
        runner: Box::new(move || Some(shm.runner())),
        input_files: folder.or(shared_file.map(PathBuf::from)),
        ..config.supervision()
    };
    let observed = [Part::Counters, Part::Marks].map(|part| shm.len(part));
    let harness = Box::new(ProgramHarness { program, connection: connection.clone(), observed });
    Ok(super::run(connection, &supervision, config, harness, instrumentation, Campaign::new())?)
}
