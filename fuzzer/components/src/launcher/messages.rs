//! What travels over LLMP beside LibAFL's own events.

use libafl_bolts::llmp::Tag;
use serde::{Deserialize, Serialize};

use crate::coverage::{Coverage, Regions};

/// The tag of a [`Failure`]. It goes to the manager only: workers take every message for an event.
pub(super) const FAILURE: Tag = Tag(0x4b52_0001);

/// Why an input is announced.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Origin {
    Seed,
    Mutation,
    /// It takes the place of the input with the same serial number.
    Replacement,
}

/// The `observers_buf` of an `Event::NewTestcase`: all that others need in order not to run the input.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Announcement {
    pub origin: Origin,
    pub coverage: Coverage,
    pub regions: Regions,
}

/// How a worker's process ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    /// By this signal.
    Signal(i32),
    /// It exited with this status, as it does after a sanitizer's report.
    Exit(i32),
    /// One input ran for longer than the limit.
    Timeout,
    /// It used more memory than the limit.
    OutOfMemory,
}

impl From<std::process::ExitStatus> for Cause {
    fn from(status: std::process::ExitStatus) -> Self {
        use std::os::unix::process::ExitStatusExt;
        status.code().map_or(Self::Signal(status.signal().unwrap_or(0)), Self::Exit)
    }
}

impl std::fmt::Display for Cause {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match *self {
            Self::Signal(number) => match nix::sys::signal::Signal::try_from(number) {
                Ok(signal) => write!(out, "{signal}"),
                Err(_) => write!(out, "signal {number}"),
            },
            Self::Exit(status) => write!(out, "exit status {status}"),
            Self::Timeout => out.write_str("timeout"),
            Self::OutOfMemory => out.write_str("out of memory"),
        }
    }
}

/// An execution that a worker did not survive, as seen from outside its process.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Failure {
    /// How the process ended.
    pub cause: Cause,
    /// The bytes that the target was given.
    pub input: Vec<u8>,
    /// The end of what the process printed.
    pub output: Vec<u8>,
}
