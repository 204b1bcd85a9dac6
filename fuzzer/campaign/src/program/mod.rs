//! Fuzzes a program that has a `main` of its own, through the fork server in its shim.
//!
//! The worker is a `kraken` process. When the program dies by a signal the worker does the same, so its
//! supervisor records the failure as it does a harness's.

mod arena;
mod input;
#[cfg(feature = "manager")]
mod probe;
mod server;

use std::convert::Infallible;
use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, bail};
use arena::{Arena, Part};
pub(crate) use input::InputFile;
pub use libafl_kraken::comparisons::{ComparisonLog, Operands};
pub use libafl_kraken::coverage::scan::classify;
use libafl_kraken::launcher::supervisor::give_up;
use libafl_kraken::launcher::worker::connection::Link;
use libafl_kraken::mutators::tokens_in;
use nix::sys::signal::SigSet;
#[cfg(feature = "manager")]
pub use probe::{Counters, Probe};
use server::{Parent, Server};

use crate::briefing::{Briefing, Front};
use crate::survey::Survey;
use crate::target::Target;
use crate::worker::{self, Campaign, Harness, Instrumentation, LateMap};

/// Holds the descriptors of a fork server. If it is empty, the program is being replayed.
pub(crate) const VARIABLE: &str = "KRAKEN_SERVER";
/// When this is set to `Checks` in JSON, a harness runs each input for a fork server too.
pub const HARNESS_VARIABLE: &str = "KRAKEN_SERVED";

struct Program {
    target: Target,
    arena: Arena,
    arena_file: File,
    /// Where its input file is, unless in memory.
    folder: Option<PathBuf>,
    /// Made anew in each life of the worker.
    running: Option<(Server, InputFile)>,
    /// How much of the counters and of the marks the worker observes.
    observed: [usize; 2],
}

impl Program {
    /// Starts the program once, to learn what it is made of.
    fn new(target: Target, folder: Option<PathBuf>, errors: Stdio, parent: Parent) -> Result<Self> {
        let (arena, arena_file) = Arena::create()?;
        let mut program = Self { target, arena, arena_file, folder, running: None, observed: [0; 2] };
        program.start(errors, parent)?;
        program.observed = [Part::Counters, Part::Marks].map(|part| arena.len(part));
        Ok(program)
    }

    fn start(&self, errors: Stdio, parent: Parent) -> Result<(Server, InputFile)> {
        let input = InputFile::create(&self.target, self.folder.as_deref())?;
        Ok((Server::start(&self.target, &input, &self.arena_file, errors, parent)?, input))
    }

    fn execute(&mut self, bytes: &[u8], trace: bool) -> Result<()> {
        let (server, input) = self.running.as_mut().context("the program has not been started")?;
        input.fill(bytes)?;
        server.order(trace);
        let status = server.outcome().context("the program's fork server has stopped")?;
        if let Some(signal) = status.and_then(|status| status.signal()) {
            die_by(signal);
        }
        Ok(())
    }
}

fn die_by(signal: i32) {
    // SAFETY: zeros are a valid set, and the default action runs no code of ours.
    unsafe {
        let mut only = std::mem::zeroed();
        libc::signal(signal, libc::SIG_DFL);
        libc::sigaddset(&raw mut only, signal);
        libc::sigprocmask(libc::SIG_UNBLOCK, &raw const only, std::ptr::null_mut());
        libc::raise(signal);
    }
}

/// Ends the worker over trouble that is ours, and not the program's.
struct Supervised(Program, Link);

impl Supervised {
    fn expect<T>(link: &Link, result: Result<T>) -> T {
        result.unwrap_or_else(|error| give_up(link, &format!("{error:#}")))
    }
}

impl Harness for Supervised {
    fn initialise(&mut self) {
        // The program may signal its whole process group.
        _ = SigSet::all().thread_block();
        self.0.running = Some(Self::expect(&self.1, self.0.start(Stdio::inherit(), Parent::Worker)));
    }

    fn run(&mut self, input: &[u8]) -> bool {
        Self::expect(&self.1, self.0.execute(input, false));
        true
    }

    fn trace(&mut self, input: &[u8], log: &mut ComparisonLog) -> bool {
        self.0.arena.lend(log, || Self::expect(&self.1, self.0.execute(input, true)));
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

pub(crate) fn survey(target: &Target, errors: Stdio) -> Result<Survey> {
    // It gets no input, but may look at the name before `__AFL_INIT`.
    let folder = (!target.suffix.is_empty()).then(tempfile::tempdir).transpose();
    let folder = folder.context("cannot make a temporary folder")?;
    let path = folder.as_ref().map(|folder| folder.path());
    let [edges, regions] =
        Program::new(target.clone(), path.map(PathBuf::from), errors, Parent::Keeper(path))?.observed;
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
    // The workers of a manager that was killed may still be removing theirs.
    let name = format!("worker-{}-{}", std::os::unix::process::parent_id(), link.index());
    let folder = target.names_input().then(|| Path::new(scratch).join(name));
    if let Some(folder) = &folder {
        fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    }
    let program = Program::new(target.clone(), folder.clone(), Stdio::inherit(), Parent::Worker)?;
    let arena = program.arena;
    let instrumentation = Instrumentation {
        counters: vec![arena.map(Part::Counters, 0)],
        marks: vec![arena.map(Part::Marks, 0)],
        tokens: tokens_in([&arena.tokens()[..]]),
        mutator: None,
        mutator_is_exclusive: false,
        runner: Box::new(move || Some(arena.runner())),
        scratch: folder,
    };
    Ok(worker::run(
        link,
        briefing,
        Box::new(Supervised(program, link.clone())),
        instrumentation,
        Campaign::new(),
    )?)
}
