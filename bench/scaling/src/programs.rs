//! Builds the targets.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

/// The checkout's `target` folder.
pub fn target_folder() -> PathBuf {
    std::env::var_os("CARGO_TARGET_DIR").map_or_else(|| checkout().join("target"), PathBuf::from)
}

fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn source(name: &str) -> PathBuf {
    checkout().join("bench/scaling/programs").join(name)
}

fn build(harness: &Path, folder: &str, variables: &[(&str, &OsStr)]) -> Result<PathBuf> {
    let (mut command, out) = (Command::new(checkout().join("harnesses/build")), target_folder().join(folder));
    let status = command.arg(harness).arg(&out).envs(variables.iter().copied()).status()?;
    ensure!(status.success(), "cannot build {}", harness.display());
    Ok(std::path::absolute(out.join(harness.file_stem().unwrap_or_default()))?)
}

/// One of the files in `programs`.
pub fn program(name: &str) -> Result<PathBuf> {
    build(&source(name), "harnesses", &[])
}

/// A bundled harness.
pub fn library(name: &str) -> Result<PathBuf> {
    build(name.as_ref(), "harnesses", &[])
}

/// A bundled harness that is written in C, made to sleep before each input.
pub fn slowed_library(name: &str) -> Result<PathBuf> {
    let object = target_folder().join("slowed.o");
    let mut compile = Command::new(target_folder().join("release/kraken-cc"));
    ensure!(
        compile.arg("-c").arg(source("slowed.c")).arg("-o").arg(&object).status()?.success(),
        "cannot build slowed.c"
    );
    let flags = "-fsanitize=fuzzer -Wl,--wrap=LLVMFuzzerTestOneInput".as_ref();
    build(name.as_ref(), "slowed", &[("LIB_FUZZING_ENGINE", object.as_ref()), ("CXXFLAGS", flags)])
}

pub fn seeds_of(library: &str) -> String {
    checkout().join("harnesses").join(library).join("seeds").display().to_string()
}
