//! Keeps a campaign under the memory limit of its container.
//!
//! The kernel may answer that limit by ending the whole container, with the input that did it. So a thread ends the
//! largest process of the target shortly before. Its supervisor then saves the input as a suspect.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::Duration;

use kraken_os::cgroup::MemoryCgroup;
use kraken_os::process::OomKills;
use kraken_os::process::procfs::{all_children, private_memory};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpid};

/// About the most bytes that a process can touch in a second.
const MAX_GROWTH: f64 = 8e9;
const MIN_INTERVAL: Duration = Duration::from_millis(4);
const MAX_INTERVAL: Duration = Duration::from_millis(250);

/// The use at which the guard acts, which leaves room for what is allocated between two looks.
fn threshold(limit: u64) -> u64 {
    limit - (limit / 8).min(512 << 20)
}

/// The most that one process may use under a cgroup's `limit`, so that a single input's fault is seen as that.
pub(super) fn max_for_one_process(limit: u64) -> u64 {
    limit / 4 * 3
}

/// What the guard does about the memory in use.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Relief {
    /// It ends the one process that has most of the memory.
    EndProcess,
    /// It ends the largest of many, and the campaign should go on with fewer workers.
    EndProcessAndWorker,
}

/// Chooses what to do when `used` bytes are over the threshold, and the `largest` process of the target has so many.
fn relief(used: u64, largest: u64) -> Option<Relief> {
    /// A process with less than this share of the memory is not worth ending.
    const MIN_SHARE: u64 = 256;
    match largest {
        _ if largest >= used / 2 => Some(Relief::EndProcess),
        _ if largest >= used / MIN_SHARE => Some(Relief::EndProcessAndWorker),
        _ => None,
    }
}

/// Finds the largest process below `parent`. Our own children are supervisors and reapers, and are left out.
fn largest_below(parent: Pid) -> Option<(u64, Pid)> {
    let own = |child| Some((private_memory(child), child)).filter(|_| parent != getpid());
    all_children(parent).into_iter().filter_map(|child| own(child).max(largest_below(child))).max()
}

/// The handle of the thread, which ends when this is dropped.
#[derive(Debug)]
pub(super) struct MemoryGuard {
    _alive: Sender<()>,
    /// What the thread has done.
    pub reliefs: Receiver<Relief>,
}

impl MemoryGuard {
    pub(super) fn start(cgroup: MemoryCgroup) -> Self {
        let (alive, dropped) = channel::<()>();
        let (report, reliefs) = channel();
        std::thread::spawn(move || {
            let mut interval = MIN_INTERVAL;
            while dropped.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                let used = cgroup.used();
                let room = threshold(cgroup.limit).saturating_sub(used);
                interval =
                    Duration::from_secs_f64(room as f64 / MAX_GROWTH).clamp(MIN_INTERVAL, MAX_INTERVAL);
                if room == 0
                    && let Some((largest, process)) = largest_below(getpid())
                    && let Some(relief) = relief(used, largest)
                {
                    if relief == Relief::EndProcess {
                        OomKills::add_own();
                    }
                    _ = kill(process, Signal::SIGKILL);
                    _ = report.send(relief);
                    // The kernel needs a moment to free the memory.
                    interval = MIN_INTERVAL + Duration::from_secs_f64(largest as f64 / MAX_GROWTH);
                }
            }
        });
        Self { _alive: alive, reliefs }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worker_is_given_up_only_if_no_one_process_is_to_blame() {
        for (largest, expected) in
            [(700, Some(Relief::EndProcess)), (200, Some(Relief::EndProcessAndWorker)), (1, None)]
        {
            assert_eq!(relief(1000, largest), expected);
        }
        assert!(max_for_one_process(1 << 30) < threshold(1 << 30));
    }
}
