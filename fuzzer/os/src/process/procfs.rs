//! What `/proc` says about a process. One that has ended uses nothing.

use std::fs;
use std::str::FromStr;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

fn read(process: Pid, file: &str) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{process}/{file}")).unwrap_or_default()).into()
}

fn numbers<T: FromStr>(process: Pid, file: &str) -> Vec<T> {
    read(process, file).split_whitespace().map_while(|number| number.parse().ok()).collect()
}

/// A field of `stat`, counted from the first after the name, which may hold anything.
fn stat_field<T: FromStr>(process: Pid, field: usize) -> Option<T> {
    read(process, "stat").rsplit_once(')')?.1.split_whitespace().nth(field)?.parse().ok()
}

/// Whether this process has only one thread.
pub fn is_single_threaded() -> std::io::Result<bool> {
    Ok(fs::read_dir("/proc/self/task")?.count() == 1)
}

/// Whether a signal or a debugger has stopped it.
pub fn is_stopped(process: Pid) -> bool {
    matches!(stat_field(process, 0), Some('T' | 't'))
}

/// Whether its first thread has a CPU, or waits for one.
pub fn is_busy(process: Pid) -> bool {
    stat_field(process, 0) == Some('R')
}

pub fn parent_of(process: Pid) -> Option<Pid> {
    stat_field(process, 1).map(Pid::from_raw)
}

/// Those of its first thread, which are all that it has adopted too.
pub fn children(process: Pid) -> Vec<Pid> {
    numbers(process, &format!("task/{process}/children")).into_iter().map(Pid::from_raw).collect()
}

pub fn descriptors(process: Pid) -> u64 {
    fs::read_dir(format!("/proc/{process}/fd")).map_or(0, |entries| entries.count() as u64)
}

/// All the time that it has waited for a CPU.
pub fn time_queued(process: Pid) -> Duration {
    Duration::from_nanos(numbers(process, "schedstat").get(1).copied().unwrap_or(0))
}

/// Its resident bytes. Shared pages are left out: most are the campaign's, which the target did not ask for.
pub fn private_memory(process: Pid) -> u64 {
    let [_, resident, shared, ..] = numbers::<u64>(process, "statm")[..] else { return 0 };
    // SAFETY: `sysconf` has no preconditions.
    resident.saturating_sub(shared) * unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64
}

/// Tells whether the kernel has just killed a process for lack of memory, on the machine or in a cgroup.
#[derive(Debug)]
pub struct OomKills {
    /// The kernel's count at the last two looks. It rises a while before the victim has ended.
    counts: [u64; 2],
    looked: Instant,
}

fn oom_kills() -> u64 {
    let counts = fs::read_to_string("/proc/vmstat").unwrap_or_default();
    counts.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()).unwrap_or(0)
}

impl OomKills {
    /// Counts from now on.
    pub fn from_now() -> Self {
        Self { counts: [oom_kills(); 2], looked: Instant::now() }
    }

    /// Forgets the kills of more than a few seconds ago. Call it often.
    pub fn age(&mut self) {
        if self.looked.elapsed() >= Duration::from_secs(2) {
            *self = Self { counts: [self.counts[1], oom_kills()], looked: Instant::now() };
        }
    }

    /// Whether there has been a kill, which is then forgotten.
    pub fn take(&mut self) -> bool {
        std::mem::replace(self, Self::from_now()).counts[0] < self.counts[0]
    }
}
