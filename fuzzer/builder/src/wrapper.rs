//! Finds `kraken-cc`, and what it knows, for the commands that build targets.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use kraken_targets::inputs::corpus;
use tempfile::TempPath;

/// The `kraken-cc` beside this program, or else on the `PATH`.
pub fn kraken_cc() -> Result<PathBuf> {
    let found = which::which(std::env::current_exe()?.with_file_name("kraken-cc"))
        .or_else(|_| which::which("kraken-cc"));
    Ok(std::path::absolute(found.context("kraken-cc is neither beside kraken nor on the PATH")?)?)
}

/// The path that `kraken-cc` prints for this `question`.
fn ask(question: &str) -> Result<PathBuf> {
    let output = Command::new(kraken_cc()?).arg(question).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "kraken-cc {question} failed");
    Ok(OsStr::from_bytes(output.stdout.trim_ascii_end()).into())
}

/// The clang that `kraken-cc` runs.
pub(crate) fn plain_clang() -> Result<PathBuf> {
    ask("-print-prog-name=clang")
}

/// A folder in the cache of `kraken-cc`, for the targets of one `language` that have this `key`.
pub(crate) fn folder_in_cache(language: &str, key: &[&OsStr]) -> Result<PathBuf> {
    let engine = ask("--kraken-print=engine")?;
    let cache = engine.ancestors().nth(2).context("kraken-cc has no cache")?;
    let key: OsString = key.join(OsStr::new("\0"));
    Ok(cache.join(language).join(&corpus::name_of(key.as_bytes())[..16]))
}

/// Runs `kraken-cc` with these `arguments` to make a file that can take the place of `program`. That must appear whole, since another
/// command may be starting it.
pub(crate) fn link_draft(program: &Path, arguments: impl FnOnce(&mut Command)) -> Result<TempPath> {
    let folder = std::path::absolute(program)?.with_file_name("");
    std::fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let draft = tempfile::NamedTempFile::new_in(folder)?.into_temp_path();
    let mut command = Command::new(kraken_cc()?);
    arguments(command.env_remove("KRAKEN_GCC").args(["-fno-sanitize=fuzzer-no-link", "-o"]).arg(&draft));
    let output = command.output().context("cannot run kraken-cc")?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "cannot link {}:\n{}", program.display(), errors.trim());
    Ok(draft)
}
