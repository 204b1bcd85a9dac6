//! Asks a process that hangs where it is.

use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{CapturedOutput, procfs};

const SAMPLES: usize = 16;
/// Between two samples, so that the process gets somewhere else.
const INTERVAL: Duration = Duration::from_micros(700);

/// Has the process numbered `process` print its stack to `output` several times, within `time`.
///
/// The signal is one that a process without Kraken's handler ignores. One that sleeps is left alone: it is in one
/// place, and would wake.
pub fn sample_stacks(process: u32, output: &CapturedOutput, time: Duration) {
    let (process, deadline) = (Pid::from_raw(process as i32), Instant::now() + time);
    for _ in 0..SAMPLES {
        if Instant::now() >= deadline || !procfs::is_busy(process) {
            return;
        }
        let mut printed = output.printed();
        let before = printed;
        _ = kill(process, Signal::SIGURG);
        // Until it has printed, and stopped printing.
        while Instant::now() < deadline {
            std::thread::sleep(INTERVAL);
            if std::mem::replace(&mut printed, output.printed()) == printed && printed > before {
                break;
            }
        }
    }
}
