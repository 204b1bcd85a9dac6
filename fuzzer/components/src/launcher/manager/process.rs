//! Starts, commands and ends the processes of one worker, from the manager's side.

use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::{Duration, Instant};

use kraken_os::process::CapturedOutput;
use kraken_os::process::command::prepare_tree_root;
use kraken_os::process::tree::{ChildState, state_of};
use libafl_bolts::ClientId;
use nix::sys::signal::{Signal, killpg};
use nix::time::ClockId;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::respawn::ExitedWorker;
use super::slow_inputs::SlowInputDetector;
use crate::launcher::messages::Label;
use crate::launcher::shm::worker::{Phase, WorkerCommand, WorkerShm};
use crate::launcher::worker::connect_as_worker;

/// A retired worker waits this long before it is ended, because the annealer often wants it back.
const PARKING_TIME: Duration = Duration::from_secs(60);
/// The time that a supervisor gets to end all that its target has started.
const ABORT_TIME: Duration = Duration::from_millis(200);
/// A supervisor that stays stopped for this long while the manager runs was stopped by its target.
const STOPPED_TIME: Duration = Duration::from_secs(1);

/// How one worker is doing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct WorkerStatus {
    /// The process that is fuzzing, or 0 during a restart.
    pub pid: u32,
    /// Its executions, over all its restarts.
    pub executions: u64,
    /// The inputs that it has picked.
    pub rounds: u64,
    /// The inputs that it had at the end of its last round.
    pub corpus: u64,
    /// The failures that it has been restarted after.
    pub restarts: u64,
    /// The mean τ of its inputs: near 1 while they yield, and near 0.01 once they have stopped.
    pub mean_pheromone: Option<f64>,
    /// The label of its present round.
    #[serde(skip)]
    pub label: Label,
}

/// A supervisor with its children, in a process group of their own.
#[derive(Debug)]
pub(super) struct WorkerProcess {
    supervisor: Child,
    pub shm: WorkerShm,
    pub output: CapturedOutput,
    pub client: ClientId,
    pub slow_inputs: SlowInputDetector,
    /// Whether it was ended for damaging its channel.
    pub has_damaged_channel: bool,
    pub command: WorkerCommand,
    commanded_at: Instant,
    stopped_for: Duration,
    status: Option<ExitStatus>,
}

impl WorkerProcess {
    /// Starts `command` as worker `index`. `files` are in the order that [`crate::launcher::worker::ManagerConnection`] expects.
    pub(super) fn spawn(
        mut command: Command,
        index: usize,
        files: [&File; 4],
        shm: WorkerShm,
        client: ClientId,
    ) -> io::Result<Self> {
        let output = CapturedOutput::create()?;
        connect_as_worker(&mut command, index, files, "");
        command.process_group(0).stdin(Stdio::null()).stdout(output.stream()?).stderr(output.stream()?);
        prepare_tree_root(&mut command);
        let supervisor = command.spawn()?;
        Ok(Self {
            supervisor,
            shm,
            output,
            client,
            slow_inputs: SlowInputDetector::default(),
            has_damaged_channel: false,
            command: WorkerCommand::Run,
            commanded_at: Instant::now(),
            stopped_for: Duration::ZERO,
            status: None,
        })
    }

    /// Lets the worker run or parks it, and stops one that has long been parked.
    pub(super) fn set_wanted(&mut self, wanted: bool) {
        match (self.command, wanted) {
            (WorkerCommand::Run, false) => self.set_command(WorkerCommand::Park),
            (WorkerCommand::Park, true) => self.set_command(WorkerCommand::Run),
            // A worker that is parked among the seeds has taken one that no other would run.
            (WorkerCommand::Park, false)
                if self.commanded_at.elapsed() >= PARKING_TIME && self.is_ready() =>
            {
                self.set_command(WorkerCommand::Stop)
            }
            _ => {}
        }
    }

    /// Tells it to end after its current execution.
    pub(super) fn stop(&mut self) {
        if self.command != WorkerCommand::Abort {
            self.set_command(WorkerCommand::Stop);
        }
    }

    /// Tells it to end at once, unless it has.
    pub(super) fn abort(&mut self) {
        if self.command != WorkerCommand::Abort && self.state() != ChildState::Ended {
            self.set_command(WorkerCommand::Abort);
            self.signal(Signal::SIGCONT);
        }
    }

    fn set_command(&mut self, command: WorkerCommand) {
        self.command = command;
        self.commanded_at = Instant::now();
        self.shm.set_command(command);
    }

    pub(super) fn is_fuzzing(&self) -> bool {
        self.command == WorkerCommand::Run && self.is_ready()
    }

    /// Whether it has finished the seeds.
    fn is_ready(&self) -> bool {
        self.shm.header().ready.load(Acquire) != 0
    }

    /// Has its fuzz process replaced by a fresh one, if it is parked and has finished the seeds.
    pub(super) fn renew_if_parked(&self) {
        if self.command == WorkerCommand::Park && self.is_ready() {
            self.shm.header().needs_restart.store(1, Relaxed);
            self.shm.set_command(WorkerCommand::Park);
        }
    }

    /// Whether the worker is parked, and is not running the target on an input.
    pub(super) fn is_at_rest(&self) -> bool {
        self.command == WorkerCommand::Park && matches!(self.shm.phase(), Phase::Waiting | Phase::Starting)
    }

    /// The index of the last seed that the worker has taken, and so may not have finished.
    pub(super) fn last_seed(&self) -> Option<u64> {
        self.shm.header().last_seed.load(Relaxed).checked_sub(1)
    }

    pub(super) fn status(&self) -> WorkerStatus {
        let header = self.shm.header();
        WorkerStatus {
            pid: header.pid.load(Relaxed),
            executions: self.shm.executions(),
            rounds: self.shm.read(|counters| &counters.rounds),
            corpus: self.shm.read(|counters| &counters.corpus),
            restarts: header.restarts.load(Relaxed),
            label: self.shm.label(),
            mean_pheromone: Some(f64::from_bits(self.shm.read(|counters| &counters.mean_pheromone)))
                .filter(|mean| mean.is_normal()),
        }
    }

    pub(super) fn cpu_time(&self) -> Duration {
        let header = self.shm.header();
        let pid = Some(header.pid.load(Relaxed) as i32).filter(|&pid| pid > 0);
        let current = pid.and_then(|pid| ClockId::pid_cpu_clock_id(Pid::from_raw(pid)).ok()?.now().ok());
        Duration::from_nanos(header.past_cpu.load(Relaxed)) + current.map_or(Duration::ZERO, Duration::from)
    }

    fn state(&self) -> ChildState {
        if self.status.is_some() { ChildState::Ended } else { state_of(self.pid()) }
    }

    /// Returns whether the supervisor has ended. It also continues one that has been stopped for long, given the
    /// time `passed` since the last call.
    pub(super) fn has_ended(&mut self, passed: Duration) -> bool {
        let state = self.state();
        self.stopped_for =
            if state == ChildState::Stopped { self.stopped_for + passed } else { Duration::ZERO };
        if self.stopped_for >= STOPPED_TIME {
            self.signal(Signal::SIGCONT);
        }
        state == ChildState::Ended
    }

    /// Kills whatever is left of the group. Its number is still ours, as the leader is not yet reaped.
    pub(super) fn end(&mut self) -> io::Result<ExitStatus> {
        if let Some(status) = self.status {
            return Ok(status);
        }
        self.abort();
        while self.state() != ChildState::Ended && self.commanded_at.elapsed() < ABORT_TIME {
            std::thread::sleep(Duration::from_millis(1));
        }
        self.signal(Signal::SIGKILL);
        Ok(*self.status.insert(self.supervisor.wait()?))
    }

    /// Describes the worker after its supervisor has ended with `status`.
    pub(super) fn exited(&self, status: ExitStatus) -> ExitedWorker {
        let mut failure = self.shm.failure(status.into());
        failure.output = self.output.report();
        ExitedWorker {
            failure,
            phase: self.shm.phase(),
            command: self.command,
            executions: self.shm.executions(),
            was_fuzzing: self.is_fuzzing(),
        }
    }

    pub(super) fn signal(&self, signal: Signal) {
        if self.status.is_none() {
            _ = killpg(self.pid(), signal);
        }
    }

    pub(super) fn pid(&self) -> Pid {
        Pid::from_raw(self.supervisor.id() as i32)
    }
}

impl Drop for WorkerProcess {
    fn drop(&mut self) {
        _ = self.end();
    }
}
