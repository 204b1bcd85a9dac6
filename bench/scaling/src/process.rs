//! One `kraken fuzz`, and what its processes hold.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command};

use anyhow::{Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

use crate::programs::target_folder;

/// It runs in a new folder, where it has `work` and `stderr`.
pub struct Campaign {
    command: Command,
    process: Child,
    pub folder: TempDir,
}

impl Campaign {
    pub fn start(target: &Path, options: &[&str], limits: &[&str]) -> Result<Self> {
        let name = target.file_name().unwrap_or_default().display();
        eprintln!("fuzzing {name} {}", [options, limits].concat().join(" "));
        let folder = tempfile::tempdir_in(std::path::absolute(target_folder())?)?;
        let mut command = Command::new(std::path::absolute(target_folder().join("release/kraken"))?);
        command.arg("fuzz").arg(target).args(["-o", "work"]).args(options).args(limits);
        command.current_dir(&folder).stderr(File::create(folder.path().join("stderr"))?);
        Ok(Self { process: command.spawn()?, command, folder })
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(Pid::from_raw(self.process.id() as i32), signal)?)
    }

    pub fn kill(&mut self) -> Result<()> {
        Ok(self.process.kill().and_then(|()| self.process.wait()).map(drop)?)
    }

    /// Runs the same command again, after the last has ended.
    pub fn resume(&mut self) -> Result<()> {
        self.process = self.command.spawn()?;
        Ok(())
    }

    pub fn has_ended(&mut self) -> Result<bool> {
        let status = self.process.try_wait()?;
        let is_well = status.is_none_or(|status| matches!(status.code(), Some(0 | 77)));
        ensure!(is_well, "kraken failed:\n{}", self.printed().lines().last().unwrap_or_default());
        Ok(status.is_some())
    }

    /// What all its runs have printed.
    pub fn printed(&self) -> String {
        fs::read_to_string(self.folder.path().join("stderr")).unwrap_or_default()
    }

    /// The manager, and then its descendants.
    pub fn family(&self) -> Vec<u32> {
        family(self.process.id())
    }

    pub fn status(&self) -> Option<Value> {
        serde_json::from_slice(&fs::read(self.folder.path().join("work/status.json")).ok()?).ok()
    }
}

impl Drop for Campaign {
    fn drop(&mut self) {
        _ = self.kill();
    }
}

pub fn number(status: &Value, key: &str) -> f64 {
    status[key].as_f64().unwrap_or(f64::NAN)
}

fn read(process: u32, file: &str) -> String {
    fs::read_to_string(format!("/proc/{process}/{file}")).unwrap_or_default()
}

fn family(process: u32) -> Vec<u32> {
    let children = read(process, &format!("task/{process}/children"));
    [process].into_iter().chain(children.split_whitespace().flat_map(str::parse).flat_map(family)).collect()
}

/// A process that only waits to be reaped has no memory.
pub fn is_alive(process: u32) -> bool {
    read(process, "status").contains("VmRSS:")
}

/// The MiB that `processes` hold, with shared pages counted once.
pub fn memory(processes: &[u32]) -> f64 {
    let kib = |&process: &u32| {
        read(process, "smaps_rollup")
            .split_whitespace()
            .skip_while(|&word| word != "Pss:")
            .nth(1)?
            .parse::<f64>()
            .ok()
    };
    processes.iter().filter_map(kib).sum::<f64>() / 1024.0
}

pub fn descriptors(processes: &[u32]) -> f64 {
    processes.iter().flat_map(|process| fs::read_dir(format!("/proc/{process}/fd"))).flatten().count() as f64
}
