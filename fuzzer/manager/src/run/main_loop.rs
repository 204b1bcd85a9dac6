//! The manager's main loop. It polls the launcher, and passes what the workers find to the writer thread.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use kraken_os::signals::SignalFlags;
use kraken_policy::roles::Role;
use kraken_targets::forkserver::fallback::{Fallback, Obstacle};
use kraken_targets::known_leaks::KnownLeaks;
use kraken_targets::secrets::Secrets;
use kraken_targets::{FailureKind, Kind, crash_report};
use kraken_triage::events::CampaignEvent;
use kraken_triage::exclusion::Exclusion;
use kraken_workdir::{Finding, Fingerprint, Progress, SeedOrder, Status};
use libafl::inputs::BytesInput;
use libafl_kraken::launcher::failure::Failure;
use libafl_kraken::launcher::manager::Launcher;
use libafl_kraken::launcher::manager::events::LauncherEvent;
use libafl_kraken::launcher::messages::{Import, InputOrigin};
use libafl_kraken::roles::role_of;

use super::coordinated::CoordinatorBridge;
use super::inbox::Inbox;
use super::memory_guard::{MemoryGuard, Relief};
use super::peers::SyncBridge;
use super::settings::Settings;
use super::statistics::Statistics;
use super::writer::{WriteRequest, WriterHandle};
use crate::warnings::{self, Effects};

/// How often the corpus and the status are written.
const SAVE_INTERVAL: Duration = Duration::from_millis(500);
/// How often they are written while the build waits for a core.
const WAITING_SAVE_INTERVAL: Duration = Duration::from_secs(10);
/// How often the progress through the seeds is written, for a run that is killed.
const SEEDS_INTERVAL: Duration = Duration::from_secs(2);
/// How often the work that has been done on each input is written, for the same reason.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(30);
/// The most leaking inputs that are run a second time.
const MAX_LEAKING_INPUTS: usize = 4096;
/// The most failing inputs whose roles are remembered while they are triaged.
const MAX_FAILURE_ROLES: usize = 1 << 16;

/// What the main loop works with.
pub(super) struct MainLoop<'a> {
    pub settings: &'a Settings,
    pub launcher: Launcher<BytesInput>,
    pub statistics: Statistics,
    pub writer: &'a WriterHandle,
    pub exclusion: &'a Exclusion,
    pub bridge: Option<SyncBridge>,
    pub coordinator: Option<CoordinatorBridge<'a>>,
    pub memory_guard: Option<&'a MemoryGuard>,
    pub seed_order: Arc<SeedOrder>,
    pub progress: Progress,
    pub inbox: Inbox,
    pub secrets: Secrets,
    pub state: LoopState,
}

/// What the main loop remembers from one turn to the next.
#[derive(Debug, Default)]
pub(super) struct LoopState {
    /// What a worker has printed that cannot go on.
    fatal_output: Option<String>,
    /// The serial numbers of the first inputs that were kept.
    first_inputs: HashSet<u32>,
    has_failed: bool,
    leaking_inputs: HashSet<Fingerprint>,
    /// The role that made each of the latest failing inputs.
    failure_roles: HashMap<Fingerprint, Role>,
    warnings: HashSet<String>,
    is_serial: bool,
    seeds_saved: Option<(Instant, u64)>,
    progress_saved: Option<Instant>,
    last_worker_given_up: Option<Instant>,
}

impl MainLoop<'_> {
    /// Fuzzes until the settings or `signals` say to stop.
    pub(super) fn run(
        mut self,
        signals: &SignalFlags,
        on_event: &mut dyn FnMut(CampaignEvent),
    ) -> Result<()> {
        let mut started = Instant::now();
        let mut last_save = Instant::now();
        let mut must_stop = false;
        while !self.launcher.is_finished() {
            if let Some(bridge) = &mut self.bridge {
                bridge.deliver(&mut self.launcher).into_iter().for_each(|note| self.writer.note(note));
            }
            for event in self.launcher.poll().context("cannot keep the workers running")? {
                self.handle(event);
            }
            self.statistics.watch_seeds(&self.launcher);
            self.limit_workers();
            let mut is_waiting = false;
            if let Some(coordinator) = &mut self.coordinator {
                coordinator.serve(&mut self.launcher, self.statistics.seconds());
                is_waiting = coordinator.is_waiting;
                must_stop |= coordinator.must_stop;
            }
            self.exclusion.serve(|is_paused| self.launcher.set_paused(is_paused || is_waiting) && is_paused);
            if self.settings.waits_for_start && self.launcher.totals().executions == 0 {
                started = Instant::now();
            }
            let interval = if is_waiting { WAITING_SAVE_INTERVAL } else { SAVE_INTERVAL };
            if self.statistics.set_waiting(is_waiting) || last_save.elapsed() >= interval {
                last_save = Instant::now();
                self.writer.send(WriteRequest::InboxRun(self.inbox.take_finished(&self.launcher)));
                self.save_status(started);
                self.inbox.forget(self.writer.gone_from_inbox.try_iter());
                self.inbox.deliver(&mut self.launcher).into_iter().for_each(|note| self.writer.note(note));
                if let Some(plateau) = self
                    .settings
                    .options
                    .plateau
                    .filter(|time| !must_stop && self.statistics.plateau() >= time.as_secs_f64())
                {
                    self.writer.note(warnings::plateau(plateau));
                    must_stop = true;
                }
            }
            for event in self.writer.events() {
                if let CampaignEvent::Finding(finding) = &event {
                    self.credit_role(finding);
                    self.statistics.on_finding();
                }
                must_stop |= match event {
                    CampaignEvent::Finding(_) | CampaignEvent::Unsaved(_) => {
                        self.settings.options.stop_on_finding
                    }
                    CampaignEvent::Unwritable => true,
                    _ => false,
                };
                event.deliver(on_event);
            }
            self.launcher.handle_pauses(signals, || on_event(CampaignEvent::Suspending));
            must_stop |= self.settings.options.time.is_some_and(|time| started.elapsed() >= time);
            if must_stop
                || signals.stop.load(Relaxed)
                || self.state.fatal_output.is_some()
                || self.writer.has_panicked()
            {
                self.launcher.stop();
            }
        }
        for _ in 0..2 {
            self.writer.send(WriteRequest::InboxRun(self.inbox.take_finished(&self.launcher)));
        }
        let status = self.save_status(started);
        let explain = |output: &String| {
            let refusal = self.settings.replayer.refusal(&[], &[], &|| signals.stop.load(Relaxed));
            fatal_error(&self.secrets.mask(output), refusal)
        };
        if let Some(error) = self.state.fatal_output.as_ref().map(explain) {
            return Err(error);
        }
        // A coordinator ends its managers at any moment, and itself says what was left undone at the end of the run.
        if self.coordinator.is_some() {
            return Ok(());
        }
        let has_run = self.launcher.totals().executions > 0 || signals.stop.load(Relaxed);
        ensure!(has_run, "the time ran out before the target had initialised itself");
        warnings::seeds_left(&status).into_iter().for_each(|warning| self.writer.note(warning));
        Ok(())
    }

    fn handle(&mut self, event: LauncherEvent<BytesInput>) {
        match event {
            LauncherEvent::Input { serial, input, origin, .. } => {
                if self.state.first_inputs.len() < 2 {
                    self.state.first_inputs.insert(serial);
                }
                if let Some(name) = self.secrets.secret_in(input.as_ref()) {
                    self.warn_once(format!(
                        "the inputs that have a part of {name} are fuzzed, but are neither saved nor shared"
                    ));
                    return;
                }
                let is_import = self.bridge.as_mut().is_some_and(|bridge| bridge.is_import(serial, origin));
                self.progress.on_input(serial, input.as_ref());
                let is_seed = origin == InputOrigin::Seed;
                let is_borrowed = self
                    .coordinator
                    .as_mut()
                    .is_some_and(|link| link.on_input(serial, input.as_ref(), origin));
                self.writer.send(WriteRequest::Input {
                    serial,
                    input: input.into(),
                    is_seed,
                    is_import,
                    is_borrowed,
                })
            }
            LauncherEvent::Failure(failure) => {
                self.state.has_failed = true;
                if self.state.failure_roles.len() == MAX_FAILURE_ROLES {
                    self.state.failure_roles.clear();
                }
                self.state
                    .failure_roles
                    .entry(Fingerprint::of(&failure.input))
                    .or_insert(role_of(failure.label));
                self.run_again_if_leaking(&failure);
                self.writer.send(WriteRequest::Failure(failure));
            }
            LauncherEvent::Retired { serial } => {
                self.progress.on_retired(serial);
                self.writer.send(WriteRequest::Retire(serial));
            }
            LauncherEvent::Cut(input) if self.secrets.secret_in(&input).is_some() => {}
            LauncherEvent::Cut(input) => self.writer.send(WriteRequest::SlowInput(input)),
            LauncherEvent::Slow { .. } => {}
            LauncherEvent::Warning(warning) => {
                self.writer.note(format!("warning: {}", self.secrets.mask(&warning)))
            }
            LauncherEvent::Resized { from, decision } => {
                let text = format!("workers {from} -> {}: {}", decision.workers, decision.reason);
                self.writer.send(WriteRequest::CampaignEvent(CampaignEvent::Resized(text)));
            }
            LauncherEvent::Fatal(output) => _ = self.state.fatal_output.get_or_insert(output),
        }
    }

    /// Credits a new `finding` to the role that made its input.
    fn credit_role(&mut self, finding: &Finding) {
        let input = finding.input().unwrap_or_default();
        let Some(&role) = self.state.failure_roles.get(&Fingerprint::of(&input)) else { return };
        self.statistics.count_finding(role);
        // The moment at which triage ends would differ from run to run.
        if !self.settings.is_repeatable {
            self.launcher.reward_for_finding(role);
        }
    }

    /// A leak that is known no longer ends a worker, so its input can join the corpus and lead to what lies behind it.
    fn run_again_if_leaking(&mut self, Failure { cause, input, output, .. }: &Failure) {
        let leaking = &mut self.state.leaking_inputs;
        if self.settings.replayer.target.kind == Kind::Harness
            && !self.settings.is_repeatable
            && leaking.len() < MAX_LEAKING_INPUTS
            && crash_report::kind(*cause, &String::from_utf8_lossy(output)) == FailureKind::Leak
            && leaking.insert(Fingerprint::of(input))
        {
            self.launcher.offer(Import::Again, input);
        }
    }

    /// Gives `warning` unless it has been given, and returns whether it did.
    fn warn_once(&mut self, warning: String) -> bool {
        let is_new = self.state.warnings.insert(warning.clone());
        if is_new {
            self.writer.note(warning);
        }
        is_new
    }

    /// Lowers the number of workers if they break each other, or do not fit in the container's memory.
    fn limit_workers(&mut self) {
        /// The memory of a worker that has been given up is not freed at once.
        const SETTLING_TIME: Duration = Duration::from_secs(2);
        if self.exclusion.is_interfering.load(Relaxed) && !std::mem::replace(&mut self.state.is_serial, true)
        {
            self.launcher.fix_workers(1, "copies of the target break each other");
        }
        for relief in self.memory_guard.iter().flat_map(|guard| guard.reliefs.try_iter()).collect::<Vec<_>>()
        {
            self.warn_once("warning: the container is nearly out of memory, so the largest process of the target was ended, and its input is kept".into());
            let workers = self.launcher.wanted() - 1;
            let is_settled =
                self.state.last_worker_given_up.is_none_or(|time| time.elapsed() >= SETTLING_TIME);
            if relief == Relief::EndProcessAndWorker && workers > 0 && is_settled {
                self.state.last_worker_given_up = Some(Instant::now());
                self.launcher.fix_workers(workers, "no more fit in the container's memory");
                self.writer.note(format!("warning: the campaign goes on with {workers} workers: give the container more memory, or lower --rss-limit"));
            }
        }
    }

    /// Says why a program is no longer rewound, if that has just come about.
    fn note_fallback(&mut self) {
        let executor = &mut self.statistics.base.executor;
        match Fallback(self.launcher.harness_cells()).get().filter(|_| executor == "rewind") {
            None => {}
            Some(Obstacle::LOOPS) => *executor = "loop".into(),
            Some(obstacle) => {
                *executor = "fork".into();
                self.writer
                    .note(format!("the program is forked for each input, since {}", obstacle.in_words()));
            }
        }
    }

    /// Sends the status to the writer thread, with the warnings that are due.
    fn save_status(&mut self, started: Instant) -> Status {
        self.note_fallback();
        let status = self.statistics.update(&self.launcher);
        let is_due = |(time, done): (Instant, u64)| {
            done != status.seeds_run
                && (!status.running || status.seeds_run == status.seeds || time.elapsed() >= SEEDS_INTERVAL)
        };
        if self.state.seeds_saved.is_none_or(is_due) {
            self.state.seeds_saved = Some((Instant::now(), status.seeds_run));
            self.writer.send(WriteRequest::SeedsRun(Arc::clone(&self.seed_order), status.seeds_run as usize));
        }
        if !status.running || self.state.progress_saved.get_or_insert(started).elapsed() >= PROGRESS_INTERVAL
        {
            self.state.progress_saved = Some(Instant::now());
            self.writer.send(WriteRequest::Progress(self.progress.snapshot(self.launcher.is_seeded())));
        }
        let effects = Effects {
            distinct_outcomes: self.state.first_inputs.len() as u64 + u64::from(self.state.has_failed),
            executions: self.launcher.totals().executions,
            seconds: started.elapsed().as_secs_f64().min(self.statistics.seconds()),
            has_ended: !status.running && (self.coordinator.is_none() || self.launcher.is_seeded()),
        };
        if effects.are_lacking()
            && self.state.fatal_output.is_none()
            && self.warn_once(warnings::input_has_no_effect(&self.settings.replayer.target))
        {
            self.writer.send(WriteRequest::LookForRefusal);
        }
        if KnownLeaks(self.launcher.harness_cells()).skips_searches() {
            self.warn_once(warnings::SKIPS_LEAK_SEARCHES.into());
        }
        self.writer.send(WriteRequest::Status(Box::new(status.clone())));
        status
    }
}

/// Makes an error of a worker's last `output`. The reason, which the worker prints last, comes first, and then any `refusal`.
fn fatal_error(output: &str, refusal: Option<String>) -> anyhow::Error {
    let refusal = refusal.map(|refusal| format!("; {refusal}")).unwrap_or_default();
    match output.trim().rsplit_once('\n') {
        Some((printed, reason)) => anyhow!("{reason}{refusal}. It printed:\n{}", printed.trim_end()),
        None => anyhow!("{}{refusal}", output.trim()),
    }
}
