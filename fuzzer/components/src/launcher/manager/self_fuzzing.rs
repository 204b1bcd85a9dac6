//! Lets `tests/parsers` fuzz what the manager reads from a worker.

use libafl::events::{Event, EventConfig, EventWithStats};
use libafl::executors::ExitKind;
use libafl::inputs::BytesInput;
use libafl_bolts::ClientId;

use super::global_coverage::GlobalCoverage;
use crate::launcher::failure::Sequence;
use crate::launcher::llmp::broker::MessageHandler;

/// Splits `data` as a [`Sequence`], and has the manager read each part as every kind of message.
pub fn read_as_messages(data: &[u8]) {
    let mut global = GlobalCoverage::<BytesInput>::new();
    for message in Sequence(data.into()).iter() {
        global.on_notice(ClientId(1), message);
        global.filter_event(message);
        let event = Event::NewTestcase {
            input: BytesInput::from(message),
            observers_buf: Some(message.into()),
            exit_kind: ExitKind::Ok,
            corpus_size: 0,
            client_config: EventConfig::AlwaysUnique,
            forward_id: None,
        };
        global.filter_event(
            &postcard::to_allocvec(&EventWithStats::with_current_time(event, 0)).expect("it is valid"),
        );
    }
}
