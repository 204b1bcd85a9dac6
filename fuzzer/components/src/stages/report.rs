//! Tells the manager how the worker is doing.

use libafl::corpus::Corpus;
use libafl::inputs::BytesInput;
use libafl::stages::Stage;
use libafl::{Error, HasScheduler};

use super::StageState;
use crate::launcher::Link;
use crate::scheduler::internal::Credit;

/// Posts the worker's counts after each round, from which the manager makes its windows.
#[derive(Debug)]
pub struct ReportStage {
    link: Link,
}

impl ReportStage {
    /// A stage that posts to `link`.
    pub fn new(link: Link) -> Self {
        Self { link }
    }
}

impl<E, EM, S: StageState, Z> Stage<E, EM, S, Z> for ReportStage
where
    Z: HasScheduler<BytesInput, S, Scheduler: Credit<S>>,
{
    fn perform(&mut self, fuzzer: &mut Z, _: &mut E, state: &mut S, _: &mut EM) -> Result<(), Error> {
        self.link.report_round(state.corpus().count(), fuzzer.scheduler().mean_pheromone())
    }
}
