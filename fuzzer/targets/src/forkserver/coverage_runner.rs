//! Measures inputs one by one, outside a campaign. A harness too is run through the fork server for this.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use kraken_os::confinement::Scratch;
use kraken_os::watch::{Limits, Watched, Watcher};
use kraken_policy::feature::{Domain, Feature};
use libafl_kraken::comparisons::ComparisonLog;
use nix::unistd::Pid;
use tempfile::TempDir;

use super::HARNESS_VARIABLE;
use super::client::{Parent, Server};
use super::shm::ForkserverShm;
use crate::checks::Checks;
use crate::input_file::InputFile;
use crate::replay::Replayer;
use crate::{Kind, Target};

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
    server: Option<Server>,
    /// The server's scratch area.
    scratch: Option<Scratch>,
    target: Target,
    limits: Limits,
    shm: ForkserverShm,
    shm_file: std::fs::File,
    input: InputFile,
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
        let input = InputFile::create(&target, folder.as_ref().map(TempDir::path))?;
        let (shm, shm_file) = ForkserverShm::create()?;
        Ok(CoverageRunner {
            server: None,
            scratch: None,
            target,
            limits,
            shm,
            shm_file,
            input,
            scores: Vec::new(),
            folder,
        })
    }
}

impl CoverageRunner {
    /// Asks for the scores in `domains` too, which only an input that is run with a log has.
    pub fn want_scores(&self, domains: &[Domain]) {
        self.shm.scores().want(domains.iter().copied());
    }

    /// The scores of the last input.
    pub fn scores(&self) -> &[Feature] {
        &self.scores
    }

    /// Starts the target as far as the end of its constructors.
    pub(crate) fn load(&mut self) -> Result<Server> {
        let parent = Parent::Reaper(self.folder.as_ref().map(TempDir::path));
        Server::start(&self.target, &mut self.input, &self.shm_file, Stdio::null(), parent)
    }

    fn start(&mut self) -> Result<Server> {
        let mut server = self.load()?;
        self.scratch = Scratch::of(server.id());
        if self.target.kind == Kind::Harness {
            server.order(false);
            ensure!(
                server.answers_within(self.target.start_timeout())? && server.outcome()?.is_none(),
                "{} does not get through LLVMFuzzerInitialize",
                self.target.file.display()
            );
        }
        Ok(server)
    }

    /// Runs `input`, with its comparisons going to `log` if there is one. There are no counters if it fails.
    pub fn run(
        &mut self,
        input: &[u8],
        log: Option<&mut ComparisonLog>,
    ) -> Result<Option<Vec<Counters<'_>>>> {
        let mut server = self.server.take().map_or_else(|| self.start(), Ok)?;
        self.input.fill(input)?;
        let mut has_passed = false;
        match log {
            Some(log) => {
                log.clear();
                self.shm.lend(log, || has_passed = self.passes(&mut server, true));
            }
            None => has_passed = self.passes(&mut server, false),
        }
        self.shm.scores().drain_into(&mut self.scores);
        let has_room = !self.scratch.as_mut().is_some_and(Scratch::is_running_out);
        self.server = (has_passed && has_room).then_some(server);
        Ok(has_passed.then(|| self.counters()))
    }

    fn passes(&self, server: &mut Server, trace: bool) -> bool {
        server.order(trace);
        let mut watcher = Watcher::new(self.limits);
        while !server.answers_within(watcher.time_to_next_sample()).unwrap_or(true) {
            let runner = Pid::from_raw(self.shm.runner() as i32);
            if watcher.check(Watched { runner, others: &[server.id()], fuzzer_memory: 0 }).is_some() {
                return false;
            }
        }
        let is_program = self.target.kind == Kind::Program;
        server
            .outcome()
            .is_ok_and(|status| status.is_none_or(|status| is_program && status.signal().is_none()))
    }

    /// The counters of the last input that has passed, or else those that the target had at its start.
    pub(crate) fn counters(&self) -> Vec<Counters<'_>> {
        let [modules, mut rest] = self.shm.modules_and_counters();
        let modules = modules.split(|&byte| byte == 0).map_while(|entry| {
            let (len, path) = entry.split_at(entry.iter().position(|&byte| byte == b' ')?);
            let hits = rest.split_off(..str::from_utf8(len).ok()?.parse().ok()?)?;
            let module = if path.len() == 1 { &self.target.file } else { OsStr::from_bytes(&path[1..]) };
            Some(Counters { module: Path::new(module), hits })
        });
        modules.collect()
    }
}
