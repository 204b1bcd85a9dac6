//! Kraken, through its command line.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::{Campaign, Contender, Job, STOP_TIMEOUT, TIMEOUT, expect_running};
use crate::library::Library;
use crate::process::{Group, output_of};
use crate::toolchain::{Compiler, Toolchain};

const FOUND_SOMETHING: i32 = 77;

pub fn build(tools: &Toolchain, library: &Library, contender: &Contender) -> Result<PathBuf> {
    let [cc, cxx] = ["kraken-cc", "kraken-cxx"].map(|name| contender.kraken_program(tools, name));
    ensure!(cc.exists(), "{} is missing: run 'cargo make build'", cc.display());
    let version = output_of(Command::new(&cc).arg("--version"))?;
    ensure!(
        version.contains(&tools.llvm_version),
        "the peers use clang {}, but kraken-cc does not: give both builds the same LLVM_CONFIG\n{version}",
        tools.llvm_version
    );
    let (flags, engine) = ("-O2 -fsanitize=fuzzer-no-link", "-fsanitize=fuzzer".into());
    let variables: Vec<_> =
        contender.variables.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
    let build = if contender.kraken_dir.is_some() { &contender.name } else { "kraken" };
    let name =
        variables.iter().fold(build.into(), |all: String, (name, value)| format!("{all}-{name}-{value}"));
    tools.build(
        &Compiler { name: &name.replace('/', "-"), cc, cxx, flags, engine, variables: &variables },
        library,
    )
}

pub struct Kraken<'a> {
    job: &'a Job<'a>,
    group: Group,
}

impl<'a> Kraken<'a> {
    pub fn start(job: &'a Job) -> Result<Self> {
        let mut command = Command::new(job.contender.kraken_program(job.tools, "kraken"));
        command.arg("fuzz").arg(job.program).arg("-i").arg(&job.library.seeds).arg("-o").arg(job.output());
        command.args(["--time", &format!("{}s", job.time.as_secs())]);
        command.args(["--timeout", &format!("{}s", TIMEOUT.as_secs())]);
        // A variant may run more workers than cores.
        if !job.contender.arguments.iter().any(|argument| argument.starts_with("-j")) {
            command.args(["-j", &job.cpus.len().to_string()]);
        }
        if let Some(dictionary) = &job.library.dictionary {
            command.arg("--dict").arg(dictionary);
        }
        command.args(&job.contender.arguments).arg("--").args(job.library.arguments.iter().flatten());
        Ok(Self { job, group: job.spawn(&mut command, job.cpus, "kraken")? })
    }
}

impl Campaign for Kraken<'_> {
    fn corpus_folders(&self) -> Vec<PathBuf> {
        vec![self.job.output().join("corpus")]
    }

    fn supervise(&mut self, left: Duration) -> Result<()> {
        // Kraken keeps its own time, so an end just before ours is no failure.
        if left > Duration::from_millis(500) { expect_running(&mut self.group) } else { Ok(()) }
    }

    fn finish(&mut self) -> Result<u64> {
        match self.group.wait(STOP_TIMEOUT) {
            None => return Err(self.group.failure("it did not stop in time")),
            Some(status) if matches!(status.code(), Some(0 | FOUND_SOMETHING)) => {}
            Some(status) => return Err(self.group.failure(&format!("it failed ({status})"))),
        }
        let mut status = Command::new(self.job.contender.kraken_program(self.job.tools, "kraken"));
        let json = output_of(status.arg("status").arg(self.job.output()).arg("--json"))?;
        serde_json::from_str::<serde_json::Value>(&json)?["executions"]
            .as_u64()
            .context("its status has no executions")
    }
}
