//! The work that the tracker gives to the triage threads, and their answers.

use kraken_targets::conditions::Conditions;
use kraken_workdir::ReplaySummary;
use libafl_kraken::launcher::failure::Failure;

/// What a triage thread is to do with one finding or suspect.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TriageJob {
    /// Replay an [early](kraken_workdir::migrations) finding, to learn its id and its conditions by today's rules.
    Describe,
    /// Replay a new finding while no worker runs, to learn whether another copy of the target caused it.
    Isolate,
    /// Run a finding on the base build, to learn whether the change has caused it.
    Compare,
    /// Replay a finding, to learn how reliably it reproduces.
    Replay,
    /// Replay a suspect, to learn whether the target caused the failure.
    Confirm,
    /// Shorten a finding's input.
    Minimise,
}

/// The answer to a [`TriageJob`].
#[derive(Debug)]
pub enum TriageResult {
    /// The old finding's inputs show the bugs of these ids. The first is that of its own input, under these conditions.
    Described(Vec<String>, Box<Conditions>),
    /// Nothing shows that another copy of the target caused the new finding.
    Independent,
    /// The new finding happens only beside another copy of the target.
    Interfered,
    /// The base build shows the finding too, or it does not.
    Compared {
        /// Whether it does.
        is_old: bool,
    },
    /// The suspect's input needs far less memory than its worker had gathered.
    MemoryGrows,
    /// The finding has been replayed.
    Replayed(Box<ReplaySummary>),
    /// The suspect's input failed again, in this way.
    Confirmed(Failure),
    /// The suspect's input did not fail again.
    NotConfirmed,
    /// The minimiser has stopped.
    Minimised {
        /// The shortest input that it found.
        input: Vec<u8>,
        /// Whether it got to the end or used all its time. If not, the next run goes on from `input`.
        is_final: bool,
    },
    /// The job was cancelled, or could not be done. The next run tries again.
    Postponed,
}
