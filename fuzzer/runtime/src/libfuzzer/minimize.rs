//! `./target -minimize_crash=1 FILE` and `-cleanse_crash=1`. Each try runs in a process of its own.

use std::ffi::c_int;
use std::fs;
use std::ops::ControlFlow::{Break, Continue};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use kraken_os::signals::SignalFlags;
use kraken_policy::reducer::{blank, minimise};
use kraken_targets::crash_report::fingerprint;
use kraken_targets::replay::Replay;

use super::Invocation;
use super::artifacts::{self, Artifacts};
use crate::harness::caller_offset;
use crate::harness::fault::{self, INTERRUPTED};

/// The time limit if neither `-runs` nor `-max_total_time` is given.
const DEFAULT_TIME: Duration = Duration::from_secs(600);

fn identity(replay: &Replay) -> Option<String> {
    Some(fingerprint(replay.cause?, &replay.output, caller_offset()))
}

pub(super) fn run(invocation: &Invocation) -> Result<c_int> {
    let flags = &invocation.flags;
    let (artifacts, cleanses) = (Artifacts::new(invocation)?, !flags.is_on("minimize_crash"));
    let [path] = &flags.paths[..] else { bail!("-minimize_crash and -cleanse_crash take one input file") };
    ensure!(!cleanses || artifacts.exact.is_some(), "-cleanse_crash needs -exact_artifact_path");
    let mut input = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let result = artifacts.exact.clone().unwrap_or_else(|| artifacts.path("minimized-from", &input));
    let mut replayer = invocation.replayer()?;
    let requests = SignalFlags::to_stop()?;
    let is_interrupted = || requests.stop.load(Relaxed);

    if !cleanses {
        say!("CRASH_MIN: minimizing crash input: '{}' ({} bytes)", path.display(), input.len());
    }
    let Some(first) = replayer.run(&input, &is_interrupted)? else { return Ok(INTERRUPTED) };
    let wanted = identity(&first).with_context(|| format!("the input {} did not crash", path.display()))?;
    // A slow input would otherwise shrink to one that only just passes the limit.
    replayer.limits.timeout *= 2;
    let runs = flags.positive("runs");
    let is_unbounded = !cleanses && runs.is_none() && flags.positive("max_total_time").is_none();
    let deadline =
        Instant::now() + if is_unbounded { DEFAULT_TIME } else { flags.duration("max_total_time") };
    let (mut best, mut fruitless) = (input.clone(), 0);
    let mut still_fails = |candidate: &[u8]| {
        let is_over =
            || is_interrupted() || Instant::now() >= deadline || runs.is_some_and(|runs| fruitless >= runs);
        let fails = match replayer.run(candidate, &is_over) {
            Ok(Some(replay)) => identity(&replay).as_ref() == Some(&wanted),
            ended => return Break(ended.map(drop)),
        };
        fruitless = if fails { 0 } else { fruitless + 1 };
        if fails {
            candidate.clone_into(&mut best);
            // Each result is saved in case the process is killed. Only the last write, below, reports an error.
            _ = artifacts::write(&result, candidate);
        }
        Continue(fails)
    };
    let search =
        if cleanses { blank(&mut input, &mut still_fails) } else { minimise(&mut input, &mut still_fails) };
    artifacts.save(&result, &best);
    search.break_value().unwrap_or(Ok(()))?;
    if is_interrupted() {
        fault::announce_interruption();
        return Ok(INTERRUPTED);
    }
    if !cleanses {
        say!("CRASH_MIN: failed to minimize beyond {} ({} bytes), exiting", result.display(), best.len());
    }
    Ok(0)
}
