//! Runs single inputs on a libFuzzer build.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use anyhow::{Context, Result, ensure};

use crate::corpus::files_in;
use crate::engines::libfuzzer::set_reports;
use crate::process::check_interrupt;
use crate::toolchain::Toolchain;

pub struct Replayer {
    program: PathBuf,
    symbolizer: PathBuf,
}

impl Replayer {
    pub fn new(tools: &Toolchain, program: PathBuf) -> Self {
        Self { program, symbolizer: tools.llvm("llvm-symbolizer") }
    }

    pub fn passes(&self, input: &Path) -> Result<bool> {
        Ok(self.run(input, false)?.status.success())
    }

    /// Returns what the program prints about `input`.
    pub fn report(&self, input: &Path, with_symbols: bool) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.run(input, with_symbols)?.stderr).into())
    }

    /// Removes the seeds that fail, since libFuzzer cannot start from such a seed.
    pub fn remove_failing(&self, seeds: &Path) -> Result<()> {
        let (all, mut failing) = (files_in(seeds)?, Vec::new());
        for seed in &all {
            failing.extend((!self.passes(seed)?).then_some(seed));
        }
        ensure!(failing.len() < all.len(), "{} fails on every seed", self.program.display());
        for seed in failing {
            eprintln!("Leaving out {}, which fails", seed.display());
            fs::remove_file(seed)?;
        }
        Ok(())
    }

    fn run(&self, input: &Path, with_symbols: bool) -> Result<Output> {
        check_interrupt()?;
        set_reports(&mut Command::new(&self.program), with_symbols)
            .arg("-timeout=5")
            .arg(input)
            .env("ASAN_SYMBOLIZER_PATH", &self.symbolizer)
            .output()
            .with_context(|| format!("cannot run {}", self.program.display()))
    }
}
