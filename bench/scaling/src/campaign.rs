//! Runs one campaign and samples its status.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::Value;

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

/// A campaign's statuses, in order. The last is its final one.
pub struct Samples(Vec<Value>);

fn number(status: &Value, key: &str) -> f64 {
    status[key].as_f64().unwrap_or(f64::NAN)
}

impl Samples {
    /// Fuzzes `target` in a new folder. At `calm_after` seconds it puts a file named `calm` there.
    pub fn take(target: &Path, seconds: u32, options: &[&str], calm_after: Option<f64>) -> Result<Self> {
        eprintln!(
            "{} for {seconds} s: {}",
            target.file_name().unwrap_or_default().display(),
            options.join(" ")
        );
        let folder = tempfile::tempdir_in(target_folder())?;
        let mut command = Command::new(std::path::absolute(target_folder().join("release/kraken"))?);
        command.arg("fuzz").arg(target).args(["-o", "work", "--time", &format!("{seconds}s")]).args(options);
        let mut campaign = command.current_dir(&folder).stderr(Stdio::null()).spawn()?;
        let mut samples = Vec::new();
        loop {
            std::thread::sleep(SAMPLE_INTERVAL);
            let ended = campaign.try_wait()?;
            if let Ok(text) = std::fs::read(folder.path().join("work/status.json")) {
                samples.push(serde_json::from_slice(&text)?);
            }
            if calm_after
                .zip(samples.last())
                .is_some_and(|(after, status)| number(status, "seconds") >= after)
            {
                std::fs::write(folder.path().join("calm"), "")?;
            }
            if let Some(status) = ended {
                ensure!(matches!(status.code(), Some(0 | 77)), "{command:?} failed ({status})");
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
