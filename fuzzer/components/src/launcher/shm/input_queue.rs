//! A queue of inputs in shared memory. One takes imports from the manager to the first worker that is free, and each
//! worker has one that takes its new paths to the manager.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use kraken_os::shm::Segment;

use crate::limits::MAX_INPUT_LEN;

/// The size of the header before each input, which holds its length.
const HEADER_LEN: usize = 4;

/// Whether a ring of `capacity` bytes, of which `backlog` are in use, can take an input of `len` bytes.
#[inline]
pub(crate) fn has_room(backlog: usize, len: usize, capacity: usize) -> bool {
    backlog.saturating_add(HEADER_LEN + len) <= capacity
}

/// A ring buffer with one writer and many readers. `written` and `taken` count all the bytes that were ever
/// put in and taken out.
#[derive(Debug)]
pub(crate) struct InputQueue<'a> {
    pub ring: Segment,
    pub written: &'a AtomicU64,
    pub taken: &'a AtomicU64,
}

impl InputQueue<'_> {
    pub(crate) const LEN: usize = 2 * MAX_INPUT_LEN;

    /// Returns the offset of `cursor` in the ring, and how many of `len` bytes fit between there and the
    /// ring's end.
    fn place(&self, cursor: u64, len: usize) -> (usize, usize) {
        let start = (cursor % self.ring.len() as u64) as usize;
        (start, len.min(self.ring.len() - start))
    }

    fn read(&self, cursor: u64, len: usize) -> Vec<u8> {
        let (start, first) = self.place(cursor, len);
        [&self.ring[start..][..first], &self.ring[..len - first]].concat()
    }

    /// The number of bytes that no reader has taken yet.
    pub(crate) fn backlog(&self) -> usize {
        let taken = self.taken.load(Acquire);
        self.written.load(Acquire).saturating_sub(taken) as usize
    }

    /// Empties the queue if its counts are impossible, as after a stray write.
    pub(crate) fn reset_if_damaged(&self) {
        let written = self.written.load(Acquire);
        if written.wrapping_sub(self.taken.load(Acquire)) > self.ring.len() as u64 || written > u64::MAX / 2 {
            self.written.store(0, Release);
            self.taken.store(0, Release);
        }
    }

    /// Appends `input`, and returns whether there was room.
    pub(crate) fn put(&mut self, input: &[u8]) -> bool {
        if !has_room(self.backlog(), input.len(), self.ring.len()) {
            return false;
        }
        let mut cursor = self.written.load(Acquire);
        for part in [&(input.len() as u32).to_le_bytes(), input] {
            let (start, first) = self.place(cursor, part.len());
            self.ring[start..][..first].copy_from_slice(&part[..first]);
            self.ring[..part.len() - first].copy_from_slice(&part[first..]);
            cursor = cursor.wrapping_add(part.len() as u64);
        }
        self.written.store(cursor, Release);
        true
    }

    /// Removes the oldest input, and returns it. Each input goes to one caller only.
    ///
    /// The writer can overwrite an input while it is being copied, but only after another reader has taken
    /// it. The compare-and-exchange then fails, and the damaged copy is dropped.
    pub(crate) fn take(&self) -> Option<Vec<u8>> {
        loop {
            let cursor = self.taken.load(Acquire);
            if cursor >= self.written.load(Acquire) {
                return None;
            }
            let len = u32::from_le_bytes(*self.read(cursor, HEADER_LEN).first_chunk()?);
            let input =
                self.read(cursor.wrapping_add(HEADER_LEN as u64), (len as usize).min(self.ring.len()));
            let next = cursor.wrapping_add((HEADER_LEN + input.len()) as u64);
            if self.taken.compare_exchange(cursor, next, AcqRel, Acquire).is_ok() {
                return Some(input);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    #[test]
    fn inputs_come_out_whole_and_in_order_however_the_ring_wraps() {
        let written = &AtomicU64::new(0);
        let taken = &AtomicU64::new(0);
        let mut queue = InputQueue { ring: Segment::anonymous(101).unwrap(), written, taken };
        let mut waiting = VecDeque::new();
        for round in 0..500u32 {
            let input: Vec<u8> = (0..round * 7 % 60).map(|nth| (round + nth) as u8).collect();
            while !queue.put(&input) {
                assert_eq!(queue.take(), Some(waiting.pop_front().unwrap()));
            }
            waiting.push_back(input);
        }
        assert_eq!(std::iter::from_fn(|| queue.take()).collect::<VecDeque<_>>(), waiting);
        assert_eq!(queue.backlog(), 0);
    }
}
