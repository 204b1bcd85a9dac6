//! The memory that one worker shares with its supervisor and the manager.

use std::fs::File;
use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::limits::MAX_INPUT_LEN;
use crate::shared::{Segment, Zeroable, futex, new_file};

const RESTORER: usize = 4096;
const INPUT: usize = 64 << 10;
const CHANNEL: usize = INPUT + MAX_INPUT_LEN;
/// A worker that has sent this much is replaced. What the manager has read takes no memory.
const END: usize = CHANNEL + (4 << 30);

/// What the manager wants of a worker.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    Run,
    Park,
    Stop,
}

/// What a worker is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    /// The target is being loaded or initialised.
    Starting,
    /// The fuzzer's own code is running.
    Between,
    /// The target is running the input in the slot.
    Executing,
    /// A message is half written. A worker that dies now leaves its channel unusable.
    Sending,
    /// It has stopped as told.
    Finished,
    /// It has stopped over an error of the fuzzer's own.
    Broken,
    /// The input has returned, and what it left behind is being checked.
    Checking,
}

/// Each field has one writer at a time.
#[repr(C)]
pub(super) struct Header {
    order: AtomicU32,
    phase: AtomicU32,
    input_len: AtomicU64,
    /// Over all of the worker's lives, as are the other counts.
    pub executions: AtomicU64,
    /// The value of `executions` up to which it may go on.
    pub allowed: AtomicU64,
    pub rounds: AtomicU64,
    pub corpus: AtomicU64,
    pub restarts: AtomicU64,
    /// The bits of an `f64`, or 0 if there is none.
    pub mean_pheromone: AtomicU64,
    /// Ticks spent in the scheduler.
    pub selection_ticks: AtomicU64,
    /// How often the supervisor has looked at it fuzzing, and how often the target was not running then.
    pub looks: AtomicU64,
    pub looks_outside: AtomicU64,
    /// The CPU time of its earlier lives, in nanoseconds.
    pub past_cpu: AtomicU64,
    /// The process that is fuzzing.
    pub pid: AtomicU32,
    /// Not 0 once it is past the seeds.
    pub ready: AtomicU32,
    pub finds_sent: AtomicU32,
    pub finds_judged: AtomicU32,
}

// SAFETY: it has only atomic integers.
unsafe impl Zeroable for Header {}

/// Adds to a count that no one else is writing, without the cost of a locked instruction.
#[inline]
pub(super) fn bump(count: &AtomicU64, amount: u64) {
    count.store(count.load(Relaxed).wrapping_add(amount), Relaxed);
}

#[derive(Debug, Clone)]
pub(super) struct Slot(Segment);

impl Slot {
    pub(super) fn create() -> io::Result<(Self, File)> {
        let file = new_file(END)?;
        Ok((Self::open(&file)?, file))
    }

    pub(super) fn open(file: &File) -> io::Result<Self> {
        Segment::map(file, true).map(Self)
    }

    #[inline]
    pub(super) fn header(&self) -> &Header {
        &self.0.view()[0]
    }

    /// Where LibAFL's restarting manager notes its place in the channel.
    pub(super) fn restorer(&self) -> Segment {
        self.0.part(RESTORER..INPUT)
    }

    /// The LLMP page from the worker to the manager.
    pub(super) fn channel(&self) -> Segment {
        self.0.part(CHANNEL..END).named("worker")
    }

    #[inline]
    pub(super) fn order(&self) -> Order {
        [Order::Run, Order::Park]
            .get(self.header().order.load(Relaxed) as usize)
            .copied()
            .unwrap_or(Order::Stop)
    }

    pub(super) fn give(&self, order: Order) {
        self.header().order.store(order as u32, Relaxed);
        futex::wake(&self.header().order);
    }

    pub(super) fn sleep_while_parked(&self) {
        while self.order() == Order::Park {
            futex::wait(&self.header().order, Order::Park as u32, std::time::Duration::from_secs(60));
        }
    }

    pub(super) fn await_stop(&self) {
        while let order @ (Order::Run | Order::Park) = self.order() {
            futex::wait(&self.header().order, order as u32, std::time::Duration::from_secs(60));
        }
    }

    /// A value that the target has overwritten reads as `Executing`.
    pub(super) fn phase(&self) -> Phase {
        use Phase::*;
        let phases = [Starting, Between, Executing, Sending, Finished, Broken, Checking];
        phases.get(self.header().phase.load(Acquire) as usize).copied().unwrap_or(Executing)
    }

    #[inline]
    pub(super) fn enter(&self, phase: Phase) {
        self.header().phase.store(phase as u32, Release);
    }

    #[inline]
    pub(super) fn set_input(&mut self, input: &[u8]) {
        self.0[INPUT..CHANNEL][..input.len()].copy_from_slice(input);
        self.header().input_len.store(input.len() as u64, Relaxed);
    }

    /// The input that is running, or that ran last.
    pub(super) fn input(&self) -> Vec<u8> {
        self.0[INPUT..][..(self.header().input_len.load(Relaxed) as usize).min(MAX_INPUT_LEN)].to_vec()
    }
}
