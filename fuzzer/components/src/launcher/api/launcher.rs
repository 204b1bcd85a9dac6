//! The launcher for a fuzzer of one's own: the manager's side.

use std::convert::Infallible;
use std::ops::ControlFlow;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use libafl::Error;
use libafl::inputs::Input;
use libafl_bolts::HasLen;

use super::worker::require_one_thread;
use crate::launcher::manager::events::LauncherEvent;
use crate::launcher::manager::{LaunchPlan, Launcher};
use crate::launcher::supervisor::give_up;
use crate::launcher::supervisor::watchdog::Limits;
use crate::launcher::worker::connection::ManagerConnection;
use crate::launcher::{Adaptive, Decision, Parallelism, Worker};
use crate::limits::MAX_WORKERS;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

/// What has happened in a campaign. The launcher saves nothing itself.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<I> {
    /// An input was new to the campaign.
    Input(I),
    /// A worker did not survive an input, and has been restarted.
    #[non_exhaustive]
    Failure {
        /// The input that was running.
        input: I,
        /// In words, such as `SIGSEGV`, `exit status 1` or `timeout`.
        cause: String,
        /// The end of what the process printed.
        output: Vec<u8>,
    },
    /// The policy has changed the number of workers.
    Resized(Decision),
    /// Something went wrong that the campaign can do without.
    Warning(String),
    /// The counts so far, twice a second and at the end.
    #[non_exhaustive]
    Progress {
        /// By all workers.
        executions: u64,
        /// The edges that are reached.
        edges: u64,
        /// The workers that the policy wants.
        workers: usize,
    },
}

/// Starts copies of this program as workers, and passes their finds between them. See the [module](super).
pub struct AdaptiveLauncher {
    policy: Box<dyn Parallelism>,
    limits: Limits,
}

impl Default for AdaptiveLauncher {
    fn default() -> Self {
        Self::new()
    }
}

impl std::fmt::Debug for AdaptiveLauncher {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.debug_struct("AdaptiveLauncher").field("limits", &self.limits).finish_non_exhaustive()
    }
}

impl AdaptiveLauncher {
    /// A launcher that anneals up to one worker for each CPU, and allows an execution 1 s and 2 GiB.
    pub fn new() -> Self {
        let cpus = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS);
        Self { policy: Box::new(Adaptive::new(cpus)), limits: Limits::new(Duration::from_secs(1), 2048) }
    }

    /// Has `policy` choose the number of workers, up to 1,024.
    ///
    /// ```
    /// use crate::launcher::{AdaptiveLauncher, Decision, Observation, Parallelism, Rng};
    ///
    /// struct WhileFinding;
    ///
    /// impl Parallelism for WhileFinding {
    ///     fn start(&self) -> usize {
    ///         8
    ///     }
    ///
    ///     fn step(&mut self, seen: &Observation, _: &mut dyn Rng) -> Decision {
    ///         let workers = if seen.counts.new > 0 { 8 } else { 1 };
    ///         Decision { workers, reason: format!("{} finds", seen.counts.new) }
    ///     }
    /// }
    ///
    /// let launcher = AdaptiveLauncher::new().policy(WhileFinding);
    /// ```
    pub fn policy(self, policy: impl Parallelism + 'static) -> Self {
        Self { policy: Box::new(policy), ..self }
    }

    /// Makes an execution that takes longer than `timeout` a failure.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { limits: Limits { timeout, ..self.limits }, ..self }
    }

    /// Makes a worker that uses more than so many MiB a failure. 0 allows any amount.
    pub fn rss_limit_mb(self, megabytes: u64) -> Self {
        Self { limits: Limits::new(self.limits.timeout, megabytes), ..self }
    }

    /// Runs the campaign until `on_event` breaks. That then gets the last events too.
    ///
    /// Each worker is this program again, with the same arguments. It runs `main` up to this call, which there calls
    /// `fuzz` and does not return. So call it early, and before any thread is started: otherwise it is an error.
    pub fn launch<I: Input + HasLen>(
        self,
        fuzz: impl FnOnce(Worker<I>) -> Result<Infallible, Error>,
        on_event: impl FnMut(Event<I>) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        require_one_thread()?;
        if let Some(connection) = ManagerConnection::from_env_if_single_threaded()? {
            let Err(error) = fuzz(Worker::new(connection.clone(), self.limits));
            give_up(&connection, &error.to_string());
        }
        let command = Box::new(|| {
            let (mut command, mut words) = (Command::new("/proc/self/exe"), std::env::args_os());
            command.arg0(words.next().unwrap_or_default()).args(words);
            command
        });
        let seed = libafl_bolts::current_nanos();
        manage(
            Launcher::start(LaunchPlan { command, config: vec![0], policy: self.policy, runs: None, seed })?,
            on_event,
        )
    }
}

fn manage<I: Input + HasLen>(
    mut launcher: Launcher<I>,
    mut on_event: impl FnMut(Event<I>) -> ControlFlow<()>,
) -> Result<(), Error> {
    let (mut reported, mut outcome) = (Instant::now(), Ok(()));
    while !launcher.is_finished() {
        let mut events = Vec::new();
        for report in launcher.poll()? {
            events.push(match report {
                LauncherEvent::Input { input, .. } => Event::Input(input),
                LauncherEvent::Failure(failure) => match postcard::from_bytes(&failure.input) {
                    Ok(input) => {
                        Event::Failure { input, cause: failure.cause.to_string(), output: failure.output }
                    }
                    Err(_) => {
                        Event::Warning(format!("a worker ended ({}) with no input to blame", failure.cause))
                    }
                },
                LauncherEvent::Resized { decision, .. } => Event::Resized(decision),
                LauncherEvent::Warning(warning) => Event::Warning(warning),
                LauncherEvent::Slow { .. } => continue,
                LauncherEvent::Fatal(reason) => {
                    outcome = outcome.and(Err(Error::runtime(reason)));
                    continue;
                }
            });
        }
        if reported.elapsed() >= PROGRESS_INTERVAL || launcher.is_finished() {
            let totals = launcher.totals();
            events.push(Event::Progress {
                executions: totals.executions,
                edges: totals.edges,
                workers: launcher.wanted(),
            });
            reported = Instant::now();
        }
        let breaks = events.into_iter().map(&mut on_event).filter(ControlFlow::is_break).count();
        if breaks > 0 || outcome.is_err() {
            launcher.stop();
        }
    }
    outcome
}
