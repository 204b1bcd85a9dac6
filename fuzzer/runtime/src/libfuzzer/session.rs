//! Workers under a manager in this process, and what libFuzzer does about their failures and about signals.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use kraken_campaign::config::modes::{Parallelism, Selection};
use kraken_campaign::config::worker_config::{Mode, WorkerConfig, launch};
use kraken_os::signals::SignalFlags;
use kraken_policy::roles::Role;
use kraken_targets::crash_report::{last_report, uncaught};
use libafl::inputs::BytesInput;
use libafl_kraken::launcher::failure::{Cause, Failure};
use libafl_kraken::launcher::manager::Launcher;
use libafl_kraken::launcher::manager::events::LauncherEvent;
use log::warn;

use super::Invocation;
use super::artifacts::Artifacts;
use crate::harness::fault::{self, Fault, INTERRUPTED};

/// Time for a worker to finish a report that it is printing.
const REPORT_TIME: Duration = Duration::from_secs(3);

/// What a session is to run.
#[derive(Debug)]
pub(super) struct Shape<'a> {
    pub seeds: &'a [Vec<u8>],
    pub max_len: usize,
    pub workers: usize,
    pub runs: Option<u64>,
    /// Whether workers go on after a failure. If not there is one, and it writes straight to the user.
    pub restarts: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Weight {
    PassedOver,
    Limit,
    Crash,
}

/// The fault that has ended a worker by `cause`. There is none if a sanitizer made the report.
pub(super) fn fault_of(cause: Cause) -> Option<Fault> {
    match cause {
        Cause::Exit(0) => Some(Fault::Exit),
        Cause::Exit(status) => Fault::of_worker_status(status),
        Cause::Signal(_) | Cause::WildWrite => Some(Fault::Signal),
        Cause::Timeout => Some(Fault::Timeout),
        Cause::OutOfMemory => Some(Fault::Memory),
    }
}

pub(super) struct Session<'a> {
    pub launcher: Launcher<BytesInput>,
    invocation: &'a Invocation,
    artifacts: Artifacts,
    requests: SignalFlags,
    asked_to_finish: Arc<AtomicBool>,
    shows_output: bool,
    /// Faults that are saved at once, but announced only if nothing worse follows. Tools take the first report
    /// that they read for the one that the exit status means.
    pub passed_over: Vec<Fault>,
    /// The first of those, with the kind of its artifact.
    held_back: Option<(Failure, &'static str)>,
    /// The exit status for the worst failure so far.
    pub verdict: Option<(c_int, Weight)>,
    fatal: Option<String>,
    pub slowest: Duration,
}

impl<'a> Session<'a> {
    pub(super) fn start(invocation: &'a Invocation, shape: &Shape) -> Result<Self> {
        let (artifacts, flags) = (Artifacts::new(invocation)?, &invocation.flags);
        let (requests, asked_to_finish) = (SignalFlags::from_signals()?, SignalFlags::finish_flag()?);
        // SAFETY: `dup` has no preconditions. Its copies stay open in the workers.
        let copies = || [libc::STDOUT_FILENO, libc::STDERR_FILENO].map(|stream| unsafe { libc::dup(stream) });
        let config = WorkerConfig {
            mode: Mode::LibFuzzer {
                streams: (!shape.restarts).then(copies),
                close_fd_mask: flags.number("close_fd_mask") as u8,
                signals: invocation.signals(),
                restarts: shape.restarts,
            },
            selection: Selection::Aco,
            roles: Role::ALL.into(),
            limits: invocation.limits,
            checks: invocation.checks,
            max_len: shape.max_len,
            only_ascii: flags.is_on("only_ascii"),
            seed: invocation.seed,
            repeatable: flags.is_on("seed") && shape.workers == 1,
            queues_new_paths: false,
            focus: Vec::new(),
            blocks: Vec::new(),
            options: None,
            dictionary: invocation.dictionary.clone(),
            seeds: shape.seeds.iter().map(Vec::as_slice).collect(),
        };
        let start_command = invocation.start_command.clone();
        let plan = config.plan(
            move |_| Ok(start_command.command()),
            Parallelism::Adaptive,
            shape.workers,
            shape.runs,
        )?;
        Ok(Self {
            launcher: launch(plan)?,
            invocation,
            artifacts,
            requests,
            asked_to_finish,
            shows_output: shape.restarts,
            passed_over: Vec::new(),
            held_back: None,
            verdict: None,
            fatal: None,
            slowest: Duration::ZERO,
        })
    }

    /// Waits briefly for news, of which the failures have been reported and saved. Call it until the launcher is finished.
    pub(super) fn poll(&mut self) -> Result<Vec<LauncherEvent<BytesInput>>> {
        let mut events = self.launcher.poll().context("cannot keep the workers running")?;
        if self.is_asked_to_stop() {
            // Whoever asked the manager to stop has signalled every process.
            events.retain(
                |event| !matches!(event, LauncherEvent::Failure(failure) if failure.cause.may_be_external()),
            );
        }
        for event in &events {
            match event {
                LauncherEvent::Failure(failure) => self.record(failure),
                LauncherEvent::Slow { input, time } => self.note_slow(input, *time),
                LauncherEvent::Resized { from, decision } if self.invocation.is_verbose() => {
                    say!("INFO: workers {from} -> {}: {}", decision.workers, decision.reason)
                }
                LauncherEvent::Warning(warning) => warn!("{warning}"),
                LauncherEvent::Fatal(output) => _ = self.fatal.get_or_insert_with(|| output.clone()),
                _ => {}
            }
        }
        self.launcher.handle_pauses(&self.requests, || ());
        if self.fatal.is_some() || self.requests.stop.load(Relaxed) {
            self.launcher.stop();
        } else if self.asked_to_finish.load(Relaxed) {
            self.wind_down();
        }
        Ok(events)
    }

    /// Whether a signal has asked the process to end.
    pub(super) fn is_asked_to_stop(&self) -> bool {
        self.requests.stop.load(Relaxed) || self.asked_to_finish.load(Relaxed)
    }

    /// Stops once the inputs that are running have ended, even if that takes until their timeout.
    pub(super) fn wind_down(&mut self) {
        self.launcher.stop_within(self.invocation.limits.timeout * 2 + 10 * REPORT_TIME);
    }

    pub(super) fn stop_after_failure(&mut self) {
        self.launcher.stop_within(REPORT_TIME);
    }

    /// The exit status if a signal cut the session short. It fails if the workers could not go on.
    pub(super) fn cut_short(&self) -> Result<Option<c_int>> {
        match &self.fatal {
            Some(output) if self.verdict.is_none() => bail!("the worker could not go on:\n{}", output.trim()),
            Some(output) => say!("ERROR: {}", output.trim().lines().last().unwrap_or_default()),
            None if self.requests.stop.load(Relaxed) => {
                fault::announce_interruption();
                return Ok(Some(INTERRUPTED));
            }
            None if self.asked_to_finish.load(Relaxed) => {
                say!("=={}== INFO: libFuzzer: exiting as requested", std::process::id());
                return Ok(Some(0));
            }
            None => {}
        }
        Ok(None)
    }

    fn record(&mut self, failure: &Failure) {
        let cause = failure.cause;
        let fault = fault_of(cause);
        let (kind, weight) = match fault {
            Some(Fault::Timeout) => ("timeout", Weight::Limit),
            Some(Fault::Memory) => ("oom", Weight::Limit),
            Some(Fault::Leak) => ("leak", Weight::Crash),
            _ => ("crash", Weight::Crash),
        };
        let is_passed_over = fault.is_some_and(|fault| self.passed_over.contains(&fault));
        let weight = if is_passed_over { Weight::PassedOver } else { weight };
        let status = match (fault, cause) {
            (None, Cause::Exit(sanitizers)) => sanitizers,
            _ => self.invocation.statuses()[fault.unwrap_or(Fault::Signal) as usize],
        };
        if self.verdict.is_none_or(|(_, worst)| weight > worst) {
            self.verdict = Some((status, weight));
        }
        if !self.artifacts.has_enough_like(cause, kind, &String::from_utf8_lossy(&failure.output)) {
            if is_passed_over {
                self.artifacts.save_quietly(kind, &failure.input);
                self.held_back.get_or_insert_with(|| (failure.clone(), kind));
            } else {
                self.announce(failure, kind);
            }
        }
    }

    fn announce(&mut self, Failure { cause, input, output, .. }: &Failure, kind: &str) {
        if self.shows_output {
            say!("{}", report_with_context(*cause, &String::from_utf8_lossy(output)));
        }
        // A worker that has not exited with a status of its own has died without a word.
        let limits = self.invocation.limits;
        let detail = match cause {
            Cause::Exit(status) => (*status == 0).then(String::new),
            _ if cause.may_be_external() => Some(format!(" ({cause}, perhaps from outside)")),
            Cause::Signal(_) | Cause::WildWrite => Some(format!(" ({cause})")),
            Cause::Timeout => Some(format!(" after {} seconds", limits.timeout.as_secs())),
            Cause::OutOfMemory => Some(format!(" (limit: {}Mb)", limits.memory.unwrap_or(0) >> 20)),
        };
        if let Some((fault, detail)) = fault_of(*cause).zip(detail) {
            fault.report(format_args!("{detail}"), || ());
        }
        self.artifacts.save_failure(kind, input);
    }

    /// The exit status for the worst failure, if there was one. If that was passed over, it is announced now.
    pub(super) fn conclude(&mut self) -> Option<c_int> {
        let (status, weight) = self.verdict?;
        if let Some((failure, kind)) = self.held_back.take().filter(|_| weight == Weight::PassedOver) {
            self.announce(&failure, kind);
        }
        Some(status)
    }

    /// As in libFuzzer, a slow input is saved if it is clearly the slowest so far.
    fn note_slow(&mut self, input: &[u8], time: Duration) {
        if time >= self.invocation.flags.duration("report_slow_units") && time > self.slowest.mul_f64(1.1) {
            self.slowest = time;
            say!("Slowest unit: {} s:", time.as_secs());
            self.artifacts.save(&self.artifacts.path("slow-unit", input), input);
        }
    }
}

/// The report in `output`, with the few lines before it, where a failed assertion has its message.
fn report_with_context(cause: Cause, output: &str) -> &str {
    const LINES_BEFORE: usize = 10;
    if let Some(uncaught) = uncaught(cause, output) {
        return output[uncaught.start..].trim_end();
    }
    let before = &output[..output.len() - last_report(output).map_or(0, str::len)];
    output[before.rmatch_indices('\n').nth(LINES_BEFORE).map_or(0, |(at, _)| at + 1)..].trim_end()
}
