//! Runs a target through the fork server in its shim.

pub mod client;
mod coverage_runner;
pub mod measurement;
#[allow(unsafe_code)]
pub mod shm;

use std::fs::File;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, Result};
use client::{Parent, Server};
pub use coverage_runner::{Counters, CoverageRunner};
use kraken_os::process::die_by;
use shm::{ForkserverShm, Part};

use crate::Target;
use crate::input_file::InputFile;

/// The name that `shim/modules.c` gives for the module of counters that are in none.
pub const NO_MODULE: &str = "unknown";
/// When this is set to `Checks` in JSON, a harness runs each input for a fork server too.
pub const HARNESS_VARIABLE: &str = "KRAKEN_SERVED";

/// A target that takes its inputs through a fork server.
pub struct Program {
    target: Target,
    /// Where its processes leave their coverage.
    pub shm: ForkserverShm,
    shm_file: File,
    /// Where its input file is, unless in memory.
    folder: Option<PathBuf>,
    /// Each fuzz process starts a server of its own.
    pub running: Option<(Server, InputFile)>,
    /// How much of the counters and of the marks the worker observes.
    pub observed: [usize; 2],
}

impl Program {
    /// Starts the program once, to learn what it is made of.
    pub fn new(target: Target, folder: Option<PathBuf>, errors: Stdio, parent: Parent) -> Result<Self> {
        let (shm, shm_file) = ForkserverShm::create()?;
        let mut program = Self { target, shm, shm_file, folder, running: None, observed: [0; 2] };
        let _lock = program.target.lock_input_file();
        program.start_server(errors, parent)?;
        program.observed = [Part::Counters, Part::Marks].map(|part| shm.len(part));
        Ok(program)
    }

    /// Starts a fork server, which writes its reports to `errors`.
    pub fn start(&self, errors: Stdio, parent: Parent) -> Result<(Server, InputFile)> {
        let _lock = self.target.lock_input_file();
        self.start_server(errors, parent)
    }

    fn start_server(&self, errors: Stdio, parent: Parent) -> Result<(Server, InputFile)> {
        let mut input = InputFile::create(&self.target, self.folder.as_deref())?;
        Ok((Server::start(&self.target, &mut input, &self.shm_file, errors, parent)?, input))
    }

    /// Runs an input. If a signal ends that, this process dies by it too, so that its supervisor sees a failure.
    pub fn execute(&mut self, bytes: &[u8], trace: bool) -> Result<()> {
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
