//! Samples the stack of a hanging process, to show which function holds the loop.

use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{CapturedOutput, procfs};

const SAMPLES: usize = 16;
/// The pause between two samples, in which the process gets somewhere else.
const INTERVAL: Duration = Duration::from_micros(700);

/// Has `process` print its stack to `output` several times, within `time`.
///
/// It sends SIGURG, which a process without Kraken's handler ignores. A sleeping process is left alone, since its stack
/// does not change and the signal would wake it.
pub fn sample_stacks(process: Pid, output: &CapturedOutput, time: Duration) {
    let deadline = Instant::now() + time;
    for _ in 0..SAMPLES {
        // Go's first thread sleeps for a moment each time that its goroutine is preempted.
        while !procfs::is_runnable(process)
            && Instant::now() < deadline
            && procfs::threads(process).iter().any(|thread| thread.is_runnable)
        {
            std::thread::sleep(INTERVAL);
        }
        if Instant::now() >= deadline || !procfs::is_runnable(process) {
            return;
        }
        let mut printed = output.printed();
        let before = printed;
        _ = kill(process, Signal::SIGURG);
        // Wait until the process has printed something, and has stopped printing.
        while Instant::now() < deadline {
            std::thread::sleep(INTERVAL);
            if std::mem::replace(&mut printed, output.printed()) == printed && printed > before {
                break;
            }
        }
    }
}
