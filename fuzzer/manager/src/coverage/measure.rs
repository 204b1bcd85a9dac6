//! Runs many inputs on several processes, and says what each one reaches.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{SyncSender, sync_channel};

use anyhow::Result;
use kraken_campaign::target::forkserver::{Counters, CoverageRunner};
use kraken_campaign::target::replay::Replayer;
use libafl_kraken::comparisons::{ComparisonLog, Operands};
use libafl_kraken::coverage::scan::classify;

use crate::progress::StartProgress;

/// An array of counters: the file of its program or library, and its length.
pub type Map = (PathBuf, usize);

/// What one input did.
#[derive(Debug, Default)]
pub struct Measurement {
    /// For each map, the edges that were taken, with a bit for the range that each one's count was in.
    pub maps: Vec<(Map, Vec<(u32, u8)>)>,
    pub comparisons: Vec<(u32, Operands)>,
}

/// Gives each feature of any map one number, whichever libraries a process has loaded.
#[derive(Debug, Default)]
pub struct Numbering {
    starts: HashMap<Map, u32>,
    edges: u32,
}

impl Numbering {
    /// A feature's number is 8 times its edge's, and its range.
    pub fn features(&mut self, measurement: Measurement) -> Vec<u32> {
        let mut features = Vec::new();
        for (map, edges) in measurement.maps {
            let next = self.edges + map.1 as u32;
            let start = *self.starts.entry(map).or_insert_with(|| std::mem::replace(&mut self.edges, next));
            features.extend(edges.iter().map(|(edge, range)| 8 * (start + edge) + range.trailing_zeros()));
        }
        features
    }
}

fn taken(Counters { module, hits }: Counters) -> (Map, Vec<(u32, u8)>) {
    const CHUNK: usize = 64;
    let chunks = hits.chunks(CHUNK).zip((0..).step_by(CHUNK)).filter(|(chunk, _)| **chunk != [0; CHUNK]);
    let edges = chunks.flat_map(|(chunk, first)| (first..).zip(chunk)).filter(|(_, count)| **count != 0);
    ((module.into(), hits.len()), edges.map(|(edge, &count)| (edge, classify(count))).collect())
}

/// How to measure.
#[derive(Debug, Clone, Copy)]
pub struct CoverageMeter<'a> {
    pub replayer: &'a Replayer,
    pub processes: usize,
    /// Whether comparisons are wanted.
    pub traces: bool,
    /// Shows how many inputs have been run.
    pub start_progress: StartProgress,
}

impl CoverageMeter<'_> {
    /// Hands `take` the index and the measurement of each input, in any order. Returns how many failed instead.
    pub fn measure(self, inputs: &[Vec<u8>], mut take: impl FnMut(usize, Measurement)) -> Result<usize> {
        let ((results, inbox), next) = (sync_channel(2 * self.processes), &AtomicUsize::new(0));
        let (mut progress, mut failures) = ((self.start_progress)("inputs measured", inputs.len()), 0);
        std::thread::scope(|scope| {
            let threads = vec![results; self.processes.min(inputs.len())].into_iter();
            let threads: Vec<_> =
                threads.map(|results| scope.spawn(move || self.work(inputs, next, &results))).collect();
            for ((index, measurement), done) in inbox.iter().zip(1..) {
                measurement.map_or_else(|| failures += 1, |measurement| take(index, measurement));
                progress.set(done);
            }
            threads.into_iter().try_for_each(|thread| thread.join().expect("measuring panicked"))
        })?;
        Ok(failures)
    }

    fn work(
        self,
        inputs: &[Vec<u8>],
        next: &AtomicUsize,
        results: &SyncSender<(usize, Option<Measurement>)>,
    ) -> Result<()> {
        let mut runner = CoverageRunner::new(self.replayer.target.clone(), self.replayer.limits)?;
        let mut log = self.traces.then(ComparisonLog::new);
        for index in
            std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|&index| index < inputs.len())
        {
            let measurement = runner.run(&inputs[index], log.as_deref_mut())?.map(|counters| Measurement {
                maps: counters.into_iter().map(taken).collect(),
                comparisons: log.iter().flat_map(|log| log.iter()).collect(),
            });
            _ = results.send((index, measurement));
        }
        Ok(())
    }
}
