//! Reads what `/proc` says about a process. A process that has ended is reported as using nothing.

use std::fs;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use nix::unistd::{Pid, SysconfVar, sysconf};

/// The positions of fields in `stat`, counted from the first after the program's name.
const STATE_FIELD: usize = 0;
const PARENT_FIELD: usize = 1;

fn read(process: Pid, file: &str) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{process}/{file}")).unwrap_or_default()).into()
}

fn numbers<T: FromStr>(process: Pid, file: &str) -> Vec<T> {
    read(process, file).split_whitespace().map_while(|number| number.parse().ok()).collect()
}

/// Parses a field of a `stat` file. The program's name comes before the fields, and may hold any character.
fn stat_field<T: FromStr>(stat: &str, field: usize) -> Option<T> {
    stat.rsplit_once(')')?.1.split_whitespace().nth(field)?.parse().ok()
}

/// Returns whether this process has only one thread.
pub fn is_single_threaded() -> std::io::Result<bool> {
    Ok(fs::read_dir("/proc/self/task")?.count() == 1)
}

/// Returns whether a signal or a debugger has stopped the process.
pub fn is_stopped(process: Pid) -> bool {
    matches!(stat_field(&read(process, "stat"), STATE_FIELD), Some('T' | 't'))
}

/// Returns whether the first thread of the process has a CPU, or waits for one.
pub fn is_runnable(process: Pid) -> bool {
    stat_field(&read(process, "stat"), STATE_FIELD) == Some('R')
}

/// Returns whether the process ignores SIGCHLD, so that the statuses of its children are lost.
pub fn ignores_sigchld(process: Pid) -> bool {
    const IGNORED_FIELD: usize = 30;
    stat_field::<u64>(&read(process, "stat"), IGNORED_FIELD)
        .is_none_or(|ignored| ignored >> (libc::SIGCHLD - 1) & 1 != 0)
}

/// Returns the parent of the process.
pub fn parent_of(process: Pid) -> Option<Pid> {
    stat_field(&read(process, "stat"), PARENT_FIELD).map(Pid::from_raw)
}

/// Lists the children of the process's first thread. They include all orphans that the process has adopted.
pub fn children(process: Pid) -> Vec<Pid> {
    numbers(process, &format!("task/{process}/children")).into_iter().map(Pid::from_raw).collect()
}

fn thread_ids(process: Pid) -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().map_while(Result::ok);
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Pid::from_raw)
}

/// Lists the children of all threads of the process.
pub fn all_children(process: Pid) -> Vec<Pid> {
    let children_of = |thread| numbers(process, &format!("task/{thread}/children"));
    thread_ids(process).flat_map(children_of).map(Pid::from_raw).collect()
}

/// Returns whether the process is one that a sanitizer starts to turn addresses into names.
pub(crate) fn is_symboliser(process: Pid) -> bool {
    let name = read(process, "comm");
    name.starts_with("llvm-symbolizer") || name.contains("addr2line")
}

/// Returns the value that the variable `name` had when the process started.
pub(crate) fn variable(process: Pid, name: &str) -> Option<String> {
    read(process, "environ")
        .split('\0')
        .find_map(|entry| Some(entry.strip_prefix(name)?.strip_prefix('=')?.into()))
}

/// Returns a path that leads to `descriptor`, in this process and in one that inherits it.
pub fn path_of_descriptor(descriptor: BorrowedFd) -> PathBuf {
    format!("/proc/self/fd/{}", descriptor.as_raw_fd()).into()
}

/// Counts the open file descriptors of the process.
pub fn descriptors(process: Pid) -> u64 {
    fs::read_dir(format!("/proc/{process}/fd")).map_or(0, |entries| entries.count() as u64)
}

/// What the scheduler has given one thread since the thread started.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ThreadTimes {
    pub id: Pid,
    /// Whether it has a CPU, or waits for one.
    pub is_runnable: bool,
    /// Its time on a CPU.
    pub cpu: Duration,
    /// Its time waiting for a CPU, without a wait that is still going on.
    pub waited: Duration,
}

/// Lists the threads of the process. The list is empty if the kernel has no `schedstat` files.
pub(crate) fn threads(process: Pid) -> Vec<ThreadTimes> {
    let times_of = |id| {
        let [cpu, waited, ..] = numbers(process, &format!("task/{id}/schedstat"))[..] else { return None };
        Some(ThreadTimes {
            id,
            is_runnable: stat_field(&read(process, &format!("task/{id}/stat")), STATE_FIELD) == Some('R'),
            cpu: Duration::from_nanos(cpu),
            waited: Duration::from_nanos(waited),
        })
    };
    thread_ids(process).filter_map(times_of).collect()
}

/// The number and the arguments of the system call in which a `thread` of the process is blocked, if this process may know.
pub(crate) fn system_call(process: Pid, thread: Pid) -> String {
    read(process, &format!("task/{thread}/syscall"))
}

/// Returns the resident bytes of the process. Shared pages are left out, since most of them are the campaign's.
pub fn private_memory(process: Pid) -> u64 {
    let [_, resident, shared, ..] = numbers::<u64>(process, "statm")[..] else { return 0 };
    let page_size = sysconf(SysconfVar::PAGE_SIZE).ok().flatten().unwrap_or(4096);
    resident.saturating_sub(shared) * page_size as u64
}

#[cfg(test)]
mod tests {
    use nix::unistd::{getpid, gettid};

    use super::*;

    #[test]
    fn a_name_cannot_forge_the_fields_after_it() {
        let stat = "7 (a) T 9 (b) R 3 7";
        assert_eq!(stat_field(stat, STATE_FIELD), Some('R'));
        assert_eq!(stat_field(stat, PARENT_FIELD), Some(3));
    }

    #[test]
    fn threads_other_than_the_first_are_listed() {
        let own_times = || threads(getpid()).into_iter().find(|thread| thread.id == gettid());
        assert!(std::thread::spawn(own_times).join().unwrap().unwrap().is_runnable);
    }
}
