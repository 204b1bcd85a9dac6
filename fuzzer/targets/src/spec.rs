//! How the user wants a build run, and the one place where the sources of that are weighed against each other.
//!
//! The command line comes first, then `kraken.toml`, then what a campaign has recorded, and then the build's `.options`
//! file. A finding's own conditions come before `kraken.toml`, which may have changed since.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::conditions::{Conditions, Setup};
use crate::config::Config;
use crate::forkserver::fallback::Executor;
use crate::{Permissions, Target, credentials};

/// What one source, or several together, say about running a build. Paths are `OsString`s, which can always be serialised.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct RunSpec {
    /// Its arguments.
    pub arguments: Vec<OsString>,
    /// See `--suffix`.
    pub suffix: Option<String>,
    /// See `--input-file`.
    pub input_file: Option<OsString>,
    /// See `--executor`.
    pub executor: Option<Executor>,
    /// See `--fuzz-options`.
    pub fuzzes_options: bool,
    /// The options that are left out of that.
    pub forbidden_options: Vec<String>,
    /// See `--timeout`.
    pub timeout: Option<Duration>,
    /// See `--rss-limit`.
    pub rss_limit_mb: Option<u32>,
    /// See `--max-len`.
    pub max_len: Option<usize>,
    /// Its seeds, beside those that lie next to it.
    pub seeds: Vec<OsString>,
    /// Its dictionaries, likewise.
    pub dictionaries: Vec<OsString>,
    /// The variables that it is given, whatever they look like. Of two with one name, the later wins.
    pub variables: Vec<(String, String)>,
    /// See `--allow-write`.
    pub writable: Vec<OsString>,
    /// See `--unconfined`.
    pub is_unconfined: bool,
}

impl RunSpec {
    /// Takes from `other` what this leaves open. The lists add up, but for the arguments.
    #[must_use]
    pub fn or(self, other: &Self) -> Self {
        let other = other.clone();
        Self {
            arguments: if self.arguments.is_empty() { other.arguments } else { self.arguments },
            suffix: self.suffix.or(other.suffix),
            input_file: self.input_file.or(other.input_file),
            executor: self.executor.or(other.executor),
            fuzzes_options: self.fuzzes_options || other.fuzzes_options,
            forbidden_options: [other.forbidden_options, self.forbidden_options].concat(),
            timeout: self.timeout.or(other.timeout),
            rss_limit_mb: self.rss_limit_mb.or(other.rss_limit_mb),
            max_len: self.max_len.or(other.max_len),
            seeds: [other.seeds, self.seeds].concat(),
            dictionaries: [other.dictionaries, self.dictionaries].concat(),
            variables: [other.variables, self.variables].concat(),
            writable: [other.writable, self.writable].concat(),
            is_unconfined: self.is_unconfined || other.is_unconfined,
        }
    }

    /// Keeps only what no recorded conditions can give: the credentials, the rights to write, and the forbidden options.
    #[must_use]
    pub fn grants(&self) -> Self {
        let Self { variables, writable, is_unconfined, forbidden_options, .. } = self.clone();
        let variables = credentials::among(&variables);
        Self { variables, writable, is_unconfined, forbidden_options, ..Self::default() }
    }

    /// Keeps the [grants](Self::grants) and the command line, which a finding in a store lacks too.
    fn for_store(&self) -> Self {
        let Self { arguments, input_file, fuzzes_options, .. } = self.clone();
        Self { arguments, input_file, fuzzes_options, ..self.grants() }
    }

    /// The permissions that it asks for.
    pub fn permissions(&self) -> Result<Permissions> {
        Permissions::new(self.is_unconfined, &self.writable)
    }

    /// Whether its fixed input file is the real one, so that only one of its processes can run at a time.
    pub fn shares_input_file(&self) -> bool {
        let is_shared = |path: &OsString| self.permissions().is_ok_and(|all| all.shares_file(path.as_ref()));
        self.input_file.as_ref().is_some_and(is_shared)
    }
}

/// Gives a suffix such as `xml` its dot.
pub fn parse_suffix(text: &str) -> Result<String, &'static str> {
    if text.contains('/') {
        return Err("it is the end of a file's name, such as .xml");
    }
    Ok(if text.is_empty() || text.contains('.') { text.into() } else { format!(".{text}") })
}

/// All that the user has chosen for one command.
#[derive(Debug, Clone, Default)]
pub struct Choices {
    /// The target that takes the place of a recorded one.
    pub target: Option<PathBuf>,
    /// What the command line says.
    pub spec: RunSpec,
    /// The project's file.
    pub config: Config,
}

impl Choices {
    /// The spec for the build at `path`.
    pub fn spec_for(&self, path: &Path) -> RunSpec {
        self.spec.clone().or(self.config.spec_for(path))
    }

    /// Chooses the target to run: the user's, or else the `recorded` one, or else the campaign's `latest`.
    pub fn choose_target(&self, recorded: &Conditions, latest: &Conditions) -> Result<PathBuf> {
        let path = Some(&recorded.target).filter(|path| Path::new(path).exists()).unwrap_or(&latest.target);
        ensure!(
            self.target.is_some() || !path.is_empty(),
            "the work folder names no target, as when that has never started: give --target"
        );
        Ok(self.target.clone().unwrap_or_else(|| path.into()))
    }

    /// Prepares to run `target`, which has just been opened, under what has been `recorded` for a campaign or a finding.
    pub fn setup(&self, target: Target, recorded: &Conditions, is_for_finding: bool) -> Result<Setup> {
        let configured = self.config.spec_for(target.path());
        let taken = match is_for_finding {
            true if recorded.target.is_empty() => configured.for_store(),
            true => configured.grants(),
            false => configured.clone(),
        };
        recorded.restore(target, &self.spec.clone().or(&taken))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_source_wins_and_lists_add_up() {
        let spec = |word: &str, seconds: Option<u64>| RunSpec {
            arguments: Vec::from_iter(seconds.map(|_| word.into())),
            timeout: seconds.map(Duration::from_secs),
            variables: vec![("MODE".into(), word.into())],
            ..RunSpec::default()
        };
        for (first, expected_word, expected_seconds) in [(Some(1), "first", 1), (None, "second", 2)] {
            let RunSpec { arguments, timeout, variables, .. } =
                spec("first", first).or(&spec("second", Some(2)));
            assert_eq!(
                (arguments, timeout),
                (vec![expected_word.into()], Some(Duration::from_secs(expected_seconds)))
            );
            assert_eq!(Vec::from_iter(variables.iter().map(|variable| &*variable.1)), ["second", "first"]);
        }
    }
}
