//! The manager's side of the launcher's public interface.

use std::convert::Infallible;
use std::marker::PhantomData;
use std::ops::ControlFlow;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use kraken_os::watch::Limits;
use kraken_policy::parallelism::{Adaptive, Decision, Parallelism};
use libafl::Error;
use libafl::inputs::Input;
use libafl_bolts::HasLen;

use super::worker::{Worker, require_one_thread};
use crate::launcher::manager::events::LauncherEvent;
use crate::launcher::manager::{LaunchPlan, Launcher};
use crate::launcher::supervisor::give_up;
use crate::launcher::worker::ManagerConnection;
use crate::limits::MAX_WORKERS;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

/// Something that has happened in a campaign. The launcher writes no files, so save inputs and failures from
/// here.
#[derive(Debug)]
#[non_exhaustive]
#[doc(alias("monitor"))]
pub enum Event<I> {
    /// An input was new to the campaign.
    Input(I),
    /// An input made a worker crash, hang or run out of memory. The worker has been restarted.
    #[non_exhaustive]
    Failure {
        /// The input that was running.
        input: I,
        /// What happened, in words such as `SIGSEGV`, `exit status 1` or `timeout`.
        cause: String,
        /// The end of what the process printed.
        output: Vec<u8>,
    },
    /// The policy has changed the number of workers.
    Resized(Decision),
    /// Something went wrong, but the campaign goes on.
    Warning(String),
    /// The statistics so far. They are sent twice a second, and at the end.
    #[non_exhaustive]
    Progress {
        /// The executions of all workers together.
        executions: u64,
        /// The number of edges that have been reached.
        edges: u64,
        /// The number of workers that the policy wants.
        workers: usize,
    },
}

/// A multi-process launcher, like LibAFL's `Launcher`, that adapts its number of workers by simulated
/// annealing.
///
/// It starts copies of this program as workers, and passes new inputs between them. The
/// [module](crate::launcher) has an example.
#[doc(alias("Launcher", "broker", "LLMP", "simulated annealing"))]
#[derive(derive_more::Debug)]
pub struct AdaptiveLauncher {
    #[debug(skip)]
    policy: Box<dyn Parallelism>,
    limits: Limits,
}

impl Default for AdaptiveLauncher {
    fn default() -> Self {
        Self::new()
    }
}

impl AdaptiveLauncher {
    /// Creates a launcher with the [`Adaptive`] policy and at most one worker for each CPU. An execution may
    /// take 1 s and 2 GiB.
    pub fn new() -> Self {
        let cpus = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS);
        Self { policy: Box::new(Adaptive::new(cpus)), limits: Limits::new(Duration::from_secs(1), 2048) }
    }

    /// Has `policy` choose the number of workers, up to 1,024.
    ///
    /// ```
    /// use libafl_kraken::launcher::{AdaptiveLauncher, Decision, Observation, Parallelism, Rng};
    ///
    /// struct WhileFinding;
    ///
    /// impl Parallelism for WhileFinding {
    ///     fn start(&self) -> usize {
    ///         8
    ///     }
    ///
    ///     fn step(&mut self, window: &Observation, _: &mut dyn Rng) -> Decision {
    ///         let workers = if window.counts.new > 0 { 8 } else { 1 };
    ///         Decision { workers, reason: format!("{} new inputs", window.counts.new) }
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

    /// Makes it a failure if a worker uses more than this many MiB. 0 allows any amount.
    pub fn rss_limit_mb(self, megabytes: u64) -> Self {
        Self { limits: Limits::new(self.limits.timeout, megabytes), ..self }
    }

    /// Runs the campaign until `on_event` breaks. While the workers stop, `on_event` still gets their last
    /// events.
    ///
    /// Each worker is a new process of this program, with the same arguments. It runs `main` up to this call,
    /// which then calls `fuzz` and does not return. So call this early in `main`. It returns an error if a
    /// thread has been started.
    pub fn launch<I: Input + HasLen>(
        self,
        fuzz: impl FnOnce(Worker<I>) -> Result<Infallible, Error>,
        on_event: impl FnMut(Event<I>) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        require_one_thread()?;
        if let Some(connection) = ManagerConnection::from_env_if_single_threaded()? {
            let Err(error) =
                fuzz(Worker { connection: connection.clone(), limits: self.limits, input: PhantomData });
            give_up(&connection, &error.to_string());
        }
        let command = Box::new(|_| {
            let mut command = Command::new("/proc/self/exe");
            let mut words = std::env::args_os();
            command.arg0(words.next().unwrap_or_default()).args(words);
            Ok(command)
        });
        let seed = libafl_bolts::current_nanos();
        manage(
            Launcher::start(LaunchPlan { command, config: vec![0], policy: self.policy, runs: None, seed })?,
            on_event,
        )
    }
}

/// Polls `launcher` until the campaign ends, and passes its events to `on_event` in their public form.
fn manage<I: Input + HasLen>(
    mut launcher: Launcher<I>,
    mut on_event: impl FnMut(Event<I>) -> ControlFlow<()>,
) -> Result<(), Error> {
    let mut reported = Instant::now();
    let mut outcome = Ok(());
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
                LauncherEvent::Cut(_) | LauncherEvent::Retired { .. } | LauncherEvent::Slow { .. } => {
                    continue;
                }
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
