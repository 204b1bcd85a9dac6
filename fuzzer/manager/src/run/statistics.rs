//! Turns the launcher's counts into a [`Status`].

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use kraken_os::clock::ticks;
use kraken_policy::discovery::Discoveries;
use kraken_policy::roles::Role;
use kraken_targets::conditions::Conditions;
use kraken_targets::forkserver::fallback::Executor;
use kraken_targets::info::TargetInfo;
use kraken_targets::{Kind, Target};
use kraken_workdir::{Contribution, Overhead, Status, TimeUse};
use libafl::inputs::BytesInput;
use libafl_kraken::launcher::manager::Launcher;
use libafl_kraken::launcher::manager::events::{StageTotals, Totals};
use nix::time::ClockId;

use super::settings::Settings;

/// The speed is averaged over this many updates.
const SPEED_SAMPLES: usize = 4;

#[derive(Debug)]
pub(super) struct Statistics {
    /// The totals of earlier runs, and what does not change in this one.
    pub base: Status,
    /// What the same build had in the last run, with the libraries that it loaded late.
    earlier_total_edges: u64,
    earlier_total_regions: u64,
    started: Instant,
    /// The time that the build has waited for a core, before its present wait.
    waited: Duration,
    waiting_since: Option<Instant>,
    cpu_at_start: f64,
    /// The seconds and the executions at each of the last updates.
    samples: VecDeque<(f64, u64)>,
    ticks_at_start: u64,
    /// The counts when the last seed had been run.
    at_last_seed: Option<Totals>,
    /// The most edges so far, and the campaign's seconds when they were first reached.
    peak: (u64, f64),
    /// The edges that the harness cannot reach.
    unreachable_edges: u64,
    /// This run's seconds and edges at the last update, once the seeds have been run.
    last_update: Option<(f64, u64)>,
    /// This run's seconds at the end of the seeds, or at its last new edge or finding.
    last_news: f64,
}

fn cpu_seconds() -> f64 {
    ClockId::CLOCK_PROCESS_CPUTIME_ID.now().map_or(0.0, |time| Duration::from(time).as_secs_f64())
}

fn share(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

/// Adds this run's work, in which a tick lasts so many seconds, to that of `all` runs.
fn add_to(all: &mut Contribution, now: StageTotals, tick: f64) {
    let StageTotals { executions, ticks, inputs, edges } = now;
    *all += Contribution { executions, seconds: ticks as f64 * tick, new_inputs: inputs, edges };
}

impl Statistics {
    pub(super) fn new(
        earlier: Status,
        settings: &Settings,
        info: TargetInfo,
        seeds: usize,
        unreachable_edges: u64,
    ) -> Self {
        let earlier = if earlier.build == settings.replayer.target.build {
            earlier
        } else {
            Status {
                edges: 0,
                features: 0,
                regions: 0,
                total_edges: 0,
                total_regions: 0,
                stability: None,
                reachable_edges: 0,
                discoveries: Discoveries::default(),
                ..earlier
            }
        };
        let Status { total_edges: earlier_total_edges, total_regions: earlier_total_regions, .. } = earlier;
        let base = Status {
            build: settings.replayer.target.build.clone(),
            target: settings.replayer.target.file.to_string_lossy().into(),
            arguments: settings
                .replayer
                .target
                .arguments
                .iter()
                .map(|word| word.to_string_lossy().into())
                .collect(),
            variables: Conditions::of(&settings.replayer).own_variables(),
            suffix: settings.replayer.target.suffix.clone(),
            executor: match &settings.replayer.target {
                Target { kind: Kind::Harness, .. } => "call",
                _ if info.has_threads => "exec",
                Target { executor: Executor::Fork, .. } => "fork",
                _ => "rewind",
            }
            .into(),
            timeout_seconds: settings.replayer.limits.timeout.as_secs_f64(),
            rss_limit_mb: settings.replayer.limits.memory.unwrap_or(0) >> 20,
            total_edges: info.edges as u64,
            total_regions: info.regions as u64,
            seeds: seeds as u64,
            seeds_run: 0,
            max_workers: settings.options.cap,
            time_use: TimeUse::default(),
            sync: None,
            user_stats: Default::default(),
            ..earlier
        };
        Self {
            earlier_total_edges,
            earlier_total_regions,
            unreachable_edges,
            last_update: None,
            last_news: 0.0,
            ticks_at_start: ticks(),
            at_last_seed: None,
            peak: (base.edges, base.seconds - base.seconds_since_new_edge),
            base,
            started: Instant::now(),
            waited: Duration::ZERO,
            waiting_since: None,
            cpu_at_start: cpu_seconds(),
            samples: VecDeque::from([(0.0, 0)]),
        }
    }

    /// The seconds of this run, without those in which the build has waited for a core.
    pub(super) fn seconds(&self) -> f64 {
        (self.waiting_since.unwrap_or_else(Instant::now) - self.started)
            .saturating_sub(self.waited)
            .as_secs_f64()
    }

    /// Notes whether the build waits for a core, and returns whether that is a change.
    pub(super) fn set_waiting(&mut self, is_waiting: bool) -> bool {
        let has_changed = is_waiting != self.waiting_since.is_some();
        if has_changed {
            self.waited += self.waiting_since.map_or(Duration::ZERO, |since| since.elapsed());
            self.waiting_since = is_waiting.then(Instant::now);
        }
        has_changed
    }

    /// Notes that a finding has been announced.
    pub(super) fn on_finding(&mut self) {
        self.last_news = self.seconds();
    }

    /// The seconds that this run has fuzzed since its last new edge or finding, as of the last update.
    pub(super) fn plateau(&self) -> f64 {
        self.last_update.map_or(0.0, |(seconds, _)| seconds - self.last_news)
    }

    /// Takes in that the run has so many `edges` after so many `seconds`, which are past its seeds.
    fn watch_discoveries(&mut self, seconds: f64, edges: u64) {
        let at_last_seed = self.at_last_seed.map_or(edges, |totals| totals.edges);
        let (then, edges_then) = self.last_update.unwrap_or((self.last_news, at_last_seed));
        self.base.discoveries.record(seconds - then, edges > edges_then);
        self.last_update = Some((seconds, edges));
        if edges > edges_then {
            self.last_news = seconds;
        }
    }

    /// Counts a new finding for `role`.
    pub(super) fn count_finding(&mut self, role: Role) {
        self.base.roles.entry(role.name().into()).or_default().findings += 1;
    }

    /// Notes the end of the seeds, if that has come. Call it after every poll.
    pub(super) fn watch_seeds(&mut self, launcher: &Launcher<BytesInput>) {
        if self.at_last_seed.is_none() && launcher.is_seeded() {
            self.at_last_seed = Some(launcher.totals());
            self.last_news = self.seconds();
        }
    }

    /// Divides the workers' time, in which a tick lasts so many seconds. A seed's failure counts with the seeds.
    fn time_use(&self, now: Totals, tick: f64) -> TimeUse {
        let then = self.at_last_seed.unwrap_or(now);
        let since = |time: fn(Totals) -> Duration| time(now).saturating_sub(time(then)).as_secs_f64();
        let slow_inputs = since(|totals| totals.slow_time);
        let failures = since(|totals| totals.failure_time);
        let restarts = since(|totals| totals.restart_time);
        let after_seeds = now.worker_ticks.saturating_sub(then.worker_ticks) as f64 * tick;
        TimeUse {
            fuzzing: (after_seeds - slow_inputs - failures - restarts).max(0.0),
            slow_inputs,
            failures,
            restarts,
            seeds: then.worker_ticks as f64 * tick,
            inputs_cut_short: now.cuts,
            inputs_avoided: now.avoided,
        }
    }

    /// Returns the current status. The writer thread adds the numbers of files and findings.
    pub(super) fn update(&mut self, launcher: &Launcher<BytesInput>) -> Status {
        let totals = launcher.totals();
        let seconds = self.seconds();
        let running = !launcher.is_finished();
        let is_waiting = running && self.waiting_since.is_some();
        let (then, executions_then) = if running { self.samples[0] } else { (0.0, 0) };
        self.samples.push_back((seconds, totals.executions));
        if self.samples.len() > SPEED_SAMPLES {
            self.samples.pop_front();
        }
        let (new_inputs, collisions) = (
            self.base.new_inputs.saturating_add(totals.new),
            self.base.collisions.saturating_add(totals.collisions),
        );
        // Until the corpus has been measured again, what it was known to cover is the better figure.
        let at_least = |earlier: u64, now: u64| if launcher.is_seeded() { now } else { now.max(earlier) };
        if self.at_last_seed.is_some() {
            self.watch_discoveries(seconds, totals.edges);
        }
        if totals.edges > self.peak.0 {
            self.peak = (totals.edges, self.base.seconds + seconds);
        }
        let tick =
            share(self.started.elapsed().as_secs_f64(), ticks().saturating_sub(self.ticks_at_start) as f64);
        let mut strategies = self.base.strategies.clone();
        for (name, now) in
            launcher.stage_names().into_iter().zip(totals.stages).filter(|(_, now)| now.ticks > 0)
        {
            add_to(strategies.entry(name).or_default(), now, tick);
        }
        let mut roles = self.base.roles.clone();
        for (role, now) in Role::ALL.into_iter().zip(totals.labels).filter(|(_, now)| now.ticks > 0) {
            add_to(&mut roles.entry(role.name().into()).or_default().work, now, tick);
        }
        let edges = at_least(self.base.edges, totals.edges);
        // Libraries that are loaded late are not in the `TargetInfo`.
        let total_edges = at_least(self.earlier_total_edges, self.base.total_edges + totals.late_edges);
        Status {
            seconds_to_next_edge: self.base.discoveries.expected_wait(),
            reachable_edges: total_edges.saturating_sub(self.unreachable_edges).max(edges),
            time_use: self.time_use(totals, tick),
            strategies,
            roles,
            user_stats: launcher.user_stats(),
            seconds_since_new_edge: (self.base.seconds + seconds - self.peak.1).max(0.0),
            decision: launcher.reason().into(),
            running,
            seconds: self.base.seconds + seconds,
            worker_seconds: self.base.worker_seconds + totals.worker_ticks as f64 * tick,
            executions: self.base.executions.saturating_add(totals.executions),
            executions_per_second: share(
                totals.executions.saturating_sub(executions_then) as f64,
                seconds - then,
            ),
            edges,
            features: at_least(self.base.features, totals.features),
            regions: at_least(self.base.regions, totals.regions),
            total_edges,
            total_regions: at_least(
                self.earlier_total_regions,
                self.base.total_regions + totals.late_regions,
            ),
            // The launcher also counts the empty input.
            seeds_run: launcher.seeds_run().saturating_sub(1).min(self.base.seeds),
            stability: launcher.stability().or(self.base.stability),
            workers: if is_waiting { 0 } else { launcher.wanted() },
            new_inputs,
            collisions,
            contribution_ratio: 1.0 - share(collisions as f64, new_inputs as f64 + collisions as f64),
            worker_details: if is_waiting {
                Vec::new()
            } else {
                launcher.active_workers().into_iter().map(Into::into).collect()
            },
            overhead: Overhead {
                fuzzer: share(totals.looks_outside as f64, totals.looks as f64),
                selection: share(totals.selection_ticks as f64, totals.worker_ticks as f64),
                annealing: share(totals.annealing_ticks as f64, totals.worker_ticks as f64),
                manager: share(cpu_seconds() - self.cpu_at_start, seconds),
            },
            ..self.base.clone()
        }
    }
}
