//! Asks a target what it is made of, before any work starts.

use std::fmt;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kraken_os::process::CapturedOutput;
use kraken_os::text::one_line;
use kraken_os::watch::{Limits, Watched, Watcher};
use libafl_kraken::limits::MAX_EDGES;
use nix::sys::signal::Signal;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::forkserver::Program;
use crate::forkserver::client::Parent;
use crate::forkserver::shm::Part;
use crate::replay::Replayer;
use crate::secrets::Secrets;
use crate::{Kind, ReportStyle, Start, Target};

/// When this is set, a target prints its [`TargetInfo`] and exits.
pub const VARIABLE: &str = "KRAKEN_SURVEY";
/// The ELF section that marks each kind of target, and the protocol that it must hold. A harness has both.
pub const SECTIONS: [(&str, Kind, [u8; 8]); 2] = [
    (".kraken_engine", Kind::Harness, ENGINE_PROTOCOL),
    (".kraken_program", Kind::Program, FORKSERVER_PROTOCOL),
];
/// This changes whenever a manager and a harness's worker of different builds could misunderstand each other.
pub const ENGINE_PROTOCOL: [u8; 8] = *b"kraken15";
/// This changes whenever a worker and a program's fork server could. `shim/server.c` has the same value.
const FORKSERVER_PROTOCOL: [u8; 8] = *b"kraken10";

/// This marks the answer, since the target's constructors may print too.
const PREFIX: &str = "\nkraken survey: ";
/// How much of a target's output is shown if it cannot be fuzzed.
const KEPT: u64 = 64 << 10;

/// The error for a target that needs the shared library of this name, which the loader does not find.
#[derive(Debug)]
pub struct MissingLibrary(String);

impl MissingLibrary {
    /// What the user can do about it.
    pub const REMEDY: &str = "name its folder in LD_LIBRARY_PATH, or copy it beside the target and link that with \
        -Wl,-rpath,'$ORIGIN', or link the static library";

    /// Finds the loader's complaint in what a target has `printed`.
    fn in_output(printed: &str) -> Option<Self> {
        let (_, rest) = printed.split_once("error while loading shared libraries: ")?;
        Some(Self(one_line(rest.split_once(": cannot open shared object file")?.0)))
    }

    /// What is wrong.
    pub fn fact(&self) -> String {
        format!("the target needs the shared library {}, which is not found", self.0)
    }
}

impl fmt::Display for MissingLibrary {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}: {}", self.fact(), Self::REMEDY)
    }
}

/// A target's answer.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct TargetInfo {
    /// Its edge counters, with those of the libraries that it is linked to.
    pub edges: usize,
    /// Its regions.
    pub regions: usize,
    /// Where in the program the function that calls the harness lies. Stack traces end there.
    pub harness_caller: u64,
    /// Whether it has a custom mutator or crossover.
    pub mutates: bool,
    /// Whether it was linked with `--kraken-engine`, and so may have feedbacks of the user's.
    pub has_own_engine: bool,
    /// Whether it has threads before it takes its first input, which a fork would lose.
    pub has_threads: bool,
}

impl TargetInfo {
    /// The text that a target prints.
    pub fn to_text(&self) -> String {
        format!("{PREFIX}{}\n", serde_json::json!(self))
    }

    /// Starts `target`, and checks that it can be fuzzed.
    pub fn take(target: &Target) -> Result<Self> {
        let name = target.file.display();
        let output = CapturedOutput::with_tail_len(KEPT)?;
        let asked = match target.kind {
            Kind::Harness => ask_harness(target, &output),
            Kind::Program => ask_program(target, output.stream()?),
        };
        let info @ Self { edges, .. } = match asked {
            Ok(info) => info,
            Err(error) => {
                let refusal = Replayer::for_start(target).refusal(&[], &[], &|| false);
                let refusal = refusal.map(|refusal| format!("; {refusal}")).unwrap_or_default();
                match Secrets::of(target).mask(&String::from_utf8_lossy(&output.tail())).trim_end() {
                    "" => bail!("{error:#}{refusal}"),
                    printed if let Some(missing) = MissingLibrary::in_output(printed) => bail!(missing),
                    printed => bail!("{error:#}{refusal}. It printed:\n{printed}"),
                }
            }
        };
        ensure!(
            edges > 0 || !target.facts.has_pc_guards,
            "{name} has only code that was built with trace-pc-guard, which Kraken cannot see: compile it with kraken-cc"
        );
        let remedy = target.facts.language.how_to_instrument;
        ensure!(edges > 0, "{name} has no instrumented code: {remedy}");
        ensure!(edges <= MAX_EDGES, "{name} has {edges} edges, and the limit is {MAX_EDGES}");
        Ok(info)
    }
}

fn ask_harness(target: &Target, output: &CapturedOutput) -> Result<TargetInfo> {
    let mut start = Start::new(target, ReportStyle::Raw, None)?;
    start.command().env(VARIABLE, "1");
    ask(target, start, output, PREFIX)
}

/// Runs `target` to its end, and reads the JSON that it prints after `prefix`.
pub(crate) fn ask<T: DeserializeOwned>(
    target: &Target,
    mut start: Start,
    output: &CapturedOutput,
    prefix: &str,
) -> Result<T> {
    let name = target.file.display();
    start.command().stdin(Stdio::null()).stdout(output.stream()?).stderr(output.stream()?);
    let mut process = start.spawn(None).with_context(|| format!("cannot start {name}"))?;
    let mut watcher = Watcher::new(Limits::time_only(target.start_timeout()));
    let status = loop {
        if let Some(status) = process.try_wait()? {
            break status;
        }
        if watcher.check(Watched::process(process.id())).is_some() {
            process.signal(Signal::SIGKILL);
        }
        output.free_old_output();
        std::thread::sleep(Duration::from_millis(1));
    };
    let text = String::from_utf8_lossy(&output.tail()).into_owned();
    let answer =
        text.rsplit_once(prefix).and_then(|(_, rest)| serde_json::from_str(rest.lines().next()?).ok());
    answer.with_context(|| format!("{name} did not get as far as main ({status})"))
}

fn ask_program(target: &Target, errors: Stdio) -> Result<TargetInfo> {
    // It gets no input, but may look at the name before `__AFL_INIT`.
    let folder = (!target.suffix.is_empty()).then(tempfile::tempdir).transpose();
    let folder = folder.context("cannot make a temporary folder")?;
    let path = folder.as_ref().map(|folder| folder.path());
    let limits = Limits::time_only(target.start_timeout());
    let program = Program::new(target.clone(), limits, path.map(PathBuf::from))?;
    program.survey(errors, Parent::Reaper(path))?;
    let [edges, regions] = [Part::Counters, Part::Marks].map(|part| program.shm.len(part));
    let has_threads = program.shm.has_threads();
    Ok(TargetInfo { edges, regions, harness_caller: 0, mutates: false, has_own_engine: false, has_threads })
}
