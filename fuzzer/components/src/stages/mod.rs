//! What a worker does with the input that it has picked. In order: [`TrimStage`], [`SolveStage`],
//! [`ClimbStage`], [`SweepStage`], [`MutationStage`], [`CreditStage`], [`ReportStage`].

mod budget;
mod climb;
mod credit;
mod descent;
mod mutation;
mod patches;
mod report;
mod solve;
mod sweep;
mod trials;
mod trim;
mod vetting;

pub use budget::Budget;
pub use climb::ClimbStage;
pub use credit::CreditStage;
use libafl::Error;
use libafl::corpus::{CorpusId, HasCurrentCorpusId};
use libafl::executors::HasObservers;
use libafl::inputs::BytesInput;
use libafl::state::{HasCorpus, HasMaxSize, HasRand};
use libafl_bolts::tuples::MatchName;
pub use mutation::MutationStage;
pub use report::ReportStage;
pub use solve::SolveStage;
pub use sweep::SweepStage;
pub use trials::StageFuzzer;
pub use trim::TrimStage;

use crate::comparisons::ComparisonLog;
use crate::coverage::{EdgeObserver, RegionObserver, Stability};

/// An executor whose target has Kraken's instrumentation.
pub trait Instrumented: HasObservers<Observers: MatchName> {
    /// Its observer of edges.
    fn edges(&self) -> &EdgeObserver;

    /// Its observer of regions.
    fn regions(&self) -> &RegionObserver;

    /// What is known of its flaky edges.
    fn stability(&self) -> &Stability;

    /// Has the next execution, and only that one, log its comparisons.
    fn trace_next(&mut self);

    /// The comparisons of the last traced execution.
    fn comparisons(&self) -> &ComparisonLog;
}

/// An event manager that trades inputs with other workers without running them again.
pub trait Exchange<S, Z> {
    /// Takes in what the others have found. It is called before every execution, so it must be quick.
    fn import(&mut self, fuzzer: &mut Z, state: &mut S) -> Result<(), Error>;

    /// Tells the others that the input `id` has been replaced by a shorter one.
    fn announce_replacement(&mut self, state: &mut S, id: CorpusId) -> Result<(), Error>;
}

/// What the stages need of a state. LibAFL's `StdState` over [`BytesInput`] has it.
pub trait StageState: HasCorpus<BytesInput> + HasCurrentCorpusId + HasRand + HasMaxSize {}

impl<S: HasCorpus<BytesInput> + HasCurrentCorpusId + HasRand + HasMaxSize> StageState for S {}

/// A restarted worker begins a new round, so no stage has progress to restore or a retry count to exhaust.
macro_rules! always_run {
    ($($stage:ty),*) => {$(
        impl<S> libafl::stages::Restartable<S> for $stage {
            fn should_restart(&mut self, _state: &mut S) -> Result<bool, Error> {
                Ok(true)
            }

            fn clear_progress(&mut self, _state: &mut S) -> Result<(), Error> {
                Ok(())
            }
        }
    )*};
}

always_run!(TrimStage, SolveStage, ClimbStage, SweepStage, MutationStage, CreditStage, ReportStage);
