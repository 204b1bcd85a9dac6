//! `kraken findings --drop-inputs` takes every failing input out of a work folder.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result};
use kraken_coverage::CoverageMeter;
use kraken_targets::replay::Replayer;
use kraken_targets::spec::Choices;
use kraken_targets::{FailureKind, ReportStyle};
use kraken_workdir::{Dropped, WorkDir, Workspace};
use log::{info, warn};

use crate::args::run_args::setup;
use crate::args::values::cpus;
use crate::ui::start_progress;

/// The indices of the `inputs` that fail on the build that was last fuzzed in `folder`.
fn failing(choices: &Choices, folder: &WorkDir, inputs: &[Vec<u8>]) -> Result<BTreeSet<usize>> {
    let findings = folder.read_findings().unwrap_or_default();
    let latest = folder.conditions()?;
    if findings.is_empty() && folder.status().is_ok_and(|status| status.seeds_run >= status.seeds) {
        return Ok(BTreeSet::new());
    }
    if !Path::new(&latest.target).exists() {
        warn!("{} is missing, so the corpus is not searched for inputs that fail on it", latest.target);
        return Ok(BTreeSet::new());
    }
    let replayer = Replayer { reports: ReportStyle::Raw, ..setup(choices, None, &latest)?.replayer };
    let mut passing = BTreeSet::new();
    let meter = CoverageMeter { replayer: &replayer, processes: cpus(), traces: false, start_progress };
    meter.measure(inputs, |index, _| _ = passing.insert(index))?;
    // A leak shows only in a process of its own, which takes far longer.
    if findings
        .iter()
        .any(|finding| finding.details.kind == FailureKind::Leak && finding.record.state.is_open())
    {
        let mut progress = start_progress("inputs searched for leaks", passing.len());
        for (index, done) in passing.clone().into_iter().zip(1..) {
            if replayer.run(&inputs[index], &|| false)?.is_some_and(|replay| replay.cause.is_some()) {
                passing.remove(&index);
            }
            progress.set(done);
        }
    }
    replayer.target.close();
    Ok((0..inputs.len()).filter(|index| !passing.contains(index)).collect())
}

pub(super) fn run(workspace: &Workspace, choices: &Choices) -> Result<()> {
    let search = |folder: &WorkDir, inputs: &[Vec<u8>]| {
        failing(choices, folder, inputs).context("cannot search the corpus for failing inputs")
    };
    let Dropped { findings, others, forgotten } = workspace.drop_failing_inputs(search)?;
    info!("deleted the inputs of {findings} findings, and {others} failing inputs of the corpus");
    forgotten
        .iter()
        .for_each(|id| info!("{id} has not been seen for 30 days, and will count as new if it is"));
    Ok(())
}
