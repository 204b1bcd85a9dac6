//! The static library that turns a harness into a Kraken target.
//!
//! It is linked together with the shim in `shim/`, which holds the instrumentation's hooks. A target
//! replays the files on its command line, unless a manager has started it.

mod harness;
mod replay;
mod shim;

use std::ffi::{c_char, c_int};
use std::io::Write;

use harness::LibFuzzerHarness;
use kraken_campaign::survey::{self, Survey};
use kraken_campaign::worker::{self, Link, RawMap};

/// Lets `kraken` recognise a target without running it. The name is [`survey::SECTION`].
#[used]
#[unsafe(link_section = ".kraken_engine")]
static PROTOCOL: [u8; 8] = survey::PROTOCOL;

/// The target's `main`.
///
/// # Safety
/// `argv` must hold `argc` C strings that last as long as the process.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn main(argc: c_int, argv: *mut *mut c_char) -> c_int {
    std::hint::black_box(&PROTOCOL);
    // SAFETY: by this function's contract.
    let harness = unsafe { LibFuzzerHarness::new(argc, argv) };
    if std::env::var_os(survey::VARIABLE).is_some() {
        answer_survey();
    }
    // SAFETY: the harness has not been initialised, so it has started no thread.
    let error = match unsafe { Link::from_env() } {
        Ok(None) => return replay::run(harness),
        Ok(Some(link)) => {
            let Err(error) = worker::run(&link, harness, shim::instrumentation());
            error.to_string()
        }
        Err(error) => error.to_string(),
    };
    eprintln!("kraken: cannot start a worker: {error}");
    1
}

fn answer_survey() -> ! {
    let survey = Survey {
        edges: RawMap::total_len(&shim::counters()),
        regions: RawMap::total_len(&shim::marks()),
        harness_caller: harness::caller_offset(),
    };
    let written = std::io::stderr().write_all(survey.to_text().as_bytes());
    // SAFETY: `_exit` has no preconditions. The target's exit handlers may expect it to have run.
    unsafe { libc::_exit(written.is_err().into()) }
}
