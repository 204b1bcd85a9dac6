//! Runs the input of each new finding on the target's other builds, to learn which of them show it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Sender, channel};

use anyhow::{Context, Result};
use kraken_targets::discovery::Build;
use kraken_targets::spec::RunSpec;
use kraken_targets::{Target, target_file};
use kraken_triage::probe::cause_on;
use kraken_triage::reproducer::Reproducer;
use kraken_workdir::Finding;
use log::debug;

use super::manager_process::{Message, Messages};

/// A finding of the build that has this number, the builds to run it on, and what the user has chosen for them.
type Job = (usize, Finding, Vec<Build>, RunSpec);

/// The handle of the thread that does so. It answers each job with [`Message::CrossChecked`].
#[derive(Debug)]
pub(super) struct CrossChecker {
    jobs: Sender<Job>,
    is_cancelled: Arc<AtomicBool>,
}

/// The id that `target` gives to the input of `finding`, if it shows the same bug.
fn id_on(
    target: Target,
    finding: &Finding,
    chosen: &RunSpec,
    cancelled: &Arc<AtomicBool>,
) -> Result<Option<String>> {
    let conditions = finding.conditions().context("it has no conditions")?;
    let mut reproducer = Reproducer::start(conditions.restore(target, &chosen.grants())?.replayer)?;
    reproducer.cancelled = Arc::clone(cancelled);
    Ok(cause_on(&mut reproducer, finding)?.map(|signature| signature.id))
}

fn cross_check(finding: &Finding, builds: Vec<Build>, chosen: &RunSpec, cancelled: &Arc<AtomicBool>) {
    let mut ids = BTreeMap::new();
    for Build { name, path } in builds.into_iter().take_while(|_| !cancelled.load(Relaxed)) {
        let result = target_file::open(&path).and_then(|target| {
            let id = id_on(target.clone(), finding, chosen, cancelled);
            target.close();
            id
        });
        debug!("ran {} on {}: {result:?}", finding.id, path.display());
        ids.extend(result.ok().flatten().map(|id| (name, id)));
    }
    if !ids.is_empty() {
        // Without the file, the finding only lacks the names of those builds.
        _ = finding.save_other_builds(&ids);
    }
}

impl CrossChecker {
    pub(super) fn start(messages: Messages) -> Self {
        let (jobs, queue) = channel::<Job>();
        let is_cancelled = Arc::<AtomicBool>::default();
        let flag = Arc::clone(&is_cancelled);
        std::thread::spawn(move || {
            for (number, finding, builds, chosen) in queue {
                cross_check(&finding, builds, &chosen, &flag);
                _ = messages.send((number, Message::CrossChecked(finding.path)));
            }
        });
        Self { jobs, is_cancelled }
    }

    /// Queues a `finding` of the build that has this `number`, to be run on `builds`.
    pub(super) fn send(&self, number: usize, finding: Finding, builds: Vec<Build>, chosen: RunSpec) {
        _ = self.jobs.send((number, finding, builds, chosen));
    }

    /// Makes it answer its remaining jobs without running them.
    pub(super) fn cancel(&self) {
        self.is_cancelled.store(true, Relaxed);
    }
}
