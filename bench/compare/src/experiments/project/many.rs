//! Watches a project of many copies of one target until all have run.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::engines::numbers_after;
use crate::experiments::lab::{CORES, Lab};
use crate::experiments::run::Plan;
use crate::process::check_interrupt;
use crate::results::empty_folder;

const TARGETS: usize = 200;
/// Asking for the status takes time from the workers, so it is frequent only until the first of them runs.
const FIRST_INTERVAL: Duration = Duration::from_millis(200);
const LATER_INTERVAL: Duration = Duration::from_secs(5);

pub fn measure(lab: &Lab) -> Result<String> {
    let targets = lab.folder.join("many");
    empty_folder(&targets)?;
    lab.compile("planted.c", "address", &targets.join("t0"))?;
    (1..TARGETS).try_for_each(|nth| fs::hard_link(targets.join("t0"), targets.join(format!("t{nth}"))))?;

    let mut run = Plan::new(lab, "many", &targets, CORES).time(lab.time(600)).ignoring_leaks().start()?;
    let mut under_way = None;
    let mut have_run = 0;
    let mut most_kib = 0;
    while have_run < TARGETS && run.group.status().is_none() {
        run.group.wait(if under_way.is_some() { LATER_INTERVAL } else { FIRST_INTERVAL });
        check_interrupt()?;
        // There is no status in the first moments.
        if let Ok(status) = run.status() {
            have_run = status.targets.iter().filter(|target| target.executions > 0).count();
        }
        if have_run > 0 {
            under_way.get_or_insert(run.started.elapsed()?.as_secs_f64());
        }
        most_kib = most_kib.max(memory_below(run.group.id()));
    }
    let seconds = run.started.elapsed()?.as_secs_f64();
    run.group.signal(libc::SIGINT);
    run.finish()?;

    let status = run.status()?;
    Ok(format!(
        "under way after {:.2} s; {have_run} had run after {seconds:.0} s; at most {} MiB\n\
         workers had {:.0}% of the {CORES} cores\n",
        under_way.context("no target has run")?,
        most_kib / 1024,
        100.0 * status.worker_seconds / status.seconds / CORES as f64,
    ))
}

/// The KiB of a process and its descendants, with shared pages counted once. One that has ended has none.
fn memory_below(process: u32) -> u64 {
    let threads = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    let children: String =
        threads.flat_map(|thread| fs::read_to_string(thread.path().join("children"))).collect();
    let rollup = fs::read_to_string(format!("/proc/{process}/smaps_rollup")).unwrap_or_default();
    let own = numbers_after("\nPss:", &rollup).next().unwrap_or(0);
    own + children.split_whitespace().flat_map(str::parse).map(memory_below).sum::<u64>()
}
