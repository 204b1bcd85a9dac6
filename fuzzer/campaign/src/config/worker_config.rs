//! What the manager tells every worker.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::fd::RawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use kraken_os::watch::Limits;
use kraken_policy::frontier::FlowBlock;
use kraken_policy::roles::Role;
use kraken_targets::checks::Checks;
use kraken_targets::languages::Language;
use kraken_targets::{Kind, ReportStyle, Start, Target};
use libafl::inputs::BytesInput;
use libafl_kraken::launcher;
use libafl_kraken::launcher::manager::{LaunchPlan, Launcher, Restart};
use libafl_kraken::launcher::supervisor::Supervision;
use libafl_kraken::launcher::worker::ManagerConnection;
use libafl_kraken::mutators::options::ProgramOption;
use serde::{Deserialize, Serialize};

use super::modes::{Parallelism, Selection};

/// Who started the campaign, and on what.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Mode {
    /// `kraken fuzz`, on a harness. If the harness cannot fork its fuzz processes, `kraken` itself is the supervisor.
    Harness(Target),
    /// `kraken fuzz`, on a program.
    Program {
        /// The program.
        target: Target,
        /// The folder for the workers' input files.
        input_folder: OsString,
    },
    /// A harness that was started with libFuzzer's flags.
    LibFuzzer {
        /// The user's standard output and error, if the target is to write straight to them.
        streams: Option<[RawFd; 2]>,
        /// The value of `-close_fd_mask`, which says which of the target's streams are discarded.
        close_fd_mask: u8,
        /// The fatal signals to report.
        signals: Vec<i32>,
        /// Whether a worker goes on after a failure.
        restarts: bool,
    },
}

/// The counters of one program or library, and those of them that are at or shortly before a change.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FocusModule {
    /// The path by which it has been loaded.
    pub path: OsString,
    /// The number of its counters.
    pub len: usize,
    /// For the index of each such counter, how many edges lie between it and the change.
    pub distances: BTreeMap<usize, u8>,
}

/// A worker's settings, and the seeds.
#[derive(Debug, Serialize, Deserialize)]
pub struct WorkerConfig<'a> {
    /// Who started the campaign, and on what kind of target.
    pub mode: Mode,
    /// How the worker picks its next input.
    pub selection: Selection,
    /// The roles that the worker may take. There is at least one.
    pub roles: Vec<Role>,
    /// What one execution may use.
    pub limits: Limits,
    /// The checks for leaks and for large allocations.
    pub checks: Checks,
    /// The longest input.
    pub max_len: usize,
    /// Whether every input but the seeds must be printable ASCII or white space.
    pub only_ascii: bool,
    /// The seed of the random choices.
    pub seed: u64,
    /// Whether the same seed must repeat the run. If so, no decision may read a clock.
    pub repeatable: bool,
    /// Whether the inputs that take a new path are queued, to be checked on another build.
    pub queues_new_paths: bool,
    /// The edges whose inputs are favoured, since they are at or before a change.
    pub focus: Vec<FocusModule>,
    /// The target's control flow, as far as it is known. An edge's number is its offset in all counters, end to end.
    pub blocks: Vec<FlowBlock>,
    /// The options of a program, if those are fuzzed.
    pub options: Option<Vec<ProgramOption>>,
    /// The entries of the user's dictionaries.
    pub dictionary: Vec<Vec<u8>>,
    /// The seeds, in the order to run them.
    #[serde(borrow)]
    pub seeds: Vec<&'a [u8]>,
}

impl WorkerConfig<'_> {
    /// Reads the configuration that the manager behind `connection` has sent.
    pub fn of(connection: &ManagerConnection) -> Result<Self, libafl::Error> {
        Ok(postcard::from_bytes(connection.config)?)
    }

    /// Returns how the worker is to be supervised, if its fuzz process runs the inputs itself.
    pub fn supervision(&self) -> Supervision {
        /// How long a harness under libFuzzer's flags gets to print a symbolised stack.
        const REPORT_TIME: Duration = Duration::from_secs(10);
        let (restarts, report_time) = match self.mode {
            Mode::LibFuzzer { restarts, .. } => (restarts, Some(REPORT_TIME)),
            _ => (true, None),
        };
        // libFuzzer's users count on each input running once and to its end.
        let keeps_pace = !self.repeatable && report_time.is_none();
        Supervision {
            limits: self.limits,
            restarts,
            keeps_pace,
            // One target may have code in several languages.
            report_marks: Language::all().filter_map(|language| language.report_mark).collect(),
            report_time,
            runner: Box::new(|| None),
            restores_scratch: matches!(self.mode, Mode::Harness(_)),
            input_files: None,
        }
    }

    /// Makes a plan for up to `cap` workers, each of which is started by `command` and given this configuration.
    pub fn plan(
        &self,
        command: impl Fn(Restart) -> io::Result<Command> + 'static,
        parallelism: Parallelism,
        cap: usize,
        runs: Option<u64>,
    ) -> Result<LaunchPlan> {
        kraken_targets::inputs::seeds::check_total(&self.seeds)
            .context("the seeds and the corpus are too large")?;
        Ok(LaunchPlan {
            command: Box::new(command),
            config: postcard::to_allocvec(self)?,
            policy: match parallelism {
                Parallelism::Adaptive => Box::new(launcher::Adaptive::new(cap)),
                Parallelism::Paper => Box::new(launcher::Paper::new(cap)),
                Parallelism::Fixed => Box::new(launcher::Fixed::new(cap)),
            },
            runs,
            seed: self.seed,
        })
    }
}

/// Makes the command for a worker of `target`, which is to `restart` in this way.
pub fn worker_command(target: &Target, restart: Restart) -> io::Result<Command> {
    if target.kind == Kind::Harness && restart == Restart::Fork {
        return Start::new(target, ReportStyle::Raw, None)?.into_command();
    }
    // The supervisor is `kraken` itself. This path works even if its file has been replaced.
    let mut command = Command::new("/proc/self/exe");
    command.arg0("kraken");
    Ok(command)
}

/// Starts the workers of `plan`.
pub fn launch(plan: LaunchPlan) -> Result<Launcher<BytesInput>> {
    Launcher::start(plan).map_err(|error| match error {
        libafl::Error::Runtime(reason, _) => anyhow!(reason),
        error => anyhow!(error).context("cannot start the workers"),
    })
}
