//! Runs parts of a build script as `kraken build` would, under ASan and in a scratch folder.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use kraken_builder::script::{SOURCE_COPY, ScriptRun};
use kraken_os::text::shell_word;
use kraken_targets::config::Sanitizer;

use crate::Project;

/// What a part of a script has done.
#[derive(Debug)]
pub(super) struct Output {
    pub is_success: bool,
    pub stdout: Vec<u8>,
    pub errors: String,
}

impl Output {
    pub(super) fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into()
    }

    /// The line that says best why it has failed.
    pub(super) fn cause(&self) -> String {
        let text = format!("{}\n{}", self.errors, self.text());
        let lines = Vec::from_iter(text.lines().map(str::trim).filter(|line| !line.is_empty()));
        let marks =
            ["Can't exec", "undefined reference", "error:", "ERROR:", "CMake Error", "not found", "***"];
        let Some(at) = marks.iter().find_map(|mark| lines.iter().position(|line| line.contains(mark))) else {
            return format!("{:.300}", self.errors.trim().lines().last().unwrap_or("it printed no error"));
        };
        // CMake gives its reason on the next line.
        let end = (at + 1 + usize::from(lines[at].ends_with(':'))).min(lines.len());
        format!("{:.300}", lines[at..end].join(" "))
    }
}

/// The environment of a build script.
pub(super) struct Shell {
    variables: Vec<(&'static str, OsString)>,
    /// `$WORK`.
    pub work: PathBuf,
    /// `$OUT`.
    pub out: PathBuf,
    /// The copy of the sources.
    pub copy: PathBuf,
}

/// `paths` as words for a shell.
pub(super) fn words<T: AsRef<Path>>(paths: impl IntoIterator<Item = T>) -> String {
    Vec::from_iter(paths.into_iter().map(|path| shell_word(path.as_ref()))).join(" ")
}

impl Shell {
    pub(super) fn new(Project { lab, tree, .. }: &Project) -> Result<Self> {
        let (scratch, work, out) = (lab.new_folder()?, lab.new_folder()?, lab.new_folder()?);
        let run = ScriptRun {
            sanitizer: Sanitizer::Address,
            folder: None,
            src: tree.root.clone(),
            shown_src: &tree.root,
            out: out.clone(),
            work: work.clone(),
            copies: Vec::new(),
            scratch: &scratch,
        };
        Ok(Self { variables: run.environment()?, copy: work.join(SOURCE_COPY), work, out })
    }

    pub(super) fn run_in(&self, folder: &Path, script: &str) -> Result<Output> {
        let mut bash = Command::new("bash");
        bash.args(["-eu", "-O", "nullglob", "-c", script]).current_dir(folder).stdin(Stdio::null());
        let output = bash
            .envs(self.variables.iter().cloned())
            .env("LC_ALL", "C")
            .output()
            .context("cannot run bash")?;
        let errors = String::from_utf8_lossy(&output.stderr).into_owned();
        if !output.status.success() {
            let messages = Vec::from_iter(errors.lines().filter(|line| !line.starts_with('.'))).join("\n");
            log::debug!("this has failed:\n{script:.2000}\n{messages:.4000}");
        }
        Ok(Output { is_success: output.status.success(), stdout: output.stdout, errors })
    }

    /// Runs `script` in the copy of the sources.
    pub(super) fn run(&self, script: &str) -> Result<Output> {
        self.run_in(&self.copy, script)
    }
}
