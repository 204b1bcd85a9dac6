//! The one measure of coverage: a build of its own replays the inputs, and llvm-cov counts the branches.

use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::command_lines::{line, shell};
use crate::corpus::{Input, inputs_in, modified};
use crate::library::{Library, programs};
use crate::options::checkout;
use crate::process::output_of;
use crate::results::Point;
use crate::suite::Build;
use crate::toolchain::{Compiler, Toolchain};

/// When coverage is measured, in sixtieths of the trial: closely at first, where it climbs fast.
const CHECKPOINTS: [u32; 12] = [1, 2, 4, 6, 10, 15, 20, 25, 30, 40, 50, 60];

/// Counter relocation is what continuous mode (`%c`) needs on Linux.
const FLAGS: &str = "-O1 -fprofile-instr-generate -fcoverage-mapping -mllvm -runtime-counter-relocation \
                     -Wno-unused-command-line-argument";

pub struct Judge {
    program: PathBuf,
    /// A bundled harness's own files do not count, unless they are all there is.
    harness: Option<PathBuf>,
    arguments: Option<Vec<String>>,
}

impl Judge {
    pub fn build(tools: &Toolchain, library: &Library, build: Build) -> Result<Self> {
        let (source, object) = (programs().join("replay.c"), tools.tool("replay.o"));
        if modified(&object) < modified(&source) {
            output_of(
                Command::new(tools.llvm("clang")).args(["-O1", "-c"]).arg(source).arg("-o").arg(&object),
            )?;
        }
        let (cc, cxx) = (tools.llvm("clang"), tools.llvm("clang++"));
        let compiler =
            Compiler { name: "judge", cc, cxx, flags: FLAGS, engine: object.into(), variables: &[] };
        let is_bundled = library.harness.starts_with(checkout().join("harnesses"));
        Ok(Self {
            program: tools.build(&compiler, &library.built_as(build))?,
            harness: is_bundled.then(|| library.harness.clone()),
            arguments: library.arguments.clone(),
        })
    }

    /// The branches covered at each checkpoint of a trial of length `time`. Each input is replayed once.
    pub fn coverage(
        &self,
        tools: &Toolchain,
        inputs: &[Input],
        time: Duration,
        scratch: &Path,
    ) -> Result<Vec<Point>> {
        fs::create_dir_all(scratch)?;
        let mut profiles = Vec::new();
        let mut curve = Vec::new();
        let mut branches = 0;
        let mut waiting: Vec<&Input> = inputs.iter().collect();
        for sixtieths in CHECKPOINTS {
            let moment = time * sixtieths / 60;
            let batch: Vec<_> = waiting.extract_if(.., |input| input.found <= moment).collect();
            if !batch.is_empty() {
                profiles.push(self.replay(&batch, scratch, profiles.len())?);
                branches = self.count(tools, &profiles, scratch)?;
            }
            curve.push(Point { seconds: moment.as_secs_f64(), branches });
        }
        Ok(curve)
    }

    /// The branches that `inputs` cover together.
    pub fn branches(&self, tools: &Toolchain, inputs: &[Input], scratch: &Path) -> Result<u64> {
        self.count(tools, &[self.profile(inputs, scratch)?], scratch)
    }

    /// Replays `inputs`, and returns the path of their profile in `scratch`.
    pub fn profile(&self, inputs: &[Input], scratch: &Path) -> Result<PathBuf> {
        fs::create_dir_all(scratch)?;
        self.replay(&Vec::from_iter(inputs), scratch, 0)
    }

    /// How often the inputs in `corpus` run each line, in lcov's format.
    pub fn lines(&self, tools: &Toolchain, corpus: &Path, scratch: &Path) -> Result<String> {
        let profile = self.profile(&inputs_in(corpus)?, scratch)?;
        self.export(tools, "-format=lcov", &[profile], scratch)
    }

    fn replay(&self, batch: &[&Input], scratch: &Path, number: usize) -> Result<PathBuf> {
        if let Some(arguments) = &self.arguments {
            return self.replay_program(arguments, batch, scratch.join(number.to_string()));
        }
        let list = scratch.join("list");
        let paths = batch.iter().map(|input| [input.path.as_os_str().as_bytes(), b"\0"].concat());
        fs::write(&list, paths.collect::<Vec<_>>().concat())?;
        let profile = format!("{number}.profraw");
        let mut command = Command::new(&self.program);
        command
            .current_dir(scratch)
            .env("LLVM_PROFILE_FILE", format!("%c{profile}"))
            .stdin(File::open(list)?);
        output_of(&mut command)?;
        Ok(scratch.join(profile))
    }

    /// Runs the program once for each input. All runs add to one profile in `folder`, which it returns.
    fn replay_program(&self, arguments: &[String], batch: &[&Input], folder: PathBuf) -> Result<PathBuf> {
        fs::create_dir_all(&folder)?;
        let script = folder.with_extension("sh");
        fs::write(
            &script,
            String::from_iter(batch.iter().map(|input| line(&self.program, arguments, &input.path))),
        )?;
        // The folder that holds the inputs is private to it, since a program may change its input.
        let mut command = shell(&script, folder.ancestors().nth(2).unwrap_or(&folder), Some(&folder))?;
        command.env("LLVM_PROFILE_FILE", folder.join("%m.profraw")).stderr(Stdio::null());
        command.status().context("cannot run bash")?;
        Ok(folder)
    }

    /// The branches that the `profiles` cover together.
    pub fn count(&self, tools: &Toolchain, profiles: &[PathBuf], scratch: &Path) -> Result<u64> {
        let summary = self.export(tools, "-summary-only", profiles, scratch)?;
        covered_branches(&summary, self.harness.as_deref()).context("cannot read llvm-cov's summary")
    }

    fn export(&self, tools: &Toolchain, form: &str, profiles: &[PathBuf], scratch: &Path) -> Result<String> {
        let merged = scratch.join("merged.profdata");
        output_of(
            Command::new(tools.llvm("llvm-profdata")).arg("merge").args(profiles).arg("-o").arg(&merged),
        )?;
        let mut export = Command::new(tools.llvm("llvm-cov"));
        output_of(export.args(["export", form, "-instr-profile"]).args([&merged, &self.program]))
    }
}

/// Sums llvm-cov's summary over the files outside `harness`, or over all if none is outside.
fn covered_branches(summary: &str, harness: Option<&Path>) -> Option<u64> {
    let summary: Value = serde_json::from_str(summary).ok()?;
    let (mut own, mut library) = (Vec::new(), Vec::new());
    for file in summary["data"][0]["files"].as_array()? {
        let path = Path::new(file["filename"].as_str()?);
        let group =
            if harness.is_some_and(|folder| path.starts_with(folder)) { &mut own } else { &mut library };
        group.push(file["summary"]["branches"]["covered"].as_u64()?);
    }
    Some(if library.is_empty() { own } else { library }.iter().sum())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_librarys_branches_count() {
        let summary = r#"{"data": [{"files": [
            {"filename": "/h/png/harness.c", "summary": {"branches": {"count": 9, "covered": 7}}},
            {"filename": "/h/pngread.c", "summary": {"branches": {"count": 90, "covered": 40}}}]}]}"#;
        assert_eq!(covered_branches(summary, Some(Path::new("/h/png"))), Some(40));
        assert_eq!(covered_branches(summary, Some(Path::new("/h"))), Some(47));
        assert_eq!(covered_branches(summary, None), Some(47));
        assert_eq!(covered_branches("{}", None), None);
    }
}
