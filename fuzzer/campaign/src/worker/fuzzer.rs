//! The type of a worker's fuzzer, which names its scheduler and its feedbacks.

use libafl::feedbacks::EagerOrFeedback;
use libafl::inputs::BytesInputConverter;
use libafl::{NopInputFilter, StdFuzzer};
use libafl_kraken::coverage::RegionFeedback;
use libafl_kraken::launcher::worker::new_paths::NewPathFeedback;
use libafl_kraken::stages::deferred_checks::CheckedEdgeFeedback;

use super::added::feedbacks::AddedFeedbacks;
use super::selector::Selector;

/// A worker's fuzzer. It has no objective: failures end the process, and the supervisor records them. Only LibAFL's
/// traits of it are API, not its type arguments.
pub type Fuzzer = StdFuzzer<Selector, Feedbacks, BytesInputConverter, NopInputFilter, ()>;
type Feedbacks = EagerOrFeedback<CheckedEdgeFeedback, EagerOrFeedback<Recorders, AddedFeedbacks>>;
/// These feedbacks keep no input.
type Recorders = EagerOrFeedback<RegionFeedback, NewPathFeedback>;
