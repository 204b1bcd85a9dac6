//! Calls a libFuzzer harness.

mod allocations;
pub(crate) mod arguments;
pub(crate) mod fault;
mod leaks;
pub(crate) mod mutator;
pub(crate) mod sanitizer;
pub(crate) mod shim;
pub(crate) mod slow_start;
pub(crate) mod streams;

use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use arguments::Arguments;
use fault::{Fault, RUNNING};
use kraken_campaign::worker::{Harness, LateMap};
use kraken_targets::checks::Checks;
use kraken_targets::crash_report::CALLER_LEN;
use leaks::LeakCheck;
use libafl_kraken::comparisons::ComparisonLog;
use libafl_kraken::shim::tracing;
use slow_start::SlowStart;

/// `LLVMFuzzerTestOneInput`, or what the target gave to `LLVMFuzzerRunDriver`.
pub(crate) type Callback = unsafe extern "C" fn(*const u8, usize) -> c_int;

/// libFuzzer compares only this much of each end of an input. To check more would fail harnesses that it passes.
const GUARDED: usize = 32;

/// Whether this process is one that the harness has forked.
static IS_FORKED: AtomicBool = AtomicBool::new(false);

/// The exit of such a process is not an input's failure.
extern "C" fn on_fork() {
    IS_FORKED.store(true, Relaxed);
    RUNNING.store(false, Relaxed);
}

pub(crate) struct LibFuzzerHarness {
    arguments: Arguments,
    callback: Callback,
    checks: Checks,
    /// Sets up a process's signals and streams, once the harness has had its turn at them.
    prepare: Box<dyn Fn()>,
    pub leak_check: LeakCheck,
    /// Tells whoever keeps the time that a check for leaks begins, which is not the input's time.
    pub before_check: Box<dyn Fn()>,
    /// It is set if the supervisor may initialise the harness.
    pub slow_start: Option<SlowStart>,
    libraries: shim::Libraries,
}

impl LibFuzzerHarness {
    pub(crate) fn new(
        arguments: Arguments,
        callback: Callback,
        checks: Checks,
        prepare: Box<dyn Fn()>,
    ) -> Self {
        Self {
            arguments,
            callback,
            checks,
            prepare,
            leak_check: LeakCheck::default(),
            before_check: Box::new(|| ()),
            slow_start: None,
            libraries: shim::Libraries::loaded(),
        }
    }

    /// Runs an input that only prepares for the next one. Its leaks are reported with that one's, if any.
    pub(crate) fn run_unchecked(&mut self, input: &[u8]) {
        execute(self.callback, input);
    }
}

impl Harness for LibFuzzerHarness {
    fn before_fork(&mut self) {
        if self.slow_start.take_if(|start| start.should_precede_fork()).is_some() {
            self.arguments.initialise();
            crate::harness::streams::flush_streams();
        }
    }

    fn initialise(&mut self) {
        match &self.slow_start {
            Some(slow_start) => slow_start.measure(|| self.arguments.initialise()),
            None => self.arguments.initialise(),
        }
        crate::harness::streams::flush_streams();
        (self.prepare)();
        fault::catch_exit();
        // SAFETY: the handler lasts as long as the process, and is safe at any moment.
        unsafe { libc::pthread_atfork(None, None, Some(on_fork)) };
        let caller = (call as *const ()).addr();
        self.leak_check.start(self.checks, caller..caller + CALLER_LEN as usize);
    }

    #[inline]
    fn run(&mut self, input: &[u8]) -> bool {
        shim::begin_stack_depth();
        let accepted = execute(self.callback, input);
        let run_again = || {
            (self.before_check)();
            execute(self.callback, input);
        };
        if self.leak_check.finds_leak(run_again) {
            Fault::Leak.raise(format_args!(""));
        }
        accepted
    }

    fn trace(&mut self, input: &[u8], log: &mut ComparisonLog) -> bool {
        tracing(log, || self.run(input))
    }

    fn stack_depth(&self) -> usize {
        shim::stack_depth()
    }

    #[inline]
    fn late_map(&mut self) -> Option<LateMap> {
        self.libraries.next_map()
    }

    fn finish(&mut self) {
        crate::harness::streams::flush_streams();
    }
}

/// The harness gets a heap copy of exactly the input's size, so that ASan sees a one-byte overrun.
#[inline]
fn execute(callback: Callback, input: &[u8]) -> bool {
    let len = input.len();
    // SAFETY: the block is checked, filled and read within its size, and freed after its last use.
    unsafe {
        let copy = libc::malloc(len).cast::<u8>();
        assert!(!copy.is_null(), "no memory for a copy of the input");
        copy.copy_from_nonoverlapping(input.as_ptr(), len);
        sanitizer::unpoison(copy, len);
        RUNNING.store(true, Relaxed);
        let accepted = sanitizer::in_target(|| call(callback, copy, len));
        RUNNING.store(false, Relaxed);
        if IS_FORKED.load(Relaxed) {
            // It would go on as a second fuzzer in the same shared memory.
            shim::end_child();
            libc::_exit(0);
        }
        shim::collect_children();
        let after = std::slice::from_raw_parts(copy, len);
        let is_intact = match len {
            ..GUARDED => after == input,
            _ => {
                after.first_chunk::<GUARDED>() == input.first_chunk()
                    && after.last_chunk::<GUARDED>() == input.last_chunk()
            }
        };
        if !is_intact {
            Fault::Overwrite.raise(format_args!(""));
        }
        libc::free(copy.cast());
        accepted
    }
}

/// The one frame below the harness in every stack trace. It must stay short: see `TargetInfo::harness_caller`.
///
/// # Safety
/// `data` must point to `len` bytes. If the harness misbehaves even so, the supervisor records that.
#[inline(never)]
unsafe fn call(callback: Callback, data: *const u8, len: usize) -> bool {
    // SAFETY: by this function's contract.
    unsafe { callback(data, len) != -1 }
}

/// The address of [`call`], as a sanitizer prints it.
pub(crate) fn caller_offset() -> u64 {
    shim::offset_in_module((call as *const ()).addr()) as u64
}
