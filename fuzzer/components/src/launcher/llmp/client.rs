//! A worker's end of LLMP: LibAFL's restarting event manager, on channels that the worker has inherited.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use kraken_os::shm::Segment;
use libafl::events::{
    EventConfig, EventFirer, EventReceiver, EventWithStats, LlmpEventManagerBuilder,
    LlmpRestartingEventManager, Restorable, ShouldSaveState,
};
use libafl::inputs::Input;
use libafl::state::{
    HasCorpus, HasCurrentStageId, HasCurrentTestcase, HasExecutions, HasImported, HasSolutions, Stoppable,
};
use libafl::{Error, HasMetadata};
use libafl_bolts::staterestore::StateRestorer;
use ll_mp::{LlmpClient, LlmpClientDescription};
use serde::Serialize;

use super::page::{Page, PageProvider};
use super::tags::NOTICE;

/// What LibAFL's LLMP manager needs of a state. `StdState` has it.
pub trait EventState<I>:
    HasCorpus<I>
    + HasCurrentStageId
    + HasCurrentTestcase<I>
    + HasExecutions
    + HasImported
    + HasMetadata
    + HasSolutions<I>
    + Serialize
    + Stoppable
{
}

impl<I, S> EventState<I> for S
where
    S: HasCorpus<I> + HasCurrentStageId + HasCurrentTestcase<I> + HasExecutions + HasImported + HasMetadata,
    S: HasSolutions<I> + Serialize + Stoppable,
{
}

/// Sends messages to the manager, and reads the broadcast. After each message it saves its position in the
/// channel, so that the next fuzz process can continue from there. It saves no other state.
#[derive(Debug)]
pub(crate) struct Client<I, S> {
    llmp: LlmpRestartingEventManager<(), I, S, Page, PageProvider>,
    provider: PageProvider,
}

impl<I: Input, S: EventState<I>> Client<I, S> {
    /// Creates a client that writes to `channel`, reads `broadcast` from its start, and saves its position in
    /// `restorer`.
    pub(crate) fn new(channel: Segment, broadcast: Segment, restorer: Segment) -> Result<Self, Error> {
        let channel = Page::new(channel, "worker");
        let broadcast = Page::new(broadcast, "broadcast");
        let provider = PageProvider::existing(vec![channel.clone(), broadcast.clone()]);
        let client = LlmpClient::on_existing_shmem(provider.clone(), channel, None, broadcast, None)?;
        let builder = LlmpEventManagerBuilder::new().save_state(ShouldSaveState::OOMSafeNever);
        let manager = builder.build_from_client(client, EventConfig::AlwaysUnique)?;
        // LibAFL clears the restorer, but a fuzz process that was started by `exec` needs the position in it.
        let words = restorer.view::<AtomicU64>();
        let saved: Vec<u64> = words.iter().map(|word| word.load(Relaxed)).collect();
        let restorer = StateRestorer::new(Page::new(restorer.clone(), "restorer"));
        words.iter().zip(saved).for_each(|(word, saved)| word.store(saved, Relaxed));
        Ok(Self { llmp: LlmpRestartingEventManager::new(manager, restorer), provider })
    }

    /// Moves to the position in the channel that a fuzz process has saved. That process must have
    /// ended.
    pub(crate) fn resume_sending(&mut self) -> Result<(), Error> {
        if let Some((_, position)) =
            self.llmp.staterestorer.restore::<(Option<()>, LlmpClientDescription)>()?
        {
            let mut copy = LlmpClient::existing_client_from_description(self.provider.clone(), &position)?;
            std::mem::swap(self.llmp.inner.llmp.sender_mut(), copy.sender_mut());
        }
        Ok(())
    }

    pub(crate) fn send_event(&mut self, state: &mut S, event: EventWithStats<I>) -> Result<(), Error> {
        self.llmp.fire(state, event)
    }

    /// Sends a message that is for the manager alone.
    pub(crate) fn send_notice(&mut self, message: &[u8]) -> Result<(), Error> {
        self.llmp.inner.llmp.send_buf(NOTICE, message)?;
        self.llmp.inner.on_fire(&mut self.llmp.staterestorer)
    }

    /// The next event of the broadcast, if there is one.
    #[inline]
    pub(crate) fn receive(&mut self, state: &mut S) -> Result<Option<EventWithStats<I>>, Error> {
        Ok(self.llmp.try_receive(state)?.map(|(event, _)| event))
    }
}
