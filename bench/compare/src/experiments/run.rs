//! One `kraken fuzz` that keeps its own time, and what it leaves behind.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::lab::Lab;
use crate::corpus::written_after;
use crate::engines::kraken::expect_success;
use crate::process::{Group, json_of};
use crate::results::empty_folder;

/// A campaign that has yet to start.
pub struct Plan<'a> {
    lab: &'a Lab<'a>,
    command: Command,
    folder: PathBuf,
}

impl<'a> Plan<'a> {
    pub fn new(lab: &'a Lab, name: &str, target: &Path, workers: usize) -> Self {
        let mut command = lab.command("kraken");
        command.arg("fuzz").arg(target).arg("--plain");
        let folder = lab.work(name);
        let work = folder.join("out");
        Self { lab, command, folder }.option("-o", work).option("-j", workers.to_string())
    }

    pub fn args(mut self, words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(words);
        self
    }

    pub fn option(self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.args([name.as_ref(), value.as_ref()])
    }

    /// Gives the option once for each of the `values`.
    pub fn options(self, name: &str, values: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        values.into_iter().fold(self, |plan, value| plan.option(name, value))
    }

    pub fn time(self, time: Duration) -> Self {
        self.option("--time", format!("{}ms", time.as_millis()))
    }

    pub fn ignoring_leaks(mut self) -> Self {
        self.command.env("ASAN_OPTIONS", "detect_leaks=0");
        self
    }

    /// The command, for a reader.
    pub fn command_line(&self) -> String {
        format!("{:?}", self.command)
    }

    /// Starts afresh, in place of an earlier campaign of the same name.
    pub fn start(mut self) -> Result<Run<'a>> {
        empty_folder(&self.folder)?;
        let started = SystemTime::now();
        let group = Group::start(&mut self.command, &[], &self.folder.join("kraken.log"))?;
        Ok(Run { lab: self.lab, work: self.folder.join("out"), started, group })
    }

    pub fn run(self) -> Result<Run<'a>> {
        let mut run = self.start()?;
        run.finish()?;
        Ok(run)
    }
}

pub struct Run<'a> {
    lab: &'a Lab<'a>,
    pub work: PathBuf,
    pub started: SystemTime,
    pub group: Group,
}

impl Run<'_> {
    pub fn finish(&mut self) -> Result<ExitStatus> {
        let status = self.group.finish()?;
        expect_success(&self.group, status).map(|()| status)
    }

    /// Reads what a subcommand of `kraken` says about the work folder.
    pub fn ask<T: DeserializeOwned>(&self, words: &[&str]) -> Result<T> {
        json_of(self.lab.command("kraken").args(words).arg(&self.work).arg("--json"))
    }

    pub fn status(&self) -> Result<Status> {
        self.ask(&["status"])
    }

    pub fn findings(&self) -> Result<Vec<Finding>> {
        self.ask(&["findings"])
    }

    /// The seconds from the start until `finding` was first saved.
    pub fn seconds_to(&self, finding: &Finding) -> Result<f64> {
        Ok(written_after(&finding.original(), self.started)?.as_secs_f64())
    }
}

#[derive(Deserialize)]
pub struct Status {
    pub seconds: f64,
    pub executions: u64,
    pub worker_seconds: f64,
    pub targets: Vec<Target>,
}

#[derive(Deserialize)]
pub struct Target {
    pub name: String,
    pub executions: u64,
    pub worker_seconds: f64,
    #[serde(default)]
    strategies: BTreeMap<String, Strategy>,
}

#[derive(Deserialize)]
struct Strategy {
    edges: u64,
}

impl Target {
    /// The edges that fuzzing has added to those of the seeds.
    pub fn added_edges(&self) -> u64 {
        self.strategies.values().map(|strategy| strategy.edges).sum()
    }
}

#[derive(Deserialize)]
pub struct Finding {
    pub id: String,
    /// Whether the target of `--base` fails too.
    pub old: Option<bool>,
    frames: Vec<Frame>,
    input: PathBuf,
}

#[derive(Deserialize)]
struct Frame {
    function: Option<String>,
}

impl Finding {
    /// The functions on its stack, from the innermost.
    pub fn functions(&self) -> impl Iterator<Item = &str> {
        self.frames.iter().filter_map(|frame| frame.function.as_deref())
    }

    /// The input as it was first saved.
    pub fn original(&self) -> PathBuf {
        self.input.with_file_name("original")
    }
}
