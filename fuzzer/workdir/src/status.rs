//! `WORK/status.json`: the campaign's counts, rewritten twice a second.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::ops::AddAssign;

use anyhow::{Context, Result};
use kraken_policy::discovery::Discoveries;
use kraken_policy::roles::Role;
use libafl_kraken::launcher::manager::process::WorkerStatus;
use libafl_kraken::launcher::manager::user_stats::UserStat;
use log::warn;
use serde::{Deserialize, Serialize};

use crate::{TargetStatus, WorkDir};

/// The state of a campaign. Counts are totals over all runs in its folder.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    /// Whether a campaign is running in the folder.
    pub running: bool,
    /// The target of the latest run.
    pub target: String,
    /// Changes when the target is rebuilt.
    pub build: String,
    /// The arguments that it was given.
    pub arguments: Vec<String>,
    /// A short hash of each variable that it reads or was given, by the variable's name.
    pub variables: BTreeMap<String, String>,
    /// The latest run's `--suffix`.
    pub suffix: String,
    /// How the latest run has run its inputs: by `call`, `rewind`, `fork`, `loop` or `exec`.
    pub executor: String,
    /// The latest run's `--timeout`.
    pub timeout_seconds: f64,
    /// The latest run's `--rss-limit`; 0 for none.
    pub rss_limit_mb: u64,
    /// Time spent fuzzing.
    pub seconds: f64,
    /// The time of all workers together.
    pub worker_seconds: f64,
    /// Executions of the target.
    pub executions: u64,
    /// Over the last few seconds, or over the latest run once it has ended.
    pub executions_per_second: f64,
    /// Edges reached.
    pub edges: u64,
    /// Edges in the target.
    pub total_edges: u64,
    /// About how many of those lie in functions that the harness can call.
    pub reachable_edges: u64,
    /// Edges reached, each counted once for each range of hit counts.
    pub features: u64,
    /// Regions entered.
    pub regions: u64,
    /// Regions in the target.
    pub total_regions: u64,
    /// The share of edges that follow from the input alone, in the latest run that measured it.
    pub stability: Option<f64>,
    /// The inputs that the latest run started from: its seeds, and the corpus.
    pub seeds: u64,
    /// How many of those it has run.
    pub seeds_run: u64,
    /// Files in `corpus`.
    pub corpus: u64,
    /// Distinct failures.
    pub findings: u64,
    /// Workers that are active, or were at the end.
    pub workers: usize,
    /// The most workers.
    pub max_workers: usize,
    /// Executions that were new to the campaign.
    pub new_inputs: u64,
    /// Executions that were new to their worker, but not to the campaign.
    pub collisions: u64,
    /// `new_inputs / (new_inputs + collisions)`, or 1 before either.
    pub contribution_ratio: f64,
    /// The active workers, oldest first.
    pub worker_details: Vec<WorkerDetails>,
    /// Where the latest run's time went.
    pub time_use: TimeUse,
    /// What the latest run spent on itself.
    pub overhead: Overhead,
    /// Time spent fuzzing since an edge was last reached for the first time.
    pub seconds_since_new_edge: f64,
    /// The time that the next new edge is expected to take, once the seeds have been run.
    pub seconds_to_next_edge: Option<f64>,
    /// What that estimate is made from.
    pub discoveries: Discoveries,
    /// The annealer's last decision, in plain words.
    pub decision: String,
    /// What each stage has cost and found, by its name.
    pub strategies: BTreeMap<String, Contribution>,
    /// What each role has cost and found, by its name. A role that has had no time is left out.
    pub roles: BTreeMap<String, RoleContribution>,
    /// The `UserStats` that added LibAFL components have fired in the latest run, by their names.
    pub user_stats: BTreeMap<String, UserStat>,
    /// What the latest run has exchanged, if it had `--sync`.
    pub sync: Option<SyncStatus>,
    /// The other targets that have been fuzzed in the folder, whose work the totals include.
    pub earlier_targets: BTreeSet<String>,
    /// Each target's own status, where this one is a total. No file holds them.
    #[serde(skip_serializing_if = "Vec::is_empty", skip_deserializing)]
    pub targets: Vec<TargetStatus>,
}

/// One active worker.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct WorkerDetails {
    /// Its counts.
    #[serde(flatten)]
    pub counts: WorkerStatus,
    /// The name of its present role, which another release may not have.
    #[serde(default)]
    pub role: String,
}

impl From<WorkerStatus> for WorkerDetails {
    fn from(counts: WorkerStatus) -> Self {
        Self { role: libafl_kraken::roles::role_of(counts.label).name().into(), counts }
    }
}

/// What one run has exchanged with a store.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SyncStatus {
    /// The store's URL.
    pub store: String,
    /// The run's name there.
    pub node: String,
    /// Whether the last try worked.
    pub is_reachable: bool,
    /// The times that it has synced.
    pub rounds: u64,
    /// The running nodes that it has lately heard from.
    pub peers: u64,
    /// The regions that those of its own build are working on.
    pub peer_regions: u64,
    /// Inputs sent.
    pub exported: u64,
    /// Distinct inputs received.
    pub imported: u64,
    /// Those of them that were new here.
    pub kept: u64,
    /// Requests made, without repeats of one that failed.
    pub requests: u64,
    /// Bytes of objects sent.
    pub bytes_sent: u64,
    /// Bytes of objects and listings received.
    pub bytes_received: u64,
}

/// What one stage has cost and found.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Contribution {
    /// Its executions.
    pub executions: u64,
    /// The time of all workers together.
    pub seconds: f64,
    /// Its inputs that were new to the campaign.
    pub new_inputs: u64,
    /// The edges that they added.
    pub edges: u64,
}

impl AddAssign for Contribution {
    fn add_assign(&mut self, part: Self) {
        self.executions = self.executions.saturating_add(part.executions);
        self.seconds += part.seconds;
        self.new_inputs = self.new_inputs.saturating_add(part.new_inputs);
        self.edges = self.edges.saturating_add(part.edges);
    }
}

/// What one role has cost and found.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RoleContribution {
    /// Its time and its coverage.
    #[serde(flatten)]
    pub work: Contribution,
    /// The findings that it was the first to show.
    pub findings: u64,
}

impl Status {
    /// The name of the target's file, or of the project's folder.
    pub fn name(&self) -> &str {
        self.target.rsplit('/').next().unwrap_or_default()
    }

    /// Whether it is the total of several targets or builds.
    pub fn has_parts(&self) -> bool {
        self.targets.iter().map(|target| target.builds.len()).sum::<usize>() > 1
    }

    /// Each role's share of the time and its yield, in words. It is empty while only the plain role has had time.
    pub fn roles_in_words(&self) -> Vec<String> {
        let total: f64 = self.roles.values().map(|role| role.work.seconds).sum();
        let mut roles: Vec<_> = self.roles.iter().collect();
        roles.sort_by(|(_, a), (_, b)| b.work.seconds.total_cmp(&a.work.seconds));
        let describe = |(name, RoleContribution { work, findings }): (&String, &RoleContribution)| {
            let findings = if *findings > 0 { format!(" {findings} found") } else { String::new() };
            format!("{name} {:.0}% +{} edges{findings}", 100.0 * work.seconds / total, work.edges)
        };
        let is_plain = self.roles.keys().all(|name| name == Role::Plain.name());
        if is_plain { Vec::new() } else { roles.into_iter().map(describe).collect() }
    }
}

/// The seconds of all workers together, by what they were spent on.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TimeUse {
    /// All that is not listed below.
    pub fuzzing: f64,
    /// Executions that were cut short, and those of them that then got their full time.
    pub slow_inputs: f64,
    /// Executions that failed, with their reports.
    pub failures: f64,
    /// Starting the target again after either.
    pub restarts: f64,
    /// Starting the target, and running the seeds and the corpus.
    pub seeds: f64,
    /// The number of executions that were cut short.
    pub inputs_cut_short: u64,
    /// The number of inputs that were not run, because others like them were slow or failed.
    pub inputs_avoided: u64,
}

impl TimeUse {
    /// Each use, with its share of the time.
    pub fn shares(&self) -> [(&'static str, f64); 5] {
        let parts = [
            ("fuzzing", self.fuzzing),
            ("slow inputs", self.slow_inputs),
            ("failures", self.failures),
            ("restarts", self.restarts),
            ("seeds", self.seeds),
        ];
        let total: f64 = parts.iter().map(|(_, seconds)| seconds).sum();
        parts.map(|(name, seconds)| (name, if total > 0.0 { seconds / total } else { 0.0 }))
    }

    /// The shares that come to a percent or more, in words. It is empty if no time has been counted.
    pub fn in_words(&self) -> String {
        let shown = self.shares().into_iter().filter(|(_, share)| *share >= 0.005);
        shown.map(|(name, share)| format!("{name} {:.0}%", 100.0 * share)).collect::<Vec<_>>().join(", ")
    }
}

/// The time that Kraken spends on itself, as shares from 0 to 1.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Overhead {
    /// Of the workers' time, for all but running the target. It is sampled ten times a second.
    pub fuzzer: f64,
    /// Of the workers' time, for selecting inputs.
    pub selection: f64,
    /// Of the workers' time, for choosing their number.
    pub annealing: f64,
    /// Of one core, for the manager and its writing.
    pub manager: f64,
}

impl WorkDir {
    /// The status as it was last written. If there is none, or it is damaged, it has only what the files show.
    pub fn status(&self) -> Result<Status> {
        let path = self.root.join("status.json");
        let written = match fs::read(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => None,
            text => serde_json::from_slice(&text.with_context(|| format!("cannot read {}", path.display()))?)
                .inspect_err(|error| {
                    warn!("{} is damaged ({error}), so it is rebuilt from the corpus", path.display())
                })
                .ok(),
        };
        let count = |folder| fs::read_dir(folder).map_or(0, |entries| entries.count() as u64);
        let rebuilt =
            || Status { corpus: count(self.corpus()), findings: count(self.findings()), ..Status::default() };
        Ok(Status { running: self.is_locked(), ..written.unwrap_or_else(rebuilt) })
    }

    /// Replaces `status.json`.
    pub fn write_status(&self, status: &Status) -> Result<()> {
        self.write(&self.root.join("status.json"), &serde_json::to_vec_pretty(status)?)
    }
}
