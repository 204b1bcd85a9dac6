//! The flakiness check for stages that are not Kraken's.
//!
//! Such a stage hands its inputs straight to the fuzzer, and a feedback cannot run the target. So the feedback notes
//! which inputs are to be checked, and the checks are made when the stage has returned.

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;

use kraken_policy::feature::Feature;
use libafl::Error;
use libafl::corpus::Corpus;
use libafl::executors::ExitKind;
use libafl::feedbacks::{Feedback, StateInitializer};
use libafl::inputs::BytesInput;
use libafl::state::HasCorpus;
use libafl_bolts::tuples::MatchName;

use super::flakiness::FlakinessCheck;
use crate::coverage::{CheckMode, EdgeObserver, Stability, observer};

#[derive(Debug, Default)]
struct Queue {
    checks: Vec<(BytesInput, FlakinessCheck)>,
    /// The new features of those inputs. A further input that has no others needs no check.
    features: HashSet<Feature>,
}

/// A feedback that queues flakiness checks, and refuses the inputs that must pass theirs first. Put it after an
/// [`EdgeFeedback`](crate::coverage::EdgeFeedback) by `feedback_and_fast!`. A clone has the same queue.
#[derive(Debug, Clone)]
pub struct DeferredChecks {
    stability: Stability,
    /// There is a queue only while an added stage runs. Kraken's own stages make their checks at once.
    queue: Rc<RefCell<Option<Queue>>>,
}

impl DeferredChecks {
    /// A feedback that asks `stability` which inputs to check.
    pub fn new(stability: Stability) -> Self {
        Self { stability, queue: Rc::default() }
    }

    /// Runs `stage`, and returns the checks that its inputs need.
    pub(super) fn deferring(
        &self,
        stage: impl FnOnce() -> Result<(), Error>,
    ) -> Result<Vec<(BytesInput, FlakinessCheck)>, Error> {
        self.queue.replace(Some(Queue::default()));
        let result = stage();
        let queue = self.queue.take().unwrap_or_default();
        result.map(|()| queue.checks)
    }

    /// Whether `input`, which had new features, may join a corpus of `corpus_len` inputs before any check.
    #[cold]
    fn admits(&self, input: &BytesInput, edges: &EdgeObserver, corpus_len: usize) -> bool {
        let Some(queue) = &mut *self.queue.borrow_mut() else { return true };
        let mode = self.stability.next_check_mode(corpus_len);
        if mode != CheckMode::Skip {
            let check = FlakinessCheck::of(edges, mode);
            let queued_before = queue.features.len();
            queue.features.extend(&check.novel);
            if queue.features.len() > queued_before {
                queue.checks.push((input.clone(), check));
            }
        }
        mode != CheckMode::Require
    }
}

impl<S> StateInitializer<S> for DeferredChecks {}

impl<EM, OT: MatchName, S: HasCorpus<BytesInput>> Feedback<EM, BytesInput, OT, S> for DeferredChecks {
    #[inline]
    fn is_interesting(
        &mut self,
        state: &mut S,
        _: &mut EM,
        input: &BytesInput,
        observers: &OT,
        _: &ExitKind,
    ) -> Result<bool, Error> {
        Ok(self.admits(input, observer(observers, "edges")?, state.corpus().count()))
    }
}

named!(DeferredChecks, "deferred checks");
