//! LibAFL's broker, with clients that the manager adds and drops itself.

use std::cell::{RefCell, RefMut};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use kraken_os::shm::{Segment, futex};
use libafl::Error;
use libafl_bolts::ClientId;
use ll_mp::{
    Flags, LlmpBroker, LlmpBrokerInner, LlmpHook, LlmpMsgHookResult, LlmpSender, LlmpSharedMap, Tag,
};

use super::channel::Channel;
use super::page::{Page, PageProvider};
use super::tags::{CLIENT_EXIT, NOTICE};
use crate::launcher::shm::worker::WorkerShm;

/// What the manager does with the messages that workers send.
pub(crate) trait MessageHandler {
    /// Handles one of LibAFL's events, and returns the event to broadcast in its place, if any.
    fn on_event(&mut self, message: &[u8]) -> Option<Vec<u8>>;

    /// Handles a notice, which is a message for the manager alone.
    fn on_notice(&mut self, message: &[u8]);
}

/// The state that the broker shares with its hook.
struct Shared<H> {
    handler: H,
    channels: HashMap<ClientId, (Channel, WorkerShm)>,
}

struct Hook<H>(Rc<RefCell<Shared<H>>>);

impl<H: MessageHandler> LlmpHook<Page, PageProvider> for Hook<H> {
    fn on_new_message(
        &mut self,
        broker: &mut LlmpBrokerInner<Page, PageProvider>,
        client: ClientId,
        tag: &mut Tag,
        _flags: &mut Flags,
        message: &mut [u8],
        _replacements: &mut Vec<(Tag, Flags, Vec<u8>)>,
    ) -> Result<LlmpMsgHookResult, Error> {
        let Shared { handler, channels } = &mut *self.0.borrow_mut();
        if *tag == NOTICE {
            handler.on_notice(message);
        } else if let Some(broadcast) = handler.on_event(message) {
            broker.send_buf(*tag, &broadcast)?;
        }
        if let Some((channel, shm)) = channels.get_mut(&client) {
            channel.mark_read(message);
            if *tag != NOTICE {
                shm.header().inputs_handled.fetch_add(1, Release);
                // Only a supervisor that is about to fork waits for this counter, and it has no fuzz process then.
                if shm.header().pid.load(Relaxed) == 0 {
                    futex::wake(&shm.header().inputs_handled);
                }
            }
        }
        Ok(LlmpMsgHookResult::Handled)
    }
}

/// An LLMP broker that passes every message to a handler, and forwards only what the handler returns.
pub(crate) struct Broker<H> {
    llmp: LlmpBroker<(Hook<H>, ()), Page, PageProvider>,
    shared: Rc<RefCell<Shared<H>>>,
    /// A client that belongs to the manager. LLMP drops a client only when some client sends a message to ask
    /// for that.
    control: LlmpSender<Page, PageProvider>,
}

impl<H: MessageHandler> Broker<H> {
    /// Creates a broker that writes to `broadcast`, and has no clients yet.
    pub(crate) fn new(broadcast: Segment, handler: H) -> Result<Self, Error> {
        let shared = Rc::new(RefCell::new(Shared { handler, channels: HashMap::new() }));
        let provider = PageProvider::for_sender(Page::new(broadcast, "broadcast"));
        let mut llmp = LlmpBroker::new(provider, (Hook(Rc::clone(&shared)), ()))?;
        let control_page = Page::new(Segment::anonymous(1 << 30)?, "control");
        let control = LlmpSender::new(PageProvider::for_sender(control_page.clone()), ClientId(0), true)?;
        llmp.inner_mut().register_client(LlmpSharedMap::existing(control_page));
        Ok(Self { llmp, shared, control })
    }

    pub(crate) fn handler(&self) -> RefMut<'_, H> {
        RefMut::map(self.shared.borrow_mut(), |shared| &mut shared.handler)
    }

    /// Starts to read the channel in a worker's `shm`, which must be empty.
    pub(crate) fn add_client(&mut self, shm: WorkerShm) -> ClientId {
        // A client skips broadcasts that carry its own id. The broker's broadcasts carry 0, so every client
        // gets 1.
        let map = LlmpSharedMap::new(ClientId(1), Page::new(shm.channel(), "worker"));
        let client = self.llmp.inner_mut().register_client(map);
        self.shared.borrow_mut().channels.insert(client, (Channel::new(shm.channel()), shm));
        client
    }

    /// Reads every message that has been sent. A client whose channel is damaged is passed to `kill`, and is
    /// not read again.
    pub(crate) fn read(&mut self, mut kill: impl FnMut(ClientId)) -> Result<(), Error> {
        for (&client, (channel, _)) in &mut self.shared.borrow_mut().channels {
            if !channel.is_well_formed() {
                kill(client);
                channel.close();
            }
        }
        self.llmp.broker_once().map(drop)
    }

    /// Reads all that has been sent, as [`Self::read`] does, and then forgets `client`.
    pub(crate) fn remove_client(
        &mut self,
        client: ClientId,
        kill: impl FnMut(ClientId),
    ) -> Result<(), Error> {
        self.control.send_buf(CLIENT_EXIT, &u64::from(client.0).to_le_bytes())?;
        self.read(kill)?;
        self.shared.borrow_mut().channels.remove(&client);
        Ok(())
    }
}
