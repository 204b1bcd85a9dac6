//! A worker's last inputs, where they outlive its crash. Keeping many costs the same one copy as keeping one.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use kraken_os::shm::Segment;

use crate::launcher::failure::Sequence;
use crate::limits::MAX_INPUT_LEN;

/// The places of this many executions are noted, each under its number.
const ENTRIES: usize = 4096;
const BYTES: usize = ENTRIES * size_of::<AtomicU64>();
/// Writing starts again from the front after this many bytes, which fit in a processor's cache.
const LAP: usize = 128 << 10;
/// Long inputs draw a lap out until it has this many, or that many bytes.
const MIN_INPUTS: usize = 16;
const MAX_LAP: usize = 4 << 20;

#[derive(Debug, Clone)]
pub(crate) struct RecentInputs {
    memory: Segment,
    /// The writer's own: where the next input goes, and how many this lap has.
    end: usize,
    in_lap: usize,
}

impl RecentInputs {
    pub(crate) const LEN: usize = BYTES + MAX_LAP + MAX_INPUT_LEN;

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
        self.memory[BYTES + self.end..][..input.len()].copy_from_slice(input);
        self.entry(execution).store((self.end as u64) << 32 | input.len() as u64, Relaxed);
        (self.end, self.in_lap) = (self.end + input.len(), self.in_lap + 1);
    }

    /// Within the journal, whatever the target has written there.
    fn place(&self, execution: u64) -> Range<usize> {
        let entry = self.entry(execution).load(Relaxed);
        let (start, len) = ((entry >> 32) as usize, entry as u32 as usize);
        if start < MAX_LAP && len <= MAX_INPUT_LEN { start..start + len } else { 0..0 }
    }

    pub(crate) fn input(&self, execution: u64) -> &[u8] {
        &self.memory[BYTES..][self.place(execution)]
    }

    /// The inputs of the last of `executions` that have not been overwritten, given that the next is the latest.
    pub(crate) fn recall(&self, executions: Range<u64>) -> Sequence {
        let latest = self.place(executions.end);
        let (mut next, mut is_last_lap) = (latest.start, false);
        let is_whole = |&execution: &u64| {
            let place = self.place(execution);
            let follows = place.end == next || next == 0 && !std::mem::replace(&mut is_last_lap, true);
            next = place.start;
            follows && !(is_last_lap && place.start < latest.end)
        };
        let oldest = executions.clone().rev().take(ENTRIES - 1).take_while(is_whole).last();
        (oldest.unwrap_or(executions.end)..executions.end).map(|execution| self.input(execution)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_recalled_is_the_end_of_what_was_recorded() {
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
                    let recalled: Vec<Vec<u8>> =
                        recent_inputs.recall(0..nth as u64).iter().map(Vec::from).collect();
                    assert!(
                        inputs[..nth].ends_with(&recalled) && recalled.len() >= at_least,
                        "{lens:?} {nth}"
                    );
                    assert_eq!(recent_inputs.input(nth as u64), input);
                }
            }
        }
    }
}
