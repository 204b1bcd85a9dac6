//! What is fuzzed, and how to start it.

pub mod checks;
pub mod crash_report;
pub mod facts;
pub mod forkserver;
pub mod info;
mod input_file;
pub mod known_leaks;
pub mod replay;
pub mod sanitizer_options;
pub mod traceback;

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::{IntoRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use facts::{BuildFacts, Language};
pub use sanitizer_options::ReportStyle;
use serde::{Deserialize, Serialize};

/// In a program's arguments, it stands for the input's path.
const PLACEHOLDER: &[u8] = b"@@";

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
    /// The one file that a program reads its input from, if that is fixed. Only one copy of it can then run at a time.
    pub input_file: Option<OsString>,
    /// The folder to run it in, if not the current one.
    pub folder: Option<OsString>,
    /// Whether it gets the environment of this process, beside [`Self::variables`].
    pub inherits_environment: bool,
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

/// A path at which other processes can open our `descriptor`.
pub(crate) fn path_to(descriptor: RawFd) -> PathBuf {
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
            folder: None,
            inherits_environment: true,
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

    /// How long it may take to get as far as its first input. Atheris instruments a script's imports at each start.
    pub(crate) fn start_timeout(&self) -> Duration {
        Duration::from_mins(if self.facts.language == Language::Python { 5 } else { 1 })
    }

    /// Whether a program reads its input from a named file, rather than from standard input.
    pub fn names_input(&self) -> bool {
        self.input_file.is_some()
            || self.arguments.iter().any(|argument| placeholder_in(argument.as_bytes()).is_some())
    }

    /// The command to start it. `input` is the file that a program is to read.
    pub fn command(&self, reports: ReportStyle, input: Option<&Path>) -> Command {
        // Its own path gives a process its usual name.
        let is_in_place = fs::metadata(self.path()).is_ok_and(|file| build_of(&file) == self.build);
        let mut command = Command::new(if is_in_place { self.path() } else { &self.pinned });
        command.arg0(&self.file);
        for argument in &self.arguments {
            command.arg(input.map_or_else(|| argument.clone(), |input| substituted(argument, input)));
        }
        if let Some(folder) = &self.folder {
            command.current_dir(folder);
        }
        if !self.inherits_environment {
            command.env_clear();
        }
        command.env("RUST_BACKTRACE", if matches!(reports, ReportStyle::Raw) { "0" } else { "1" });
        command.envs(self.variables.iter().cloned());
        let chosen = |variable: &str| {
            let ours =
                self.variables.iter().filter(|(name, _)| name == variable).map(|(_, value)| value.into());
            ours.chain(std::env::var_os(variable).filter(|_| self.inherits_environment)).collect()
        };
        command.envs(sanitizer_options::options(self.kind == Kind::Program, &self.facts, reports, chosen));
        command
    }
}

fn placeholder_in(argument: &[u8]) -> Option<usize> {
    argument.windows(PLACEHOLDER.len()).position(|window| window == PLACEHOLDER)
}

fn substituted(argument: &OsStr, input: &Path) -> OsString {
    let bytes = argument.as_bytes();
    let Some(at) = placeholder_in(bytes) else { return argument.into() };
    let mut joined = OsString::from(OsStr::from_bytes(&bytes[..at]));
    joined.push(input);
    joined.push(substituted(OsStr::from_bytes(&bytes[at + PLACEHOLDER.len()..]), input));
    joined
}
