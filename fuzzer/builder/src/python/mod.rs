//! Makes a target of an Atheris script: a program that has Kraken's engine, and runs the script in Python's shared library.

mod helpers;
pub(crate) mod lines;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
pub use helpers::scripts_in;
use helpers::without_helpers;
use kraken_os::text::shell_word;
use kraken_targets::config::Sanitizer;
use kraken_targets::facts::Script;
use kraken_targets::info::TargetInfo;
use kraken_targets::languages::python::SECTION;
pub use kraken_targets::languages::python::is_script;
use kraken_targets::usage_error::UsageError;
use kraken_targets::{Target, target_file};
use log::info;
use serde::Deserialize;

use crate::c_source::definition;
use crate::script::name_of;
use crate::wrapper;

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
    /// The number after `3.` in its version.
    minor: u32,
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
            self.minor >= 8,
            "{name} is Python {version}, and Kraken needs Python 3.8 or later: name another interpreter in PYTHON"
        );
        ensure!(
            self.has_atheris,
            "{name} has no Atheris: run `{name} -m pip install atheris`, or name another interpreter in PYTHON"
        );
        self.library.as_deref().with_context(|| {
            format!("{name} has no shared library: install libpython{version}, or build Python with --enable-shared")
        })
    }
}

/// Links `program`, which runs `script` with these further `import_paths`.
fn link(
    interpreter: &Interpreter,
    script: &Path,
    import_paths: &[PathBuf],
    sanitizer: Sanitizer,
    program: &Path,
) -> Result<()> {
    let library = interpreter.check()?;
    let source = tempfile::NamedTempFile::with_suffix(".c")?;
    let start = format!("__import__('sys').path[1:1] = {}\n{START}", serde_json::to_string(import_paths)?);
    let strings = [
        definition(SECTION, "python_path", &interpreter.executable),
        definition(SECTION, "script_path", script),
        definition(SECTION, "start_code", start),
    ];
    fs::write(&source, strings.concat() + MAIN)?;
    let draft = wrapper::link_draft(program, |command| {
        command.arg(source.path()).args(["-lFuzzingEngine", "-fsanitize-link-c++-runtime"]);
        command.args((sanitizer != Sanitizer::None).then(|| format!("-fsanitize={}", name_of(sanitizer))));
        command.args(EXPORTS.map(|name| format!("-Wl,--undefined={name},--export-dynamic-symbol={name}")));
        // ASan looks for the C++ library's functions as it starts, before Atheris has loaded that.
        command.args(["-Wl,--no-as-needed", "-lstdc++"]).arg(library);
        command.args(["-Xlinker", "-rpath", "-Xlinker"]).arg(library.with_file_name(""));
    })?;
    draft.persist(program).with_context(|| format!("cannot write {}", program.display()))
}

/// A folder for the target of `script` in this `interpreter` alone.
fn folder_in_cache(script: &Path, interpreter: &Path) -> Result<PathBuf> {
    wrapper::folder_in_cache("python", &[script.as_ref(), interpreter.as_ref()])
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
    link(
        &Interpreter::called(interpreter.as_os_str())?,
        path,
        &[],
        sanitizer.unwrap_or(Sanitizer::None),
        program,
    )
}

/// How a script is made into a target.
#[derive(Debug, Clone, Copy, Default)]
pub struct Recipe<'a> {
    /// Without it, the target gets the one that its extensions need.
    pub sanitizer: Option<Sanitizer>,
    /// The folder for the target. The default is one in the cache.
    pub folder: Option<&'a Path>,
    /// Further folders from which the script imports.
    pub import_paths: &'a [PathBuf],
}

impl Recipe<'_> {
    /// Checks all that the user has named. Returns the interpreter, and the paths of the script and of its target.
    fn prepare(self, script: &Path) -> Result<(Interpreter, PathBuf, PathBuf)> {
        if let Some(other @ (Sanitizer::Memory | Sanitizer::Thread)) = self.sanitizer {
            bail!(
                "--sanitizer {} cannot work for Python, whose interpreter is not built with it",
                name_of(other)
            );
        }
        fs::read(script).with_context(|| format!("cannot read {}", script.display()))?;
        let (interpreter, script) = (Interpreter::find()?, std::path::absolute(script)?);
        let folder = self
            .folder
            .map_or_else(|| folder_in_cache(&script, &interpreter.executable), |folder| Ok(folder.into()))?;
        let program = folder.join(script.file_stem().unwrap_or_default());
        ensure!(
            program.symlink_metadata().is_err() || target_file::has_section(&program, SECTION),
            "{} is in the way, and is no target of a Python script: remove it, or give -o another folder",
            program.display()
        );
        Ok((interpreter, script, program))
    }

    /// Makes a target for `script`, and hands its path to `start`. If no sanitizer is named, and the target cannot start for want of
    /// one, both are done again with that.
    pub(crate) fn build_and_start<T>(self, script: &Path, start: impl Fn(&Path) -> Result<T>) -> Result<T> {
        let (interpreter, script, program) = self.prepare(script).map_err(UsageError)?;
        info!("starting {} in {}", script.display(), interpreter.executable.display());
        let attempt = |sanitizer| {
            link(&interpreter, &script, self.import_paths, sanitizer, &program).map_err(UsageError)?;
            start(&program)
        };
        let mut result = attempt(self.sanitizer.unwrap_or(Sanitizer::None));
        for (complaint, needed) in LACKS {
            if self.sanitizer.is_none()
                && result.as_ref().is_err_and(|error| format!("{error:#}").contains(complaint))
            {
                let limit = if needed == Sanitizer::Address { ", without its check for leaks" } else { "" };
                info!("an extension needs --sanitizer {}, so the target gets that{limit}", name_of(needed));
                result = attempt(needed);
            }
        }
        result
    }

    /// Makes a target for `script`, checks that it can be fuzzed, and returns its path.
    pub fn build(self, script: &Path) -> Result<PathBuf> {
        self.build_and_start(script, |program| {
            let target = target_file::open(program)?;
            let info = TargetInfo::take(&target);
            target.close();
            if info.is_err() {
                fs::remove_file(program)?;
            }
            info.map(|_| program.into())
        })
    }

    /// Does that for each of `scripts` but their helpers, on all cores. Returns the targets, and the errors of the other scripts.
    pub fn build_each(self, scripts: &[PathBuf]) -> Result<(Vec<PathBuf>, Vec<anyhow::Error>)> {
        let scripts = if scripts.len() > 1 { without_helpers(scripts) } else { scripts.into() };
        ensure!(!scripts.is_empty(), "none of these files is an Atheris script");
        let mut names = BTreeSet::new();
        if let Some(script) = scripts.iter().find(|script| !names.insert(script.file_stem())) {
            bail!(
                "{} has the name of another script, and a target is known by that: rename one",
                script.display()
            );
        }
        let build =
            |script: &PathBuf| self.build(script).with_context(|| format!("cannot use {}", script.display()));
        let share = scripts.len().div_ceil(std::thread::available_parallelism().map_or(1, usize::from));
        let results: Vec<Result<PathBuf>> = std::thread::scope(|scope| {
            let threads = Vec::from_iter(
                scripts.chunks(share).map(|own| scope.spawn(|| Vec::from_iter(own.iter().map(build)))),
            );
            threads.into_iter().flat_map(|thread| thread.join().expect("building panicked")).collect()
        });
        let (programs, errors): (Vec<_>, Vec<_>) = results.into_iter().partition(Result::is_ok);
        Ok((programs.into_iter().flatten().collect(), errors.into_iter().filter_map(Result::err).collect()))
    }
}
