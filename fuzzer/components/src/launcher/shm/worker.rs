//! The memory that one worker shares with its supervisor and the manager.
//!
//! While the target runs, its process can write only the [`LiveCounters`], the recent inputs and the new paths. Those lie
//! between read-only pages, so an overrun from a neighbouring mapping is an ordinary crash.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use kraken_os::shm::{PAGE, Segment, Zeroable, futex, new_file};

use super::costly_inputs::{MAX_RULES, SharedRule};
use super::input_queue::InputQueue;
use super::recent_inputs::RecentInputs;
use crate::launcher::failure::{Cause, Failure};
use crate::launcher::messages::Label;
use crate::limits::{MAX_INPUT_LEN, MAX_STAGES};

/// The size of the queue of new paths.
pub(crate) const NEW_PATHS_LEN: usize = 2 << 20;
// These are the offsets of the parts of the memory. The first page is a read-only guard.
const COUNTERS: usize = PAGE;
const RECENT_INPUTS: usize = COUNTERS + 4096;
const NEW_PATHS: usize = (RECENT_INPUTS + RecentInputs::LEN).next_multiple_of(PAGE);
const LANE: usize = NEW_PATHS + NEW_PATHS_LEN;
const HEADER: usize = LANE + MAX_INPUT_LEN;
const RESTORER: usize = HEADER + 4096;
const CHANNEL: usize = HEADER + PAGE;
/// The channel holds 4 GiB, and a worker that has filled it is replaced. Messages that the manager has read
/// take no memory.
const END: usize = CHANNEL + (4 << 30);

/// The value of the two canaries around the [`LiveCounters`].
const CANARY: u64 = u64::from_le_bytes(*b"unbroken");

/// What the manager wants of a worker.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::FromRepr)]
pub(crate) enum WorkerCommand {
    Run,
    /// Sleep between two executions, until the next command.
    Park,
    /// Stop after the current execution.
    Stop,
    /// Stop at once.
    Abort,
}

/// What a worker is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::FromRepr)]
pub(crate) enum Phase {
    /// The target is being loaded or initialised.
    Starting,
    /// The fuzzer's own code is running, or a custom mutator.
    Between,
    /// The target is running the latest of the recent inputs.
    Executing,
    /// The target has returned, and a check such as the one for leaks is running.
    Checking,
    /// The worker is parked, or is waiting for the others to finish the seeds.
    Waiting,
    /// A message is half written. A worker that dies now leaves its channel unusable.
    Sending,
    /// The fuzz process has stopped because it was told to.
    Finished,
    /// The fuzz process has stopped because of an error in the fuzzer itself, which ends the campaign.
    FatalError,
    /// The worker has stopped because of a problem that a new worker may not have.
    GaveUp,
    /// The fuzz process has stopped because the target wrote over the [`LiveCounters`].
    Overwritten,
}

/// The fields that seldom change, and that the target cannot write. Each has one writer at a time. Counts
/// cover all of the worker's fuzz processes.
#[repr(C)]
pub(crate) struct Header {
    /// The manager's latest [`WorkerCommand`].
    command: AtomicU32,
    /// The id of the fuzz process, or 0 while there is none.
    pub pid: AtomicU32,
    /// The worker's count of executions when it reserved its current batch of them.
    pub batch_start: AtomicU64,
    /// The count of executions at which that batch is used up.
    pub batch_end: AtomicU64,
    /// The count of executions when the current fuzz process was forked.
    pub executions_at_fork: AtomicU64,
    /// The number of the current fuzz process among all those of the campaign.
    pub process_number: AtomicU64,
    /// How often the fuzz process has been restarted after a failure.
    pub restarts: AtomicU64,
    /// How often the supervisor has sampled the phase of a running fuzz process.
    pub looks: AtomicU64,
    /// How many of those samples found the target not running.
    pub looks_outside: AtomicU64,
    /// The CPU time of the worker's earlier fuzz processes, in nanoseconds.
    pub past_cpu: AtomicU64,
    /// One more than the index of the last seed that the worker has taken, or 0.
    pub last_seed: AtomicU64,
    /// Not 0 once the worker has finished the seeds.
    pub ready: AtomicU32,
    /// Not 0 if the fuzz process should end after its round, so that a fresh one can be forked.
    pub needs_restart: AtomicU32,
    /// The number of inputs that the worker has sent to the manager.
    pub inputs_sent: AtomicU32,
    /// The number of those inputs that the manager has broadcast or dropped.
    pub inputs_handled: AtomicU32,
    /// The state of the slow lane's slot, and the length of the input in it.
    pub lane_state: AtomicU32,
    pub lane_len: AtomicU32,
    /// What stands for the cost of that input's parent, or 0 if the input is not to be cut short.
    pub lane_parent_cost: AtomicU64,
    /// The ticks that the slot's last input has taken to pass, and not 0 if it has joined the corpus.
    pub lane_ticks: AtomicU64,
    pub lane_is_kept: AtomicU64,
    /// The nanoseconds that the worker has spent on slow inputs, on failing ones, and on restarts.
    pub slow_nanos: AtomicU64,
    pub failure_nanos: AtomicU64,
    pub restart_nanos: AtomicU64,
    /// How many executions have been cut short.
    pub cuts: AtomicU64,
    /// How many of `rules` are in use.
    pub rule_count: AtomicU32,
    pub rules: [SharedRule; MAX_RULES],
}

/// The counters that the fuzz process updates all the time. The target can write over them, so they lie
/// between two canaries, which a stray write is likely to change.
#[repr(C)]
pub(crate) struct LiveCounters {
    first_canary: AtomicU64,
    pub executions: AtomicU64,
    phase: AtomicU64,
    /// The number of broadcast messages that the worker has read.
    pub imports: AtomicU64,
    /// Not 0 while an input from the import queue is being run.
    pub is_running_offer: AtomicU64,
    /// The number of those inputs that have been run to their end, or to a failure that has been reported.
    pub offers_run: AtomicU64,
    pub rounds: AtomicU64,
    /// The number of inputs in the worker's corpus.
    pub corpus: AtomicU64,
    /// Roughly the memory that the worker's corpus takes.
    pub corpus_bytes: AtomicU64,
    /// The mean pheromone as the bits of an `f64`, or 0 if the scheduler has none.
    pub mean_pheromone: AtomicU64,
    /// Ticks spent in the scheduler.
    pub selection_ticks: AtomicU64,
    /// The index of the stage that is running.
    pub stage: AtomicU64,
    /// The ticks at which that stage began, or 0 between stages.
    pub stage_started: AtomicU64,
    /// The ticks that the picked input takes, while its children may be cut short; otherwise 0.
    pub parent_cost: AtomicU64,
    /// The serial number of the picked input.
    pub parent_serial: AtomicU64,
    /// The ticks at which the fuzz process had initialised the target.
    pub initialised: AtomicU64,
    /// Not 0 while an execution is traced, which makes it slower.
    pub is_traced: AtomicU64,
    /// How many inputs were not run, because they matched a rule.
    pub avoided: AtomicU64,
    /// The bytes that were ever put into the queue of new paths, and those that the manager has taken out.
    pub paths_written: AtomicU64,
    pub paths_taken: AtomicU64,
    pub stages: [StageCounters; MAX_STAGES],
    /// The label of the present round.
    pub label: AtomicU64,
    /// The children in that round that have had a new edge or a best score.
    pub finds_in_round: AtomicU64,
    /// The ticks at which the round began, or 0 before the first. They are moved on while the worker is parked.
    pub round_started: AtomicU64,
    /// The count of executions at that time.
    pub executions_before_round: AtomicU64,
    /// A word for each label, which the fuzzer may use as it likes.
    pub label_cells: [AtomicU64; Label::COUNT],
    pub labels: [StageCounters; Label::COUNT],
    last_canary: AtomicU64,
}

/// What one stage or one label has cost, over all fuzz processes of the worker.
#[repr(C)]
pub(crate) struct StageCounters {
    pub executions: AtomicU64,
    pub ticks: AtomicU64,
}

const _: () = assert!(size_of::<Header>() <= RESTORER - HEADER);
const _: () = assert!(size_of::<LiveCounters>() <= RECENT_INPUTS - COUNTERS);

// SAFETY: it has only atomic integers.
unsafe impl Zeroable for Header {}
// SAFETY: likewise.
unsafe impl Zeroable for LiveCounters {}

impl LiveCounters {
    /// Counts the input from the import queue as run, if one was being run.
    pub(crate) fn finish_offer(&self) {
        self.offers_run.fetch_add(self.is_running_offer.swap(0, Relaxed), Release);
    }

    #[inline]
    pub(crate) fn has_canaries(&self) -> bool {
        (self.first_canary.load(Relaxed) == CANARY) & (self.last_canary.load(Relaxed) == CANARY)
    }
}

/// Adds to a count that no one else is writing, without the cost of a locked instruction.
#[inline]
pub(crate) fn bump(count: &AtomicU64, amount: u64) {
    count.store(count.load(Relaxed).wrapping_add(amount), Relaxed);
}

/// One process's mapping of a worker's shared memory.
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
        shm.reset_counters(0);
        Ok((shm, file))
    }

    pub(crate) fn open(file: &File) -> io::Result<Self> {
        let memory = Segment::map(file, true)?;
        memory.set_writable(0..COUNTERS, false);
        memory.set_apart(HEADER..CHANNEL + PAGE);
        Ok(Self {
            header: memory.part(HEADER..RESTORER),
            counters: memory.part(COUNTERS..RECENT_INPUTS),
            recent_inputs: RecentInputs::on(memory.part(RECENT_INPUTS..NEW_PATHS)),
            memory,
        })
    }

    /// Allows or forbids this process to write the header, the restorer and the front of the channel.
    pub(crate) fn set_writable(&self, writable: bool) {
        self.memory.set_writable(HEADER..CHANNEL + PAGE, writable);
    }

    /// Allows or forbids this process to write the range `bytes` of the channel, apart from its front. The
    /// cost grows with the size of the range.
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

    /// The counters, unchecked, for the fuzz process. Other processes use [`Self::read`], which checks the
    /// canaries.
    #[inline]
    pub(crate) fn counters(&self) -> &LiveCounters {
        &self.counters.view()[0]
    }

    /// The memory in which LibAFL's restarting event manager saves its position in the channel.
    pub(crate) fn restorer(&self) -> Segment {
        self.memory.part(RESTORER..CHANNEL)
    }

    /// The queue of the inputs that have run through a new set of edges.
    pub(crate) fn new_paths(&self) -> InputQueue<'_> {
        let LiveCounters { paths_written, paths_taken, .. } = self.counters();
        InputQueue { ring: self.memory.part(NEW_PATHS..LANE), written: paths_written, taken: paths_taken }
    }

    /// The slow lane's slot.
    pub(crate) fn lane(&self) -> Segment {
        self.memory.part(LANE..HEADER)
    }

    /// The LLMP page from the worker to the manager.
    pub(crate) fn channel(&self) -> Segment {
        self.memory.part(CHANNEL..END)
    }

    #[inline]
    pub(crate) fn command(&self) -> WorkerCommand {
        WorkerCommand::from_repr(self.header().command.load(Relaxed) as usize).unwrap_or(WorkerCommand::Abort)
    }

    pub(crate) fn set_command(&self, command: WorkerCommand) {
        self.header().command.store(command as u32, Relaxed);
        futex::wake(&self.header().command);
    }

    /// Sleeps while the manager's command is `command`, for at most `timeout`.
    pub(crate) fn sleep_while(&self, command: WorkerCommand, timeout: Duration) {
        futex::wait(&self.header().command, command as u32, timeout);
    }

    /// Returns the count of executions and the phase, or `None` if the target has written over the counters.
    fn executions_and_phase(&self) -> Option<(u64, Phase)> {
        let header = self.header();
        let counters = self.counters();
        // The worker may raise these three counts meanwhile. Read from least to greatest, they still come out
        // sorted.
        let counts =
            [&header.batch_start, &counters.executions, &header.batch_end].map(|count| count.load(Acquire));
        let phase = Phase::from_repr(counters.phase.load(Acquire) as usize)?;
        (counts.is_sorted() && counters.has_canaries()).then_some((counts[1], phase))
    }

    /// Whether the counters show no sign of a stray write.
    pub(crate) fn is_intact(&self) -> bool {
        self.executions_and_phase().is_some()
    }

    /// The count of executions. If the counters have been overwritten, it is the count at the start of the
    /// batch.
    pub(crate) fn executions(&self) -> u64 {
        self.executions_and_phase()
            .map_or_else(|| self.header().batch_start.load(Relaxed), |(executions, _)| executions)
    }

    /// The phase. If the counters have been overwritten it is `Executing`, since only the target can have
    /// done that.
    pub(crate) fn phase(&self) -> Phase {
        self.executions_and_phase().map_or(Phase::Executing, |(_, phase)| phase)
    }

    /// Reads one of the counters, or returns 0 if they have been overwritten.
    pub(crate) fn read(&self, field: impl FnOnce(&LiveCounters) -> &AtomicU64) -> u64 {
        Some(field(self.counters()).load(Relaxed)).filter(|_| self.is_intact()).unwrap_or(0)
    }

    /// The label of the present round, or of the one in which the fuzz process ended.
    pub(crate) fn label(&self) -> Label {
        Label(self.read(|counters| &counters.label) as u8)
    }

    /// Sets the count of executions, zeroes the other counters, and writes the canaries.
    pub(crate) fn reset_counters(&self, executions: u64) {
        let counters = self.counters();
        self.counters.view::<AtomicU64>().iter().for_each(|word| word.store(0, Relaxed));
        counters.executions.store(executions, Relaxed);
        counters.first_canary.store(CANARY, Release);
        counters.last_canary.store(CANARY, Release);
    }

    #[inline]
    pub(crate) fn enter(&self, phase: Phase) {
        self.counters().phase.store(phase as u64, Release);
    }

    /// The input that is running, or that ran last.
    pub(crate) fn input(&self) -> Vec<u8> {
        self.recent_inputs.input(self.executions()).into()
    }

    /// Describes a failure of the latest input, without the process's output. If the counters have been
    /// overwritten, it is not certain which input that was, and the failure is marked as doubtful.
    pub(crate) fn failure(&self, cause: Cause) -> Failure {
        let first = self.header().executions_at_fork.load(Relaxed).saturating_add(1);
        let earlier = self.recent_inputs.inputs_of(first..self.executions());
        let is_doubtful = cause.may_be_external() || !self.is_intact();
        Failure { cause, input: self.input(), earlier, output: Vec::new(), is_doubtful, label: self.label() }
    }
}
