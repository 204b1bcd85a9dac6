//! Ends a round for the scheduler.

use libafl::inputs::BytesInput;
use libafl::stages::Stage;
use libafl::{Error, HasScheduler};

use crate::scheduler::internal::Credit;

/// Credits the picked input with the children that the earlier stages found (Eq. 10 and 11).
#[derive(Debug, Clone, Copy, Default)]
pub struct CreditStage;

impl<E, EM, S, Z: HasScheduler<BytesInput, S, Scheduler: Credit<S>>> Stage<E, EM, S, Z> for CreditStage {
    fn perform(&mut self, fuzzer: &mut Z, _: &mut E, state: &mut S, _: &mut EM) -> Result<(), Error> {
        fuzzer.scheduler_mut().credit(state)
    }
}
