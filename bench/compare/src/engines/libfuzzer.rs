//! Clang's libFuzzer: one process per core on a shared corpus, each replaced when it fails.
//!
//! That is what `-jobs` with `-workers` does, except that a replacement gets only the time that is left.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};

use super::{Campaign, Engine, Job, STOP_TIMEOUT, numbers_after};
use crate::corpus::files_in;
use crate::crates;
use crate::library::Library;
use crate::process::Group;
use crate::toolchain::{Compiler, Toolchain};

pub fn build(tools: &Toolchain, library: &Library) -> Result<PathBuf> {
    if library.is_rust() {
        return crates::build_for_libfuzzer(tools, library);
    }
    let (cc, cxx) = (tools.llvm("clang"), tools.llvm("clang++"));
    let (flags, engine) = ("-O2 -fsanitize=fuzzer-no-link", "-fsanitize=fuzzer".into());
    tools.build(&Compiler { name: "libfuzzer", cc, cxx, flags, engine, variables: &[] }, library)
}

/// Chooses whether a failure's report names its frames. Leaks are no failures, and neither are the duplicate globals
/// that ASan sees in Rust programs.
pub fn set_reports(command: &mut Command, with_symbols: bool) -> &mut Command {
    let switch = u8::from(with_symbols);
    command
        .env("ASAN_OPTIONS", format!("symbolize={switch}:detect_leaks=0:detect_odr_violation=0"))
        .env("UBSAN_OPTIONS", format!("symbolize={switch}"))
        .env("RUST_BACKTRACE", switch.to_string())
}

/// The edges that the libFuzzer build `judge` counts for the `corpora` together. It runs in `folder`.
pub fn edges_of<'a>(judge: &Path, corpora: impl Iterator<Item = &'a PathBuf>, folder: &Path) -> Result<u64> {
    let mut command = Command::new(judge);
    // An engine may keep an input that asks for more memory than libFuzzer allows.
    command.current_dir(folder).args(["-runs=0", "-rss_limit_mb=0"]).args(corpora);
    let log = set_reports(&mut command, false).output()?.stderr;
    let edges = edges_in(&String::from_utf8_lossy(&log));
    edges.with_context(|| format!("the judge fails on the corpus in {}", folder.display()))
}

/// The edges that libFuzzer has counted once it has run its whole corpus.
fn edges_in(log: &str) -> Option<u64> {
    numbers_after("INITED cov", log).next()
}

pub struct LibFuzzer<'a> {
    job: &'a Job<'a>,
    workers: Vec<Group>,
    /// Whether a worker is known to have got past its seeds.
    has_started: bool,
}

impl<'a> LibFuzzer<'a> {
    pub fn start(job: &'a Job) -> Result<Self> {
        std::fs::create_dir(job.output())?;
        let workers = (0..job.cpus.len()).map(|index| start_worker(job, index, job.time));
        Ok(Self { job, workers: workers.collect::<Result<_>>()?, has_started: false })
    }
}

fn start_worker(job: &Job, index: usize, time: Duration) -> Result<Group> {
    let mut command = Command::new(job.program);
    command.arg(job.output()).arg(&job.library.seeds).arg("-print_final_stats=1");
    // Naming functions and stack frames would start a symbolizer, at the cost of fuzzing time.
    set_reports(&mut command, false).arg("-print_funcs=0");
    command.args((job.contender.engine == Engine::LibfuzzerVp).then_some("-use_value_profile=1"));
    command.arg(format!("-timeout={}", job.timeout.as_secs()));
    command.arg(format!("-max_total_time={}", time.as_secs() + 1));
    command.args(job.library.dictionary.iter().map(|path| format!("-dict={}", path.display())));
    job.spawn(&mut command, &job.cpus[index..=index], &format!("worker-{index}"))
}

impl Campaign for LibFuzzer<'_> {
    fn corpus_folders(&self) -> Vec<PathBuf> {
        vec![self.job.output()]
    }

    fn failures(&self) -> Vec<PathBuf> {
        let mut files = files_in(self.job.folder).unwrap_or_default();
        files.retain(|file| {
            file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"crash-"))
        });
        files
    }

    fn supervise(&mut self, left: Duration) -> Result<()> {
        for (index, worker) in self.workers.iter_mut().enumerate() {
            if let Some(status) = worker.status() {
                // The log grows with each restart, so it is read only if it may show a failure to start.
                if status.code() == Some(1) && !self.has_started {
                    self.has_started = worker.log().contains("INITED");
                }
                if status.code() == Some(1) && !self.has_started {
                    return Err(worker.failure("it could not start"));
                }
                *worker = start_worker(self.job, index, left)?;
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<u64> {
        // libFuzzer's graceful stop, which prints the final statistics.
        self.workers.iter().for_each(|worker| worker.signal(libc::SIGUSR1));
        let mut total = 0;
        for worker in &mut self.workers {
            worker.wait(STOP_TIMEOUT);
            total += executions(&worker.log());
        }
        Ok(total)
    }
}

/// The total over all the processes that wrote to one log.
pub fn executions(log: &str) -> u64 {
    numbers_after("stat::number_of_executed_units", log).sum()
}

#[test]
fn executions_add_up_over_restarts() {
    let log = "#9 NEW cov: 3\nstat::number_of_executed_units: 120\nstat::average_exec_per_sec:     60\n\
               INFO: Seed: 7\nstat::number_of_executed_units: 3\n";
    assert_eq!(executions(log), 123);
}

#[test]
fn a_log_has_edges_only_if_the_whole_corpus_was_run() {
    for (log, count) in [
        ("#64\tpulse  cov: 9 ft: 9\n#70\tINITED cov: 12 ft: 30\n#70\tDONE   cov: 12\n", Some(12)),
        ("#64\tpulse  cov: 9\nthread 'main' (7) panicked at src/a.rs:7:9:\nit panicked at once\n", None),
        ("==1== ERROR: libFuzzer: timeout\n", None),
    ] {
        assert_eq!(edges_in(log), count, "{log}");
    }
}
