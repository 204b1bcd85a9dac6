//! Gives LLMP one huge sparse page for each channel.
//!
//! Stock LLMP moves to a new page when one is full. At that moment it loses messages if the sender dies, and
//! panics if the receiver is slow. A channel that never needs a second page has neither problem.

use kraken_os::shm::Segment;
use libafl::Error;
use libafl_bolts::shmem::{ShMem, ShMemId, ShMemProvider};

/// A segment of shared memory in the form that LLMP takes.
#[derive(Debug, Clone, derive_more::Deref, derive_more::DerefMut)]
pub(crate) struct Page {
    #[deref(forward)]
    #[deref_mut(forward)]
    segment: Segment,
    id: ShMemId,
}

impl Page {
    /// Wraps `segment`. The `name` must be the same in every process that maps it.
    pub(super) fn new(segment: Segment, name: &str) -> Self {
        Self { segment, id: ShMemId::from_string(name) }
    }
}

// SAFETY: the memory stays mapped, at one address, for as long as the segment lives.
unsafe impl ShMem for Page {
    fn id(&self) -> ShMemId {
        self.id
    }
}

/// A [`ShMemProvider`] that hands out pages which are already mapped, and never makes one.
#[derive(Debug, Clone, Default)]
pub(crate) struct PageProvider {
    unused: Option<Page>,
    known: Vec<Page>,
}

impl PageProvider {
    /// Creates a provider for a new sender. The sender's first request gets all of `page`.
    pub(super) fn for_sender(page: Page) -> Self {
        Self { unused: Some(page), known: Vec::new() }
    }

    /// Creates a provider for a client of channels that already exist.
    pub(super) fn existing(known: Vec<Page>) -> Self {
        Self { unused: None, known }
    }
}

impl ShMemProvider for PageProvider {
    type ShMem = Page;

    fn new() -> Result<Self, Error> {
        Ok(Self::default())
    }

    fn new_shmem(&mut self, _size: usize) -> Result<Page, Error> {
        self.unused.take().ok_or_else(|| Error::illegal_state("a message channel is full"))
    }

    fn shmem_from_id_and_size(&mut self, id: ShMemId, _size: usize) -> Result<Page, Error> {
        let page = self.known.iter().find(|page| page.id() == id);
        page.cloned().ok_or_else(|| Error::illegal_state("a message channel is damaged"))
    }
}
