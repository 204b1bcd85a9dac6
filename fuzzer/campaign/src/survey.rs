//! Asks a target what it is made of, before any work starts.

use std::io::{Read, Seek};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use libafl_kraken::limits::MAX_EDGES;
use serde::{Deserialize, Serialize};

use crate::sanitizers::{Reports, configure};

/// When this is set, a target prints its [`Survey`] and exits.
pub const VARIABLE: &str = "KRAKEN_SURVEY";
/// The ELF section in which a target holds [`PROTOCOL`].
pub const SECTION: &str = ".kraken_engine";
/// Changes whenever a manager and a worker of different builds could misunderstand each other.
pub const PROTOCOL: [u8; 8] = *b"kraken01";

/// What goes before the survey, as the target's constructors may print too.
const PREFIX: &str = "\nkraken survey: ";
const PATIENCE: Duration = Duration::from_secs(60);

/// A target's answer.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Survey {
    /// Its edge counters, with those of the libraries that it is linked to.
    pub edges: usize,
    /// Its regions.
    pub regions: usize,
    /// Where in the program the function that calls the harness lies. Stack traces end there.
    pub harness_caller: u64,
}

impl Survey {
    /// The text that a target prints.
    pub fn to_text(&self) -> String {
        format!("{PREFIX}{}\n", serde_json::json!(self))
    }

    /// Starts `target`, which must have Kraken's runtime, and checks that it can be fuzzed.
    pub fn take(target: &Path) -> Result<Self> {
        let (name, mut output) =
            (target.display(), tempfile::tempfile().context("cannot make a temporary file")?);
        let mut command = Command::new(target);
        configure(&mut command, Reports::Raw).env(VARIABLE, "1");
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output.try_clone()?);
        let (mut child, started) =
            (command.spawn().with_context(|| format!("cannot start {name}"))?, Instant::now());
        let status = loop {
            if let Some(status) = child.try_wait()? {
                break status;
            }
            if started.elapsed() > PATIENCE {
                child.kill()?;
            }
            std::thread::sleep(Duration::from_millis(1));
        };
        let mut bytes = Vec::new();
        output.rewind().and_then(|()| output.read_to_end(&mut bytes))?;
        let text = String::from_utf8_lossy(&bytes);
        let answer =
            text.rsplit_once(PREFIX).and_then(|(_, rest)| serde_json::from_str(rest.lines().next()?).ok());
        let Some(survey @ Self { edges, .. }) = answer else {
            bail!("{name} did not get as far as main ({status}). It printed:\n{}", text.trim_end());
        };
        ensure!(
            edges > 0,
            "{name} has no instrumented code: compile its sources with kraken-cc too, not only link them"
        );
        ensure!(edges <= MAX_EDGES, "{name} has {edges} edges, and the limit is {MAX_EDGES}");
        Ok(survey)
    }
}
