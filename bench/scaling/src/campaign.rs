//! Runs one campaign and samples its status.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

const SAMPLE_INTERVAL: Duration = Duration::from_millis(250);

/// The checkout's `target` folder.
pub fn target_folder() -> PathBuf {
    std::env::var_os("CARGO_TARGET_DIR").map_or_else(|| checkout().join("target"), PathBuf::from)
}

pub fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// Builds a bundled harness, or a C file.
pub fn build(harness: &Path) -> Result<PathBuf> {
    let out = target_folder().join("harnesses");
    let status = Command::new(checkout().join("harnesses/build")).arg(harness).arg(&out).status()?;
    ensure!(status.success(), "cannot build {}", harness.display());
    Ok(std::path::absolute(out.join(harness.file_stem().unwrap_or_default()))?)
}

/// A `kraken fuzz` in a new folder.
struct Campaign {
    process: Child,
    folder: TempDir,
}

impl Campaign {
    fn start(target: &Path, options: &[&str], limits: &[&str]) -> Result<Self> {
        eprintln!(
            "fuzzing {} {}",
            target.file_name().unwrap_or_default().display(),
            [options, limits].concat().join(" ")
        );
        let folder = tempfile::tempdir_in(target_folder())?;
        let mut command = Command::new(std::path::absolute(target_folder().join("release/kraken"))?);
        command.arg("fuzz").arg(target).args(["-o", "work"]).args(options).args(limits);
        Ok(Self { process: command.current_dir(&folder).stderr(Stdio::null()).spawn()?, folder })
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(Pid::from_raw(self.process.id() as i32), signal)?)
    }

    fn has_ended(&mut self) -> Result<bool> {
        let status = self.process.try_wait()?;
        ensure!(
            status.is_none_or(|status| matches!(status.code(), Some(0 | 77))),
            "kraken failed: {status:?}"
        );
        Ok(status.is_some())
    }

    fn status(&self) -> Option<Value> {
        serde_json::from_slice(&std::fs::read(self.folder.path().join("work/status.json")).ok()?).ok()
    }
}

impl Drop for Campaign {
    fn drop(&mut self) {
        _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// The executions of two campaigns that each run for `seconds`. They take turns, one suspended while the
/// other runs, because a machine's speed drifts by more than the difference that is sought.
pub fn executions_in_turns(target: &Path, seconds: u32, options: [&[&str]; 2]) -> Result<[f64; 2]> {
    const TURN: u32 = 10;
    let (mut campaigns, mut executions) = ([None, None], [f64::NAN; 2]);
    let turns = seconds / TURN;
    for turn in 1..=turns {
        // In the order A B, B A, A B, so that a steady drift cancels too.
        for side in if turn % 2 == 1 { [0, 1] } else { [1, 0] } {
            let campaign = match &mut campaigns[side] {
                Some(campaign) => campaign,
                unstarted => unstarted.insert(Campaign::start(target, options[side], &[])?),
            };
            campaign.signal(Signal::SIGCONT)?;
            std::thread::sleep(Duration::from_secs(TURN.into()));
            campaign.signal(if turn < turns { Signal::SIGTSTP } else { Signal::SIGINT })?;
            std::thread::sleep(SAMPLE_INTERVAL);
            while turn == turns && !campaign.has_ended()? {
                std::thread::sleep(SAMPLE_INTERVAL);
            }
            executions[side] = campaign.status().map_or(f64::NAN, |status| number(&status, "executions"));
        }
    }
    Ok(executions)
}

/// A campaign's statuses, in order. The last is its final one.
pub struct Samples(Vec<Value>);

fn number(status: &Value, key: &str) -> f64 {
    status[key].as_f64().unwrap_or(f64::NAN)
}

impl Samples {
    /// Fuzzes `target` in a new folder. At `calm_after` seconds it puts a file named `calm` there.
    pub fn take(target: &Path, seconds: u32, options: &[&str], calm_after: Option<f64>) -> Result<Self> {
        let mut campaign = Campaign::start(target, options, &["--time", &format!("{seconds}s")])?;
        let mut samples = Vec::new();
        loop {
            std::thread::sleep(SAMPLE_INTERVAL);
            let ended = campaign.has_ended()?;
            samples.extend(campaign.status());
            if calm_after
                .zip(samples.last())
                .is_some_and(|(after, status)| number(status, "seconds") >= after)
            {
                std::fs::write(campaign.folder.path().join("calm"), "")?;
            }
            if ended {
                samples.dedup();
                return Ok(Self(samples));
            }
        }
    }

    pub fn last(&self) -> &Value {
        self.0.last().unwrap_or(&Value::Null)
    }

    pub fn executions(&self) -> f64 {
        number(self.last(), "executions")
    }

    fn between(&self, from: f64, to: f64) -> Vec<&Value> {
        self.0.iter().filter(|status| (from..=to).contains(&number(status, "seconds"))).collect()
    }

    /// Executions per second in a span of the run.
    pub fn speed(&self, from: f64, to: f64) -> f64 {
        let [first, .., last] = self.between(from, to)[..] else { return f64::NAN };
        (number(last, "executions") - number(first, "executions"))
            / (number(last, "seconds") - number(first, "seconds"))
    }

    pub fn mean_workers(&self, from: f64, to: f64) -> f64 {
        let span = self.between(from, to);
        span.iter().map(|status| number(status, "workers")).sum::<f64>() / span.len() as f64
    }

    /// When, from `from` on, the number of workers was first in `range`.
    pub fn first_time(&self, from: f64, range: std::ops::RangeInclusive<f64>) -> f64 {
        let found = self
            .between(from, f64::MAX)
            .into_iter()
            .find(|status| range.contains(&number(status, "workers")));
        found.map_or(f64::NAN, |status| number(status, "seconds"))
    }
}
