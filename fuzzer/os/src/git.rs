//! Runs git, so that neither the user's hooks nor their language or environment change what it does.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

const SETTINGS: &str = "--no-optional-locks --literal-pathspecs -c core.hooksPath=/dev/null -c core.fsmonitor=false -c core.quotePath=false";

/// A working tree of git's.
#[derive(Debug, Clone)]
pub struct Repository {
    /// Its top folder.
    pub root: PathBuf,
}

impl Repository {
    /// The one that `folder` is in.
    pub fn around(folder: &Path) -> Result<Self> {
        let root = Self { root: folder.into() }.run("rev-parse --show-toplevel", &[])?;
        Ok(Self { root: OsString::from_vec(root.trim_ascii_end().into()).into() })
    }

    /// The command that runs git in it with the `words`.
    pub fn command(&self, words: &str) -> Command {
        let mut command = Command::new("git");
        command
            .args(SETTINGS.split(' '))
            .args(words.split_whitespace())
            .current_dir(&self.root)
            .stdin(Stdio::null());
        // A hook of git's has these, and they would lead a command in any folder to the hook's repository.
        command
            .env("LC_ALL", "C")
            .env_remove("GIT_DIR")
            .env_remove("GIT_WORK_TREE")
            .env_remove("GIT_INDEX_FILE");
        command
    }

    /// Runs git with the `words`, and then `more`. Returns its output.
    pub fn run(&self, words: &str, more: &[&OsStr]) -> Result<Vec<u8>> {
        let output = self.command(words).args(more).output().context("cannot run git")?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
        Ok(output.stdout)
    }

    /// Like [`Self::run`], for output that is text.
    pub fn text(&self, words: &str, more: &[&OsStr]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.run(words, more)?).trim_end_matches('\n').into())
    }

    /// Like [`Self::run`], for output whose entries end in NUL.
    pub fn list(&self, words: &str, more: &[&OsStr]) -> Result<Vec<String>> {
        Ok(self.text(words, more)?.split_terminator('\0').map(String::from).collect())
    }

    /// The hash of the commit that `revision` names, if it has that.
    pub fn commit(&self, revision: &OsStr) -> Option<String> {
        let commit = [revision, "^{commit}".as_ref()].join(OsStr::new(""));
        self.text("rev-parse --verify --quiet --end-of-options", &[&commit]).ok()
    }

    /// Whether it lacks the older commits.
    pub fn is_shallow(&self) -> bool {
        self.text("rev-parse --is-shallow-repository", &[]).is_ok_and(|answer| answer == "true")
    }

    /// The path and the commit of each submodule in the commit `revision`, or else in the index.
    pub fn submodules(&self, revision: Option<&str>) -> Result<Vec<(String, String)>> {
        let words =
            revision.map_or("ls-files --stage -z".into(), |revision| format!("ls-tree -r -z {revision}"));
        let submodule = |entry: &String| {
            let (facts, path) =
                entry.strip_prefix("160000 ")?.trim_start_matches("commit ").split_once('\t')?;
            Some((path.into(), facts.split(' ').next()?.into()))
        };
        Ok(self.list(&words, &[])?.iter().filter_map(submodule).collect())
    }

    /// Its submodule at `path`, if that is checked out.
    pub fn submodule(&self, path: &str) -> Option<Self> {
        Some(Self { root: self.root.join(path) }).filter(|inner| inner.root.join(".git").exists())
    }
}
