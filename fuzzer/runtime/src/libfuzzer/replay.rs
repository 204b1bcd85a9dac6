//! `./target FILE...`: runs the files in this process, where a debugger can follow.

use std::ffi::c_int;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use kraken_campaign::worker::Harness;
use kraken_os::watch::{Exceeded, Limits, Watched, Watcher};
use libafl_kraken::launcher::supervisor::Supervision;
use nix::sys::pthread::{Pthread, pthread_kill, pthread_self};

use super::Invocation;
use super::progress::Progress;
use crate::harness::arguments::Arguments;
use crate::harness::fault::{RUNNING, tell};
use crate::harness::{Callback, LibFuzzerHarness, fault, sanitizer};

/// How long the harness's thread gets to answer the signal for a limit.
const SIGNAL_TIMEOUT: Duration = Duration::from_secs(10);

/// Counts how often the time for an input has started.
static TIMER_STARTS: AtomicU64 = AtomicU64::new(0);

/// Signals the thread `harness` when it passes a limit. A thread does this, since there is no supervisor here.
fn watch(harness: Pthread, limits: Limits) {
    sanitizer::leave_target();
    let mut watcher = Watcher::new(limits);
    let mut timer_starts = 0;
    let signal = loop {
        std::thread::sleep(watcher.time_to_next_sample());
        let has_progressed = std::mem::replace(&mut timer_starts, TIMER_STARTS.load(Relaxed)) != timer_starts;
        if has_progressed || !RUNNING.load(Relaxed) {
            watcher.restart(limits);
        }
        match watcher.check(Watched::process(nix::unistd::getpid())) {
            None => {}
            Some(Exceeded::Time) => break Supervision::OUT_OF_TIME,
            Some(Exceeded::Memory) => break Supervision::OUT_OF_MEMORY,
        }
    };
    _ = pthread_kill(harness, signal);
    // The harness may have the signal blocked.
    std::thread::sleep(SIGNAL_TIMEOUT);
    fault::on_signal(signal as c_int);
}

pub(super) fn run(invocation: &Invocation, arguments: Arguments, callback: Callback) -> Result<c_int> {
    let flags = &invocation.flags;
    let limits = invocation.limits;
    let statuses = invocation.statuses();
    let mask = flags.number("close_fd_mask") as u8;
    let signals = [invocation.signals(), vec![libc::SIGINT, libc::SIGTERM]].concat();
    let prepare = move || {
        fault::silence(mask);
        fault::catch_signals(&signals, statuses, limits);
    };
    let mut harness = LibFuzzerHarness::new(arguments, callback, invocation.checks, Box::new(prepare));
    harness.before_check = Box::new(|| _ = TIMER_STARTS.fetch_add(1, Relaxed));
    harness.initialise();
    let this_thread = pthread_self();
    std::thread::Builder::new().spawn(move || watch(this_thread, limits)).context("cannot start a thread")?;

    let runs = flags.positive("runs").unwrap_or(1);
    let mut progress = Progress::new(false, 0);
    tell(&format!(
        "{}: Running {} inputs {runs} time(s) each.",
        invocation.start_command.words[0].display(),
        flags.paths.len()
    ));
    for path in &flags.paths {
        let mut input = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        input.truncate(invocation.max_len.unwrap_or(usize::MAX));
        tell(&format!("Running: {}", path.display()));
        let started = Instant::now();
        for _ in 0..runs {
            TIMER_STARTS.fetch_add(1, Relaxed);
            harness.run(&input);
        }
        tell(&format!("Executed {} in {} ms", path.display(), started.elapsed().as_millis()));
    }
    tell("*** NOTE: fuzzing was not performed: only these inputs were run");
    if flags.is_on("print_final_stats") {
        progress.advance(runs * flags.paths.len() as u64);
        tell(&progress.final_statistics(Duration::ZERO));
    }
    sanitizer::return_to_target();
    // SAFETY: `exit` has no preconditions. It writes coverage profiles, and has LeakSanitizer take a last look.
    unsafe { libc::exit(0) }
}
