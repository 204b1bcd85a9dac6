//! The traits that the stages need of an executor and of a state. Users of the library need not implement
//! them.

use libafl::Error;
use libafl::corpus::{CorpusId, HasCurrentCorpusId};
use libafl::executors::HasObservers;
use libafl::inputs::BytesInput;
use libafl::state::{HasCorpus, HasMaxSize, HasRand};
use libafl_bolts::tuples::MatchName;

use super::records::Records;
use crate::comparisons::ComparisonLog;
use crate::coverage::{EdgeObserver, Regions};

/// An executor whose target has Kraken's instrumentation.
pub trait Instrumented: HasObservers<Observers: MatchName> {
    /// The executor's observer of edges.
    fn edges(&self) -> &EdgeObserver;

    /// The regions that the last execution entered.
    fn regions(&self) -> Regions;

    /// What the executor has recorded of the target.
    fn records(&self) -> &Records;

    /// Like [`Self::records`]. An execution must write the log that they ask for.
    fn records_mut(&mut self) -> &mut Records;

    /// The CmpLog table of the last traced execution.
    fn comparisons(&self) -> &ComparisonLog {
        &self.records().comparisons
    }
}

/// Lets the stages exchange inputs with other workers through the event manager `EM`, without running them
/// again. The default methods do nothing, which suits a fuzzer that is not one of Kraken's own workers.
pub trait Exchange<EM, S, Z> {
    /// Whether the executor is used outside Kraken's own workers. Other components may then have put metadata
    /// on a test case, which must be copied when a trimmed input replaces it.
    const IS_ALONE: bool = true;

    /// Imports the other workers' new inputs. It is called before every execution, so it must be quick.
    fn import(_events: &mut EM, _fuzzer: &mut Z, _state: &mut S) -> Result<(), Error> {
        Ok(())
    }

    /// Tells the other workers that the input `id` has been replaced by a shorter one.
    fn announce_replacement(_events: &mut EM, _state: &mut S, _id: CorpusId) -> Result<(), Error> {
        Ok(())
    }
}

/// What the stages need of a state. LibAFL's `StdState` over [`BytesInput`] has it.
pub trait StageState: HasCorpus<BytesInput> + HasCurrentCorpusId + HasRand + HasMaxSize {}

impl<S: HasCorpus<BytesInput> + HasCurrentCorpusId + HasRand + HasMaxSize> StageState for S {}
