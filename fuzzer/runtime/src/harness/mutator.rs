//! A harness's `LLVMFuzzerCustomMutator` and `LLVMFuzzerCustomCrossOver`, and `LLVMFuzzerMutate` for them.

use std::cell::Cell;
use std::ffi::c_uint;

use libafl_kraken::mutators::{Builtin, CustomMutator};

use super::{sanitizer, shim};

/// `LLVMFuzzerCustomMutator`, which takes the data, its length, the room for it and a seed.
type MutateFunction = unsafe extern "C" fn(*mut u8, usize, usize, c_uint) -> usize;
/// `LLVMFuzzerCustomCrossOver`, which takes two inputs and the room for the result, each with its length, and a seed.
type CrossFunction =
    unsafe extern "C" fn(*const u8, usize, *const u8, usize, *mut u8, usize, c_uint) -> usize;

// These are in `glue/mutator.c`.
unsafe extern "C" {
    safe fn kraken_custom_mutator() -> Option<MutateFunction>;
    safe fn kraken_custom_crossover() -> Option<CrossFunction>;
}

/// How many of the harness's mutations a child may get.
const DEPTHS: [usize; 8] = [1, 1, 1, 1, 2, 2, 3, 5];
/// One mutation in this many is a crossover, if the harness has one.
const CROSSOVER_ODDS: u64 = 4;
/// libFuzzer never hands a mutator the empty input, so mutators do not expect it.
const SMALLEST: &[u8] = b"\n";

thread_local! {
    /// While the harness's mutator runs, it points to a `&mut Builtin`.
    static BUILTIN: Cell<*mut ()> = const { Cell::new(std::ptr::null_mut()) };
}

#[derive(Debug)]
pub(crate) struct Mutator {
    mutate: Option<MutateFunction>,
    cross: Option<CrossFunction>,
    buffer: Vec<u8>,
}

impl Mutator {
    pub(crate) fn of_target() -> Option<Self> {
        let (mutate, cross) = (kraken_custom_mutator(), kraken_custom_crossover());
        (mutate.is_some() || cross.is_some()).then_some(Self { mutate, cross, buffer: Vec::new() })
    }

    /// A result of 0 means that the harness has declined.
    fn call(&mut self, input: &mut Vec<u8>, donor: Option<&[u8]>, seed: c_uint, mut builtin: &mut Builtin) {
        if input.is_empty() {
            input.extend(SMALLEST);
        }
        let (out, max_len) = (self.buffer.as_mut_ptr(), self.buffer.len());
        self.buffer[..input.len()].copy_from_slice(input);
        sanitizer::unpoison(out, max_len);
        for bytes in [&input[..], donor.unwrap_or_default()] {
            sanitizer::unpoison(bytes.as_ptr(), bytes.len());
        }
        BUILTIN.set((&raw mut builtin).cast());
        // SAFETY: each pointer comes with its true length.
        let len = sanitizer::in_target(|| unsafe {
            match self.cross.zip(donor) {
                None => self.mutate.map_or(0, |mutate| mutate(out, input.len(), max_len, seed)),
                Some((cross, donor)) => {
                    cross(input.as_ptr(), input.len(), donor.as_ptr(), donor.len(), out, max_len, seed)
                }
            }
        });
        BUILTIN.set(std::ptr::null_mut());
        if len > 0 {
            self.buffer[..len.min(max_len)].clone_into(input);
        }
    }
}

impl CustomMutator for Mutator {
    fn mutate(
        &mut self,
        input: &mut Vec<u8>,
        donor: &[u8],
        max_len: usize,
        mut seed: u64,
        builtin: &mut Builtin,
    ) {
        self.buffer.resize(max_len, 0);
        let depth = if self.is_exclusive() { DEPTHS[seed as usize % DEPTHS.len()] } else { 1 };
        for _ in 0..depth {
            seed = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_right(29);
            let crosses = self.cross.is_some() && seed.is_multiple_of(CROSSOVER_ODDS);
            if !crosses && !self.is_exclusive() {
                return builtin(input, max_len);
            }
            let donor = crosses.then_some(if donor.is_empty() { SMALLEST } else { donor });
            self.call(input, donor, (seed >> 32) as c_uint, builtin);
        }
        // The mutator is instrumented too, and what it reached is not the child's doing.
        shim::clear_counters();
    }

    /// As in libFuzzer, a crossover alone adds to the engine's mutations, and a mutator replaces them.
    fn is_exclusive(&self) -> bool {
        self.mutate.is_some()
    }
}

/// `LLVMFuzzerMutate`. Outside a custom mutator it changes nothing.
///
/// # Safety
/// `data` must point to `max_len` writable bytes, of which `len` are the input.
#[unsafe(no_mangle)]
unsafe extern "C" fn kraken_mutate(data: *mut u8, len: usize, max_len: usize) -> usize {
    let (builtin, len) = (BUILTIN.get().cast::<&mut Builtin>(), len.min(max_len));
    if builtin.is_null() || max_len == 0 {
        return len;
    }
    sanitizer::leave_target();
    // SAFETY: by this function's contract, and `Mutator::call` is still running.
    let len = unsafe {
        let room = std::slice::from_raw_parts_mut(data, max_len);
        let mut bytes = room[..len].to_vec();
        (*builtin)(&mut bytes, max_len);
        // Callers count on at least one byte.
        bytes.resize(bytes.len().clamp(1, max_len), 0);
        room[..bytes.len()].copy_from_slice(&bytes);
        bytes.len()
    };
    sanitizer::unpoison(data, len);
    sanitizer::return_to_target();
    len
}
