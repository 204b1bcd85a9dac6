//! The manager's end of a worker's channel. LLMP panics over a damaged page, so this looks first.

use std::mem::offset_of;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicU64};

use kraken_os::shm::Segment;
use ll_mp::{LlmpMsg, LlmpPage, Tag};

use super::tags::{EVENT, NOTICE};

/// What has been read is given back to the system in steps of this size.
const RELEASE_STEP: usize = 256 << 10;
/// LLMP ends each message at a multiple of this.
const ALIGNMENT: usize = 64;

/// The bytes of `page`, beside its header, that a sender writes for a message of `len` bytes.
pub(crate) fn room_for(len: usize, page: &Segment) -> Range<usize> {
    let used = page.view::<AtomicU64>()[offset_of!(LlmpPage, size_used) / size_of::<u64>()].load(Relaxed);
    let start = size_of::<LlmpPage>() + (used as usize).min(page.len());
    // It also marks where the next will begin.
    start..start + len + ALIGNMENT + 2 * size_of::<LlmpMsg>()
}

#[derive(Debug)]
pub(super) struct Channel {
    page: Segment,
    /// How many messages the broker has read, and where the last of them, or else the first, begins.
    read: u64,
    place: usize,
    released: usize,
    is_closed: bool,
}

impl Channel {
    pub(super) fn new(page: Segment) -> Self {
        Self {
            page,
            read: 0,
            place: size_of::<LlmpPage>(),
            released: size_of::<LlmpPage>(),
            is_closed: false,
        }
    }

    fn word(&self, at: usize) -> Option<&AtomicU64> {
        self.page.view().get(at / size_of::<u64>())
    }

    /// The end of the message at `at`, if that is well formed and has the number `id`.
    fn end_of(&self, at: usize, id: u64) -> Option<usize> {
        let field = |offset: usize| Some(self.word(at + offset)?.load(Relaxed));
        let tag = self.page.view::<AtomicU32>().get((at + offset_of!(LlmpMsg, tag)) / size_of::<u32>())?;
        let (body, len) = (at + size_of::<LlmpMsg>(), field(offset_of!(LlmpMsg, buf_len))?);
        let end = (body + len.min(self.page.len() as u64) as usize).next_multiple_of(ALIGNMENT);
        let is_sound = [EVENT, NOTICE].contains(&Tag(tag.load(Relaxed)))
            && field(offset_of!(LlmpMsg, message_id))? == id
            && field(offset_of!(LlmpMsg, buf_len_padded))? == (end - body) as u64
            && end + size_of::<LlmpMsg>() <= self.page.len();
        is_sound.then_some(end)
    }

    /// Whether the broker can read on safely.
    pub(super) fn is_sound(&self) -> bool {
        let sent = self.word(offset_of!(LlmpPage, current_msg_id)).map_or(0, |sent| sent.load(Acquire));
        let walk = || (self.read.max(1)..=sent).try_fold(self.place, |at, id| self.end_of(at, id));
        self.is_closed || sent >= self.read && walk().is_some()
    }

    /// Makes the channel look empty for good. Its worker must have ended.
    pub(super) fn close(&mut self) {
        self.is_closed = true;
        // A broker that has passed the last number that it saw looks at the page's again.
        let words = [
            (self.place + offset_of!(LlmpMsg, message_id), u64::MAX),
            (offset_of!(LlmpPage, current_msg_id), 0),
        ];
        for (at, value) in words {
            self.word(at).inspect(|word| word.store(value, Relaxed));
        }
    }

    /// Notes that the broker has read the message with this `body`, and frees those before it.
    pub(super) fn pass(&mut self, body: &[u8]) {
        self.read += 1;
        self.place = body.as_ptr().addr() - self.page.as_ptr().addr() - size_of::<LlmpMsg>();
        if self.place >= self.released + 2 * RELEASE_STEP {
            let end = self.place - self.place % RELEASE_STEP;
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
        let (mut rand, mut closed) = (StdRand::with_seed(1), 0);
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
                assert!(channel.is_sound());
                if is_damaged {
                    let (at, len) = (rand.below_or_zero(400), rand.below_or_zero(40));
                    page[at..at + len].fill([0, 1, 3, 0xff][rand.below_or_zero(4)]);
                }
                if !channel.is_sound() {
                    closed += 1;
                    channel.close();
                }
                while let Some((_, _, body)) = receiver.recv_buf().unwrap() {
                    assert!(!channel.is_closed);
                    channel.pass(body);
                }
            }
        }
        assert!(closed > 200, "{closed}");
    }
}
