//! What is known of an execution that a worker did not survive.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use kraken_os::process::OomKills;
use kraken_os::watch::Exceeded;
use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

/// How a worker's process ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    /// By this signal.
    Signal(i32),
    /// It exited with this status, as it does after a sanitizer's report.
    Exit(i32),
    /// One input ran for longer than the limit.
    Timeout,
    /// It used more memory than the limit, or than the kernel could give it.
    OutOfMemory,
    /// It wrote over the memory that it shares with its supervisor.
    WildWrite,
}

impl Cause {
    /// Why a process ended with `status`, given the kernel's `kills` for lack of memory.
    pub fn of(status: ExitStatus, kills: &mut OomKills) -> Self {
        if status.signal() == Some(libc::SIGKILL) && kills.take() { Self::OutOfMemory } else { status.into() }
    }

    /// Whether it is a signal that people and service managers send.
    pub fn may_be_external(self) -> bool {
        use libc::{SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
        matches!(self, Self::Signal(SIGKILL | SIGTERM | SIGINT | SIGHUP | SIGQUIT | SIGUSR1 | SIGUSR2))
    }
}

impl From<ExitStatus> for Cause {
    fn from(status: ExitStatus) -> Self {
        status.code().map_or(Self::Signal(status.signal().unwrap_or(0)), Self::Exit)
    }
}

impl From<Exceeded> for Cause {
    fn from(limit: Exceeded) -> Self {
        match limit {
            Exceeded::Time => Self::Timeout,
            Exceeded::Memory => Self::OutOfMemory,
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Signal(number) => match Signal::try_from(number) {
                Ok(signal) => write!(out, "{signal}"),
                Err(_) => write!(out, "signal {number}"),
            },
            Self::Exit(status) => write!(out, "exit status {status}"),
            Self::Timeout => out.write_str("timeout"),
            Self::OutOfMemory => out.write_str("out of memory"),
            Self::WildWrite => out.write_str("wild write"),
        }
    }
}

/// Inputs end to end, each after its length as four bytes, the lowest first.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sequence(#[serde(with = "serde_bytes")] pub Vec<u8>);

impl Sequence {
    /// The inputs, as far as they are whole.
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            let (len, after) = rest.split_first_chunk()?;
            let input;
            (input, rest) = after.split_at_checked(u32::from_le_bytes(*len) as usize)?;
            Some(input)
        })
    }
}

impl<'a> FromIterator<&'a [u8]> for Sequence {
    fn from_iter<T: IntoIterator<Item = &'a [u8]>>(inputs: T) -> Self {
        let mut bytes = Vec::new();
        for input in inputs {
            bytes.extend((input.len() as u32).to_le_bytes());
            bytes.extend(input);
        }
        Self(bytes)
    }
}

/// An execution that a worker did not survive, as seen from outside its process.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Failure {
    /// How the process ended.
    pub cause: Cause,
    /// The bytes that the target was given.
    pub input: Vec<u8>,
    /// The last inputs that the same process was given before, oldest first.
    pub earlier: Sequence,
    /// The end of what the process printed.
    pub output: Vec<u8>,
    /// Whether it may not be the target's doing, which only a replay can tell.
    pub is_doubtful: bool,
    /// The label of its round.
    pub label: super::messages::Label,
}
