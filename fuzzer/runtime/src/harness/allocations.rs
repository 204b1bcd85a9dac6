//! Watches the harness's allocations through the sanitizer's hooks: for huge blocks, and for those that an input keeps.

use std::cell::Cell;
use std::collections::HashMap;
use std::ffi::c_void;
use std::hash::{BuildHasherDefault, DefaultHasher};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::sync::{Mutex, PoisonError};

use super::fault::{Fault, RUNNING};
use super::sanitizer::SANITIZER;

/// The frames of an allocation's stack that tell it from others. The first few are the sanitizer's.
pub(super) type Stack = [usize; 10];

/// Allocations less frees, while the harness runs.
static BALANCE: AtomicI64 = AtomicI64::new(0);
/// An allocation of so many bytes is a failure.
#[unsafe(export_name = "kraken_allocation_limit")]
static LIMIT: AtomicU64 = AtomicU64::new(u64::MAX);
static IS_LISTING: AtomicBool = AtomicBool::new(false);
/// The blocks that the harness has allocated and not freed, by their `hidden_address`.
static BLOCKS: Mutex<Blocks> = Mutex::new(HashMap::with_hasher(BuildHasherDefault::new()));
type Blocks = HashMap<usize, Block, BuildHasherDefault<DefaultHasher>>;

thread_local! {
    /// Whether this thread holds the lock, so that its allocations are our own.
    static HOLDS_LOCK: Cell<bool> = const { Cell::new(false) };
}

/// A block that the harness has allocated.
#[derive(Debug)]
pub(super) struct Block {
    /// Its address with all bits inverted, since LeakSanitizer would take the address itself for a reference.
    pub hidden_address: usize,
    pub len: usize,
    /// Its stack, unless AddressSanitizer has that.
    stack: Option<Box<Stack>>,
}

impl Block {
    pub(super) fn stack(&self) -> Stack {
        let mut stack = self.stack.as_deref().copied().unwrap_or_default();
        if let Some(read_stack) = SANITIZER.allocation_stack {
            // SAFETY: it writes at most that many frames, and one number.
            unsafe { read_stack(!self.hidden_address, stack.as_mut_ptr(), stack.len(), &mut 0) };
        }
        stack
    }

    /// The words in it, each with all bits inverted. Call it only within [`take_kept_blocks`].
    pub(super) fn hidden_words(&self) -> impl Iterator<Item = usize> {
        let start = std::ptr::with_exposed_provenance::<usize>(!self.hidden_address);
        // SAFETY: the block is aligned, and no thread can free it while the lock is held.
        (0..self.len / size_of::<usize>()).map(move |index| !unsafe { start.add(index).read_volatile() })
    }
}

fn with_blocks<T>(work: impl FnOnce(&mut Blocks) -> T) -> Option<T> {
    if HOLDS_LOCK.replace(true) {
        return None;
    }
    let result = work(&mut BLOCKS.lock().unwrap_or_else(PoisonError::into_inner));
    HOLDS_LOCK.set(false);
    Some(result)
}

fn current_stack() -> Box<Stack> {
    /// The frames of this module and of the sanitizer's hooks.
    const OWN_FRAMES: usize = 3;
    let mut frames = [0usize; OWN_FRAMES + 10];
    // SAFETY: it writes at most that many frames.
    unsafe { libc::backtrace(frames.as_mut_ptr().cast(), frames.len() as i32) };
    Box::new(std::array::from_fn(|index| frames[OWN_FRAMES + index]))
}

/// Ends the process if the harness asks for `len` bytes, and that is over the limit. `glue/allocator.c` calls it too.
#[unsafe(no_mangle)]
extern "C" fn kraken_check_allocation(len: usize) {
    if len as u64 >= LIMIT.load(Relaxed) && RUNNING.load(Relaxed) && !HOLDS_LOCK.get() {
        Fault::Memory.raise(format_args!(" (malloc({len}))"));
    }
}

extern "C" fn on_malloc(block: *const c_void, len: usize) {
    if !RUNNING.load(Relaxed) {
        return;
    }
    BALANCE.fetch_add(1, Relaxed);
    kraken_check_allocation(len);
    if IS_LISTING.load(Relaxed) {
        let hidden_address = !block.expose_provenance();
        with_blocks(|blocks| {
            let stack = SANITIZER.allocation_stack.is_none().then(current_stack);
            blocks.insert(hidden_address, Block { hidden_address, len, stack });
        });
    }
}

extern "C" fn on_free(block: *const c_void) {
    if RUNNING.load(Relaxed) {
        BALANCE.fetch_sub(1, Relaxed);
    }
    if IS_LISTING.load(Relaxed) {
        with_blocks(|blocks| _ = blocks.remove(&!block.addr()));
    }
}

/// Installs the hooks, and returns whether the target has a sanitizer that takes them. Call it once in a process.
pub(super) fn install_hooks(malloc_limit_mb: u64) -> bool {
    LIMIT.store(
        if malloc_limit_mb == 0 { u64::MAX } else { malloc_limit_mb.saturating_mul(1 << 20) },
        Relaxed,
    );
    SANITIZER.install_hooks.is_some_and(|install| install(on_malloc, on_free) != 0)
}

/// Whether the harness has allocated more blocks than it has freed, since the last call. It costs next to nothing.
#[inline]
pub(super) fn take_balance() -> bool {
    BALANCE.swap(0, Relaxed) > 0
}

/// Lists the harness's blocks from now on, which makes each allocation slower.
pub(super) fn start_listing() {
    // The unwinder is loaded on first use, which must not happen inside `malloc`.
    if SANITIZER.allocation_stack.is_none() {
        current_stack();
    }
    IS_LISTING.store(true, Relaxed);
}

/// Undoes [`start_listing`].
pub(super) fn stop_listing() {
    IS_LISTING.store(false, Relaxed);
}

/// Shows `inspect` the blocks that the harness has allocated and kept since the last call, if there are any.
pub(super) fn take_kept_blocks<T>(inspect: impl FnOnce(Vec<Block>) -> T) -> Option<T> {
    /// Emptying the table takes time for all of its room.
    const MAX_SPARE_ROOM: usize = 1024;
    let inspect_all = |blocks: &mut Blocks| {
        let kept = blocks.drain().map(|(_, block)| block).collect();
        blocks.shrink_to(MAX_SPARE_ROOM);
        inspect(kept)
    };
    with_blocks(|blocks| (!blocks.is_empty()).then(|| inspect_all(blocks)))?
}
