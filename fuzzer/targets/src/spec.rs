//! What the user has chosen for a target.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use crate::Permissions;
use crate::conditions::Overrides;

/// One file of a target.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Build {
    /// A name that no other build of the target has. It is safe in a path.
    pub name: String,
    /// The file.
    pub path: PathBuf,
}

/// What the project's file says about one target.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct TargetSettings {
    /// Its arguments.
    pub arguments: Vec<OsString>,
    /// Its seeds, beside those that lie next to it.
    pub seeds: Vec<PathBuf>,
    /// Its dictionaries, likewise.
    pub dictionaries: Vec<PathBuf>,
    /// The variables that it is given.
    pub variables: Vec<(String, String)>,
    /// See `--allow-write`.
    pub writable: Vec<PathBuf>,
    /// See `--unconfined`.
    pub is_unconfined: bool,
    /// See `--timeout`.
    pub timeout: Option<Duration>,
    /// See `--rss-limit`.
    pub rss_limit: Option<u32>,
    /// See `--max-len`.
    pub max_len: Option<usize>,
    /// See `--suffix`.
    pub suffix: Option<String>,
    /// See `--input-file`.
    pub input_file: Option<PathBuf>,
    /// How much its time and its finds count, if not 1.
    pub weight: Option<f64>,
}

impl TargetSettings {
    /// The same, for a target that is run under recorded conditions.
    pub fn overrides(&self) -> Overrides {
        Overrides {
            target: None,
            timeout: self.timeout,
            suffix: self.suffix.clone(),
            input_file: self.input_file.clone(),
            arguments: self.arguments.clone(),
            rss_limit_mb: self.rss_limit.map(u64::from),
            variables: self.variables.clone(),
            writable: self.writable.clone(),
            is_unconfined: self.is_unconfined,
        }
    }

    /// Whether its fixed input file is the real one, so that only one of its processes can run at a time.
    pub fn shares_input_file(&self) -> bool {
        let is_shared = |path| {
            Permissions::new(self.is_unconfined, &self.writable).is_ok_and(|all| all.shares_file(path))
        };
        self.input_file.as_deref().is_some_and(is_shared)
    }
}

/// One target of a project.
#[derive(Debug, Clone, PartialEq)]
pub struct TargetSpec {
    /// Its name, which is safe in a path.
    pub name: String,
    /// Its builds, of which there is at least one. The first is the fastest, and is called the *main* one.
    pub builds: Vec<Build>,
    /// Its settings.
    pub settings: TargetSettings,
}
