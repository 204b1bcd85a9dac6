//! The Rust targets of the `bugs` suite, which are a cargo-fuzz project in `crates`. Their code is safe, so they
//! have no sanitizer.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::library::Library;
use crate::options::checkout;
use crate::process::output_of;
use crate::toolchain::Toolchain;

/// What `cargo fuzz run --sanitizer none` builds with.
const CARGO_FUZZ_FLAGS: &str = "--cfg=fuzzing -Cdebug-assertions -Coverflow-checks -Ccodegen-units=1 \
    -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares -Cllvm-args=-sanitizer-coverage-stack-depth \
    -Cllvm-args=-simplifycfg-branch-fold-threshold=0";

/// The source of the target `name`, which need not exist.
pub fn target(name: &str) -> PathBuf {
    checkout().join("bench/compare/crates/targets").join(name.replace('-', "_")).with_extension("rs")
}

pub fn project(library: &Library) -> PathBuf {
    checkout().join("bench/compare/crates").join(library.build.name())
}

/// The folder into which cargo builds for the engine `name`.
pub fn target_dir(tools: &Toolchain, name: &str, library: &Library) -> PathBuf {
    tools.program(name, library).with_file_name("cargo")
}

fn host() -> Result<String> {
    Ok(output_of(Command::new("rustc").arg("--print=host-tuple"))?.trim().into())
}

/// The program that cargo leaves in `target_dir`.
pub fn program(target_dir: &Path, library: &Library) -> Result<PathBuf> {
    Ok(target_dir.join(host()?).join("release").join(&library.name))
}

/// Links clang's libFuzzer, with the interceptors that let it see `memcmp` without a sanitizer.
pub fn build_for_libfuzzer(tools: &Toolchain, library: &Library) -> Result<PathBuf> {
    let runtime = |name: &str| -> Result<String> {
        let question = format!("-print-file-name=libclang_rt.{name}-{}.a", std::env::consts::ARCH);
        Ok(output_of(Command::new(tools.llvm("clang")).arg(question))?.trim().into())
    };
    let interceptors = runtime("fuzzer_interceptors")?;
    let (host, target_dir) = (host()?, target_dir(tools, "libfuzzer", library));
    let mut cargo = Command::new("cargo");
    cargo.args(["build", "--locked", "--release", "--target", &host, "--bin", &library.name]);
    cargo.current_dir(project(library)).env("CARGO_TARGET_DIR", &target_dir);
    cargo.env("CUSTOM_LIBFUZZER_PATH", runtime("fuzzer")?).env(
        "RUSTFLAGS",
        format!("{CARGO_FUZZ_FLAGS} -Clink-arg=-Wl,--whole-archive,{interceptors},--no-whole-archive"),
    );
    output_of(&mut cargo)?;
    program(&target_dir, library)
}

/// Builds by a campaign of one execution, since that works in every release of `kraken`.
pub fn build_for_kraken(tools: &Toolchain, library: &Library, kraken: &Path, name: &str) -> Result<PathBuf> {
    let (target_dir, work) = (target_dir(tools, name, library), tempfile::tempdir()?);
    let mut command = Command::new(kraken);
    command.args(["cargo", &library.name, "-j", "1", "--runs", "1", "--fuzz-dir"]).arg(project(library));
    let output = command.arg("-o").arg(work.path()).env("CARGO_TARGET_DIR", &target_dir).output()?;
    let messages = String::from_utf8_lossy(&output.stderr);
    ensure!(matches!(output.status.code(), Some(0 | 77)), "cannot build {}:\n{messages}", library.name);
    program(&target_dir.join("kraken"), library)
}
