//! Asks git what has changed in the working tree since a revision.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

use super::{Change, ChangedFile, MAX_PATCH_MB, is_source, patch};

/// The options of `git diff` that give one form of output, whatever the user's configuration says.
const DIFF: &str = "-c core.quotePath=false diff --unified=0 --no-color --no-ext-diff --no-textconv --no-relative --no-prefix \
    --find-renames --ignore-cr-at-eol --submodule=diff";

/// Runs git in `folder` with the `words`, and then `more`. Returns its output.
fn git(folder: &Path, words: &str, more: &[&OsStr]) -> Result<Vec<u8>> {
    let mut command = Command::new("git");
    command.args(words.split_whitespace()).args(more).current_dir(folder).stdin(Stdio::null());
    let output = command.output().context("cannot run git: install it, or give --diff a patch file")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(output.stdout)
}

/// The top folder of the repository that the current folder is in.
pub(super) fn root() -> Result<PathBuf> {
    Ok(OsString::from_vec(git(".".as_ref(), "rev-parse --show-toplevel", &[])?.trim_ascii_end().into())
        .into())
}

/// The difference between `revision` and the working tree.
pub(super) fn since(revision: &OsStr) -> Result<Change> {
    let name = revision.display();
    let root = root()
        .with_context(|| format!("{name} is no patch file, and git cannot look for a revision here"))?;
    let commit = [revision, "^{commit}".as_ref()].join(OsStr::new(""));
    let Ok(commit) = git(&root, "rev-parse --verify --quiet --end-of-options", &[&commit]) else {
        if git(&root, "rev-parse --is-shallow-repository", &[])?.starts_with(b"true") {
            bail!(
                "this clone is shallow, and lacks {name}: fetch it, as with `git fetch --unshallow`, or `fetch-depth: 0` on GitHub"
            );
        }
        bail!(
            "{name} is neither a patch file nor one revision of this repository: fetch it first, if it is a remote's"
        );
    };
    let commit = OsString::from_vec(commit.trim_ascii_end().into());
    let diff = git(&root, DIFF, &[&commit, "--".as_ref()])?;
    ensure!(
        diff.len() as u64 <= MAX_PATCH_MB << 20,
        "the change since {name} is over the limit of {MAX_PATCH_MB} MiB"
    );
    let mut files = patch::parse(&String::from_utf8_lossy(&diff))?;
    let untracked = git(&root, "ls-files --others --exclude-standard -z", &[])?;
    // A new file that git does not know counts only if it is a source, since a build leaves many others.
    for path in String::from_utf8_lossy(&untracked).split_terminator('\0').filter(|path| is_source(path)) {
        let count =
            crate::read_source(&root.join(path).to_string_lossy()).unwrap_or_default().lines().count();
        let lines = (1..=count as u32).collect();
        files.insert(path.into(), ChangedFile { lines, ..ChangedFile::default() });
    }
    Ok(Change { root: root.to_string_lossy().into(), files })
}
