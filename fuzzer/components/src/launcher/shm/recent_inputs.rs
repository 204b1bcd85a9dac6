//! A ring buffer of a worker's latest inputs, in shared memory, where they survive a crash.
//!
//! Each input is copied once, so keeping many costs no more than keeping only the last one.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use kraken_os::shm::Segment;

use crate::launcher::failure::Sequence;
use crate::limits::MAX_INPUT_LEN;

/// The memory begins with an index, which has the offset and the length of the inputs of this many
/// executions.
const ENTRIES: usize = 4096;
/// The offset at which the inputs' bytes begin.
const DATA: usize = ENTRIES * size_of::<AtomicU64>();
/// Writing wraps around to the front after this many bytes, so that the buffer stays in the CPU's cache. One
/// pass from the front is a *lap*.
const LAP: usize = 128 << 10;
/// A lap of long inputs goes on until it has this many inputs, or `MAX_LAP` bytes.
const MIN_INPUTS: usize = 16;
const MAX_LAP: usize = 4 << 20;

#[derive(Debug, Clone)]
pub(crate) struct RecentInputs {
    memory: Segment,
    /// The offset for the next input. Only the process that writes knows this.
    end: usize,
    /// The number of inputs in the current lap.
    in_lap: usize,
}

impl RecentInputs {
    pub(crate) const LEN: usize = DATA + MAX_LAP + MAX_INPUT_LEN;

    pub(crate) fn on(memory: Segment) -> Self {
        Self { memory, end: 0, in_lap: 0 }
    }

    #[inline]
    fn entry(&self, execution: u64) -> &AtomicU64 {
        &self.memory.view()[execution as usize % ENTRIES]
    }

    #[inline]
    pub(crate) fn record(&mut self, execution: u64, input: &[u8]) {
        if self.end >= LAP && (self.in_lap >= MIN_INPUTS || self.end >= MAX_LAP) {
            (self.end, self.in_lap) = (0, 0);
        }
        self.memory[DATA + self.end..][..input.len()].copy_from_slice(input);
        self.entry(execution).store((self.end as u64) << 32 | input.len() as u64, Relaxed);
        (self.end, self.in_lap) = (self.end + input.len(), self.in_lap + 1);
    }

    /// Returns the range of an execution's input. The range is in bounds even if the target has corrupted the
    /// index.
    fn range_of(&self, execution: u64) -> Range<usize> {
        let entry = self.entry(execution).load(Relaxed);
        let start = (entry >> 32) as usize;
        let len = entry as u32 as usize;
        if start < MAX_LAP && len <= MAX_INPUT_LEN { start..start + len } else { 0..0 }
    }

    pub(crate) fn input(&self, execution: u64) -> &[u8] {
        &self.memory[DATA..][self.range_of(execution)]
    }

    /// Returns the inputs of the last of `executions`, as far back as they have not been overwritten. The
    /// execution `executions.end` must be the latest one recorded.
    pub(crate) fn inputs_of(&self, executions: Range<u64>) -> Sequence {
        let latest = self.range_of(executions.end);
        let mut next = latest.start;
        let mut is_last_lap = false;
        let is_whole = |&execution: &u64| {
            let range = self.range_of(execution);
            let follows = range.end == next || next == 0 && !std::mem::replace(&mut is_last_lap, true);
            next = range.start;
            follows && !(is_last_lap && range.start < latest.end)
        };
        let oldest = executions.clone().rev().take(ENTRIES - 1).take_while(is_whole).last();
        (oldest.unwrap_or(executions.end)..executions.end).map(|execution| self.input(execution)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_recorded_inputs_are_kept() {
        let lens: [(&[usize], usize, usize); 4] = [
            (&[0, 1, 9], 10_000, ENTRIES - 1),
            (&[1000, 0, 3000], 500, LAP / 2000),
            (&[LAP, 5], 70, MIN_INPUTS - 2),
            (&[MAX_LAP, 0], 5, 0),
        ];
        for (lens, count, at_least) in lens {
            let mut recent_inputs = RecentInputs::on(Segment::anonymous(RecentInputs::LEN).unwrap());
            let inputs: Vec<Vec<u8>> =
                (0..count).map(|nth| vec![nth as u8; lens[nth % lens.len()]]).collect();
            for (nth, input) in inputs.iter().enumerate() {
                recent_inputs.record(nth as u64, input);
                if nth + 40 >= count {
                    let kept: Vec<Vec<u8>> =
                        recent_inputs.inputs_of(0..nth as u64).iter().map(Vec::from).collect();
                    assert!(inputs[..nth].ends_with(&kept) && kept.len() >= at_least, "{lens:?} {nth}");
                    assert_eq!(recent_inputs.input(nth as u64), input);
                }
            }
        }
    }
}
