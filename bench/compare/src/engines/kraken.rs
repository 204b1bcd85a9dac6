//! Kraken, through its command line.

use std::fs::DirEntry;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{Campaign, Contender, Job, STOP_TIMEOUT, expect_running};
use crate::corpus::files_in;
use crate::crates;
use crate::library::Library;
use crate::pace::Pace;
use crate::process::{Group, json_of, output_of};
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
    let name = name.replace('/', "-");
    if library.is_rust() {
        ensure!(variables.is_empty(), "{}'s variables do not reach rustc", contender.name);
        return crates::build_for_kraken(tools, library, &contender.kraken_program(tools, "kraken"), &name);
    }
    tools.build(&Compiler { name: &name, cc, cxx, flags, engine, variables: &variables }, library)
}

pub struct Kraken<'a> {
    job: &'a Job<'a>,
    group: Group,
    runs_started: u32,
    /// What `kraken status --json` says at the end.
    status: Value,
}

impl<'a> Kraken<'a> {
    pub fn start(job: &'a Job) -> Result<Self> {
        let group = start_run(job, 0, job.time / job.contender.runs)?;
        Ok(Self { job, group, runs_started: 1, status: Value::Null })
    }
}

/// Fails unless the campaign in `group` has ended well. A finding is no error.
pub fn expect_success(group: &Group, status: ExitStatus) -> Result<()> {
    match status.code() {
        Some(0 | FOUND_SOMETHING) => Ok(()),
        _ => Err(group.failure(&format!("it failed ({status})"))),
    }
}

/// The work folders of `job`. Its runs share one, unless each starts afresh.
fn work_folders(job: &Job) -> Vec<PathBuf> {
    let more = (1..job.contender.runs).filter(|_| job.contender.is_afresh);
    [job.output()].into_iter().chain(more.map(|nth| job.output().with_extension(nth.to_string()))).collect()
}

fn start_run(job: &Job, nth: u32, time: Duration) -> Result<Group> {
    let mut command = Command::new(job.contender.kraken_program(job.tools, "kraken"));
    command.arg("fuzz").arg(job.program).arg("-i").arg(&job.library.seeds).arg("-o");
    command.args(work_folders(job).iter().cycle().nth(nth as usize));
    command.args(["--time", &format!("{}ms", time.as_millis().max(1))]);
    command.args(["--timeout", &format!("{}s", job.timeout.as_secs())]);
    command.env("ASAN_OPTIONS", "detect_leaks=0").env("RUST_BACKTRACE", "0");
    command.envs(job.contender.environment.clone());
    // A variant may run more workers than cores.
    if !job.contender.arguments.iter().any(|argument| argument.starts_with("-j")) {
        command.args(["-j", &job.cpus.len().to_string()]);
    }
    if let Some(dictionary) = &job.library.dictionary {
        command.arg("--dict").arg(dictionary);
    }
    command.args(&job.contender.arguments).arg("--").args(job.library.arguments.iter().flatten());
    job.spawn(&mut command, job.cpus, "kraken")
}

impl Campaign for Kraken<'_> {
    fn corpus_folders(&self) -> Vec<PathBuf> {
        work_folders(self.job).iter().map(|work| work.join("corpus")).collect()
    }

    fn failures(&self) -> Vec<PathBuf> {
        let folders = work_folders(self.job).into_iter().flat_map(|work| work.join("findings").read_dir());
        let findings = folders.flatten().flatten();
        let inputs = |folder: PathBuf| {
            files_in(&folder.join("more")).unwrap_or_default().into_iter().chain([folder.join("input")])
        };
        // A hang is no bug to the judge, who would wait seconds to learn that.
        let is_hang = |finding: &DirEntry| finding.file_name().as_encoded_bytes().starts_with(b"timeout-");
        findings.filter(|finding| !is_hang(finding)).flat_map(|finding| inputs(finding.path())).collect()
    }

    fn supervise(&mut self, left: Duration) -> Result<()> {
        let runs_left = self.job.contender.runs - self.runs_started;
        if runs_left == 0 {
            // Kraken keeps its own time, so an end just before ours is no failure.
            return if left > Duration::from_millis(500) { expect_running(&mut self.group) } else { Ok(()) };
        }
        if let Some(status) = self.group.status() {
            expect_success(&self.group, status)?;
            self.group = start_run(self.job, self.runs_started, left / runs_left)?;
            self.runs_started += 1;
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<u64> {
        let status = self.group.wait(STOP_TIMEOUT);
        expect_success(&self.group, status.ok_or_else(|| self.group.failure("it did not stop in time"))?)?;
        let mut executions = 0;
        // The first folder's status is kept.
        for work in work_folders(self.job).iter().rev() {
            let mut status = Command::new(self.job.contender.kraken_program(self.job.tools, "kraken"));
            self.status = json_of(status.arg("status").arg(work).arg("--json"))?;
            executions += self.status["executions"].as_u64().context("its status has no executions")?;
        }
        Ok(executions)
    }

    fn pace(&self) -> Option<Pace> {
        Pace::of(&self.status, &std::fs::read_to_string(self.job.output().join("stats.jsonl")).ok()?)
    }
}
