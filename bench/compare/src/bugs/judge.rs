//! Replays the failing inputs of a trial, on the old release and on the current one.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::place;
use crate::corpus::{Input, files_in};
use crate::engines::{Contender, Engine};
use crate::library::Library;
use crate::process::check_interrupt;
use crate::suite::Build;
use crate::toolchain::Toolchain;

/// The seconds until each bug, by its name.
pub type BugTimes = BTreeMap<String, f64>;

/// Both programs are libFuzzer builds, which run the file that they are given.
#[derive(Clone)]
pub struct BugJudge {
    old: PathBuf,
    current: PathBuf,
    symbolizer: PathBuf,
}

impl BugJudge {
    pub fn build(tools: &Toolchain, library: &Library) -> Result<Self> {
        let build = |build| Contender::plain(Engine::Libfuzzer).build(tools, &library.built_as(build));
        let symbolizer = tools.llvm("llvm-symbolizer");
        Ok(Self { old: build(Build::Old)?, current: build(Build::Current)?, symbolizer })
    }

    /// Removes the seeds that fail, since libFuzzer cannot start from such a seed.
    pub fn remove_failing(&self, seeds: &Path) -> Result<()> {
        let (all, mut failing) = (files_in(seeds)?, Vec::new());
        for seed in &all {
            failing.extend((!self.replay(&self.old, seed, false)?.status.success()).then_some(seed));
        }
        ensure!(failing.len() < all.len(), "{} fails on every seed", self.old.display());
        for seed in failing {
            eprintln!("Leaving out {}, which fails", seed.display());
            fs::remove_file(seed)?;
        }
        Ok(())
    }

    /// Returns the bugs that `inputs` show within `time`: those that the current release has fixed, and the others.
    pub fn bugs(&self, inputs: &mut [Input], time: Duration) -> Result<[BugTimes; 2]> {
        inputs.sort_by_key(|input| input.found);
        let (mut keys, [mut fixed, mut unfixed]) = (HashSet::new(), <[BugTimes; 2]>::default());
        for input in inputs.iter().take_while(|input| input.found <= time) {
            let report = |with_symbols| -> Result<String> {
                Ok(String::from_utf8_lossy(&self.replay(&self.old, &input.path, with_symbols)?.stderr).into())
            };
            if place::key(&report(false)?).is_none_or(|key| keys.insert(key))
                && let Some(name) = place::name(&report(true)?)
            {
                let is_fixed = self.replay(&self.current, &input.path, false)?.status.success();
                let bugs = if is_fixed { &mut fixed } else { &mut unfixed };
                bugs.entry(name).or_insert(input.found.as_secs_f64());
            }
        }
        Ok([fixed, unfixed])
    }

    fn replay(&self, program: &Path, input: &Path, with_symbols: bool) -> Result<Output> {
        check_interrupt()?;
        let switch = u8::from(with_symbols);
        Command::new(program)
            .arg("-timeout=5")
            .arg(input)
            .env("ASAN_OPTIONS", format!("symbolize={switch}:detect_leaks=0"))
            .env("ASAN_SYMBOLIZER_PATH", &self.symbolizer)
            .env("RUST_BACKTRACE", switch.to_string())
            .output()
            .with_context(|| format!("cannot run {}", program.display()))
    }
}
