//! The target's command line, which `LLVMFuzzerInitialize` may change.

use std::ffi::{CStr, OsStr, OsString, c_char, c_int};
use std::os::unix::ffi::OsStrExt;

// The crate's C part holds the weak references to a harness's optional functions.
use libafl_targets as _;

use super::sanitizer;

unsafe extern "C" {
    /// Calls `LLVMFuzzerInitialize` if there is one. The crate's Rust wrapper for it frees the
    /// arguments afterwards, and harnesses keep them.
    fn libafl_targets_libfuzzer_init(argc: *mut c_int, argv: *mut *mut *mut c_char) -> c_int;
}

pub(crate) struct Arguments {
    argc: *mut c_int,
    argv: *mut *mut *mut c_char,
    initialised: bool,
}

impl Arguments {
    /// # Safety
    /// `argv` must lead to `argc` C strings, and all must last as long as the process.
    pub(crate) unsafe fn new(argc: *mut c_int, argv: *mut *mut *mut c_char) -> Self {
        sanitizer::unpoison(argc.cast(), size_of::<c_int>());
        sanitizer::unpoison(argv.cast(), size_of::<usize>());
        Self { argc, argv, initialised: false }
    }

    /// The command line, with the program's name first.
    pub(crate) fn words(&self) -> Vec<OsString> {
        // SAFETY: by the contract of `new`, which `LLVMFuzzerInitialize` must keep too.
        unsafe {
            let word = |index| OsStr::from_bytes(CStr::from_ptr(*(*self.argv).add(index)).to_bytes()).into();
            (0..*self.argc as usize).map(word).collect()
        }
    }

    /// Calls the harness's initialiser, unless this process already has.
    pub(crate) fn initialise(&mut self) {
        if !std::mem::replace(&mut self.initialised, true) {
            // SAFETY: the pointers are valid, and what they lead to lasts.
            sanitizer::in_target(|| unsafe { libafl_targets_libfuzzer_init(self.argc, self.argv) });
        }
    }
}
