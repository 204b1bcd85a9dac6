//! Reads a whole work folder: that of one target, with the folders of its other builds, or that of a project.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::folder::subfolders;
use crate::{
    BuildPart, Finding, ProjectRecord, Sample, State, Status, TargetStatus, WorkDir, project_total, same_bug,
};

/// A work folder, with all the work folders in it.
#[derive(Debug, Clone)]
pub struct Workspace {
    pub(super) root: WorkDir,
    is_project: bool,
}

/// The name of the build that was last fuzzed in `folder`.
fn latest_build(folder: &WorkDir) -> String {
    kraken_targets::conditions::Conditions::read(&folder.root)
        .map_or("unknown".into(), |latest| latest.build_name())
}

impl Workspace {
    /// Opens a folder that a campaign has written.
    pub fn open(root: &Path) -> Result<Self> {
        let root = WorkDir { root: root.into() };
        ensure!(root.format()?.is_some(), "{} is not a Kraken work folder", root.root.display());
        log::debug!("opened the work folder {} for reading", root.root.display());
        Ok(Self { is_project: root.is_project(), root })
    }

    /// The folder itself.
    pub fn path(&self) -> &Path {
        &self.root.root
    }

    /// The folder of its one target, unless it is a project's.
    pub fn single(&self) -> Option<&WorkDir> {
        (!self.is_project).then_some(&self.root)
    }

    /// Whether its findings may come from several work folders.
    pub fn has_parts(&self) -> bool {
        self.is_project || self.root.builds().is_dir()
    }

    /// What the latest coordinator has recorded.
    pub fn record(&self) -> ProjectRecord {
        ProjectRecord::read(&self.root).unwrap_or_default()
    }

    /// Each target of a project, by its name. There are none in the folder of a single target.
    pub fn targets(&self) -> BTreeMap<String, Self> {
        let folders = subfolders(&self.root.targets()).into_iter().filter(|_| self.is_project);
        folders.map(|(name, root)| (name, Self { root, is_project: false })).collect()
    }

    /// The folder of a target's main build, or of the other `build` that has this name.
    pub fn folder_of(&self, target: &str, build: Option<&str>) -> PathBuf {
        let main = WorkDir {
            root: if self.is_project { self.root.targets().join(target) } else { self.path().into() },
        };
        build.map_or_else(|| main.root.clone(), |build| main.builds().join(build))
    }

    /// The folders of the corpus. A project has those of the target that is called `name`, or else those of all.
    pub fn corpora(&self, name: Option<&str>) -> Vec<PathBuf> {
        let mut targets = self.targets();
        let named = name.and_then(|name| targets.remove(name));
        let chosen = named
            .or(self.single().map(|_| self.clone()))
            .map_or_else(|| targets.into_values().collect(), |one| vec![one]);
        chosen
            .iter()
            .flat_map(|target: &Self| target.root.corpora())
            .filter(|corpus| corpus.is_dir())
            .collect()
    }

    /// The metrics over time.
    pub fn history(&self) -> Vec<Sample> {
        self.root.history()
    }

    /// The name and the folder of each target, whichever layout this folder has.
    fn named_folders(&self, record: &ProjectRecord) -> BTreeMap<String, WorkDir> {
        if self.is_project {
            return subfolders(&self.root.targets());
        }
        let latest = || self.root.conditions().unwrap_or_default().target_name().into();
        [(record.targets.keys().next().cloned().unwrap_or_else(latest), self.root.clone())].into()
    }

    /// For each target, the folder of each of its builds.
    pub(super) fn folders_by_target(&self) -> Vec<Vec<WorkDir>> {
        let with_builds = |main: WorkDir| {
            [main.clone()].into_iter().chain(subfolders(&main.builds()).into_values()).collect()
        };
        self.named_folders(&self.record()).into_values().map(with_builds).collect()
    }

    /// Reads each bug once, the oldest first, with the targets and builds that show it.
    pub fn findings(&self) -> Result<Vec<Finding>> {
        if !self.has_parts() {
            let latest = self.root.conditions().unwrap_or_default();
            let seen_in_own_target = |finding: Finding| {
                let conditions = finding.conditions();
                finding.seen_in_target(conditions.as_ref().unwrap_or(&latest).target_name())
            };
            return Ok(self.root.read_findings()?.into_iter().map(seen_in_own_target).collect());
        }
        let mut all = Vec::new();
        for (name, main) in self.named_folders(&self.record()) {
            let others = subfolders(&main.builds()).into_values();
            // A manager may have been killed before it had made the parts of its folder.
            for folder in [main].into_iter().chain(others).filter(|folder| folder.findings().exists()) {
                all.extend(folder.read_findings()?.into_iter().map(|finding| finding.seen_in_target(&name)));
            }
        }
        Ok(same_bug::merge(all))
    }

    /// The status of the whole folder, with that of each target.
    pub fn status(&self) -> Result<Status> {
        if !self.has_parts() {
            let status = self.root.status()?;
            let targets = vec![TargetStatus::alone(status.name(), &latest_build(&self.root), &status)];
            return Ok(Status { targets, ..status });
        }
        let record = self.record();
        let findings = self.findings()?;
        let is_running = self.root.has_coordinator();
        let mut targets = Vec::new();
        for (name, main) in self.named_folders(&record) {
            let mut own = record.targets.get(&name).cloned().unwrap_or_default();
            let mut builds =
                vec![(own.builds.first().cloned().unwrap_or_else(|| latest_build(&main)), main.status()?)];
            for (name, folder) in subfolders(&main.builds()) {
                builds.push((name, folder.status()?));
            }
            // A build that has become the main one has left its earlier folder behind.
            let main_name = builds[0].0.clone();
            if own.builds.is_empty() && (record.targets.is_empty() || !self.is_project) {
                own.builds.push(main_name.clone());
            }
            let part = |(nth, (name, status)): (usize, &'_ (String, Status))| {
                let is_in_run = own.builds.contains(name) && (nth == 0 || *name != main_name);
                (state_of(is_in_run, own.errors.contains_key(name), is_running, status), nth)
            };
            let parts = builds.iter().enumerate().map(part).map(|(state, nth)| {
                let (name, status) = &builds[nth];
                BuildPart {
                    name,
                    state,
                    error: own.errors.get(name).filter(|_| state == State::Failed),
                    status,
                }
            });
            targets.push(TargetStatus::of(
                &name,
                &Vec::from_iter(parts),
                Finding::count_in(&findings, &name),
            ));
        }
        Ok(self.total(record.status(is_running, findings.len()), targets))
    }

    /// Adds up `targets` into `own`. One target keeps the keys that only a single campaign has.
    pub fn total(&self, own: Status, targets: Vec<TargetStatus>) -> Status {
        match &targets[..] {
            [one] if !self.is_project => {
                let status = one.status.clone();
                let speed =
                    if status.running { status.executions_per_second } else { own.executions_per_second };
                Status {
                    seconds: own.seconds.max(status.seconds),
                    executions_per_second: speed,
                    targets,
                    ..status
                }
            }
            _ => project_total(own, targets),
        }
    }
}

/// The state of a build whose own folder has this `status`, in a project that `is_running` or not.
fn state_of(is_in_run: bool, has_failed: bool, is_running: bool, status: &Status) -> State {
    match (is_in_run, has_failed) {
        _ if status.running && status.workers > 0 => State::Running,
        (false, _) => State::Absent,
        (true, true) => State::Failed,
        (true, false) if is_running => State::Waiting,
        (true, false) => State::Stopped,
    }
}
