//! A harness's `LLVMFuzzerCustomMutator` and `LLVMFuzzerCustomCrossOver`, and `LLVMFuzzerMutate` for them.

use std::cell::Cell;
use std::ffi::{c_int, c_uint};

use libafl_kraken::mutators::{Builtin, CustomMutator};

use super::{sanitizer, shim};

// libafl_targets' C part, which holds the weak references.
unsafe extern "C" {
    safe fn libafl_targets_has_libfuzzer_custom_mutator() -> c_int;
    safe fn libafl_targets_has_libfuzzer_custom_crossover() -> c_int;
    fn libafl_targets_libfuzzer_custom_mutator(
        data: *mut u8,
        len: usize,
        max_len: usize,
        seed: c_uint,
    ) -> usize;
    fn libafl_targets_libfuzzer_custom_crossover(
        first: *const u8,
        first_len: usize,
        second: *const u8,
        second_len: usize,
        out: *mut u8,
        max_len: usize,
        seed: c_uint,
    ) -> usize;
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
    /// As in libFuzzer, a crossover alone adds to the engine's mutations, and a mutator replaces them.
    pub has_mutator: bool,
    has_crossover: bool,
    buffer: Vec<u8>,
}

impl Mutator {
    pub(crate) fn of_target() -> Option<Self> {
        let has_mutator = libafl_targets_has_libfuzzer_custom_mutator() != 0;
        let has_crossover = libafl_targets_has_libfuzzer_custom_crossover() != 0;
        (has_mutator || has_crossover).then_some(Self { has_mutator, has_crossover, buffer: Vec::new() })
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
            match donor {
                None => libafl_targets_libfuzzer_custom_mutator(out, input.len(), max_len, seed),
                Some(donor) => libafl_targets_libfuzzer_custom_crossover(
                    input.as_ptr(),
                    input.len(),
                    donor.as_ptr(),
                    donor.len(),
                    out,
                    max_len,
                    seed,
                ),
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
        let depth = if self.has_mutator { DEPTHS[seed as usize % DEPTHS.len()] } else { 1 };
        for _ in 0..depth {
            seed = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_right(29);
            let crosses = self.has_crossover && seed.is_multiple_of(CROSSOVER_ODDS);
            if !crosses && !self.has_mutator {
                return builtin(input, max_len);
            }
            let donor = crosses.then_some(if donor.is_empty() { SMALLEST } else { donor });
            self.call(input, donor, (seed >> 32) as c_uint, builtin);
        }
        // The mutator is instrumented too, and what it reached is not the child's doing.
        shim::clear_counters();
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
