//! The memory that one worker shares with its supervisor and the manager.
//!
//! While the target runs, its process can write only the pulse and the journal. They lie between parts that it
//! cannot, so an overrun from a neighbouring mapping is a plain crash.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use kraken_os::shm::{PAGE, Segment, Zeroable, futex, new_file};

use super::recent_inputs::RecentInputs;
use crate::launcher::failure::{Cause, Failure};
use crate::limits::MAX_STAGES;

const COUNTERS: usize = PAGE;
const RECENT_INPUTS: usize = COUNTERS + 4096;
const HEADER: usize = (RECENT_INPUTS + RecentInputs::LEN).next_multiple_of(PAGE);
const RESTORER: usize = HEADER + 4096;
const CHANNEL: usize = HEADER + PAGE;
/// A worker that has sent this much is replaced. What the manager has read takes no memory.
const END: usize = CHANNEL + (4 << 30);

const SEAL: u64 = u64::from_le_bytes(*b"unbroken");

/// What the manager wants of a worker.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum WorkerCommand {
    Run,
    Park,
    /// After the current execution.
    Stop,
    /// At once.
    Abort,
}

/// What a worker is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    /// The target is being loaded or initialised.
    Starting,
    /// The fuzzer's own code is running, or a custom mutator.
    Between,
    /// The target is running the latest input in the journal.
    Executing,
    /// The input has returned, and what it left behind is being checked.
    Checking,
    /// It is parked, or waits for the others to run the seeds.
    Waiting,
    /// A message is half written. A worker that dies now leaves its channel unusable.
    Sending,
    /// It has stopped as told.
    Finished,
    /// It has stopped over an error of the fuzzer's own.
    Broken,
    /// It has stopped over trouble that may pass.
    Stuck,
    /// It has stopped because the target wrote over the pulse.
    Overwritten,
}

/// What seldom changes. Each field has one writer at a time, and counts are over all of the worker's lives.
#[repr(C)]
pub(crate) struct Header {
    order: AtomicU32,
    /// The process that is fuzzing.
    pub pid: AtomicU32,
    /// The executions that it had made when it took its last batch, and that it will have made with it.
    pub made: AtomicU64,
    pub allowed: AtomicU64,
    /// The executions that it had made when this life began.
    pub born_at: AtomicU64,
    /// The number of this life among all of the campaign's.
    pub life: AtomicU64,
    pub restarts: AtomicU64,
    /// How often the supervisor has looked at it fuzzing, and how often the target was not running then.
    pub looks: AtomicU64,
    pub looks_outside: AtomicU64,
    /// The CPU time of its earlier lives, in nanoseconds.
    pub past_cpu: AtomicU64,
    /// Not 0 once it is past the seeds.
    pub ready: AtomicU32,
    /// Not 0 if this life is to end after its round, and another to begin.
    pub needs_restart: AtomicU32,
    pub inputs_sent: AtomicU32,
    pub inputs_judged: AtomicU32,
}

/// What the worker writes all the time. A stray write of the target's is likely to break a seal.
#[repr(C)]
pub(crate) struct LiveCounters {
    first_seal: AtomicU64,
    pub executions: AtomicU64,
    phase: AtomicU64,
    pub imports: AtomicU64,
    pub rounds: AtomicU64,
    pub corpus: AtomicU64,
    /// Roughly the memory that its corpus takes.
    pub corpus_bytes: AtomicU64,
    /// The bits of an `f64`, or 0 if there is none.
    pub mean_pheromone: AtomicU64,
    /// Ticks spent in the scheduler.
    pub selection_ticks: AtomicU64,
    /// The index of the stage that is running.
    pub stage: AtomicU64,
    pub stages: [StageCounters; MAX_STAGES],
    last_seal: AtomicU64,
}

/// What one stage has cost, over all fuzz processes of the worker.
#[repr(C)]
pub(crate) struct StageCounters {
    pub executions: AtomicU64,
    pub ticks: AtomicU64,
}

// SAFETY: it has only atomic integers.
unsafe impl Zeroable for Header {}
// SAFETY: likewise.
unsafe impl Zeroable for LiveCounters {}

impl LiveCounters {
    #[inline]
    pub(crate) fn is_sealed(&self) -> bool {
        (self.first_seal.load(Relaxed) == SEAL) & (self.last_seal.load(Relaxed) == SEAL)
    }
}

/// Adds to a count that no one else is writing, without the cost of a locked instruction.
#[inline]
pub(crate) fn bump(count: &AtomicU64, amount: u64) {
    count.store(count.load(Relaxed).wrapping_add(amount), Relaxed);
}

#[derive(Debug, Clone)]
pub(crate) struct WorkerShm {
    memory: Segment,
    header: Segment,
    counters: Segment,
    pub recent_inputs: RecentInputs,
}

impl WorkerShm {
    pub(crate) fn create() -> io::Result<(Self, File)> {
        let file = new_file(END)?;
        let shm = Self::open(&file)?;
        shm.reseal(0);
        Ok((shm, file))
    }

    pub(crate) fn open(file: &File) -> io::Result<Self> {
        let memory = Segment::map(file, true)?;
        memory.set_writable(0..COUNTERS, false);
        memory.set_apart(HEADER..CHANNEL + PAGE);
        let (header, counters) = (memory.part(HEADER..RESTORER), memory.part(COUNTERS..RECENT_INPUTS));
        Ok(Self {
            header,
            counters,
            recent_inputs: RecentInputs::on(memory.part(RECENT_INPUTS..HEADER)),
            memory,
        })
    }

    /// Allows or forbids this process to write the header, the restorer and the front of the channel.
    pub(crate) fn set_writable(&self, writable: bool) {
        self.memory.set_writable(HEADER..CHANNEL + PAGE, writable);
    }

    /// Likewise for `bytes` of the rest of the channel. The cost grows with their number.
    pub(crate) fn set_channel_writable(&self, bytes: Range<usize>, writable: bool) {
        let [start, end] = [bytes.start, bytes.end].map(|at| CHANNEL + at.clamp(PAGE, END - CHANNEL));
        if start < end {
            self.memory.set_writable(start / PAGE * PAGE..end, writable);
        }
    }

    #[inline]
    pub(crate) fn header(&self) -> &Header {
        &self.header.view()[0]
    }

    /// For the worker. Others read it through [`Self::read`].
    #[inline]
    pub(crate) fn counters(&self) -> &LiveCounters {
        &self.counters.view()[0]
    }

    /// Where LibAFL's restarting manager notes its place in the channel.
    pub(crate) fn restorer(&self) -> Segment {
        self.memory.part(RESTORER..CHANNEL)
    }

    /// The LLMP page from the worker to the manager.
    pub(crate) fn channel(&self) -> Segment {
        self.memory.part(CHANNEL..END)
    }

    #[inline]
    pub(crate) fn order(&self) -> WorkerCommand {
        let orders = [WorkerCommand::Run, WorkerCommand::Park, WorkerCommand::Stop];
        orders.get(self.header().order.load(Relaxed) as usize).copied().unwrap_or(WorkerCommand::Abort)
    }

    pub(crate) fn give(&self, order: WorkerCommand) {
        self.header().order.store(order as u32, Relaxed);
        futex::wake(&self.header().order);
    }

    /// Sleeps while the order is `order`, for at most `timeout`.
    pub(crate) fn sleep_under(&self, order: WorkerCommand, timeout: Duration) {
        futex::wait(&self.header().order, order as u32, timeout);
    }

    /// The executions and the phase, unless the pulse has been overwritten.
    fn vitals(&self) -> Option<(u64, Phase)> {
        use Phase::*;
        let phases =
            [Starting, Between, Executing, Checking, Waiting, Sending, Finished, Broken, Stuck, Overwritten];
        let (header, counters) = (self.header(), self.counters());
        // In this order, since all three rise meanwhile.
        let counts = [&header.made, &counters.executions, &header.allowed].map(|count| count.load(Acquire));
        let phase = *phases.get(counters.phase.load(Acquire) as usize)?;
        (counts.is_sorted() && counters.is_sealed()).then_some((counts[1], phase))
    }

    pub(crate) fn is_intact(&self) -> bool {
        self.vitals().is_some()
    }

    /// If the pulse has been overwritten, the last count that is certain.
    pub(crate) fn executions(&self) -> u64 {
        self.vitals().map_or_else(|| self.header().made.load(Relaxed), |(executions, _)| executions)
    }

    /// Only the target overwrites the pulse, so that reads as `Executing`.
    pub(crate) fn phase(&self) -> Phase {
        self.vitals().map_or(Phase::Executing, |(_, phase)| phase)
    }

    /// A field of the pulse, or 0 if that has been overwritten.
    pub(crate) fn read(&self, field: impl FnOnce(&LiveCounters) -> &AtomicU64) -> u64 {
        Some(field(self.counters()).load(Relaxed)).filter(|_| self.is_intact()).unwrap_or(0)
    }

    /// Starts the pulse afresh.
    pub(crate) fn reseal(&self, executions: u64) {
        let counters = self.counters();
        self.counters.view::<AtomicU64>().iter().for_each(|word| word.store(0, Relaxed));
        counters.executions.store(executions, Relaxed);
        [&counters.first_seal, &counters.last_seal].iter().for_each(|seal| seal.store(SEAL, Release));
    }

    #[inline]
    pub(crate) fn enter(&self, phase: Phase) {
        self.counters().phase.store(phase as u64, Release);
    }

    /// The input that is running, or that ran last.
    pub(crate) fn input(&self) -> Vec<u8> {
        self.recent_inputs.input(self.executions()).into()
    }

    /// A failure that is blamed on that input, as yet without the output. Without the pulse that is a guess.
    pub(crate) fn failure(&self, cause: Cause) -> Failure {
        let first = self.header().born_at.load(Relaxed).saturating_add(1);
        let (earlier, is_doubtful) = (
            self.recent_inputs.recall(first..self.executions()),
            cause.may_be_external() || !self.is_intact(),
        );
        Failure { cause, input: self.input(), earlier, output: Vec::new(), is_doubtful }
    }
}
