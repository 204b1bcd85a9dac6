//! Calls into whichever sanitizer the target has. Each does nothing where there is none.

use std::ffi::{c_int, c_void};

/// Mirrors `glue/sanitizer.c`.
#[repr(C)]
pub(crate) struct Sanitizer {
    pub print_stack: Option<extern "C" fn()>,
    acquire_crash_state: Option<extern "C" fn() -> c_int>,
    pub set_report_fd: Option<extern "C" fn(usize)>,
    pub install_hooks: Option<extern "C" fn(MallocHook, FreeHook) -> c_int>,
    pub ignore_leaks: Option<extern "C" fn()>,
    pub heed_leaks: Option<extern "C" fn()>,
    pub report_leaks: Option<extern "C" fn() -> c_int>,
    disable_checks: Option<extern "C" fn()>,
    enable_checks: Option<extern "C" fn()>,
    unpoison: Option<extern "C" fn(*const u8, usize)>,
    unpoison_parameters: Option<extern "C" fn(usize)>,
    pub ignore_block: Option<extern "C" fn(usize)>,
    pub allocation_stack: Option<unsafe extern "C" fn(usize, *mut usize, usize, *mut c_int) -> usize>,
}

type MallocHook = extern "C" fn(*const c_void, usize);
type FreeHook = extern "C" fn(*const c_void);

unsafe extern "C" {
    #[link_name = "kraken_sanitizer"]
    pub(crate) safe static SANITIZER: Sanitizer;
}

#[inline]
pub(crate) fn call(function: Option<extern "C" fn()>) {
    if let Some(function) = function {
        function();
    }
}

/// MemorySanitizer does not see what our code writes, so in this thread it must not judge our library calls.
#[inline]
pub(crate) fn leave_target() {
    call(SANITIZER.disable_checks);
}

/// Undoes one [`leave_target`].
#[inline]
pub(crate) fn return_to_target() {
    call(SANITIZER.enable_checks);
}

/// Runs `enter`, which calls the target with at most seven arguments.
#[inline]
pub(crate) fn in_target<T>(enter: impl FnOnce() -> T) -> T {
    return_to_target();
    if let Some(unpoison) = SANITIZER.unpoison_parameters {
        unpoison(7);
    }
    let result = enter();
    leave_target();
    result
}

/// Tells MemorySanitizer that we have written these bytes.
#[inline]
pub(crate) fn unpoison(start: *const u8, len: usize) {
    if let Some(unpoison) = SANITIZER.unpoison {
        unpoison(start, len);
    }
}

/// True for the first to ask. The sanitizer asks too before it reports.
pub(crate) fn may_report() -> bool {
    SANITIZER.acquire_crash_state.is_none_or(|acquire| acquire() != 0)
}
