//! Samples the stack of a hanging process, to show which function holds the loop.

use std::time::{Duration, Instant};

use nix::libc;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{CapturedOutput, procfs};

const SAMPLES: usize = 16;
/// The pause between two samples, in which the process gets somewhere else.
const INTERVAL: Duration = Duration::from_micros(700);

/// What a thread is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Activity {
    Running,
    /// It waits for the thread of this id to end.
    Joining(i32),
    /// It waits for a mutex.
    Locking,
    /// It waits for another thread to signal something, as an idle one in a pool does.
    Waiting,
    /// It sleeps, or waits for something outside its process.
    Sleeping,
}

impl Activity {
    /// Reads the `syscall` file of a thread that is not running. The C library waits with a futex, whose value tells what for.
    fn of(syscall: &str, threads: &[i32]) -> Self {
        let mut words = syscall.split_whitespace();
        if words.next() != Some(&libc::SYS_futex.to_string()) {
            return Self::Sleeping;
        }
        let mut arguments =
            words.map(|word| u64::from_str_radix(word.trim_start_matches("0x"), 16).unwrap_or(0) as i32);
        match (arguments.nth(1).unwrap_or(0), arguments.next().unwrap_or(0)) {
            (operation, 2) if operation == libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG => Self::Locking,
            (operation, value) if operation & libc::FUTEX_PRIVATE_FLAG == 0 && threads.contains(&value) => {
                Self::Joining(value)
            }
            _ => Self::Waiting,
        }
    }
}

/// The thread that the first of `threads` seems to be waiting for. The busiest of the others come first.
fn awaited(threads: &[(i32, Activity)]) -> Option<(i32, Activity)> {
    let ((_, first), others) = threads.split_first()?;
    let find = |wanted: &[Activity]| others.iter().find(|(_, activity)| wanted.contains(activity)).copied();
    match first {
        Activity::Running => None,
        Activity::Joining(id) => others.iter().find(|(other, _)| other == id).copied(),
        Activity::Locking | Activity::Sleeping => find(&[Activity::Running]),
        Activity::Waiting => find(&[Activity::Running])
            .or_else(|| find(&[Activity::Locking]))
            .or_else(|| find(&[Activity::Sleeping])),
    }
}

fn activities(process: Pid) -> Vec<(i32, Activity)> {
    let mut threads = procfs::threads(process);
    threads.sort_by_key(|thread| {
        (thread.id != process, std::cmp::Reverse((thread.cpu.as_millis() / 100, thread.id)))
    });
    let ids = Vec::from_iter(threads.iter().map(|thread| thread.id.as_raw()));
    let activity = |thread: &procfs::ThreadTimes| {
        if thread.is_runnable {
            Activity::Running
        } else {
            Activity::of(&procfs::system_call(process, thread.id), &ids)
        }
    };
    threads.iter().map(|thread| (thread.id.as_raw(), activity(thread))).collect()
}

/// Sends SIGURG to one `thread`. `crashes.c` takes the value 2 as an order to stay in its handler for a while, since the signal
/// would end a sleep and with it the hang.
#[allow(unsafe_code)]
fn signal_thread(process: Pid, thread: i32, must_stay: bool) {
    // These are the first fields of a `siginfo_t`: the signal, an error, a code, padding, the sender, its user and a value.
    let mut details = [0; 32];
    details[..7].copy_from_slice(&[libc::SIGURG, 0, libc::SI_QUEUE, 0, 0, 0, 1 + i32::from(must_stay)]);
    // SAFETY: the kernel reads 128 bytes, which the array has.
    unsafe {
        libc::syscall(libc::SYS_rt_tgsigqueueinfo, process.as_raw(), thread, libc::SIGURG, details.as_ptr())
    };
}

/// Has `process` print its stack to `output` several times, within `time`. If its first thread waits for another, that one does.
///
/// It sends SIGURG, which a process without Kraken's handler ignores. A first thread that sleeps is left alone, since its stack
/// does not change and the signal would wake it.
pub fn sample_stacks(process: Pid, output: &CapturedOutput, time: Duration) {
    let deadline = Instant::now() + time;
    for _ in 0..SAMPLES {
        let mut printed = output.printed();
        let before = printed;
        let is_running = procfs::is_runnable(process);
        let other = if is_running { None } else { awaited(&activities(process)) };
        match other {
            _ if Instant::now() >= deadline => return,
            _ if is_running => _ = kill(process, Signal::SIGURG),
            Some((thread, activity)) => signal_thread(process, thread, activity != Activity::Running),
            None => return,
        }
        // Wait until the process has printed something, and has stopped printing. Go prints only for its first thread, which
        // sleeps for a moment each time that its goroutine is preempted.
        while Instant::now() < deadline {
            std::thread::sleep(INTERVAL);
            let is_done = std::mem::replace(&mut printed, output.printed()) == printed && printed > before;
            if is_done || !is_running && procfs::is_runnable(process) {
                break;
            }
        }
        if printed > before && other.is_some_and(|(_, activity)| activity != Activity::Running) {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Activity::{Joining, Locking, Running, Sleeping, Waiting};
    use super::*;

    #[test]
    fn a_futex_tells_what_a_thread_waits_for() {
        for (arguments, expected) in
            [("0x1 0x109 0x7", Joining(7)), ("0x1 0x80 0x2", Locking), ("0x1 0x189 0x7", Waiting)]
        {
            assert_eq!(Activity::of(&format!("{} {arguments} 0x0", libc::SYS_futex), &[6, 7]), expected);
        }
        assert_eq!(Activity::of("", &[]), Sleeping);
    }

    #[test]
    fn the_thread_that_is_sampled_is_the_one_that_the_first_waits_for() {
        for (activities, expected) in [
            (&[Running, Running][..], None),
            (&[Joining(2), Running, Sleeping], Some(2)),
            (&[Waiting, Waiting, Sleeping, Running], Some(3)),
            (&[Waiting, Waiting, Sleeping], Some(2)),
            (&[Waiting, Waiting], None),
            (&[Locking, Sleeping], None),
            (&[Sleeping, Running], Some(1)),
        ] {
            let threads = Vec::from_iter((0..).zip(activities.iter().copied()));
            assert_eq!(awaited(&threads).map(|(id, _)| id), expected, "{activities:?}");
        }
    }
}
