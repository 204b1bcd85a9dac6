//! Keeps the inputs that have a new feature.

use std::borrow::Cow;

use libafl::corpus::Testcase;
use libafl::executors::ExitKind;
use libafl::feedbacks::{Feedback, StateInitializer};
use libafl::{Error, HasMetadata};
use libafl_bolts::tuples::{Handle, MatchName, MatchNameRef};

use super::EdgeObserver;
use super::metadata::Coverage;

/// The coverage feedback for an [`EdgeObserver`], like LibAFL's `MaxMapFeedback`.
///
/// An input is interesting if it reaches a new edge, or a new bucket of an edge's hit count.
///
/// The feedback also records the edges and the cost of each input that is kept. The scheduler, the stages and
/// the launcher use them.
#[derive(Debug, Clone, Copy, Default)]
#[doc(alias("MaxMapFeedback", "MapFeedback", "AflMapFeedback"))]
pub struct EdgeFeedback;

/// Finds the observer of type `T` that is called `name`. With a constant name, the compiler removes the
/// search.
#[inline]
pub(crate) fn observer<'a, T>(observers: &'a impl MatchName, name: &'static str) -> Result<&'a T, Error> {
    let found = observers.get(&Handle::new(Cow::Borrowed(name)));
    found.ok_or_else(|| Error::key_not_found(format!("the executor has no observer of {name}")))
}

impl<S> StateInitializer<S> for EdgeFeedback {}

impl<EM, I, OT: MatchName, S> Feedback<EM, I, OT, S> for EdgeFeedback {
    #[inline]
    fn is_interesting(
        &mut self,
        _: &mut S,
        _: &mut EM,
        _: &I,
        observers: &OT,
        _: &ExitKind,
    ) -> Result<bool, Error> {
        observer(observers, "edges").map(|edges: &EdgeObserver| edges.is_novel)
    }

    fn append_metadata(
        &mut self,
        _state: &mut S,
        _manager: &mut EM,
        observers: &OT,
        testcase: &mut Testcase<I>,
    ) -> Result<(), Error> {
        let edges: &EdgeObserver = observer(observers, "edges")?;
        let features = edges.features().collect();
        let (novel, new_edges) = edges.seen.merge(&features);
        testcase.add_metadata(Coverage {
            features,
            novel,
            new_edges,
            cost: edges.cost,
            ..Coverage::default()
        });
        Ok(())
    }
}

named!(EdgeFeedback, "edges");
