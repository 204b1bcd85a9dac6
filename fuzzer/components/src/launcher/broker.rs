//! LibAFL's broker, with clients that the manager adds and drops itself.

use std::cell::{RefCell, RefMut};
use std::rc::Rc;

use libafl::Error;
use libafl::inputs::Input;
use libafl_bolts::llmp::{LlmpBroker, LlmpSender, LlmpSharedMap, Tag};
use libafl_bolts::{ClientId, HasLen};

use super::channel::Channel;
use super::hook::{Client, Hook, Ledger};
use super::slot::Slot;
use crate::shared::{Pages, Segment};

/// LLMP's own request to a broker to drop a client. The crate does not export it.
const CLIENT_EXIT: Tag = Tag(0xC11_E472);

pub(super) struct Broker<I> {
    llmp: LlmpBroker<(Hook<I>, ()), Segment, Pages>,
    ledger: Rc<RefCell<Ledger<I>>>,
    /// The manager's own client, since only a client can have the broker drop another.
    control: LlmpSender<Segment, Pages>,
}

impl<I: Input + HasLen> Broker<I> {
    pub(super) fn new(broadcast: Segment) -> Result<Self, Error> {
        let ledger = Rc::new(RefCell::new(Ledger::new()));
        let mut llmp = LlmpBroker::new(Pages::for_sender(broadcast), (Hook(Rc::clone(&ledger)), ()))?;
        let control_page = Segment::anonymous(1 << 30)?;
        let control = LlmpSender::new(Pages::for_sender(control_page.clone()), ClientId(0), true)?;
        llmp.inner_mut().register_client(LlmpSharedMap::existing(control_page));
        Ok(Self { llmp, ledger, control })
    }

    pub(super) fn ledger(&self) -> RefMut<'_, Ledger<I>> {
        self.ledger.borrow_mut()
    }

    pub(super) fn enrol(&mut self, slot: &Slot) -> ClientId {
        // A client skips broadcasts that carry its own number, and the broker's carry 0.
        let client = self.llmp.inner_mut().register_client(LlmpSharedMap::new(ClientId(1), slot.channel()));
        self.ledger()
            .clients
            .insert(client, Client { slot: slot.clone(), channel: Channel::new(slot.channel()) });
        client
    }

    /// Reads all that has been sent. A client whose channel is damaged is passed to `end`, and not read.
    pub(super) fn read(&mut self, mut end: impl FnMut(ClientId)) -> Result<(), Error> {
        for (&id, client) in self.ledger().clients.iter_mut().filter(|(_, client)| !client.channel.is_sound())
        {
            end(id);
            client.channel.close();
        }
        self.llmp.broker_once().map(drop)
    }

    /// Like [`Self::read`], and then forgets `client`.
    pub(super) fn dismiss(&mut self, client: ClientId, end: impl FnMut(ClientId)) -> Result<(), Error> {
        self.control.send_buf(CLIENT_EXIT, &u64::from(client.0).to_le_bytes())?;
        self.read(end)?;
        self.ledger().clients.remove(&client);
        Ok(())
    }
}
