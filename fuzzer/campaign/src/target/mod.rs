//! What is fuzzed, and how to start it.

pub mod checks;
pub mod crash_report;
pub mod forkserver;
pub mod info;
mod input_file;
pub mod replay;

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::{IntoRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::{Deserialize, Serialize};

/// Defaults that each sanitizer reads from its own variable. The user's options come after, and so override them.
const OWN_DEFAULTS: &str = "print_stacktrace=1:halt_on_error=1";
/// Defaults that a runtime reads from several of the variables, of which the last wins.
const COMMON_DEFAULTS: [&str; 3] = ["handle_abort=1", "handle_sigill=1", "handle_sigtrap=1"];
/// A harness with no sanitizer still has UBSan's runtime, which prints the stack of a fatal signal.
const SANITIZER_VARIABLES: [&str; 5] =
    ["ASAN_OPTIONS", "UBSAN_OPTIONS", "MSAN_OPTIONS", "TSAN_OPTIONS", "LSAN_OPTIONS"];
/// These override the user's, since a report that goes elsewhere or does not end the process is a finding lost.
const REQUIRED: &str = "log_path=stderr:print_summary=1:sleep_before_dying=0";
/// So does this one, but for UBSan, whose reports many projects live with.
const HALT: &str = "halt_on_error=1";
/// In a program's arguments, it stands for the input's path.
const PLACEHOLDER: &[u8] = b"@@";

/// How long a target may take to get as far as its `main`.
pub(crate) const START_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(60);

/// How a target gets its inputs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// By a call, in the worker's own process.
    Harness,
    /// As a file, in a process that its fork server starts.
    Program,
}

/// The form of a sanitizer's reports.
#[derive(Debug, Clone, Copy)]
pub enum ReportStyle {
    /// Addresses only, in a form that we can read. Symbolising would make each crash cost a second.
    Raw,
    /// For people.
    Symbolised,
    /// For people, and ending in a signal, at which a debugger stops.
    Debugged,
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
    /// Added to its environment. A sanitizer's options come before the user's own.
    pub variables: Vec<(String, String)>,
    /// Tells this build of it from others.
    pub build: String,
    /// A path to that build which lasts as long as the manager.
    pinned: PathBuf,
}

fn build_of(file: &Metadata) -> String {
    format!("{:x}-{:x}.{:x}", file.len(), file.mtime(), file.mtime_nsec())
}

/// A path at which other processes can open our `descriptor`.
pub(crate) fn path_to(descriptor: RawFd) -> PathBuf {
    format!("/proc/{}/fd/{descriptor}", std::process::id()).into()
}

impl Target {
    /// The program at `path`, as it is now: rebuilding it changes nothing for this process and its workers.
    pub fn new(path: &Path, kind: Kind) -> io::Result<Self> {
        let (file, opened) = (std::path::absolute(path)?.into(), File::open(path)?);
        let (build, (arguments, suffix, variables)) = (build_of(&opened.metadata()?), Default::default());
        Ok(Self { file, kind, arguments, suffix, variables, build, pinned: path_to(opened.into_raw_fd()) })
    }

    /// Its absolute path.
    pub fn path(&self) -> &Path {
        self.file.as_ref()
    }

    /// A path to this build of it, even if its file has been replaced.
    pub fn pinned(&self) -> &Path {
        &self.pinned
    }

    /// Whether a program is given its input's path, rather than the input on standard input.
    pub fn names_input(&self) -> bool {
        self.arguments.iter().any(|argument| placeholder_in(argument.as_bytes()).is_some())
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
        command.env("RUST_BACKTRACE", if matches!(reports, ReportStyle::Raw) { "0" } else { "1" });
        command.envs(self.variables.iter().cloned());
        // A program's exit status says nothing, so a report must end in a signal.
        let (default, ending) = match self.kind {
            Kind::Harness => ("", ""),
            Kind::Program => ("detect_leaks=0", "abort_on_error=1"),
        };
        let form = match reports {
            ReportStyle::Raw => "symbolize=0:color=never:stack_trace_format=DEFAULT",
            ReportStyle::Symbolised => "",
            // LeakSanitizer cannot work under a debugger.
            ReportStyle::Debugged => "abort_on_error=1:detect_leaks=0",
        };
        let chosen = |variable: &str| {
            let ours =
                self.variables.iter().filter(|(name, _)| name == variable).map(|(_, value)| value.into());
            ours.chain(std::env::var_os(variable)).collect::<Vec<OsString>>()
        };
        let all: Vec<OsString> = SANITIZER_VARIABLES.into_iter().flat_map(chosen).collect();
        let all = all.join(OsStr::new(":"));
        let is_set = |option: &&str| {
            let name = option.split('=').next().unwrap_or_default();
            all.to_string_lossy().split([':', ',', ' ']).any(|set| set.split('=').next() == Some(name))
        };
        // One that the user has set in any variable is left out of all.
        let common = COMMON_DEFAULTS.into_iter().chain([default]).filter(|option| !is_set(option));
        let defaults: Vec<&str> = common.chain([OWN_DEFAULTS]).collect();
        for variable in SANITIZER_VARIABLES {
            let halt = if variable == "UBSAN_OPTIONS" { "" } else { HALT };
            let last = [REQUIRED, halt, ending, form].map(OsString::from).into();
            let parts = [vec![defaults.join(":").into()], chosen(variable), last];
            command.env(variable, parts.concat().join(OsStr::new(":")));
        }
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
