//! Makes a target of an Atheris script: a program that has Kraken's engine, and runs the script in Python's shared library.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use kraken_os::text::shell_word;
use kraken_targets::config::Sanitizer;
use kraken_targets::facts::Script;
use kraken_targets::info::TargetInfo;
use kraken_targets::inputs::corpus;
use kraken_targets::languages::python::SECTION;
pub use kraken_targets::languages::python::is_script;
use kraken_targets::usage_error::UsageError;
use kraken_targets::{Target, target_file};
use log::info;
use serde::Deserialize;

use crate::script::name_of;
use crate::wrapper::kraken_cc;

const MAIN: &str = include_str!("main.c");
const START: &str = include_str!("start.py");
const DESCRIBE: &str = include_str!("describe.py");
/// What the dynamic loader says of an extension that has a sanitizer, in a program that lacks it. ASan's runtime has UBSan's.
const LACKS: [(&str, Sanitizer); 2] =
    [("undefined symbol: __ubsan_", Sanitizer::Undefined), ("undefined symbol: __asan_", Sanitizer::Address)];
/// What Atheris's libraries look for in the program, beside the hooks that every target exports.
const EXPORTS: [&str; 3] = ["LLVMFuzzerRunDriver", "LLVMFuzzerMutate", "__sanitizer_weak_hook_memcmp"];

/// The answer of `describe.py`.
#[derive(Debug, Deserialize)]
struct Interpreter {
    executable: PathBuf,
    version: String,
    library: Option<PathBuf>,
    has_atheris: bool,
}

impl Interpreter {
    /// The one that `PYTHON` names, or else `python3`.
    fn find() -> Result<Self> {
        let name = std::env::var_os("PYTHON").filter(|name| !name.is_empty()).unwrap_or("python3".into());
        Self::called(&name)
    }

    fn called(name: &OsStr) -> Result<Self> {
        let output = Command::new(name).args(["-c", DESCRIBE]).output();
        let name = name.display();
        let output = output.with_context(|| format!("cannot run {name}: name an interpreter in PYTHON"))?;
        serde_json::from_slice(&output.stdout).with_context(|| {
            format!("{name} does not work as Python 3: {}", String::from_utf8_lossy(&output.stderr).trim())
        })
    }

    /// Its shared library, once it is known to have all that a target needs.
    fn check(&self) -> Result<&Path> {
        let (name, version) = (shell_word(&self.executable), &self.version);
        ensure!(
            self.has_atheris,
            "{name} has no Atheris: run `{name} -m pip install atheris`, or name another interpreter in PYTHON"
        );
        self.library.as_deref().with_context(|| {
            format!("{name} has no shared library: install libpython{version}, or build Python with --enable-shared")
        })
    }
}

/// C that defines the string `name`, whatever bytes its `value` has.
fn definition(name: &str, value: impl AsRef<OsStr>) -> String {
    let escaped = String::from_iter(value.as_ref().as_bytes().iter().map(|byte| format!("\\{byte:03o}")));
    format!("__attribute__((section(\"{SECTION}\"))) char {name}[] = \"{escaped}\";\n")
}

fn link(interpreter: &Interpreter, script: &Path, sanitizer: Sanitizer, program: &Path) -> Result<()> {
    let library = interpreter.check()?;
    let source = tempfile::NamedTempFile::with_suffix(".c")?;
    let strings = [
        definition("python_path", &interpreter.executable),
        definition("script_path", script),
        definition("start_code", START),
    ];
    fs::write(&source, strings.concat() + MAIN)?;
    // Another command may be starting the same target.
    let draft = tempfile::NamedTempFile::new_in(program.with_file_name(""))?.into_temp_path();
    let mut command = Command::new(kraken_cc()?);
    command
        .arg("-fno-sanitize=fuzzer-no-link")
        .arg(source.path())
        .args(["-lFuzzingEngine", "-o"])
        .arg(&draft);
    command.args((sanitizer != Sanitizer::None).then(|| format!("-fsanitize={}", name_of(sanitizer))));
    command.arg("-fsanitize-link-c++-runtime");
    command.args(EXPORTS.map(|name| format!("-Wl,--undefined={name},--export-dynamic-symbol={name}")));
    // ASan looks for the C++ library's functions as it starts, before Atheris has loaded that.
    command.args(["-Wl,--no-as-needed", "-lstdc++"]).arg(library);
    command.args(["-Xlinker", "-rpath", "-Xlinker"]).arg(library.with_file_name(""));
    let output = command.output().context("cannot run kraken-cc")?;
    ensure!(
        output.status.success(),
        "cannot link {}:\n{}",
        program.display(),
        String::from_utf8_lossy(&output.stderr).trim()
    );
    draft.persist(program).with_context(|| format!("cannot write {}", program.display()))
}

/// A folder for the target of `script` in this `interpreter` alone, in the cache that `kraken-cc` uses.
fn folder_in_cache(script: &Path, interpreter: &Path) -> Result<PathBuf> {
    let engine =
        Command::new(kraken_cc()?).arg("--kraken-print=engine").stderr(Stdio::inherit()).output()?.stdout;
    let cache = Path::new(OsStr::from_bytes(&engine)).ancestors().nth(2).context("kraken-cc has no cache")?;
    let both = [script, interpreter].map(|path| path.as_os_str().as_bytes()).join(&0);
    Ok(cache.join("python").join(&corpus::name_of(&both)[..16]))
}

/// Makes the target of `script` with these `sanitizers` again, if it belongs at `program` in the cache and cannot be used.
pub fn restore(script: &Script, sanitizers: &BTreeSet<String>, program: &Path) -> Result<()> {
    let [path, interpreter] = [&script.path, &script.interpreter].map(Path::new);
    let is_usable = target_file::open(program).map(Target::close).is_ok();
    if is_usable
        || !path.exists()
        || !interpreter.exists()
        || program.parent() != Some(&folder_in_cache(path, interpreter)?)
    {
        return Ok(());
    }
    let sanitizer =
        LACKS.into_iter().map(|(_, sanitizer)| sanitizer).rfind(|&one| sanitizers.contains(name_of(one)));
    fs::create_dir_all(program.with_file_name(""))?;
    link(&Interpreter::called(interpreter.as_os_str())?, path, sanitizer.unwrap_or(Sanitizer::None), program)
}

/// Checks all that the user has named. Returns the interpreter, and the paths of the script and of its target.
fn prepare(
    script: &Path,
    sanitizer: Option<Sanitizer>,
    folder: Option<&Path>,
) -> Result<(Interpreter, PathBuf, PathBuf)> {
    if let Some(other @ (Sanitizer::Memory | Sanitizer::Thread)) = sanitizer {
        bail!(
            "--sanitizer {} cannot work for Python, whose interpreter is not built with it",
            name_of(other)
        );
    }
    fs::read(script).with_context(|| format!("cannot read {}", script.display()))?;
    let (interpreter, script) = (Interpreter::find()?, std::path::absolute(script)?);
    let folder = folder
        .map_or_else(|| folder_in_cache(&script, &interpreter.executable), |folder| Ok(folder.into()))?;
    fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let program = folder.join(script.file_stem().unwrap_or_default());
    ensure!(
        program.symlink_metadata().is_err() || target_file::has_section(&program, SECTION),
        "{} is in the way, and is no target of a Python script: remove it, or give -o another folder",
        program.display()
    );
    Ok((interpreter, script, program))
}

/// Makes a target for `script` in `folder`, or else in the cache, and hands its path to `start`. If no `sanitizer` is named, and
/// the target cannot start for want of one, both are done again with that.
pub fn build_and_start<T>(
    script: &Path,
    sanitizer: Option<Sanitizer>,
    folder: Option<&Path>,
    start: impl Fn(&Path) -> Result<T>,
) -> Result<T> {
    let (interpreter, script, program) = prepare(script, sanitizer, folder).map_err(UsageError)?;
    info!("starting {} in {}", script.display(), interpreter.executable.display());
    let attempt = |sanitizer| {
        link(&interpreter, &script, sanitizer, &program).map_err(UsageError)?;
        start(&program)
    };
    let mut result = attempt(sanitizer.unwrap_or(Sanitizer::None));
    for (complaint, needed) in LACKS {
        if sanitizer.is_none() && result.as_ref().is_err_and(|error| format!("{error:#}").contains(complaint))
        {
            let limit = if needed == Sanitizer::Address { ", without its check for leaks" } else { "" };
            info!("an extension needs --sanitizer {}, so the target gets that{limit}", name_of(needed));
            result = attempt(needed);
        }
    }
    result
}

/// Like [`build_and_start`], but only checks that the target can be fuzzed, and returns its path.
pub fn build(script: &Path, sanitizer: Option<Sanitizer>, folder: Option<&Path>) -> Result<PathBuf> {
    build_and_start(script, sanitizer, folder, |program| {
        TargetInfo::take(&target_file::open(program)?).map(|_| program.into())
    })
}
