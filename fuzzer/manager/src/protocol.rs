//! What a coordinator and the manager of one build tell each other, through the manager's standard input and output.
//!
//! Both are the same program file, so the messages have no version.

use std::ffi::OsString;
use std::io::{self, Read, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::plan::Job;

/// The first message to a manager.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Assignment {
    /// What it is to do.
    pub job: Job,
    /// The cores to start with.
    pub cores: usize,
    /// Whether this is the target's main build, whose folder holds the corpus.
    pub is_main: bool,
    /// Whether the target has other builds.
    pub has_other_builds: bool,
    /// Whether the build has not been started before in this run.
    pub is_first_start: bool,
    /// The variables for a store, which no process may have in its environment.
    pub credentials: Vec<(String, String)>,
}

/// A later message to a manager.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Order {
    /// Run at most this many workers. With none, wait.
    Cores(usize),
    /// Run these inputs, which another build of the target has kept or failed on.
    Check(Vec<Vec<u8>>),
    /// Run these inputs in a part of the time. Each has the number of the target that it comes from.
    Try(Vec<(usize, Vec<u8>)>),
    /// Answer with [`Report::Paths`], of about this many bytes at most.
    SendPaths(usize),
    /// Save everything and end.
    Stop,
}

/// How far a manager has got.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// Whether the target has run an input.
    pub has_started: bool,
    /// Whether it has run its seeds and its corpus.
    pub is_seeded: bool,
    /// How many inputs of [`Order::Check`] it has run.
    pub checked: usize,
    /// How many inputs of [`Order::Try`] it has given to its workers.
    pub tried: usize,
}

/// A message from a manager.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Report {
    /// Its status, as JSON.
    Status(String),
    Progress(Progress),
    /// Whether its harness can reach the change.
    ReachesChange(bool),
    /// A line for the user.
    Note(String),
    /// The folder of a new finding.
    Finding(OsString),
    /// An input has joined its corpus. One that was tried has the number of the target that it came from.
    Kept {
        source: Option<usize>,
        input: Vec<u8>,
    },
    /// Inputs that have each run through a new set of edges.
    Paths(Vec<Vec<u8>>),
    /// See [`CampaignEvent::Unsaved`](kraken_triage::events::CampaignEvent::Unsaved).
    Unsaved(String),
    /// See [`CampaignEvent::Unwritable`](kraken_triage::events::CampaignEvent::Unwritable).
    Unwritable,
    /// See [`CampaignEvent::Incomplete`](kraken_triage::events::CampaignEvent::Incomplete).
    Incomplete(String),
    /// It ends because of this error.
    Failed(String),
}

/// Writes `message` after its length.
pub(crate) fn send(pipe: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    let bytes = postcard::to_allocvec(message).map_err(io::Error::other)?;
    pipe.write_all(&[&(bytes.len() as u64).to_le_bytes()[..], &bytes].concat())?;
    pipe.flush()
}

/// Reads the next message. There is none once the other process has ended.
pub(crate) fn receive<T: DeserializeOwned>(pipe: &mut impl Read) -> Option<T> {
    let mut len = [0; 8];
    pipe.read_exact(&mut len).ok()?;
    let mut bytes = Vec::new();
    pipe.take(u64::from_le_bytes(len)).read_to_end(&mut bytes).ok()?;
    postcard::from_bytes(&bytes).ok()
}
