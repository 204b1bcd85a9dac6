//! The types of LibAFL's state, event manager and observers in a worker.

use libafl::corpus::InMemoryCorpus;
use libafl::inputs::BytesInput;
use libafl::state::StdState;
use libafl_bolts::rands::StdRand;
use libafl_kraken::coverage::{EdgeObserver, RegionObserver};
use libafl_kraken::launcher::WorkerEvents;

/// A worker's state.
pub type State = StdState<InMemoryCorpus<BytesInput>, BytesInput, StdRand, InMemoryCorpus<BytesInput>>;
/// A worker's event manager.
pub type Events = WorkerEvents<BytesInput, State>;
/// A worker's observers.
pub type Observers = (RegionObserver, (EdgeObserver, ()));
