//! Runs single inputs on a libFuzzer build, or on a program that has been built in the same way.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use anyhow::{Context, Result, ensure};

use crate::command_lines::{line, shell};
use crate::corpus::files_in;
use crate::engines::libfuzzer::set_reports;
use crate::process::check_interrupt;
use crate::toolchain::Toolchain;

pub struct Replayer {
    program: PathBuf,
    /// Those of a program that has a `main` of its own.
    pub arguments: Option<Vec<String>>,
    symbolizer: PathBuf,
}

impl Replayer {
    pub fn new(tools: &Toolchain, program: PathBuf) -> Self {
        Self { program, arguments: None, symbolizer: tools.llvm("llvm-symbolizer") }
    }

    pub fn passes(&self, input: &Path) -> Result<bool> {
        let status = self.run(input, false)?.status;
        // A program's report ends in that signal, for which the shell gives this status.
        Ok(if self.arguments.is_some() {
            status.code().is_some_and(|code| code != 128 + libc::SIGABRT)
        } else {
            status.success()
        })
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
        if let Some(arguments) = &self.arguments {
            let script = tempfile::NamedTempFile::new()?;
            fs::write(&script, line(&self.program, arguments, input))?;
            let options = "detect_leaks=0:handle_abort=1:abort_on_error=1:allocator_may_return_null=1";
            let mut command = shell(script.path(), &input.with_file_name(""), None)?;
            command.env("ASAN_OPTIONS", format!("{options}:symbolize={}", u8::from(with_symbols)));
            return command.env("ASAN_SYMBOLIZER_PATH", &self.symbolizer).output().context("cannot run bash");
        }
        set_reports(&mut Command::new(&self.program), with_symbols)
            .arg("-timeout=5")
            .arg(input)
            .env("ASAN_SYMBOLIZER_PATH", &self.symbolizer)
            .output()
            .with_context(|| format!("cannot run {}", self.program.display()))
    }
}
