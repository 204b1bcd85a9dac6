//! libFuzzer's lines of progress and its final statistics.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use nix::sys::resource::UsageWho;

use crate::harness::fault::peak_mb;

/// There is no `counters` line before this.
const FIRST_PULSE: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(super) struct Progress {
    is_shown: bool,
    max_len: usize,
    pub started: Instant,
    executions: u64,
    corpus: Corpus,
    worker_mb: u64,
}

#[derive(Debug, Default)]
struct Corpus {
    edges: u64,
    features: u64,
    /// By serial number.
    lens: HashMap<u32, usize>,
    bytes: usize,
    longest: usize,
    added: u64,
}

impl Progress {
    pub(super) fn new(is_shown: bool, max_len: usize) -> Self {
        Self {
            is_shown,
            max_len,
            started: Instant::now(),
            executions: 0,
            corpus: Corpus::default(),
            worker_mb: 0,
        }
    }

    /// Takes in the count of executions, with a `counters` line if it has passed a power of two.
    pub(super) fn advance(&mut self, executions: u64) {
        let before = std::mem::replace(&mut self.executions, executions);
        if before.leading_zeros() > executions.leading_zeros() && self.started.elapsed() >= FIRST_PULSE {
            self.line("pulse ", "");
        }
    }

    /// Takes in the memory of the process numbered `worker`.
    pub(super) fn weigh(&mut self, worker: u32) {
        let status = std::fs::read_to_string(format!("/proc/{worker}/status")).unwrap_or_default();
        let kib = status
            .split_whitespace()
            .skip_while(|&word| word != "VmHWM:")
            .nth(1)
            .and_then(|kib| kib.parse().ok());
        self.worker_mb = self.worker_mb.max(kib.unwrap_or(0u64) >> 10);
    }

    pub(super) fn peak_mb(&self) -> u64 {
        self.worker_mb.max(peak_mb(UsageWho::RUSAGE_CHILDREN)).max(peak_mb(UsageWho::RUSAGE_SELF))
    }

    /// Takes in an input of the corpus, with a line unless it is a seed.
    pub(super) fn add(&mut self, serial: u32, len: usize, is_seed: bool, edges: u64, features: u64) {
        let corpus = &mut self.corpus;
        let replaced = corpus.lens.insert(serial, len);
        corpus.edges += edges;
        corpus.features += features;
        corpus.bytes = corpus.bytes + len - replaced.unwrap_or(0);
        corpus.longest = corpus.longest.max(len);
        if !is_seed {
            corpus.added += 1;
            let end = format!(" L: {len}/{}", corpus.longest);
            self.line(if replaced.is_some() { "REDUCE" } else { "NEW   " }, &end);
        }
    }

    fn speed(&self) -> u64 {
        (self.executions as f64 / self.started.elapsed().as_secs_f64().max(1.0)) as u64
    }

    pub(super) fn line(&self, what: &str, end: &str) {
        let Self { executions, corpus: Corpus { edges, features, bytes, .. }, max_len, .. } = *self;
        if self.is_shown {
            let size = match bytes {
                ..0x4000 => format!("{bytes}b"),
                0x4000..0x100_0000 => format!("{}Kb", bytes >> 10),
                _ => format!("{}Mb", bytes >> 20),
            };
            let (inputs, speed, rss) = (self.corpus.lens.len(), self.speed(), self.peak_mb());
            say!(
                "#{executions}\t{what} cov: {edges} ft: {features} corp: {inputs}/{size} lim: {max_len} exec/s: {speed} rss: {rss}Mb{end}"
            );
        }
    }

    pub(super) fn done(&self) {
        self.line("DONE  ", "");
        if self.is_shown {
            say!("Done {} runs in {} second(s)", self.executions, self.started.elapsed().as_secs());
        }
    }

    pub(super) fn final_statistics(&self, slowest: Duration) -> String {
        let rows = [
            ("number_of_executed_units:", self.executions),
            ("average_exec_per_sec:", self.speed()),
            ("new_units_added:", self.corpus.added),
            ("slowest_unit_time_sec:", slowest.as_secs()),
            ("peak_rss_mb:", self.peak_mb()),
        ];
        rows.map(|(name, value)| format!("stat::{name:<25} {value}")).join("\n")
    }
}
