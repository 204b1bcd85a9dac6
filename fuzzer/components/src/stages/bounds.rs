//! What the stages need of an executor and of a state. A user of the library implements none of it.

use libafl::Error;
use libafl::corpus::{CorpusId, HasCurrentCorpusId};
use libafl::executors::HasObservers;
use libafl::inputs::BytesInput;
use libafl::state::{HasCorpus, HasMaxSize, HasRand};
use libafl_bolts::tuples::MatchName;

use crate::comparisons::ComparisonLog;
use crate::coverage::EdgeObserver;
use crate::coverage::regions::Regions;
use crate::coverage::stability::Stability;

/// An executor whose target has Kraken's instrumentation.
pub trait Instrumented: HasObservers<Observers: MatchName> {
    /// Its observer of edges.
    fn edges(&self) -> &EdgeObserver;

    /// The regions that the last execution entered.
    fn regions(&self) -> Regions;

    /// What is known of its flaky edges.
    fn stability(&self) -> &Stability;

    /// Has the next execution, and only that one, log its comparisons.
    fn trace_next(&mut self);

    /// The comparisons of the last traced execution.
    fn comparisons(&self) -> &ComparisonLog;
}

/// How an executor's worker trades inputs with others through the event manager `EM`, without running them again.
/// One that works alone does nothing.
pub trait Exchange<EM, S, Z> {
    /// If so, other parts of the fuzzer may have put metadata on a test case, which its replacement needs.
    const IS_ALONE: bool = true;

    /// Takes in what the others have found. It is called before every execution, so it must be quick.
    fn import(_events: &mut EM, _fuzzer: &mut Z, _state: &mut S) -> Result<(), Error> {
        Ok(())
    }

    /// Tells the others that the input `id` has been replaced by a shorter one.
    fn announce_replacement(_events: &mut EM, _state: &mut S, _id: CorpusId) -> Result<(), Error> {
        Ok(())
    }
}

/// What the stages need of a state. LibAFL's `StdState` over [`BytesInput`] has it.
pub trait StageState: HasCorpus<BytesInput> + HasCurrentCorpusId + HasRand + HasMaxSize {}

impl<S: HasCorpus<BytesInput> + HasCurrentCorpusId + HasRand + HasMaxSize> StageState for S {}
