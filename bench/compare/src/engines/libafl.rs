//! The stock LibAFL fuzzer of `bench/libafl-peer`.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::{Campaign, Job, STOP_TIMEOUT, expect_running, numbers_after};
use crate::corpus::files_in;
use crate::library::Library;
use crate::options::checkout;
use crate::process::{Group, remove_segment};
use crate::toolchain::{Compiler, Toolchain};

pub fn archive(tools: &Toolchain) -> PathBuf {
    tools.tool("libafl/release/liblibafl_peer.a")
}

pub fn build(tools: &Toolchain, library: &Library) -> Result<PathBuf> {
    if !archive(tools).exists() {
        eprintln!("Building the LibAFL peer");
    }
    let status = Command::new("cargo")
        .args(["build", "--quiet", "--release", "--locked", "--target-dir"])
        .arg(tools.tool("libafl"))
        .current_dir(checkout().join("bench/libafl-peer"))
        .env("LLVM_CONFIG", tools.llvm("llvm-config"))
        .status()
        .context("cannot run cargo")?;
    ensure!(status.success(), "could not build bench/libafl-peer");

    let (cc, cxx) = (tools.tool("libafl/release/libafl-cc"), tools.tool("libafl/release/libafl-c++"));
    if !cxx.exists() {
        std::os::unix::fs::symlink("libafl-cc", &cxx)?;
    }
    let engine = archive(tools).into();
    tools.build(&Compiler { name: "libafl", cc, cxx, flags: "-O2", engine, variables: &[] }, library)
}

pub struct LibAfl {
    group: Group,
    output: PathBuf,
}

impl LibAfl {
    pub fn start(job: &Job) -> Result<Self> {
        let mut command = Command::new(job.program);
        // LibAFL sees a sanitizer's report only as a signal.
        command.env("ASAN_OPTIONS", "abort_on_error=1:symbolize=0:detect_leaks=0");
        command.arg(&job.library.seeds).arg(job.output());
        command
            .args([job.cpus.len().to_string(), job.timeout.as_millis().to_string()])
            .args(&job.library.dictionary);
        Ok(Self { group: job.spawn(&mut command, job.cpus, "libafl")?, output: job.output() })
    }

    /// The peer has nothing to save, and its processes do not all heed a gentler signal.
    fn kill(&mut self) {
        self.group.signal(libc::SIGKILL);
        self.group.wait(STOP_TIMEOUT);
    }
}

impl Campaign for LibAfl {
    fn corpus_folders(&self) -> Vec<PathBuf> {
        vec![self.output.join("queue")]
    }

    fn failures(&self) -> Vec<PathBuf> {
        files_in(&self.output.join("crashes")).unwrap_or_default()
    }

    fn supervise(&mut self, _: Duration) -> Result<()> {
        expect_running(&mut self.group)
    }

    fn finish(&mut self) -> Result<u64> {
        self.kill();
        executions(&self.group.log()).ok_or_else(|| self.group.failure("it reported no executions"))
    }
}

impl Drop for LibAfl {
    fn drop(&mut self) {
        self.kill();
        let segments = std::fs::read_to_string(self.output.join("segments")).unwrap_or_default();
        segments.lines().filter_map(|id| id.parse().ok()).for_each(remove_segment);
    }
}

/// Each line of the monitor has the total so far. The last may be cut short.
fn executions(log: &str) -> Option<u64> {
    numbers_after(", executions", log).max()
}

#[test]
fn executions_survive_a_cut_line() {
    let log = "[Testcase #1] run time: 1s, objectives: 0, executions: 900, exec/sec: 0.9k\n\
               [Testcase #2] run time: 2s, objectives: 0, executions: 1950, exec/sec: 1.0k\n\
               [Testcase #1] run time: 2s, objectives: 0, executions: 19";
    assert_eq!(executions(log), Some(1950));
}
