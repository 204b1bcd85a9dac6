//! Lets `tests/parsers` fuzz what the manager reads from a worker.

use libafl::inputs::BytesInput;

use super::global_coverage::GlobalCoverage;
use crate::launcher::failure::Sequence;
use crate::launcher::llmp::broker::MessageHandler;
use crate::launcher::messages::new_testcase;

/// Splits `data` as a [`Sequence`], and has the manager read each part as every kind of message.
pub fn read_as_messages(data: &[u8]) {
    let mut global = GlobalCoverage::<BytesInput>::new();
    for message in Sequence(data.into()).iter() {
        global.on_notice(message);
        global.on_event(message);
        let event = new_testcase(BytesInput::from(message), message.into());
        global.on_event(&postcard::to_allocvec(&event).expect("it is valid"));
    }
}
