//! Runs many inputs on several processes, and says what each one reaches.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{SyncSender, sync_channel};

use anyhow::Result;
use kraken_targets::forkserver::measurement::Measurement;
use kraken_targets::replay::Replayer;
use libafl_kraken::comparisons::ComparisonLog;

use crate::progress::StartProgress;

/// Measures the coverage of many inputs.
#[derive(Debug, Clone, Copy)]
pub struct CoverageMeter<'a> {
    /// The target and its limits.
    pub replayer: &'a Replayer,
    /// How many copies of the target run at once.
    pub processes: usize,
    /// Whether comparisons are wanted.
    pub traces: bool,
    /// Shows how many inputs have been run.
    pub start_progress: StartProgress,
}

impl CoverageMeter<'_> {
    /// Hands `take` the index and the measurement of each input, in any order. Returns how many failed instead.
    pub fn measure(self, inputs: &[Vec<u8>], mut take: impl FnMut(usize, Measurement)) -> Result<usize> {
        if let Err(error) = inputs.iter().try_for_each(|input| self.replayer.target.check_arguments(input)) {
            log::warn!("some coverage may be missing, since {error}");
        }
        let ((results, receiver), next) = (sync_channel(2 * self.processes), &AtomicUsize::new(0));
        let (mut progress, mut failures) = ((self.start_progress)("inputs measured", inputs.len()), 0);
        std::thread::scope(|scope| {
            // A real file at a fixed path can serve only one process.
            let processes = if self.replayer.target.shares_input_file() { 1 } else { self.processes };
            let threads = vec![results; processes.min(inputs.len())].into_iter();
            let threads: Vec<_> =
                threads.map(|results| scope.spawn(move || self.work(inputs, next, &results))).collect();
            for ((index, measurement), done) in receiver.iter().zip(1..) {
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
        let mut runner = self.replayer.serve()?;
        let mut log = self.traces.then(ComparisonLog::new);
        for index in
            std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|&index| index < inputs.len())
        {
            let measurement = runner
                .run(&inputs[index], log.as_deref_mut())?
                .map(|counters| Measurement::new(counters, log.as_deref()))
                .map(|measurement| Measurement { scores: runner.scores().into(), ..measurement });
            _ = results.send((index, measurement));
        }
        Ok(())
    }
}
