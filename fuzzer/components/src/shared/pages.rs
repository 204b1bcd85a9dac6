//! LLMP's memory: one huge sparse page for each channel.
//!
//! A channel that never turns a page cannot lose one when its sender dies, cannot panic over a slow
//! receiver, and needs no way to pass new memory between processes.

use libafl::Error;
use libafl_bolts::shmem::{ShMem, ShMemId, ShMemProvider};

use super::Segment;

/// A [`ShMemProvider`] over segments that are already mapped.
#[derive(Debug, Clone, Default)]
pub struct Pages {
    unused: Option<Segment>,
    known: Vec<Segment>,
}

impl Pages {
    /// For a new sender, whose first request gets all of `page`.
    pub(crate) fn for_sender(page: Segment) -> Self {
        Self { unused: Some(page), known: Vec::new() }
    }

    /// For a client of channels that exist.
    pub(crate) fn existing(known: Vec<Segment>) -> Self {
        Self { unused: None, known }
    }
}

impl ShMemProvider for Pages {
    type ShMem = Segment;

    fn new() -> Result<Self, Error> {
        Ok(Self::default())
    }

    fn new_shmem(&mut self, _size: usize) -> Result<Segment, Error> {
        self.unused.take().ok_or_else(|| Error::illegal_state("a message channel is full"))
    }

    fn shmem_from_id_and_size(&mut self, id: ShMemId, _size: usize) -> Result<Segment, Error> {
        let page = self.known.iter().find(|page| page.id() == id);
        page.cloned().ok_or_else(|| Error::illegal_state("a message channel is damaged"))
    }
}
