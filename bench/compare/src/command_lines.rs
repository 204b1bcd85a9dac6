//! Runs a program on inputs that may have arguments of their own. Those can make it do anything, so it is confined.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use kraken_os::confinement::{Confinement, Means};
use kraken_os::text::{command_line, shell_word};
use kraken_targets::inputs::stored::arguments_of;
use kraken_targets::options::place_among;

/// The line of a script that runs `program` on `input`, for at most five seconds of CPU.
pub fn line(program: &Path, arguments: &[String], input: &Path) -> String {
    let own = fs::read_to_string(arguments_of(input)).unwrap_or_default();
    let (before, after) = arguments.split_at(place_among(arguments));
    let words = before.iter().map(String::as_str).chain(own.lines()).chain(after.iter().map(String::as_str));
    // Every input's output has the same name, so that they do not add up.
    let substituted = |word: &str| word.replace("@@.", "output.").replace("@@", &input.to_string_lossy());
    let words = command_line(&Vec::from_iter(words.map(substituted)));
    format!("(ulimit -t 5; exec {} {words} </dev/null >/dev/null)\n", shell_word(program))
}

/// A shell that runs the `script` in `folder`. It can change only the real files in `writable`.
pub fn shell(script: &Path, folder: &Path, writable: Option<&Path>) -> Result<Command> {
    let mut command = Command::new("bash");
    command.arg(script).current_dir(folder).stdin(Stdio::null());
    let writable = writable.map(fs::canonicalize).transpose()?.into_iter().collect();
    let confinement =
        Confinement { means: Means::available(), writable, is_isolated: true, ..Confinement::default() };
    confinement.apply(&mut command).context("cannot confine the judge")?;
    Ok(command)
}
