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

/// The tests' harness that sleeps, and finds only what it is given in the file `gift`.
pub fn gifted_program() -> Result<PathBuf> {
    let flags = "-O1 -fsanitize=fuzzer-no-link -DGIFTS -DSLEEP=20000".as_ref();
    build(&checkout().join("tests/programs/tickets.c"), "harnesses", &[("CFLAGS", flags)])
}

/// A bundled harness.
pub fn library(name: &str) -> Result<PathBuf> {
    build(name.as_ref(), "harnesses", &[])
}

/// A bundled harness that is written in C, inside the one in `programs/WRAPPER.c`.
pub fn wrapped_library(name: &str, wrapper: &str) -> Result<PathBuf> {
    let object = target_folder().join(wrapper).with_extension("o");
    let mut compile = Command::new(target_folder().join("release/kraken-cc"));
    ensure!(
        compile.arg("-c").arg(source(wrapper).with_extension("c")).arg("-o").arg(&object).status()?.success(),
        "cannot build {wrapper}.c"
    );
    let flags = "-fsanitize=fuzzer -Wl,--wrap=LLVMFuzzerTestOneInput".as_ref();
    build(name.as_ref(), wrapper, &[("LIB_FUZZING_ENGINE", object.as_ref()), ("CXXFLAGS", flags)])
}

/// A harness of about `edges` edges. Inputs reach four in each of its many functions.
pub fn wide_program(edges: usize) -> Result<PathBuf> {
    let cases: String = (0..250).map(|case| format!("case {case}: return {};", case * 7)).collect();
    let shelves = 0..edges / 250;
    let functions: String = shelves
        .clone()
        .map(|nth| format!("int f{nth}(int n) {{ switch (n) {{ {cases} }} return 0; }}\n"))
        .collect();
    let names: String = shelves.map(|nth| format!("f{nth},")).collect();
    let path = target_folder().join(format!("wide{edges}.c"));
    std::fs::write(
        &path,
        format!(
            "{functions}int (*const all[])(int) = {{{names}}};
        int LLVMFuzzerTestOneInput(const unsigned char *data, unsigned long size) {{
          if (size > 3) all[(data[0] << 8 | data[1]) % (sizeof all / sizeof *all)](data[2] % 4);
          return 0;
        }}"
        ),
    )?;
    build(&path, "harnesses", &[("CFLAGS", "-O0 -fsanitize=fuzzer-no-link".as_ref())])
}

pub fn seeds_of(library: &str) -> String {
    checkout().join("harnesses").join(library).join("seeds").display().to_string()
}
