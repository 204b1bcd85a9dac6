//! Adds the statuses of builds up to that of their target, and those of targets up to that of their project.

use serde::Serialize;

use crate::Status;

/// What a target or a build is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    /// It has workers.
    Running,
    /// It waits for its turn.
    Waiting,
    /// The campaign has ended.
    Stopped,
    /// It could not be fuzzed.
    Failed,
    /// It was not part of the latest run.
    Absent,
}

impl State {
    /// The word for it, as in JSON.
    pub fn word(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Waiting => "waiting",
            Self::Stopped => "stopped",
            Self::Failed => "failed",
            Self::Absent => "absent",
        }
    }
}

/// One build of a target.
#[derive(Debug, Clone, Serialize)]
pub struct BuildStatus {
    /// Its name, by its sanitizers.
    pub name: String,
    /// What it is doing.
    pub state: State,
    /// Why it could not be fuzzed.
    pub error: Option<String>,
    /// Its file.
    pub target: String,
    /// The time of all its workers together.
    pub worker_seconds: f64,
    /// Its executions.
    pub executions: u64,
}

/// One target. Its coverage is that of its main build, and its other counts are totals over all its builds.
#[derive(Debug, Clone, Serialize)]
pub struct TargetStatus {
    /// Its name.
    pub name: String,
    /// What the busiest of its builds is doing.
    pub state: State,
    /// Its builds, with the main one first.
    pub builds: Vec<BuildStatus>,
    /// Its counts.
    #[serde(flatten)]
    pub status: Status,
}

/// All that is known of one build.
#[derive(Debug)]
pub struct BuildPart<'a> {
    /// Its name.
    pub name: &'a str,
    /// What it is doing.
    pub state: State,
    /// Why it could not be fuzzed.
    pub error: Option<&'a String>,
    /// The status in its work folder.
    pub status: &'a Status,
}

impl Status {
    /// Adds the work of `part`, which is in this `state`. Coverage is left out.
    fn add_work(&mut self, part: &Status, state: State) {
        self.worker_seconds += part.worker_seconds;
        for (total, part) in [
            (&mut self.executions, part.executions),
            (&mut self.corpus, part.corpus),
            (&mut self.new_inputs, part.new_inputs),
            (&mut self.collisions, part.collisions),
            (&mut self.time_use.inputs_cut_short, part.time_use.inputs_cut_short),
            (&mut self.time_use.inputs_avoided, part.time_use.inputs_avoided),
        ] {
            *total = total.saturating_add(part);
        }
        self.time_use.fuzzing += part.time_use.fuzzing;
        self.time_use.slow_inputs += part.time_use.slow_inputs;
        self.time_use.failures += part.time_use.failures;
        self.time_use.restarts += part.time_use.restarts;
        self.time_use.seeds += part.time_use.seeds;
        for (name, work) in &part.strategies {
            *self.strategies.entry(name.clone()).or_default() += *work;
        }
        for (name, role) in &part.roles {
            let total = self.roles.entry(name.clone()).or_default();
            total.work += role.work;
            total.findings = total.findings.saturating_add(role.findings);
        }
        let reported = self.new_inputs as f64 + self.collisions as f64;
        self.contribution_ratio = if reported > 0.0 { self.new_inputs as f64 / reported } else { 1.0 };
        if state == State::Running {
            self.executions_per_second += part.executions_per_second;
            self.workers += part.workers;
            self.worker_details.extend_from_slice(&part.worker_details);
        }
    }
}

impl TargetStatus {
    /// Adds up `builds`, of which the main one is the first. The target has so many `findings`.
    pub fn of(name: &str, builds: &[BuildPart], findings: u64) -> Self {
        let mut status = builds.first().map(|main| main.status.clone()).unwrap_or_default();
        if builds.first().is_some_and(|main| main.state == State::Waiting) {
            status.executions_per_second = 0.0;
            status.workers = 0;
            status.worker_details.clear();
        }
        builds.iter().skip(1).for_each(|build| status.add_work(build.status, build.state));
        let state = builds.iter().map(|build| build.state).min().unwrap_or(State::Absent);
        let summarise = |BuildPart { name, state, error, status }: &BuildPart| BuildStatus {
            name: (*name).into(),
            state: *state,
            error: error.cloned(),
            target: status.target.clone(),
            worker_seconds: status.worker_seconds,
            executions: status.executions,
        };
        Self {
            name: name.into(),
            state,
            builds: builds.iter().map(summarise).collect(),
            status: Status { running: state <= State::Waiting, findings, ..status },
        }
    }

    /// Says that it is no part of the run.
    pub fn mark_absent(&mut self) {
        self.state = State::Absent;
        self.status.running = false;
        self.builds.iter_mut().for_each(|build| (build.state, build.error) = (State::Absent, None));
    }

    /// The status of a campaign that has one build of one target, which is called `build`.
    pub fn alone(name: &str, build: &str, status: &Status) -> Self {
        let state = if status.running { State::Running } else { State::Stopped };
        Self::of(name, &[BuildPart { name: build, state, error: None, status }], status.findings)
    }
}

/// Adds up `targets` into `own`, which has what cannot be added up: the project's name, its time and its findings.
///
/// Each target numbers its edges in its own way, so an edge of a shared library counts once for each.
pub fn project_total(own: Status, targets: Vec<TargetStatus>) -> Status {
    let mut total = own;
    let mut latest_edge = None;
    for TargetStatus { state, status, .. } in &targets {
        total.add_work(status, *state);
        if *state == State::Absent {
            continue;
        }
        for (total, part) in [
            (&mut total.edges, status.edges),
            (&mut total.total_edges, status.total_edges),
            (&mut total.reachable_edges, status.reachable_edges),
            (&mut total.features, status.features),
            (&mut total.regions, status.regions),
            (&mut total.total_regions, status.total_regions),
            (&mut total.seeds, status.seeds),
            (&mut total.seeds_run, status.seeds_run),
        ] {
            *total = total.saturating_add(part);
        }
        total.stability = total.stability.into_iter().chain(status.stability).reduce(f64::min);
        total.seconds_to_next_edge =
            total.seconds_to_next_edge.into_iter().chain(status.seconds_to_next_edge).reduce(f64::min);
        let quiet = Some(status.seconds_since_new_edge).filter(|_| status.edges > 0);
        latest_edge = quiet.into_iter().chain(latest_edge).reduce(f64::min);
        if let Some(part) = &status.sync {
            let sync = total
                .sync
                .get_or_insert_with(|| super::SyncStatus { is_reachable: true, ..Default::default() });
            sync.is_reachable &= part.is_reachable;
            sync.exported = sync.exported.saturating_add(part.exported);
            sync.imported = sync.imported.saturating_add(part.imported);
            sync.kept = sync.kept.saturating_add(part.kept);
            sync.peers = sync.peers.max(part.peers);
        }
    }
    Status { seconds_since_new_edge: latest_edge.unwrap_or(0.0), targets, ..total }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_adds_up_over_all_builds_and_coverage_over_the_main_builds_of_the_latest_run() {
        let status =
            Status { executions: 10, edges: 7, workers: 1, executions_per_second: 5.0, ..Status::default() };
        let build = |state| BuildPart { name: "address", state, error: None, status: &status };
        let targets = vec![
            TargetStatus::of("two builds", &[build(State::Waiting), build(State::Running)], 1),
            TargetStatus::of("broken", &[build(State::Failed), build(State::Absent)], 0),
            TargetStatus::of("removed", &[build(State::Absent)], 1),
        ];
        assert_eq!(
            Vec::from_iter(targets.iter().map(|target| target.state.word())),
            ["running", "failed", "absent"]
        );
        let total = project_total(Status { findings: 1, ..Status::default() }, targets);
        assert_eq!([total.executions, total.edges, total.findings, total.workers as u64], [50, 14, 1, 1]);
        assert_eq!(total.executions_per_second, 5.0);
    }
}
