//! The static library that turns a harness into a Kraken target.
//!
//! It is linked together with the shim in `shim/`, which holds the instrumentation's hooks, and with `glue/`,
//! which holds `main`. A target takes libFuzzer's flags, unless a manager has started it.

/// A line on standard error, with its control characters spelled out. A closed stream is no error.
macro_rules! say {
    ($($format:tt)*) => {{
        use std::io::Write;
        _ = std::io::stderr().write_all((kraken_os::text::printable(&format!($($format)*)) + "\n").as_bytes());
    }};
}

mod harness;
mod libfuzzer;
mod replay_mode;
mod start_command;
mod worker;

use std::ffi::{c_char, c_int};
use std::io::Write;

use anyhow::{Context, Result};
use harness::arguments::Arguments;
use harness::streams::exit_now;
use harness::{Callback, LibFuzzerHarness};
#[doc(hidden)]
pub use kraken_campaign::Campaign;
use kraken_targets::info::TargetInfo;
use kraken_targets::{forkserver, info, replay};
use libafl_kraken::coverage::RawMap;
use libafl_kraken::instrumentation;
use libafl_kraken::launcher::worker::ManagerConnection;

/// Makes the static library that it stands in an engine, whose workers run the
/// [`Campaign`](kraken_campaign::Campaign) that the expression gives. That is evaluated in each worker.
///
/// Link the library with `kraken-cc -fsanitize=fuzzer --kraken-engine=PATH`.
#[macro_export]
macro_rules! engine {
    ($campaign:expr) => {
        #[unsafe(no_mangle)]
        fn kraken_engine_campaign() -> $crate::Campaign {
            $campaign
        }
    };
}

unsafe extern "Rust" {
    safe fn kraken_engine_campaign() -> Campaign;
}

#[cfg(feature = "stock")]
mod stock {
    engine!(crate::Campaign::new());
}

/// Lets `kraken` recognise a harness without running it. The name is in [`info::SECTIONS`].
#[used]
#[unsafe(link_section = ".kraken_engine")]
static PROTOCOL: [u8; 8] = info::ENGINE_PROTOCOL;

/// This is `LLVMFuzzerRunDriver`, which a target's `main` calls. As libFuzzer's, it ends the process rather than return.
///
/// # Safety
/// `argv` must lead to `argc` C strings that last as long as the process. No other thread may be using the
/// environment.
#[unsafe(export_name = "_ZN6fuzzer10run_driverEv")]
unsafe extern "C" fn run_driver(argc: *mut c_int, argv: *mut *mut *mut c_char, callback: Callback) -> c_int {
    harness::sanitizer::leave_target();
    std::hint::black_box(&PROTOCOL);
    // SAFETY: by this function's contract.
    let outcome = unsafe { drive(Arguments::new(argc, argv), callback) };
    let status = outcome.unwrap_or_else(|error| {
        harness::fault::tell(&format!("ERROR: {error:#}"));
        1
    });
    exit_now(status)
}

/// # Safety
/// No other thread may be using the environment.
unsafe fn drive(arguments: Arguments, callback: Callback) -> Result<c_int> {
    if std::env::var_os(info::VARIABLE).is_some() {
        return print_target_info();
    }
    // SAFETY: by this function's contract.
    if let Some(connection) = unsafe { ManagerConnection::from_env() }.context("cannot start a worker")? {
        let Err(error) = worker::run(&connection, arguments, callback, kraken_engine_campaign());
        return Err(error).context("cannot start a worker");
    }
    // SAFETY: by this function's contract. A program that the target starts is not to replay anything.
    let take = |variable| std::env::var(variable).inspect(|_| unsafe { std::env::remove_var(variable) }).ok();
    let (checks, run): (String, fn(LibFuzzerHarness) -> Result<c_int>) =
        match (take(replay::VARIABLE), take(forkserver::HARNESS_VARIABLE)) {
            (Some(checks), _) => (checks, replay_mode::replay),
            (None, Some(checks)) => (checks, replay_mode::serve),
            (None, None) => return libfuzzer::run(arguments, callback),
        };
    let checks = serde_json::from_str(&checks)?;
    harness::shim::keep_stderr();
    run(LibFuzzerHarness::new(arguments, callback, checks, Box::new(harness::shim::trace_crashes)))
}

fn print_target_info() -> Result<c_int> {
    let info = TargetInfo {
        edges: RawMap::total_len(&instrumentation::counters()),
        regions: RawMap::total_len(&instrumentation::marks()),
        harness_caller: harness::caller_offset(),
        mutates: harness::mutator::Mutator::of_target().is_some(),
        has_own_engine: !cfg!(feature = "stock"),
        has_threads: !kraken_os::process::procfs::is_single_threaded()?,
    };
    Ok(std::io::stderr().write_all(info.to_text().as_bytes()).map(|()| 0)?)
}
