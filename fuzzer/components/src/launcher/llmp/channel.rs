//! The manager's end of a worker's channel, which is the LLMP page that carries the worker's messages.
//!
//! The target can write over the page, and LLMP panics if a page is damaged. So this checks each message
//! before LLMP reads it.

use std::mem::offset_of;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicU64};

use kraken_os::shm::Segment;
use ll_mp::{LlmpMsg, LlmpPage, Tag};

use super::tags::{EVENT, NOTICE};

/// The memory of messages that have been read is given back to the system in steps of this size.
const RELEASE_STEP: usize = 256 << 10;
/// LLMP ends each message at a multiple of this.
const ALIGNMENT: usize = 64;

/// Returns the range of `page` that a sender will write for its next message of `len` bytes. The sender also
/// writes the page's header.
pub(crate) fn next_message_range(len: usize, page: &Segment) -> Range<usize> {
    let used = page.view::<AtomicU64>()[offset_of!(LlmpPage, size_used) / size_of::<u64>()].load(Relaxed);
    let start = size_of::<LlmpPage>() + (used as usize).min(page.len());
    // The sender also writes the header of the message after this one, to mark it as unset.
    start..start + len + ALIGNMENT + 2 * size_of::<LlmpMsg>()
}

/// Follows the broker's progress through one worker's channel.
#[derive(Debug)]
pub(super) struct Channel {
    page: Segment,
    /// The number of messages that the broker has read.
    read: u64,
    /// The offset of the last message that was read. Before any is read, it is the offset of the first.
    position: usize,
    /// The offset up to which memory has been given back to the system.
    released: usize,
    is_closed: bool,
}

impl Channel {
    pub(super) fn new(page: Segment) -> Self {
        Self {
            page,
            read: 0,
            position: size_of::<LlmpPage>(),
            released: size_of::<LlmpPage>(),
            is_closed: false,
        }
    }

    fn word(&self, at: usize) -> Option<&AtomicU64> {
        self.page.view().get(at / size_of::<u64>())
    }

    /// Returns the end of the message at offset `at`, if the message is well formed and has the number `id`.
    fn end_of(&self, at: usize, id: u64) -> Option<usize> {
        let field = |offset: usize| Some(self.word(at + offset)?.load(Relaxed));
        let tag = self.page.view::<AtomicU32>().get((at + offset_of!(LlmpMsg, tag)) / size_of::<u32>())?;
        let body = at + size_of::<LlmpMsg>();
        let len = field(offset_of!(LlmpMsg, buf_len))?;
        let end = (body + len.min(self.page.len() as u64) as usize).next_multiple_of(ALIGNMENT);
        let is_well_formed = [EVENT, NOTICE].contains(&Tag(tag.load(Relaxed)))
            && field(offset_of!(LlmpMsg, message_id))? == id
            && field(offset_of!(LlmpMsg, buf_len_padded))? == (end - body) as u64
            && end + size_of::<LlmpMsg>() <= self.page.len();
        is_well_formed.then_some(end)
    }

    /// Whether all unread messages are well formed, so that the broker can read them safely.
    pub(super) fn is_well_formed(&self) -> bool {
        let sent = self.word(offset_of!(LlmpPage, current_msg_id)).map_or(0, |sent| sent.load(Acquire));
        let walk = || (self.read.max(1)..=sent).try_fold(self.position, |at, id| self.end_of(at, id));
        self.is_closed || sent >= self.read && walk().is_some()
    }

    /// Makes the channel look empty to the broker from now on. Its worker must have ended.
    pub(super) fn close(&mut self) {
        self.is_closed = true;
        // LLMP's receiver caches the page's highest message id, and reads it again only once its last message
        // has reached that id. So the last message gets the highest possible id, and the page gets 0.
        let words = [
            (self.position + offset_of!(LlmpMsg, message_id), u64::MAX),
            (offset_of!(LlmpPage, current_msg_id), 0),
        ];
        for (at, value) in words {
            self.word(at).inspect(|word| word.store(value, Relaxed));
        }
    }

    /// Records that the broker has read the message with this `body`, and frees the memory of earlier
    /// messages.
    pub(super) fn mark_read(&mut self, body: &[u8]) {
        self.read += 1;
        self.position = body.as_ptr().addr() - self.page.as_ptr().addr() - size_of::<LlmpMsg>();
        if self.position >= self.released + 2 * RELEASE_STEP {
            let end = self.position - self.position % RELEASE_STEP;
            self.page.release(self.released..end);
            self.released = end;
        }
    }
}

#[cfg(test)]
mod tests {
    use libafl_bolts::ClientId;
    use libafl_bolts::rands::{Rand, StdRand};
    use ll_mp::{LlmpReceiver, LlmpSender};

    use super::*;
    use crate::launcher::llmp::page::{Page, PageProvider};

    #[test]
    fn no_stray_write_makes_the_receiver_fail() {
        let mut rand = StdRand::with_seed(1);
        let mut closed = 0;
        for _ in 0..2000 {
            let mut page = Segment::anonymous(4096).unwrap();
            let mut sender =
                LlmpSender::new(PageProvider::for_sender(Page::new(page.clone(), "test")), ClientId(1), true)
                    .unwrap();
            let mut receiver = LlmpReceiver::on_existing_shmem(
                PageProvider::default(),
                Page::new(page.clone(), "test"),
                None,
            )
            .unwrap();
            let mut channel = Channel::new(page.clone());
            for is_damaged in [false, true] {
                for _ in 0..rand.below_or_zero(4) {
                    sender.send_buf(NOTICE, &vec![7; rand.below_or_zero(80)]).unwrap();
                }
                assert!(channel.is_well_formed());
                if is_damaged {
                    let at = rand.below_or_zero(400);
                    let len = rand.below_or_zero(40);
                    page[at..at + len].fill([0, 1, 3, 0xff][rand.below_or_zero(4)]);
                }
                if !channel.is_well_formed() {
                    closed += 1;
                    channel.close();
                }
                while let Some((_, _, body)) = receiver.recv_buf().unwrap() {
                    assert!(!channel.is_closed);
                    channel.mark_read(body);
                }
            }
        }
        assert!(closed > 200, "{closed}");
    }
}
