//! Measures inputs one by one, outside a campaign. A harness too is run through the fork server for this.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use kraken_os::confinement::Scratch;
use kraken_policy::feature::Feature;
use libafl_kraken::comparisons::ComparisonLog;
use tempfile::TempDir;

use super::client::{Order, Outcome, Parent};
use super::fallback::Obstacle;
use super::{HARNESS_VARIABLE, Program};
use crate::Kind;
use crate::checks::Checks;
use crate::replay::Replayer;

/// The counters of one program or library, after an execution.
#[derive(Debug, Clone, Copy)]
pub struct Counters<'a> {
    /// Its file.
    pub module: &'a Path,
    /// How often each of its edges was taken.
    pub hits: &'a [u8],
}

/// A target that is ready for inputs, whether or not the last one failed.
#[derive(Debug)]
pub struct CoverageRunner {
    /// This is declared before the folder, so that it is dropped first.
    program: Program,
    /// The server's scratch area.
    scratch: Option<Scratch>,
    /// The scores of the last input.
    scores: Vec<Feature>,
    folder: Option<TempDir>,
}

impl Replayer {
    /// Prepares to run many inputs through a fork server, and to measure each.
    pub fn serve(&self) -> Result<CoverageRunner> {
        let Self { mut target, limits, .. } = self.clone();
        let folder = target.names_input().then(tempfile::tempdir).transpose();
        let folder = folder.context("cannot make a temporary folder")?;
        if target.kind == Kind::Harness {
            let checks = serde_json::to_string(&Checks::default())?;
            target.variables.push((HARNESS_VARIABLE.into(), checks));
        }
        let program =
            Program::new(target, limits, folder.as_ref().map(|folder| PathBuf::from(folder.path())))?;
        Ok(CoverageRunner { program, scratch: None, scores: Vec::new(), folder })
    }
}

impl CoverageRunner {
    /// The scores of the last input.
    pub fn scores(&self) -> &[Feature] {
        &self.scores
    }

    /// Starts the target as far as the end of its constructors.
    pub(crate) fn load(&mut self) -> Result<()> {
        self.program.start(Stdio::null(), Parent::Reaper(self.folder.as_ref().map(TempDir::path)))
    }

    fn start(&mut self) -> Result<()> {
        self.load()?;
        let Program { running, target, .. } = &mut self.program;
        let server = &mut running.as_mut().context("the target has not been started")?.server;
        self.scratch = Scratch::of(server.id());
        if target.kind == Kind::Harness {
            server.order(Order { is_traced: false, rewinds: false });
            let is_ready =
                server.answers_within(target.start_timeout())? && server.outcome()? == Outcome::Looped;
            running.take_if(|_| !is_ready);
            ensure!(is_ready, "{} does not get through LLVMFuzzerInitialize", target.file.display());
        }
        Ok(())
    }

    /// Runs `input`, with its comparisons going to `log` if there is one. There are no counters if it fails.
    pub fn run(
        &mut self,
        input: &[u8],
        log: Option<&mut ComparisonLog>,
    ) -> Result<Option<Vec<Counters<'_>>>> {
        if self.program.running.is_none() {
            self.start()?;
        }
        let shm = self.program.shm;
        let outcome = match log {
            Some(log) => {
                log.clear();
                shm.lend(log, || self.program.execute(input, true))
            }
            None => self.program.execute(input, false),
        }?;
        let has_passed =
            outcome == Outcome::Looped || self.program.target.kind == Kind::Program && outcome.has_passed();
        shm.scores().drain_into(&mut self.scores);
        let has_room = !self.scratch.as_mut().is_some_and(Scratch::is_running_out);
        self.program.running.take_if(|_| !has_passed || !has_room);
        Ok(has_passed.then(|| self.counters()))
    }

    /// What has ended the rewinding of a program, if anything has.
    pub fn obstacle(&self) -> Option<Obstacle> {
        self.program.fallback.get()
    }

    /// Whether the program's `main` has got the arguments of the last input.
    pub(crate) fn takes_arguments(&self) -> bool {
        let Program { shm, running, .. } = &self.program;
        let loops = self.obstacle() == Some(Obstacle::LOOPS)
            || running.as_ref().is_some_and(|running| running.is_in_loop);
        shm.can_add_arguments() && !loops
    }

    /// The options that the inputs which were run with a log have asked `getopt` for.
    pub(crate) fn noted_options(&self) -> String {
        self.program.shm.noted_options()
    }

    /// The counters of the last input that has passed, or else those that the target had at its start.
    pub(crate) fn counters(&self) -> Vec<Counters<'_>> {
        let [modules, mut rest] = self.program.shm.modules_and_counters();
        let modules = modules.split(|&byte| byte == 0).map_while(|entry| {
            let (len, path) = entry.split_at(entry.iter().position(|&byte| byte == b' ')?);
            let hits = rest.split_off(..str::from_utf8(len).ok()?.parse().ok()?)?;
            let module = if path.len() == 1 {
                self.program.target.program().as_os_str()
            } else {
                OsStr::from_bytes(&path[1..])
            };
            Some(Counters { module: Path::new(module), hits })
        });
        modules.collect()
    }
}
