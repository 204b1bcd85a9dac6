//! The types of LibAFL's state, event manager, observers and fuzzer in a worker.

use libafl::corpus::InMemoryCorpus;
use libafl::feedbacks::{EagerOrFeedback, FastAndFeedback};
use libafl::inputs::{BytesInput, BytesInputConverter};
use libafl::state::StdState;
use libafl::{NopInputFilter, StdFuzzer};
use libafl_bolts::rands::StdRand;
use libafl_kraken::coverage::{EdgeFeedback, EdgeObserver, RegionFeedback, RegionObserver};
use libafl_kraken::launcher::worker::{NewPathFeedback, WorkerEvents};
use libafl_kraken::stages::DeferredChecks;

use super::added::feedbacks::AddedFeedbacks;
use super::selector::Selector;

/// A worker's state.
pub type State = StdState<InMemoryCorpus<BytesInput>, BytesInput, StdRand, InMemoryCorpus<BytesInput>>;
/// A worker's event manager.
pub type Events = WorkerEvents<BytesInput, State>;
/// A worker's observers.
pub type Observers = (RegionObserver, (EdgeObserver, ()));
/// A worker's fuzzer. It has no objective: failures end the process, and the supervisor records them. Only LibAFL's
/// traits of it are API, not its type arguments.
pub type Fuzzer = StdFuzzer<Selector, Feedbacks, BytesInputConverter, NopInputFilter, ()>;

type Feedbacks = EagerOrFeedback<EagerOrFeedback<CheckedEdges, Recorders>, AddedFeedbacks>;
type CheckedEdges = FastAndFeedback<EdgeFeedback, DeferredChecks>;
/// These feedbacks keep no input.
type Recorders = EagerOrFeedback<RegionFeedback, NewPathFeedback>;
