//! Child processes, signals and CPU affinity. All of the benchmark's `unsafe` is here.

use std::fs::File;
use std::io;
use std::mem::{size_of, zeroed};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;

/// How often a wait looks at its condition.
pub const POLL: Duration = Duration::from_millis(20);

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Fuzzers run in groups of their own, out of Ctrl-C's reach, so this process must live to end them.
pub fn catch_interrupts() {
    extern "C" fn note(_: libc::c_int) {
        INTERRUPTED.store(true, Ordering::Relaxed);
    }
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        // SAFETY: the handler only stores to an atomic.
        unsafe { libc::signal(signal, note as *const () as libc::sighandler_t) };
    }
}

pub fn check_interrupt() -> Result<()> {
    ensure!(!INTERRUPTED.load(Ordering::Relaxed), "interrupted; the same command resumes the run");
    Ok(())
}

/// Runs a command to its end and returns what it printed. A failure's error quotes its last messages.
pub fn output_of(command: &mut Command) -> Result<String> {
    let name = command.get_program().to_string_lossy().into_owned();
    let output = command.output().with_context(|| format!("cannot run {name}"))?;
    check_interrupt()?;
    ensure!(output.status.success(), "{name} failed ({}):\n{}", output.status, last_lines(&output.stderr));
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Runs a command to its end and reads the JSON that it printed.
pub fn json_of<T: DeserializeOwned>(command: &mut Command) -> Result<T> {
    serde_json::from_str(&output_of(command)?)
        .with_context(|| format!("cannot read the output of {command:?}"))
}

fn last_lines(text: &[u8]) -> String {
    let text = String::from_utf8_lossy(text);
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(15)..].join("\n")
}

/// The first `count` CPUs that this process may use.
pub fn first_cpus(count: usize) -> Result<Vec<usize>> {
    // SAFETY: zeros are a valid set, the size is that of the set, and each index is below `CPU_SETSIZE`.
    let allowed: Vec<usize> = unsafe {
        let mut set = zeroed();
        libc::sched_getaffinity(0, size_of::<libc::cpu_set_t>(), &mut set);
        (0..libc::CPU_SETSIZE as usize).filter(|&cpu| libc::CPU_ISSET(cpu, &set)).collect()
    };
    let chosen = allowed.get(..count);
    Ok(chosen
        .with_context(|| {
            format!("--cores and --at-once ask for {count} CPUs, and only {} are available", allowed.len())
        })?
        .to_vec())
}

/// Marks a System V segment for removal. One that is already gone is no error.
pub fn remove_segment(id: i32) {
    // SAFETY: `IPC_RMID` reads no buffer.
    unsafe { libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut()) };
}

/// A process and its descendants. Dropping it ends them all.
pub struct Group {
    leader: Child,
    log: PathBuf,
    /// Once the leader is collected and its group killed, the id may go to a stranger.
    status: Option<ExitStatus>,
}

impl Group {
    /// Starts `command` without core dumps, appending all its output to `log`. It is pinned to `cpus`, if there are any.
    pub fn start(command: &mut Command, cpus: &[usize], log: &Path) -> Result<Self> {
        let file = File::options().create(true).append(true).open(log)?;
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).process_group(0);
        let is_pinned = !cpus.is_empty();
        // SAFETY: the CPUs come from `first_cpus`, so they fit in the set. Between fork and exec the closure
        // only makes system calls.
        unsafe {
            let mut set = zeroed();
            cpus.iter().for_each(|&cpu| libc::CPU_SET(cpu, &mut set));
            command.pre_exec(move || {
                libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
                if is_pinned && libc::sched_setaffinity(0, size_of::<libc::cpu_set_t>(), &set) != 0 {
                    return Err(io::Error::last_os_error());
                }
                Ok(())
            });
        }
        let leader =
            command.spawn().with_context(|| format!("cannot run {}", command.get_program().display()))?;
        Ok(Self { leader, log: log.to_owned(), status: None })
    }

    /// The leader's status, if it has ended. Whatever it left running is then killed.
    pub fn status(&mut self) -> Option<ExitStatus> {
        if self.status.is_none() {
            let status = self.leader.try_wait().ok().flatten()?;
            self.signal(libc::SIGKILL);
            self.status = Some(status);
        }
        self.status
    }

    /// Waits up to `timeout` for the leader to end.
    pub fn wait(&mut self, timeout: Duration) -> Option<ExitStatus> {
        let start = Instant::now();
        while self.status().is_none() && start.elapsed() < timeout {
            std::thread::sleep(POLL);
        }
        self.status
    }

    /// Waits for the leader to end, unless the user interrupts.
    pub fn finish(&mut self) -> Result<ExitStatus> {
        loop {
            check_interrupt()?;
            if let Some(status) = self.wait(POLL) {
                return Ok(status);
            }
        }
    }

    pub fn id(&self) -> u32 {
        self.leader.id()
    }

    pub fn signal(&self, signal: libc::c_int) {
        if self.status.is_none() {
            // SAFETY: no memory is passed, and the group is the one that `start` made.
            unsafe { libc::killpg(self.leader.id() as libc::pid_t, signal) };
        }
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// An error that quotes the end of the log.
    pub fn failure(&self, what: &str) -> anyhow::Error {
        anyhow::anyhow!("{what}; {} ends with:\n{}", self.log.display(), last_lines(self.log().as_bytes()))
    }
}

impl Drop for Group {
    /// Asks first, so that an engine can release its shared memory.
    fn drop(&mut self) {
        self.signal(libc::SIGINT);
        if self.wait(Duration::from_secs(3)).is_none() {
            self.signal(libc::SIGKILL);
            let _ = self.leader.wait();
        }
    }
}
