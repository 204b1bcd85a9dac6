//! The memory in which a program's processes leave their coverage and comparisons.
//!
//! The layout is shared with `fuzzer/runtime/shim/server.c`.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use kraken_policy::rewinding::Rewinding;
use libafl_kraken::comparisons::ComparisonLog;
use libafl_kraken::coverage::RawMap;
use libafl_kraken::scores::ScoreTable;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::mman::{MapFlags, ProtFlags, mmap};

use super::fallback::Obstacle;

const REWINDING: usize = 2048;
const LOG: usize = 4096;
const SCORES: usize = 1 << 18;
const MODULES: usize = 1 << 19;
const ARGUMENTS: usize = 3 << 18;
const OPTIONS: usize = ARGUMENTS + (8 << 10);
const MAPS: usize = 1 << 20;
const MAP_BYTES: usize = 16 << 20;
const END: NonZeroUsize = NonZeroUsize::new(MAPS + 3 * MAP_BYTES).unwrap();

/// What a part of the shared memory holds, for all the program's modules end to end.
#[derive(Debug, Clone, Copy)]
pub enum Part {
    /// The edge counters.
    Counters,
    /// The marks of the regions.
    Marks,
    /// The program's constant strings.
    Tokens,
}

#[repr(C)]
struct Header {
    runner: AtomicU32,
    lens: [AtomicU32; 3],
    modules_len: AtomicU32,
    has_threads: AtomicU32,
    stack_depth: AtomicU32,
    obstacle: AtomicU32,
    rewinds: AtomicU32,
    /// Only the server and its runner use these.
    own: [AtomicU32; 2],
    can_add_arguments: AtomicU32,
    arguments_at: AtomicU32,
    arguments_len: AtomicU32,
    options_len: AtomicU32,
}

/// The memory that a fork server shares with its client. It is sparse, and is never unmapped.
#[derive(Debug, Clone, Copy)]
pub struct ForkserverShm(NonNull<u8>);

impl ForkserverShm {
    /// Returns the memory, and the file to give to a server.
    pub(crate) fn create() -> io::Result<(Self, File)> {
        let file = File::from(memfd_create(c"kraken", MFdFlags::MFD_CLOEXEC)?);
        file.set_len(END.get() as u64)?;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let start = unsafe { mmap(None, END, access, MapFlags::MAP_SHARED, &file, 0) }?;
        Ok((Self(start.cast()), file))
    }

    fn header(&self) -> &Header {
        // SAFETY: the memory is mapped and aligned, and the header has only atomic integers.
        unsafe { self.0.cast().as_ref() }
    }

    /// The process that last took an input.
    pub fn runner(&self) -> u32 {
        self.header().runner.load(Relaxed)
    }

    /// Whether the server has threads, so that it starts the program anew for each runner.
    pub(crate) fn has_threads(&self) -> bool {
        self.header().has_threads.load(Relaxed) != 0
    }

    /// The most bytes of stack that the last execution used.
    pub fn stack_depth(&self) -> usize {
        self.header().stack_depth.load(Relaxed) as usize
    }

    /// What has kept the last execution's process from being rewound.
    pub(super) fn obstacle(&self) -> Obstacle {
        Obstacle(self.header().obstacle.load(Relaxed))
    }

    /// How often that process has been rewound.
    pub(super) fn rewinds(&self) -> u32 {
        self.header().rewinds.load(Relaxed)
    }

    /// The client's record of the rewinding. It lies here so that it outlasts a fuzz process.
    pub(super) fn rewinding(&self) -> Rewinding {
        // SAFETY: the record fits and is aligned, and any bytes make a valid one.
        unsafe { self.0.add(REWINDING).cast().read() }
    }

    pub(super) fn set_rewinding(&self, record: Rewinding) {
        // SAFETY: as in `rewinding`.
        unsafe { self.0.add(REWINDING).cast().write(record) }
    }

    /// Whether the program's `main` gets the arguments of each input.
    pub(super) fn can_add_arguments(&self) -> bool {
        self.header().can_add_arguments.load(Relaxed) != 0
    }

    /// Gives the next executions these `words`, after so many of the program's own as `place` says. They are left out if there is
    /// no room for them.
    pub(super) fn set_arguments(&self, place: usize, words: impl Iterator<Item = OsString>) {
        let bytes = Vec::from_iter(words.flat_map(|word| word.into_encoded_bytes().into_iter().chain([0])));
        let len = if bytes.len() <= OPTIONS - ARGUMENTS { bytes.len() } else { 0 };
        // SAFETY: the bytes fit, and the program is not running.
        unsafe { self.0.add(ARGUMENTS).as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), len) };
        self.header().arguments_at.store(place as u32, Relaxed);
        self.header().arguments_len.store(len as u32, Relaxed);
    }

    /// The options that traced executions have asked `getopt` for, as `kraken_note_option` lists them.
    pub(super) fn noted_options(&self) -> String {
        let len = (self.header().options_len.load(Relaxed) as usize).min(MAPS - OPTIONS);
        // SAFETY: the range is within its part, and the program is not running.
        String::from_utf8_lossy(unsafe { std::slice::from_raw_parts(self.0.add(OPTIONS).as_ptr(), len) })
            .into()
    }

    /// Returns the counters, and clears them.
    pub(super) fn take_counters(&self) -> Vec<u8> {
        let counters = self.modules_and_counters()[1].to_vec();
        // SAFETY: the range is within its part, and the program is not running.
        unsafe { self.start_of(Part::Counters).write_bytes(0, counters.len()) };
        counters
    }

    /// How much of `part` the last execution used.
    pub fn len(&self, part: Part) -> usize {
        (self.header().lens[part as usize].load(Relaxed) as usize).min(MAP_BYTES)
    }

    fn start_of(&self, part: Part) -> *mut u8 {
        self.0.as_ptr().wrapping_add(MAPS + part as usize * MAP_BYTES)
    }

    /// What is in use of `part`, from byte `from` on.
    pub fn map(&self, part: Part, from: usize) -> RawMap {
        let len = self.len(part).saturating_sub(from);
        // SAFETY: the range is empty or within the part, which stays mapped.
        unsafe { RawMap::new(self.start_of(part).wrapping_add(from), len) }
    }

    /// The records of the program's constant strings.
    pub fn tokens(&self) -> Vec<u8> {
        // SAFETY: the range is within the part, which only a starting server writes.
        unsafe { std::slice::from_raw_parts(self.start_of(Part::Tokens), self.len(Part::Tokens)) }.to_vec()
    }

    /// The list of modules and the counters, which must not be held while the program runs.
    pub(crate) fn modules_and_counters(&self) -> [&[u8]; 2] {
        let listed = (self.header().modules_len.load(Relaxed) as usize).min(ARGUMENTS - MODULES);
        let parts = [
            (self.0.as_ptr().wrapping_add(MODULES), listed),
            (self.start_of(Part::Counters), self.len(Part::Counters)),
        ];
        // SAFETY: both ranges are within their parts, which stay mapped.
        parts.map(|(start, len)| unsafe { std::slice::from_raw_parts(start, len) })
    }

    /// The table of the program's scores.
    pub fn scores(&self) -> &'static ScoreTable {
        const _: () = assert!(SCORES + size_of::<ScoreTable>() <= MODULES);
        // SAFETY: the table fits and is aligned, stays mapped, and has only atomic integers.
        unsafe { self.0.add(SCORES).cast().as_ref() }
    }

    /// Runs `execute` with `log`, which is empty, lent to the program.
    pub fn lend<T>(self, log: &mut ComparisonLog, execute: impl FnOnce() -> T) -> T {
        const _: () = assert!(LOG + size_of::<ComparisonLog>() <= SCORES);
        // SAFETY: the log fits and is aligned, any bytes make a valid one, and the program writes it only
        // during `execute`.
        unsafe {
            let mut shared = self.0.add(LOG).cast::<ComparisonLog>();
            shared.as_mut().clear_like(log);
            let result = execute();
            log.copy_entries_of(shared.as_ref());
            result
        }
    }
}
