//! Starts the manager of one build, and carries the messages to and from it.

use std::io::{self, BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{Sender, channel};
use std::thread;

use kraken_os::process::command::unblock_signals_and_die_with_parent;
use kraken_os::process::procfs;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::protocol::{self, Assignment, Order, Report};

/// Something that has happened to one build.
#[derive(Debug)]
pub(super) enum Message {
    /// Its manager has sent a report, or has printed a line.
    Report(Report),
    /// Its manager has ended, and all its reports have come.
    Ended,
    /// The input of the finding in this folder has been run on the target's other builds.
    CrossChecked(PathBuf),
}

/// The coordinator's inbox. Each message has the number of its build.
pub(super) type Messages = Sender<(usize, Message)>;

/// A running manager. It is killed if it is dropped, or if this process ends.
#[derive(Debug)]
pub(super) struct ManagerProcess {
    child: Child,
    orders: Sender<Order>,
}

impl ManagerProcess {
    /// Starts a manager for the build that has this `number`. Call it on the main thread.
    pub(super) fn spawn(assignment: Assignment, number: usize, messages: &Messages) -> io::Result<Self> {
        // This path works even if the program's file has been replaced. The build is named only for those who list processes.
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0("kraken")
            .args(["fuzz", "--coordinated"])
            .arg(Path::new(".").join(&assignment.job.build));
        command.args(log::log_enabled!(log::Level::Debug).then_some("--verbose"));
        // In a group of its own, it gets Ctrl-C and Ctrl-Z only through the coordinator.
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        unblock_signals_and_die_with_parent(&mut command);
        let mut child = command.spawn()?;
        let streams = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (Some(mut input), Some(output), Some(errors)) = streams else {
            unreachable!("all three are pipes")
        };
        let (orders, queue) = channel();
        let process = Self { child, orders };
        thread::Builder::new().spawn(move || {
            protocol::send(&mut input, &assignment)?;
            queue.iter().try_for_each(|order: Order| protocol::send(&mut input, &order))
        })?;
        let notes = messages.clone();
        let printed = thread::Builder::new().spawn(move || {
            for line in BufReader::new(errors).split(b'\n').map_while(Result::ok) {
                _ = notes
                    .send((number, Message::Report(Report::Note(String::from_utf8_lossy(&line).into()))));
            }
        })?;
        let messages = messages.clone();
        thread::Builder::new().spawn(move || {
            let mut output = BufReader::new(output);
            while let Some(report) = protocol::receive(&mut output) {
                _ = messages.send((number, Message::Report(report)));
            }
            _ = printed.join();
            _ = messages.send((number, Message::Ended));
        })?;
        Ok(process)
    }

    /// Queues `order`. It never waits.
    pub(super) fn order(&self, order: Order) {
        // If the manager has ended, `Message::Ended` says so.
        _ = self.orders.send(order);
    }

    /// Makes it end as it would at Ctrl-C, even if it is stopped or still reading its seeds.
    pub(super) fn interrupt(&self) {
        self.signal(Signal::SIGTERM);
        self.signal(Signal::SIGCONT);
    }

    pub(super) fn signal(&self, signal: Signal) {
        _ = kill(self.id(), signal);
    }

    pub(super) fn is_stopped(&self) -> bool {
        procfs::is_stopped(self.id())
    }

    fn id(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    /// Returns how it has ended. Call it after [`Message::Ended`].
    pub(super) fn wait(mut self) -> io::Result<ExitStatus> {
        self.child.wait()
    }
}

impl Drop for ManagerProcess {
    fn drop(&mut self) {
        _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
