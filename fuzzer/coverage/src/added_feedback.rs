//! Asks the feedbacks that a user has added to a harness's engine which inputs they want.
//!
//! Those feedbacks exist only in a worker. So this starts one, which runs the inputs as its seeds and then stops.

use std::collections::HashSet;

use anyhow::{Context, Result, bail};
use kraken_campaign::config::modes::{Parallelism, Selection};
use kraken_campaign::config::worker_config::{Mode, WorkerConfig, launch, worker_command};
use kraken_policy::roles::Role;
use kraken_targets::checks::Checks;
use kraken_targets::replay::Replayer;
use libafl_kraken::launcher::manager::events::LauncherEvent;
use log::warn;

/// Returns those of `inputs` that an added feedback wants when it is shown all of them in this order.
pub(super) fn wanted_by_added_feedback(replayer: &Replayer, inputs: Vec<&[u8]>) -> Result<HashSet<Vec<u8>>> {
    let mut wanted = HashSet::new();
    let Some(longest) = inputs.iter().map(|input| input.len()).max() else { return Ok(wanted) };
    let runs = inputs.len() as u64;
    let config = WorkerConfig {
        mode: Mode::Harness(replayer.target.clone()),
        selection: Selection::Aco,
        roles: vec![Role::Plain],
        limits: replayer.limits,
        checks: Checks { leaks: false, ..replayer.checks },
        max_len: longest.max(1),
        only_ascii: false,
        seed: 0,
        repeatable: false,
        queues_new_paths: false,
        focus: Vec::new(),
        blocks: Vec::new(),
        options: None,
        dictionary: Vec::new(),
        seeds: inputs,
    };
    let target = replayer.target.clone();
    let command = move |restart| worker_command(&target, restart);
    let mut launcher = launch(config.plan(command, Parallelism::Fixed, 1, Some(runs))?)?;
    while !launcher.is_finished() {
        for event in launcher.poll().context("cannot keep the worker running")? {
            match event {
                LauncherEvent::Input { input, is_pinned: true, .. } => _ = wanted.insert(input.into()),
                // The feedback has not seen this input, so it may be one that it wants.
                LauncherEvent::Failure(failure) => _ = wanted.insert(failure.input),
                LauncherEvent::Warning(warning) => warn!("{warning}"),
                LauncherEvent::Fatal(output) => {
                    bail!("cannot run the engine's own feedbacks: {}", output.trim())
                }
                _ => {}
            }
        }
    }
    Ok(wanted)
}
