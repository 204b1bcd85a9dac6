//! `./target [FOLDER...]`: fuzzes until a failure or the end of the budget.

use std::ffi::{OsStr, c_int};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kraken_os::atomic_file::AtomicWriter;
use kraken_targets::flags::Flags;
use kraken_targets::inputs::corpus::CorpusFiles;
use kraken_targets::inputs::seeds;
use libafl_kraken::launcher::manager::events::LauncherEvent;
use libafl_kraken::launcher::messages::InputOrigin;
use libafl_kraken::limits::MAX_WORKERS;
use libafl_kraken::shim::{Section, ranges};
use log::warn;

use super::Invocation;
use super::progress::Progress;
use super::session::{Session, Shape, fault_of};
use crate::harness::fault::Fault;

const SAVE_INTERVAL: Duration = Duration::from_millis(500);

/// What `-fork`, `-jobs` and `-workers` make of a run. Each of libFuzzer's jobs has the whole budget, and ends
/// at its first failure.
#[derive(Debug)]
struct WorkerCounts {
    workers: u64,
    jobs: u64,
    is_fork: bool,
}

impl WorkerCounts {
    fn of(flags: &Flags) -> Result<Self> {
        let half_the_cpus =
            std::thread::available_parallelism().map_or(1, |cpus| (cpus.get() as u64 / 2).max(1));
        let jobs = flags.positive("jobs").unwrap_or(1);
        let at_once = flags.positive("workers").unwrap_or(half_the_cpus).min(jobs);
        let workers = at_once.saturating_mul(flags.positive("fork").unwrap_or(1));
        ensure!(
            workers <= MAX_WORKERS as u64,
            "{workers} workers are asked for, and the limit is {MAX_WORKERS}"
        );
        Ok(Self { workers, jobs, is_fork: flags.positive("fork").is_some() })
    }

    /// How many times one job's time it takes to run them all.
    fn shifts(&self) -> u32 {
        self.jobs.div_ceil(self.workers).try_into().unwrap_or(u32::MAX)
    }

    fn goes_on_after(&self, fault: Option<Fault>, flags: &Flags) -> bool {
        self.is_fork
            && flags.is_on(match fault {
                Some(Fault::Timeout) => "ignore_timeouts",
                Some(Fault::Memory) => "ignore_ooms",
                _ => "ignore_crashes",
            })
    }
}

/// The files in `folder`, readable by all as libFuzzer's are.
pub(super) fn open_corpus(folder: &Path) -> Result<CorpusFiles> {
    CorpusFiles::new(folder.into(), AtomicWriter { folder: folder.into(), mode: 0o666 })
}

pub(super) fn read_inputs(path: &Path) -> Result<Vec<Vec<u8>>> {
    ensure!(path.exists(), "The required directory \"{}\" does not exist", path.display());
    seeds::read_all(path).with_context(|| format!("cannot read {}", path.display()))
}

fn listed_seeds(flags: &Flags) -> Result<Vec<PathBuf>> {
    let list = match flags.path("seed_inputs").map(|list| list.as_os_str().as_bytes()).unwrap_or_default() {
        [b'@', file @ ..] => {
            fs::read(OsStr::from_bytes(file)).context("cannot read the list of -seed_inputs")?
        }
        list => list.into(),
    };
    let names = list.split(|&byte| byte == b',').map(<[u8]>::trim_ascii).filter(|name| !name.is_empty());
    Ok(names.map(|name| OsStr::from_bytes(name).into()).collect())
}

/// The seeds in their order, and the longest input.
fn gather_seeds(invocation: &Invocation) -> Result<(Vec<Vec<u8>>, usize)> {
    let mut all = Vec::new();
    for path in &invocation.flags.paths {
        let inputs = read_inputs(path)?;
        say!("INFO: {:8} files found in {}", inputs.len(), path.display());
        all.extend(inputs);
    }
    for path in listed_seeds(&invocation.flags)? {
        all.extend(seeds::read_all(&path).with_context(|| format!("cannot read {}", path.display()))?);
    }
    all.retain(|seed| !seed.is_empty());
    let lens = || all.iter().map(Vec::len);
    match lens().min().zip(lens().max()) {
        Some((min, max)) => {
            let (files, total, rss) = (all.len(), lens().sum::<usize>(), Progress::new(false, 0).peak_mb());
            say!("INFO: seed corpus: files: {files} min: {min}b max: {max}b total: {total}b rss: {rss}Mb");
        }
        None => {
            say!("INFO: A corpus is not provided, starting from an empty corpus");
            all.push(b"\n".into());
        }
    }
    let max_len = seeds::fit(&mut all, invocation.max_len, seeds::LIBFUZZER_MAX_LEN);
    seeds::arrange(&mut all);
    Ok((all, max_len))
}

/// As in libFuzzer, a folder that cannot be written does not end the run. It is tried again, with one warning.
fn save(corpus: &mut Option<CorpusFiles>, is_failing: &mut bool) {
    let error = corpus.as_mut().and_then(|corpus| corpus.flush().err());
    if !std::mem::replace(is_failing, error.is_some())
        && let Some(error) = error
    {
        warn!("{error:#}; new inputs are held in memory until they can be saved");
    }
}

pub(super) fn run(invocation: &Invocation) -> Result<c_int> {
    let (flags, counts) = (&invocation.flags, WorkerCounts::of(&invocation.flags)?);
    ensure!(
        !ranges(Section::Counters).is_empty(),
        "the target has no instrumented code: compile its sources with -fsanitize=fuzzer-no-link"
    );
    let first = flags.paths.first();
    let mut corpus =
        first.map(|first| invocation.require_folder(first).and_then(|()| open_corpus(first))).transpose()?;
    let (seeds, max_len) = gather_seeds(invocation)?;
    let seed_count = seeds.len() as u64;
    let runs = invocation.start_command.atheris_runs.unwrap_or(flags.number("runs"));
    let runs = u64::try_from(runs).ok().map(|runs| runs.saturating_mul(counts.jobs).max(seed_count));
    // Several workers would take their runs in batches, and one could be left without any for its last seed.
    let workers = if runs == Some(seed_count) { 1 } else { counts.workers as usize };
    let restarts = counts.is_fork || counts.jobs > 1;
    let mut session = Session::start(invocation, &Shape { seeds: &seeds, max_len, workers, runs, restarts })?;
    drop(seeds);
    session.passed_over = [Fault::Timeout, Fault::Memory].into();
    session.passed_over.retain(|&fault| counts.goes_on_after(Some(fault), flags));

    let budget = flags.duration("max_total_time").saturating_mul(counts.shifts());
    let mut progress = Progress::new(invocation.is_verbose(), max_len);
    let (mut saved, mut is_failing, mut is_seeded, mut jobs_left) =
        (Instant::now(), false, false, counts.jobs);
    while !session.launcher.is_finished() {
        let events = session.poll()?;
        let executions = session.launcher.totals().executions;
        progress.advance(if is_seeded { executions } else { executions.min(seed_count) });
        for event in events {
            match event {
                LauncherEvent::Input { serial, input, origin, edges, features, .. } => {
                    let input: Vec<u8> = input.into();
                    let is_seed = origin == InputOrigin::Seed;
                    progress.add(serial, input.len(), is_seed, edges, features);
                    if let Some(corpus) = corpus.as_mut().filter(|_| !is_seed) {
                        corpus.put(serial, input);
                    }
                }
                LauncherEvent::Failure(failure) if !counts.goes_on_after(fault_of(failure.cause), flags) => {
                    // A seed would have failed in every job.
                    jobs_left = if is_seeded { jobs_left.saturating_sub(1) } else { 0 }
                }
                _ => {}
            }
        }
        if !is_seeded && session.launcher.is_seeded() {
            is_seeded = true;
            progress.line("INITED", "");
        }
        if saved.elapsed() >= SAVE_INTERVAL {
            saved = Instant::now();
            session.launcher.active_workers().iter().take(1).for_each(|worker| progress.weigh(worker.pid));
            save(&mut corpus, &mut is_failing);
            let stop_file = flags.path("stop_file").and_then(|file| file.metadata().ok());
            if stop_file.is_some_and(|file| file.len() > 0) {
                session.wind_down();
            }
        }
        if jobs_left == 0 {
            session.stop_after_failure();
        } else if is_seeded && progress.started.elapsed() >= budget {
            session.wind_down();
        }
    }
    save(&mut corpus, &mut is_failing);
    progress.advance(session.launcher.totals().executions);
    let verdict = session.conclude();
    let cut_short = session.cut_short()?;
    if cut_short.is_none() && jobs_left > 0 {
        progress.done();
    }
    if flags.is_on("print_final_stats") {
        say!("{}", progress.final_statistics(session.slowest));
    }
    let status = verdict.or(cut_short).unwrap_or(0);
    if counts.is_fork {
        say!("INFO: exiting: {status} time: {}s", progress.started.elapsed().as_secs());
    }
    Ok(status)
}
