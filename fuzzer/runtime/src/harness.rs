//! Calls a libFuzzer harness.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;

use kraken_campaign::worker::{ComparisonLog, Harness};

use crate::shim;

unsafe extern "C" {
    /// Calls `LLVMFuzzerInitialize` if there is one. The crate's Rust wrapper for it frees the
    /// arguments afterwards, and harnesses keep them.
    fn libafl_targets_libfuzzer_init(argc: *mut c_int, argv: *mut *mut *mut c_char) -> c_int;
}

/// `LLVMFuzzerTestOneInput`, with the command line that its initialiser may change.
pub(crate) struct LibFuzzerHarness {
    argc: c_int,
    argv: *mut *mut c_char,
}

impl LibFuzzerHarness {
    /// # Safety
    /// `argv` must hold `argc` C strings that last as long as the process.
    pub(crate) unsafe fn new(argc: c_int, argv: *mut *mut c_char) -> Self {
        Self { argc, argv }
    }

    /// The command line, with the program's name first.
    pub(crate) fn arguments(&self) -> Vec<&'static OsStr> {
        // SAFETY: by the contract of `new`, which `LLVMFuzzerInitialize` must keep too.
        let argument = |index| unsafe { CStr::from_ptr(*self.argv.add(index)) };
        (0..self.argc as usize).map(|index| OsStr::from_bytes(argument(index).to_bytes())).collect()
    }
}

impl Harness for LibFuzzerHarness {
    fn initialise(&mut self) {
        // SAFETY: the pointers are valid, and what they lead to lasts.
        unsafe { libafl_targets_libfuzzer_init(&raw mut self.argc, &raw mut self.argv) };
    }

    /// The harness gets a heap copy of exactly the input's size, so that ASan sees a one-byte overrun.
    #[inline]
    fn run(&mut self, input: &[u8]) -> bool {
        // SAFETY: the block is checked, filled within its size, and freed after its last use.
        unsafe {
            let copy = libc::malloc(input.len()).cast::<u8>();
            assert!(!copy.is_null(), "no memory for a copy of the input");
            copy.copy_from_nonoverlapping(input.as_ptr(), input.len());
            let accepted = call(std::slice::from_raw_parts(copy, input.len()));
            libc::free(copy.cast());
            accepted
        }
    }

    fn trace(&mut self, input: &[u8], log: &mut ComparisonLog) -> bool {
        shim::tracing(log, || self.run(input))
    }
}

/// The one frame below the harness in every stack trace. It must stay short: see `Survey::harness_caller`.
#[inline(never)]
fn call(input: &[u8]) -> bool {
    // SAFETY: the harness is the code under test. If it misbehaves, the supervisor records that.
    unsafe { libafl_targets::libfuzzer_test_one_input(input) != -1 }
}

/// The address of [`call`], as a sanitizer prints it.
pub(crate) fn caller_offset() -> u64 {
    unsafe extern "C" fn first_base(
        module: *mut libc::dl_phdr_info,
        _size: usize,
        base: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid description, and our own pointer.
        unsafe { *base.cast() = (*module).dlpi_addr };
        1
    }
    let mut base = 0u64;
    // SAFETY: the callback writes one address. The first module is the program.
    unsafe { libc::dl_iterate_phdr(Some(first_base), (&raw mut base).cast()) };
    (call as *const ()).addr() as u64 - base
}
