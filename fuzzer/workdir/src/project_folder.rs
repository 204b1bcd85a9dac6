//! The part of a work folder that a coordinator writes: `project.json`, the totals, and links to the findings.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kraken_os::atomic_file::AtomicWriter;
use kraken_policy::project::shares::Yield;
use log::warn;
use serde::{Deserialize, Serialize};

use crate::files::create_private;
use crate::finding::is_link_to_part;
use crate::folder::{FolderLock, PROJECT_LOCK, take_lock};
use crate::format::Format;
use crate::{Finding, HistoryWriter, Status, WorkDir, Workspace};

const FILE: &str = "project.json";

/// What the coordinator knows of one target.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TargetRecord {
    /// Changes when the main build is rebuilt.
    pub build: String,
    /// What it has lately found since then.
    pub found: Yield,
    /// The names of its builds in the latest run, with the main one first. There are none if it was not part of that run.
    pub builds: Vec<String>,
    /// Why a build could not be fuzzed in that run, by its name.
    pub errors: BTreeMap<String, String>,
}

/// The content of `project.json`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ProjectRecord {
    /// The folder that the targets were found in.
    pub source: String,
    /// The time of all runs.
    pub seconds: f64,
    /// The speed of the latest run.
    pub executions_per_second: f64,
    /// The cores of the latest run.
    pub max_workers: usize,
    /// Each target, by its name.
    pub targets: BTreeMap<String, TargetRecord>,
}

impl ProjectRecord {
    /// Reads the record in `folder`. There is none if no coordinator has run there.
    pub(super) fn read(folder: &WorkDir) -> Option<Self> {
        let path = folder.root.join(FILE);
        let parsed = serde_json::from_slice(&fs::read(&path).ok()?);
        let warn = |error: &_| {
            warn!("{} is damaged ({error}), so the project's time and shares start afresh", path.display())
        };
        Some(parsed.inspect_err(warn).unwrap_or_default())
    }

    /// The part of the project's status that is no sum over its targets.
    pub fn status(&self, running: bool, findings: usize) -> Status {
        Status {
            running,
            target: self.source.clone(),
            seconds: self.seconds,
            max_workers: self.max_workers,
            findings: findings as u64,
            executions_per_second: if running { 0.0 } else { self.executions_per_second },
            workers: if running { 0 } else { self.max_workers },
            ..Status::default()
        }
    }
}

/// A work folder that a coordinator has locked.
#[derive(Debug)]
pub struct ProjectFolder {
    /// The means to read it.
    pub workspace: Workspace,
    /// The folder of a single target has none, since the manager of its main build writes its history.
    history: Option<HistoryWriter>,
    _lock: FolderLock,
}

impl ProjectFolder {
    /// Creates or resumes the folder of a project, or else that of one target with several builds.
    pub fn acquire(root: &Path, is_project: bool) -> Result<Self> {
        let folder = WorkDir { root: root.into() };
        let lock = if is_project {
            folder.acquire_as(
                Format::Project,
                PROJECT_LOCK,
                &[folder.targets(), folder.findings(), folder.inbox()],
            )?
        } else {
            folder.refuse_if_coordinated()?;
            drop(WorkDir::acquire(root)?);
            let lock = create_private(&folder.builds())
                .map_err(Into::into)
                .and_then(|()| take_lock(&root.join(PROJECT_LOCK)));
            lock.with_context(|| format!("cannot use {} as the work folder", root.display()))?
        };
        let workspace = Workspace::open(root)?;
        let history = is_project.then(|| HistoryWriter::resume(folder, &workspace.record().status(true, 0)));
        Ok(Self { workspace, history, _lock: lock })
    }

    /// Adds a line to the log. An error is ignored: saving will fail too, and that is reported.
    pub fn log(&self, line: &str) {
        _ = self.workspace.root.log(line);
    }

    /// Writes `record`, and the `total` status of a project.
    pub fn save(&mut self, record: &ProjectRecord, total: &Status) -> Result<()> {
        let root = &self.workspace.root;
        // The manager of a single target's main build empties the scratch folder whenever it starts.
        let writer = AtomicWriter { folder: root.root.clone(), ..root.atomic_writer() };
        let writer = if self.history.is_some() { root.atomic_writer() } else { writer };
        writer.write(&root.root.join(FILE), &serde_json::to_vec_pretty(record)?)?;
        self.history.iter_mut().try_for_each(|history| root.write_status(total).and(history.write(total)))
    }

    /// Passes the files in a project's inbox on to the inboxes of its targets, which are those `in_run` and the `others`.
    /// One in a folder that has a target's name goes only to that, and waits there while it is among the others.
    pub fn distribute_inbox(&self, in_run: &[&str], others: &[&str]) {
        if self.history.is_none() {
            return;
        }
        let root = &self.workspace.root;
        let is_for = |path: &Path, name: &str| path.parent().is_some_and(|folder| folder.starts_with(name));
        let all = [in_run, others].concat();
        for (file, input) in root.read_inbox(|path| !others.iter().any(|name| is_for(path, name))) {
            let chosen =
                in_run.iter().find(|name| is_for(&file.path, name)).map_or(&all[..], std::slice::from_ref);
            let put = |name: &&str| {
                WorkDir { root: self.workspace.folder_of(name, None) }.put_into_inbox(&input).is_ok()
            };
            if chosen.iter().all(put) {
                root.remove_from_inbox(&file);
            }
        }
    }

    /// Makes `WORK/findings` have a link to each of `findings` that lies further down, and no other link.
    pub fn link_findings(&self, findings: &[Finding]) {
        let root = &self.workspace.root;
        let link = |finding: &Finding| {
            let below =
                finding.path.strip_prefix(&root.root).ok().filter(|path| !path.starts_with("findings"))?;
            Some((root.findings().join(&finding.id), Path::new("..").join(below)))
        };
        let wanted: BTreeMap<PathBuf, PathBuf> = findings.iter().filter_map(link).collect();
        for path in fs::read_dir(root.findings()).into_iter().flatten().flatten().map(|entry| entry.path()) {
            if is_link_to_part(&path) && fs::read_link(&path).ok().as_ref() != wanted.get(&path) {
                _ = fs::remove_file(path);
            }
        }
        // No command needs the links, so an error is ignored.
        wanted.iter().for_each(|(path, destination)| _ = symlink(destination, path));
    }
}

impl WorkDir {
    /// Fails if a coordinator is using the folder, which it may be while none of its managers is.
    pub fn refuse_if_coordinated(&self) -> Result<()> {
        if self.has_coordinator() {
            let context = || format!("cannot use {} as the work folder", self.root.display());
            take_lock(&self.root.join(PROJECT_LOCK)).with_context(context)?;
        }
        Ok(())
    }
}
