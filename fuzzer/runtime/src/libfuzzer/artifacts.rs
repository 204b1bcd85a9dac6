//! Saves failing and slow inputs under libFuzzer's names.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use kraken_os::atomic_file::AtomicWriter;
use kraken_targets::crash_report::{last_report, uncaught};
use kraken_targets::inputs::corpus::name_of;
use libafl_kraken::launcher::failure::Cause;

use super::Invocation;

/// An input up to this long is printed too.
const PRINTED_LEN: usize = 256;
/// How many inputs are kept for one stack, in a run that goes on after failures.
const MAX_ALIKE: u32 = 16;
const FRAMES: usize = 12;

#[derive(Debug)]
pub(super) struct Artifacts {
    prefix: OsString,
    /// Only the first failure goes here, so that no later one overwrites it.
    pub exact: Option<PathBuf>,
    alike: HashMap<Vec<String>, u32>,
}

/// Writes a new file whole or not at all. What exists may be a device or a link, or be in a read-only folder.
pub(super) fn write(path: &Path, input: &[u8]) -> Result<()> {
    let in_place = || fs::write(path, input).with_context(|| format!("cannot write {}", path.display()));
    let drafts = AtomicWriter { folder: Path::new(".").join(path).with_file_name(""), mode: 0o666 };
    match fs::symlink_metadata(path) {
        Err(_) => drafts.write(path, input),
        Ok(file) if file.is_file() => drafts.write(path, input).or_else(|_| in_place()),
        Ok(_) => in_place(),
    }
}

impl Artifacts {
    pub(super) fn new(invocation: &Invocation) -> Result<Self> {
        let [prefix, exact] =
            ["artifact_prefix", "exact_artifact_path"].map(|flag| invocation.flags.path(flag));
        let artifacts = Self {
            prefix: prefix.map(OsString::from).unwrap_or_default(),
            exact: exact.map(PathBuf::from),
            alike: HashMap::new(),
        };
        for path in [Some(&*artifacts.path("crash", b"")), exact].into_iter().flatten() {
            let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
            folder.map_or(Ok(()), |folder| invocation.require_folder(folder))?;
        }
        Ok(artifacts)
    }

    pub(super) fn path(&self, kind: &str, input: &[u8]) -> PathBuf {
        let mut path = self.prefix.clone();
        path.push(format!("{kind}-{}", name_of(input)));
        path.into()
    }

    /// Counts a failure, and says whether enough with the same stack have been saved.
    pub(super) fn has_enough_like(&mut self, cause: Cause, kind: &str, output: &str) -> bool {
        let frames =
            last_report(output).unwrap_or_default().lines().filter(|line| line.trim_start().starts_with('#'));
        // Less the frame's number and its address, which differs between workers.
        let places = frames.take(FRAMES).map(|line| line.split_whitespace().skip(2).collect());
        // All of Go's panics, and all of Python's exceptions, have the same native stack.
        let calls = uncaught(cause, output).into_iter().flat_map(|uncaught| uncaught.traceback.calls);
        let places = places.chain(calls.take(FRAMES).map(|call| format!("{}:{}", call.file, call.line)));
        let count = self.alike.entry(places.chain([kind.into()]).collect()).or_default();
        *count = count.saturating_add(1);
        *count > MAX_ALIKE
    }

    pub(super) fn save_failure(&mut self, kind: &str, input: &[u8]) {
        let path = self.exact.take().unwrap_or_else(|| self.path(kind, input));
        self.save(&path, input);
    }

    /// Saves without the line that tools look for.
    pub(super) fn save_quietly(&self, kind: &str, input: &[u8]) {
        let path = self.path(kind, input);
        match write(&path, input) {
            Ok(()) => say!("INFO: going on after the {kind} saved as {}", path.display()),
            Err(_) => self.save(&path, input),
        }
    }

    /// An input that cannot be written is printed, however long.
    pub(super) fn save(&self, path: &Path, input: &[u8]) {
        let written = write(path, input);
        match &written {
            Ok(()) => {
                say!("artifact_prefix='{}'; Test unit written to {}", self.prefix.display(), path.display())
            }
            Err(error) => say!("ERROR: {error:#}"),
        }
        if written.is_err() || input.len() <= PRINTED_LEN {
            say!("Base64: {}", BASE64_STANDARD.encode(input));
        }
    }
}
