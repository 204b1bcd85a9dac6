//! The coordinator's main loop. It never runs target code, but to learn which builds show a finding.

mod findings;
mod managers;

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use kraken_os::signals::SignalFlags;
use kraken_policy::project::schedule::{Run, Schedule};
use kraken_triage::events::CampaignEvent;
use kraken_workdir::{Finding, ProjectFolder, ProjectRecord, State, Status, TargetStatus};
use nix::sys::signal::{Signal, raise};

use super::announcements::Announcements;
use super::cross_check::CrossChecker;
use super::decisions::{next_ceiling, part_of};
use super::manager_process::{Message, Messages};
use super::member::{Live, Member, stamp};
use super::routing::Router;
use super::summary;
use super::target_share::{Situation, TargetShare};
use crate::plan::Plan;
use crate::protocol::Report;
use crate::warnings;

/// How often the cores are given out.
const TICK: Duration = Duration::from_millis(50);
/// How often the status is written.
const SAVE_INTERVAL: Duration = Duration::from_millis(500);
/// So many builds may wait with their managers in memory, and one more for every two cores.
const WAITING_MANAGERS: usize = 4;
/// How long the end of a run waits for findings to be run on other builds.
const CROSS_CHECK_TIME: Duration = Duration::from_secs(10);

struct Coordinator<'a> {
    plan: &'a Plan,
    on_event: &'a mut dyn FnMut(CampaignEvent),
    folder: ProjectFolder,
    record: ProjectRecord,
    /// The targets in the work folder that are no part of this run.
    absent: Vec<TargetStatus>,
    targets: Vec<TargetShare>,
    members: Vec<Member>,
    schedule: Schedule,
    router: Router,
    messages: Messages,
    cross_checker: CrossChecker,
    /// The folders of the findings that are being run on other builds.
    cross_checking: Vec<PathBuf>,
    /// Each bug in the work folder, as it was last read.
    findings: Vec<Finding>,
    are_findings_stale: bool,
    announcements: Announcements,
    /// The seconds of this run.
    age: f64,
    /// Whether the rest of the run is for checking the main builds' inputs.
    is_last_checks: bool,
    /// Whether every target has had its stretch without news.
    is_on_plateau: bool,
    /// Why the work folder cannot be written.
    outage: Option<anyhow::Error>,
    must_stop: bool,
}

/// Fuzzes the targets of `plan` until it or `signals` says to stop. Everything is saved when it returns.
pub fn run(plan: &Plan, signals: &SignalFlags, on_event: &mut dyn FnMut(CampaignEvent)) -> Result<()> {
    let (messages, inbox) = channel();
    let mut coordinator = Coordinator::new(plan, messages, on_event)?;
    signals.is_idle.store(false, Relaxed);
    coordinator.fuzz(&inbox, signals);
    coordinator.finish(&inbox, signals)
}

/// Lists every build of `plan`, and what decides each target's share.
fn members_of(
    plan: &Plan,
    folder: &ProjectFolder,
    record: &mut ProjectRecord,
) -> (Vec<Member>, Vec<TargetShare>) {
    let count = plan.targets.iter().map(|target| target.builds.len() as u64).sum::<u64>();
    let mut members = Vec::new();
    let mut targets = Vec::new();
    for (number, target) in plan.targets.iter().enumerate() {
        let first = members.len();
        for (nth, build) in target.builds.iter().enumerate() {
            let title = match (&plan.source, target.builds.len()) {
                (None, _) => build.path.display().to_string(),
                (_, 1) => target.name.clone(),
                _ => format!("{} ({})", target.name, build.name),
            };
            let path = folder.workspace.folder_of(&target.name, (nth > 0).then_some(&build.name));
            let runs = plan.options.runs.map(|runs| part_of(runs, count, members.len() as u64));
            members.push(Member::new(number, build.clone(), title, nth == 0, path, runs));
        }
        let own = record.targets.entry(target.name.clone()).or_default();
        own.builds = target.builds.iter().map(|build| build.name.clone()).collect();
        if std::mem::replace(&mut own.build, stamp(&target.builds[0])) != own.build {
            own.found = Default::default();
        }
        targets.push(TargetShare {
            builds: first..members.len(),
            weight: target.weight,
            found: own.found,
            is_serial: target.spec.shares_input_file(),
            reaches_change: None,
            quiet_seconds: 0.0,
        });
    }
    (members, targets)
}

/// The edges that a build's own fuzzing has found in all its runs, without those of seeds and imports.
fn edges_found(status: &Status) -> u64 {
    status.strategies.values().map(|work| work.edges).fold(0, u64::saturating_add)
}

impl<'a> Coordinator<'a> {
    fn new(plan: &'a Plan, messages: Messages, on_event: &'a mut dyn FnMut(CampaignEvent)) -> Result<Self> {
        let folder = ProjectFolder::acquire(&plan.folder, plan.source.is_some())?;
        let mut record = folder.workspace.record();
        let is_in_run = |name: &String| plan.targets.iter().any(|target| target.name == *name);
        record.targets.retain(|name, _| plan.source.is_some() || is_in_run(name));
        for target in record.targets.values_mut() {
            target.builds.clear();
            target.errors.clear();
        }
        record.source = std::path::absolute(plan.source.as_ref().unwrap_or(&plan.folder))?
            .to_string_lossy()
            .trim_end_matches('/')
            .into();
        record.max_workers = plan.options.cap;
        let (members, targets) = members_of(plan, &folder, &mut record);
        let mut absent = if plan.source.is_some() { folder.workspace.status()?.targets } else { Vec::new() };
        absent.retain(|target| !is_in_run(&target.name));
        absent.iter_mut().for_each(TargetStatus::mark_absent);
        let findings = folder.workspace.findings()?;
        Ok(Self {
            announcements: Announcements::after(&findings),
            schedule: Schedule::new(members.len()),
            router: Router::new(targets.iter().map(|target| target.builds.clone()).collect()),
            cross_checker: CrossChecker::start(messages.clone()),
            plan,
            on_event,
            folder,
            record,
            absent,
            targets,
            members,
            messages,
            cross_checking: Vec::new(),
            findings,
            are_findings_stale: true,
            age: 0.0,
            is_last_checks: false,
            is_on_plateau: false,
            outage: None,
            must_stop: false,
        })
    }

    /// Logs a line, and passes it on to the user.
    fn note(&mut self, note: String) {
        self.folder.log(&note);
        (self.on_event)(CampaignEvent::Note(note));
    }

    /// Handles the messages that come within a tick.
    fn receive(&mut self, inbox: &Receiver<(usize, Message)>) {
        self.members.iter_mut().flat_map(|member| &mut member.live).for_each(Live::keep_ending);
        let deadline = Instant::now() + TICK;
        while let Some(left) = deadline.checked_duration_since(Instant::now())
            && let Ok((build, message)) = inbox.recv_timeout(left)
        {
            match message {
                Message::Report(report) => self.on_report(build, report),
                Message::Ended => self.on_end(build),
                Message::CrossChecked(path) => self.announce(build, &path),
            }
        }
    }

    fn fuzz(&mut self, inbox: &Receiver<(usize, Message)>, signals: &SignalFlags) {
        let builds = self.members.len();
        self.note(format!(
            "targets: {}, builds: {builds}, cores: {}",
            self.targets.len(),
            self.plan.options.cap
        ));
        self.save(true);
        let started = Instant::now();
        let mut last_tick = started;
        let mut last_save = started;
        while !self.must_stop
            && !self.is_on_plateau
            && !signals.stop.load(Relaxed)
            && self.plan.options.time.is_none_or(|time| started.elapsed() < time)
            && self.members.iter().any(|member| member.has_work() || member.live.is_some())
        {
            // A long gap means that the process was suspended, in which no build has worked.
            let seconds =
                std::mem::replace(&mut last_tick, Instant::now()).elapsed().min(20 * TICK).as_secs_f64();
            self.age = started.elapsed().as_secs_f64();
            self.record.seconds += seconds;
            self.share_cores(seconds);
            self.pass_inputs_on();
            self.receive(inbox);
            if last_save.elapsed() >= SAVE_INTERVAL {
                last_save = Instant::now();
                self.distribute_inbox();
                self.save(true);
            }
            if signals.take_suspension() {
                self.suspend();
            }
        }
        self.age = started.elapsed().as_secs_f64();
        self.record.seconds += last_tick.elapsed().as_secs_f64();
        if let Some(time) = self
            .plan
            .options
            .plateau
            .filter(|_| self.is_on_plateau && self.members.iter().any(Member::has_work))
        {
            self.note(warnings::plateau(time));
        }
    }

    fn distribute_inbox(&self) {
        let in_run = Vec::from_iter(self.plan.targets.iter().map(|target| &*target.name));
        let others = self.absent.iter().map(|target| &target.name).chain(&self.plan.skipped);
        self.folder.distribute_inbox(&in_run, &Vec::from_iter(others.map(String::as_str)));
    }

    /// Parks every worker, and stops this process until it is continued.
    fn suspend(&mut self) {
        (0..self.members.len()).for_each(|build| self.set_cores(build, 0));
        (self.on_event)(CampaignEvent::Suspending);
        // Other threads write the orders.
        std::thread::sleep(2 * TICK);
        _ = raise(Signal::SIGSTOP);
    }

    /// Gives out the cores, after so many `seconds` under the last division.
    fn share_cores(&mut self, seconds: f64) {
        for build in 0..self.members.len() {
            self.members[build].pass(seconds);
            if self.members[build].retry_if_rebuilt() {
                self.note(format!("{} has been rebuilt, and is tried again", self.members[build].title));
            }
        }
        let length = self.plan.options.time.map_or(f64::INFINITY, |time| time.as_secs_f64());
        let run = Run {
            cores: self.plan.options.cap,
            builds: self.members.len(),
            waiting_room: WAITING_MANAGERS + self.plan.options.cap / 2,
            age: self.age,
            length,
        };
        for target in &mut self.targets {
            let is_fuzzing = |member: &Member| {
                member.is_running() && member.active().is_some_and(|live| live.progress.is_seeded)
            };
            target.quiet_seconds +=
                if self.members[target.builds.clone()].iter().any(is_fuzzing) { seconds } else { 0.0 };
        }
        let plateau = self.plan.options.plateau.map_or(f64::INFINITY, |time| time.as_secs_f64());
        let situation =
            Situation { run, targets: &self.targets, members: &self.members, router: &self.router, plateau };
        self.is_on_plateau =
            plateau.is_finite() && self.targets.iter().all(|target| situation.is_done(target));
        self.is_last_checks |= situation.is_time_for_last_checks();
        // While the disk is full, a manager that starts would fail, and one that ends would lose what it holds.
        let is_frozen = self.outage.is_some() && self.members.iter().any(|member| member.live.is_some());
        self.schedule.advance(run, seconds, &situation.claims(self.is_last_checks, !is_frozen));
        (0..self.members.len()).for_each(|build| self.set_cores(build, self.schedule.cores(build)));
        if !is_frozen {
            self.end_waiting_managers(run.waiting_room);
        }
    }

    fn pass_inputs_on(&mut self) {
        for (build, member) in self.members.iter().enumerate() {
            let Some(live) = member.active() else {
                self.router.forget_saved(build);
                continue;
            };
            let orders = self.router.orders(member.target, build, live.cores > 0 && !self.is_last_checks);
            orders.into_iter().for_each(|order| live.process.order(order));
        }
    }

    fn on_report(&mut self, build: usize, report: Report) {
        let member = &mut self.members[build];
        let target = member.target;
        match report {
            Report::Status(json) => {
                serde_json::from_str(&json).into_iter().for_each(|status| self.on_status(build, status))
            }
            Report::Progress(progress) => {
                member.on_progress(progress);
                self.router.on_progress(build, progress);
            }
            Report::ReachesChange(reaches) => {
                let known = &mut self.targets[target].reaches_change;
                *known = (*known).max(Some(reaches));
            }
            Report::Note(note) if member.notes.contains(&note) => {}
            Report::Note(note) => {
                let line = match note.strip_prefix("warning: ") {
                    Some(warning) => format!("warning: {}: {warning}", member.title),
                    None => format!("{}: {note}", member.title),
                };
                member.live.iter_mut().for_each(|live| _ = live.notes.insert(note.clone()));
                (self.on_event)(CampaignEvent::Note(line));
            }
            Report::Finding(path) => self.on_finding(build, path.into()),
            // What the other builds find during the last checks is in their folders for the next run.
            Report::Kept { .. } if (self.is_last_checks || self.must_stop) && !member.is_main => {}
            Report::Kept { source, input } => self.router.on_kept(target, build, source, input),
            Report::Paths(inputs) => self.router.on_paths(target, inputs),
            Report::Unsaved(text) => {
                self.must_stop |= self.plan.options.stop_on_finding;
                (self.on_event)(CampaignEvent::Unsaved(format!("{}: {text}", member.title)));
            }
            Report::Unwritable => self.must_stop = true,
            Report::Incomplete(reason) => member.unsent = Some(reason),
            Report::Failed(reason) => {
                member.live.iter_mut().for_each(|live| live.error = Some(reason.clone()))
            }
        }
    }

    fn on_status(&mut self, build: usize, status: Status) {
        let target = &mut self.targets[self.members[build].target];
        let is_lead = target.able(&self.members).next() == Some(build);
        let member = &mut self.members[build];
        let Some(live) = &member.live else { return };
        // The time for the seeds says nothing of what fuzzing brings.
        if is_lead && live.progress.is_seeded {
            let edges = edges_found(&status).saturating_sub(edges_found(&member.status));
            target.found.record(status.worker_seconds - member.status.worker_seconds, edges as f64);
        }
        if is_lead && status.edges > member.status.edges {
            target.quiet_seconds = 0.0;
        }
        if status.running && status.workers > 0 {
            member.ceiling = next_ceiling(member.ceiling, status.workers, live.cores);
        }
        self.are_findings_stale |= status.findings != member.status.findings;
        member.status = status;
    }

    /// Writes the record and the status of a run that `is_running` or has ended, and passes the status on.
    fn save(&mut self, is_running: bool) {
        if self.are_findings_stale || !is_running {
            self.read_findings();
        }
        let mut targets = self.absent.clone();
        for (spec, target) in self.plan.targets.iter().zip(&self.targets) {
            let members = &self.members[target.builds.clone()];
            let parts: Vec<_> = members.iter().map(|member| member.part(is_running)).collect();
            targets.push(TargetStatus::of(&spec.name, &parts, Finding::count_in(&self.findings, &spec.name)));
            let record = self.record.targets.entry(spec.name.clone()).or_default();
            record.found = target.found;
            record.errors =
                parts.iter().filter_map(|part| Some((part.name.into(), part.error?.clone()))).collect();
        }
        targets.sort_by(|a, b| (a.state == State::Absent, &a.name).cmp(&(b.state == State::Absent, &b.name)));
        let executions: f64 = self.members.iter().map(|member| member.executions() as f64).sum();
        self.record.executions_per_second = if self.age > 0.0 { executions / self.age } else { 0.0 };
        let mut status =
            self.folder.workspace.total(self.record.status(is_running, self.findings.len()), targets);
        let targets = std::mem::take(&mut status.targets);
        self.outage = self.folder.save(&self.record, &status).err();
        (self.on_event)(CampaignEvent::Status(Box::new(Status { targets, ..status })));
    }

    /// Ends every manager, and says what is left undone.
    fn finish(mut self, inbox: &Receiver<(usize, Message)>, signals: &SignalFlags) -> Result<()> {
        let is_at_limit = !std::mem::replace(&mut self.must_stop, true) && !signals.stop.load(Relaxed);
        let stopped = Instant::now();
        let mut was_interrupted = None;
        let mut has_looked_for_held = false;
        while !has_looked_for_held || !self.cross_checking.is_empty() {
            if self.members.iter().all(|member| member.live.is_none())
                && !std::mem::replace(&mut has_looked_for_held, true)
            {
                (0..self.members.len()).for_each(|build| self.report_for(build, true));
                continue;
            }
            let is_interrupted = signals.stop.load(Relaxed);
            if was_interrupted.replace(is_interrupted) != Some(is_interrupted) {
                self.members
                    .iter_mut()
                    .flat_map(|member| &mut member.live)
                    .for_each(|live| live.stop(is_interrupted));
            }
            if is_interrupted || stopped.elapsed() >= CROSS_CHECK_TIME {
                self.cross_checker.cancel();
            }
            self.receive(inbox);
        }
        self.save(false);
        if is_at_limit {
            summary::warnings(&self.members, &self.router).into_iter().for_each(|warning| self.note(warning));
        }
        summary::failures(&self.members)?.into_iter().for_each(self.on_event);
        self.outage.map_or(Ok(()), |error| Err(anyhow!("the project's status is not saved: {error:#}")))
    }
}
