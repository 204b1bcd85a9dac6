//! The work that the tracker gives to the triage threads, and their answers.

use kraken_targets::conditions::Conditions;
use kraken_workdir::{Code, FailureWords, Frame, Rate};
use libafl_kraken::launcher::failure::Failure;

use crate::base::Verdict;
pub use crate::replays::Reproducibility;

/// What a triage thread is to do with one finding or suspect.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TriageJob {
    /// Replay a new finding while no worker runs, to learn whether another copy of the target or a busy machine caused it.
    Isolate,
    /// Run a finding on the base build, to learn whether the change has caused it.
    Compare,
    /// Replay a finding, to learn how reliably it reproduces.
    Replay,
    /// Replay a suspect, to learn whether the target caused the failure.
    Confirm,
    /// Find the variables and the files that a finding needs.
    Narrow,
    /// Shorten a finding's input.
    Minimise,
}

impl TriageJob {
    /// All of them, in their order.
    pub const ALL: [Self; 6] =
        [Self::Isolate, Self::Compare, Self::Replay, Self::Confirm, Self::Narrow, Self::Minimise];
}

/// The answer to a [`TriageJob`].
#[derive(Debug)]
pub enum TriageResult {
    /// Nothing shows that another copy of the target caused the new finding. It may have failed again, at this rate.
    Independent(Option<Rate>),
    /// The new finding happens only beside another copy of the target.
    Interfered,
    /// The verdicts on its signatures, by their keys.
    Compared(Vec<(String, Verdict)>),
    /// The suspect's input needs far less memory than its worker had gathered.
    MemoryGrows,
    /// The finding has been replayed.
    Replayed {
        /// How reliably it fails.
        found: Reproducibility,
        /// A replay's report and its stack, which may say more than the worker's.
        report: Option<(String, Vec<Frame>)>,
        /// The code that it was replayed on.
        code: Code,
    },
    /// The finding's conditions have been searched.
    Narrowed {
        /// Those that it needs, if they were found.
        conditions: Option<Box<Conditions>>,
        /// What to say about a write that the target is refused on the way.
        refusal: Option<String>,
    },
    /// The suspect's input failed again, in this way.
    Confirmed(Failure),
    /// The input of a suspect, or of a new hang, did not fail again.
    NotConfirmed,
    /// The minimiser has stopped.
    Minimised {
        /// The shortest input that it found.
        input: Vec<u8>,
        /// What the target says on that input, if it has failed once more.
        words: Option<FailureWords>,
        /// Whether it got to the end or used all its time. If not, the next run goes on from `input`.
        is_final: bool,
    },
    /// The job was cancelled, or could not be done. The next run tries again.
    Postponed,
}
