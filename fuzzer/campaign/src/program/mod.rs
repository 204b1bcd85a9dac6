//! Fuzzes a program that has a `main` of its own, through the fork server in its shim.
//!
//! The worker is a `kraken` process. When the program dies by a signal the worker does the same, so its
//! supervisor records the failure as it does a harness's.

mod arena;
mod input;
mod server;

use std::convert::Infallible;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, bail};
use arena::{Arena, Part};
use input::InputFile;
use libafl_kraken::comparisons::ComparisonLog;
use libafl_kraken::launcher::{Link, give_up};
use server::Server;

use crate::briefing::{Briefing, Front};
use crate::survey::Survey;
use crate::target::Target;
use crate::worker::{self, Harness, Instrumentation, LateMap, tokens_in};

/// Holds the descriptors of a fork server. If it is empty, the program only prints the stack of a crash.
pub(crate) const VARIABLE: &str = "KRAKEN_SERVER";

struct Program {
    target: Target,
    arena: Arena,
    arena_file: File,
    path: PathBuf,
    /// Made anew in each life of the worker.
    running: Option<(Server, InputFile)>,
    /// How much of the counters and of the marks the worker observes.
    observed: [usize; 2],
}

impl Program {
    /// Starts the program once, to learn what it is made of. Its input file will be in `folder`.
    fn new(target: Target, folder: &Path, errors: Stdio) -> Result<Self> {
        let ((arena, arena_file), path) = (Arena::create()?, folder.join(format!("input{}", target.suffix)));
        let mut program = Self { target, arena, arena_file, path, running: None, observed: [0; 2] };
        program.start(errors)?;
        program.observed = [Part::Counters, Part::Marks].map(|part| arena.len(part));
        Ok(program)
    }

    fn start(&self, errors: Stdio) -> Result<(Server, InputFile)> {
        let input = InputFile::create(self.path.clone(), self.target.names_input())
            .with_context(|| format!("cannot write {}", self.path.display()))?;
        Ok((Server::start(&self.target, &input, &self.arena_file, errors)?, input))
    }

    fn execute(&mut self, bytes: &[u8], trace: bool) -> Result<()> {
        let (server, input) = self.running.as_mut().context("the program has not been started")?;
        input.fill(bytes).with_context(|| format!("cannot write {}", self.path.display()))?;
        if let Some(signal) = server.run(trace).context("the program's fork server has stopped")? {
            // SAFETY: the default action runs no code of ours.
            unsafe {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
        }
        Ok(())
    }
}

/// Ends the campaign over trouble that is ours, and not the program's.
struct Supervised<'a>(Program, &'a Link);

impl Supervised<'_> {
    fn expect<T>(link: &Link, result: Result<T>) -> T {
        result.unwrap_or_else(|error| give_up(link, &format!("{error:#}")))
    }
}

impl Harness for Supervised<'_> {
    fn initialise(&mut self) {
        self.0.running = Some(Self::expect(self.1, self.0.start(Stdio::inherit())));
    }

    fn run(&mut self, input: &[u8]) -> bool {
        Self::expect(self.1, self.0.execute(input, false));
        true
    }

    fn trace(&mut self, input: &[u8], log: &mut ComparisonLog) -> bool {
        self.0.arena.lend(log, || Self::expect(self.1, self.0.execute(input, true)));
        true
    }

    /// Libraries that are loaded late follow the others in the arena, in the order of their loading.
    fn late_map(&mut self) -> Option<LateMap> {
        let Program { arena, observed, .. } = &mut self.0;
        let mut parts = [Part::Counters, Part::Marks].into_iter().zip(observed);
        let (part, observed) = parts.find(|(part, observed)| arena.len(*part) > **observed)?;
        let from = std::mem::replace(observed, arena.len(part));
        let (name, is_marks) = (from.to_le_bytes().into(), matches!(part, Part::Marks));
        Some(LateMap { name, is_marks, map: arena.map(part, from) })
    }
}

pub(crate) fn survey(target: &Target, errors: &File) -> Result<Survey> {
    let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
    let [edges, regions] = Program::new(target.clone(), folder.path(), errors.try_clone()?.into())?.observed;
    Ok(Survey { edges, regions, harness_caller: 0, mutates: false })
}

/// If a manager started this process, works for it and never returns but with an error.
///
/// # Safety
/// No other thread may be running.
pub unsafe fn work_if_asked() -> Result<()> {
    // SAFETY: by this function's contract.
    match unsafe { Link::from_env() }? {
        Some(link) => work(&link).map(drop).context("cannot start a worker"),
        None => Ok(()),
    }
}

fn work(link: &Link) -> Result<Infallible> {
    let briefing = Briefing::of(link)?;
    let Front::Program { target, scratch } = &briefing.front else { bail!("the target is not a program") };
    let folder = Path::new(scratch).join(format!("worker-{}", link.index()));
    fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let program = Program::new(target.clone(), &folder, Stdio::inherit())?;
    let arena = program.arena;
    let instrumentation = Instrumentation {
        counters: vec![arena.map(Part::Counters, 0)],
        marks: vec![arena.map(Part::Marks, 0)],
        tokens: tokens_in([&arena.tokens()[..]]),
        mutator: None,
        mutator_is_exclusive: false,
        runner: Box::new(move || Some(arena.runner())),
    };
    Ok(worker::run(link, briefing, Supervised(program, link), instrumentation)?)
}
