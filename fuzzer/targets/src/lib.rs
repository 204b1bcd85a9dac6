//! What is fuzzed: how a target is found, how the user wants it run, and how it is started and given inputs.
//!
//! This crate has no stable API, and may change in any release.

#![deny(unsafe_code)]

pub mod checks;
pub mod code_notes;
pub mod conditions;
pub mod config;
pub mod crash_report;
pub mod credentials;
pub mod discovery;
pub mod facts;
mod failure_kind;
pub mod flags;
pub mod forkserver;
pub mod gaps;
pub mod info;
mod input_file;
pub mod inputs;
pub mod known_leaks;
pub mod languages;
pub mod left_out;
mod libraries;
pub mod options;
pub mod oss_fuzz_files;
mod permissions;
pub mod replay;
pub mod sanitizer_options;
pub mod secrets;
pub mod spec;
mod start;
pub mod target_file;
pub mod traceback;
pub mod usage_error;
pub mod wrapper_script;

use std::ffi::OsString;
use std::fs::{File, Metadata};
use std::io;
use std::os::fd::{IntoRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use facts::BuildFacts;
pub use failure_kind::FailureKind;
use forkserver::fallback::Executor;
use kraken_os::files::lock_folder_of;
use nix::fcntl::Flock;
use options::OptionFuzzing;
pub use permissions::Permissions;
pub use sanitizer_options::ReportStyle;
use serde::{Deserialize, Serialize};
pub use start::Start;

/// How a target gets its inputs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// By a call, in the worker's own process.
    Harness,
    /// As a file, in a process that its fork server starts.
    Program,
}

/// A program built with `kraken-cc`, and its command line.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Target {
    /// Its absolute path. A `PathBuf` could be serialised only if it were UTF-8.
    pub file: OsString,
    /// See [`Kind`].
    pub kind: Kind,
    /// Its arguments.
    pub arguments: Vec<OsString>,
    /// The end of the name of a program's input file.
    pub suffix: String,
    /// The one file that a program reads its input from, if that is fixed. See [`Self::set_input_file`].
    pub input_file: Option<OsString>,
    /// How a program's inputs are run.
    pub executor: Executor,
    /// How a program's options are fuzzed, if they are.
    pub options: Option<OptionFuzzing>,
    /// The folder to run it in, if not the usual one. See [`Self::own_folder`].
    pub folder: Option<OsString>,
    /// Whether it gets the environment of this process less the credentials, beside [`Self::variables`].
    pub inherits_environment: bool,
    /// What it may change.
    pub permissions: Permissions,
    /// What its file says about its build.
    pub facts: BuildFacts,
    /// Added to its environment. A sanitizer's options come before the user's own.
    pub variables: Vec<(String, String)>,
    /// Tells this build of it from others.
    pub build: String,
    /// A path to that build which lasts as long as the manager, even if its file has been replaced.
    pub pinned: PathBuf,
}

/// A text that changes whenever `file` is built again.
pub fn build_of(file: &Metadata) -> String {
    format!("{:x}-{:x}.{:x}", file.len(), file.mtime(), file.mtime_nsec())
}

/// A path at which Kraken's other processes can open our `descriptor`.
fn path_to(descriptor: RawFd) -> PathBuf {
    format!("/proc/{}/fd/{descriptor}", std::process::id()).into()
}

impl Target {
    /// The program at `path`, as it is now: rebuilding it changes nothing for this process and its workers.
    pub fn new(path: &Path, kind: Kind) -> io::Result<Self> {
        let opened = File::open(path)?;
        Ok(Self {
            file: std::path::absolute(path)?.into(),
            kind,
            arguments: Vec::new(),
            suffix: String::new(),
            input_file: None,
            executor: Executor::default(),
            options: None,
            folder: None,
            inherits_environment: true,
            permissions: Permissions::default(),
            facts: BuildFacts::default(),
            variables: Vec::new(),
            build: build_of(&opened.metadata()?),
            pinned: path_to(opened.into_raw_fd()),
        })
    }

    /// Closes the descriptor behind [`Self::pinned`], for a process that opens many targets. No clone may be used after that.
    pub fn close(self) {
        let descriptor = self.pinned.file_name().and_then(|name| name.to_str()?.parse::<RawFd>().ok());
        descriptor.into_iter().for_each(|descriptor| _ = nix::unistd::close(descriptor));
    }

    /// Its absolute path.
    pub fn path(&self) -> &Path {
        self.file.as_ref()
    }

    /// The absolute path of its machine code. That is its own, unless it is a [script](wrapper_script).
    pub fn program(&self) -> &Path {
        self.facts.wrapper.as_ref().map_or(self.path(), |wrapper| &wrapper.program)
    }

    /// How long it may take to get as far as its first input.
    pub(crate) fn start_timeout(&self) -> Duration {
        self.facts.language.start_time.unwrap_or(Duration::from_mins(1))
    }

    /// Whether a program reads its input from a named file, rather than from standard input.
    pub fn names_input(&self) -> bool {
        self.input_file.is_some()
            || self.arguments.iter().any(|argument| start::placeholder_in(argument.as_bytes()).is_some())
    }

    /// Makes it read its input from the fixed `path`. Call it once its arguments and its permissions are settled.
    pub fn set_input_file(&mut self, path: Option<&Path>) -> Result<()> {
        self.input_file = path.map(std::path::absolute).transpose()?.map(OsString::from);
        ensure!(
            self.kind == Kind::Program || self.suffix.is_empty() && !self.names_input(),
            "{} is a harness, which reads no input file: leave out @@, --suffix and --input-file",
            self.file.display()
        );
        let Some(path) = path.filter(|_| self.shares_input_file()) else { return Ok(()) };
        ensure!(
            path.symlink_metadata().is_err(),
            "{} exists, and here the target cannot have a private file in its place: move it away for the run",
            path.display()
        );
        Ok(())
    }

    /// Whether its fixed input file is the real one, so that only one copy of it can run at a time.
    pub fn shares_input_file(&self) -> bool {
        self.input_file.as_ref().is_some_and(|path| self.permissions.shares_file(path.as_ref()))
    }

    /// Keeps other processes from making or removing its input file while the result lives, if they share that.
    pub(crate) fn lock_input_file(&self) -> Option<Flock<File>> {
        lock_folder_of(self.input_file.as_ref().filter(|_| self.shares_input_file())?.as_ref())
    }

    /// The folder that it runs in, unless that is the current one. A target of `kraken build` runs in its `$OUT`, and
    /// any other Go test in the folder of its package.
    pub fn own_folder(&self) -> Option<&Path> {
        let out = self.path().parent().filter(|_| self.facts.is_for_oss_fuzz);
        let package =
            self.facts.go.as_ref().filter(|origin| origin.is_test()).map(|origin| Path::new(&origin.folder));
        self.folder.as_ref().map(Path::new).or(out).or(package.filter(|folder| folder.is_dir()))
    }
}
