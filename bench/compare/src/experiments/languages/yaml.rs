//! The edges in the YAML parsers of Go and Python, whose harnesses are in `programs/yaml`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::contest;
use crate::engines::{Contender, Engine};
use crate::experiments::lab::Lab;
use crate::library::{Library, programs};
use crate::process::output_of;
use crate::schedule::Entry;
use crate::suite::Build;

/// Lets libFuzzer's engine start the script like a program. Both paths are beside the launcher.
const ATHERIS_LAUNCHER: &str = "#!/bin/sh\nexec \"${0%/*}/venv/bin/python\" \"$0.py\" \"$@\"\n";

pub fn measure_go(lab: &Lab) -> Result<String> {
    let source = programs().join("yaml/main.go");
    let [archive, libfuzzer, kraken] =
        ["go.a", "go-libfuzzer", "go-kraken"].map(|name| lab.folder.join(name));
    let mut go = Command::new("go");
    go.args(["build", "-buildmode=c-archive", "-tags=libfuzzer", "-gcflags=all=-d=libfuzzer", "-o"]);
    output_of(go.args([&archive, &source]).envs([("GO111MODULE", "off"), ("GOPATH", "/usr/share/gocode")]))?;
    let linkers = [Command::new(lab.tools.llvm("clang++")), lab.command("kraken-cxx")];
    for (mut linker, program) in linkers.into_iter().zip([&libfuzzer, &kraken]) {
        output_of(linker.arg("-fsanitize=fuzzer").arg(&archive).arg("-o").arg(program))?;
    }
    compare(lab, "go", source, libfuzzer, kraken)
}

pub fn measure_python(lab: &Lab) -> Result<String> {
    let source = programs().join("yaml/fuzz_yaml.py");
    let venv = lab.folder.join("venv");
    output_of(Command::new("python3").args(["-m", "venv"]).arg(&venv))?;
    output_of(Command::new(venv.join("bin/pip")).args(["install", "atheris==3.0.0", "PyYAML==6.0.3"]))?;

    let mut build = lab.command("kraken");
    build.arg("build").arg(&source).args(["--sanitizer", "none", "-o"]).arg(&lab.folder);
    output_of(build.env("PYTHON", venv.join("bin/python")))?;

    let launcher = lab.folder.join("python-libfuzzer");
    fs::copy(&source, launcher.with_extension("py"))?;
    fs::write(&launcher, ATHERIS_LAUNCHER)?;
    fs::set_permissions(&launcher, fs::Permissions::from_mode(0o755))?;
    compare(lab, "python", source, launcher, lab.folder.join("fuzz_yaml"))
}

fn compare(lab: &Lab, name: &str, harness: PathBuf, libfuzzer: PathBuf, kraken: PathBuf) -> Result<String> {
    let seeds = programs().join("yaml/seeds");
    let library = Library { name: name.into(), seeds, ..Library::new(harness, Build::Plain)? };
    let entry =
        |engine, program| Entry { library: library.clone(), contender: Contender::plain(engine), program };
    let entries = [entry(Engine::Libfuzzer, libfuzzer), entry(Engine::Kraken, kraken)];
    contest::hold(lab, &entries, &entries[0].contender.name, lab.trials(5), lab.time(60))
}
