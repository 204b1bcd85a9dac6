//! `./target FILE...`: runs the harness on each file once.

use std::ffi::c_int;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use kraken_campaign::replay::RUNNING;
use kraken_campaign::text::{printable, shell_word};
use kraken_campaign::worker::Harness;

use crate::harness::LibFuzzerHarness;

const USAGE_ERROR: c_int = 2;
const FAILED: c_int = 77;

static IN_HARNESS: AtomicBool = AtomicBool::new(false);

/// Without this, a harness that calls `exit(0)` would seem to have passed.
extern "C" fn catch_exit() {
    if IN_HARNESS.load(Relaxed) {
        eprintln!("kraken: the target called exit()");
        // SAFETY: neither call has preconditions.
        unsafe {
            libc::fflush(std::ptr::null_mut());
            libc::_exit(FAILED);
        }
    }
}

pub(crate) fn run(mut harness: LibFuzzerHarness) -> c_int {
    harness.initialise();
    let arguments = harness.arguments();
    let [_, files @ ..] = &arguments[..] else { return USAGE_ERROR };
    if files.is_empty() || files.iter().any(|file| file.as_encoded_bytes().starts_with(b"-")) {
        let target = printable(&shell_word(Path::new(arguments[0])));
        eprintln!("This is a Kraken fuzz target, and takes no options.");
        eprintln!("  To fuzz it:        kraken fuzz {target}\n  To replay inputs:  {target} FILE...");
        return USAGE_ERROR;
    }
    // SAFETY: the handler lasts as long as the process.
    unsafe { libc::atexit(catch_exit) };
    for file in files {
        let name = printable(&file.to_string_lossy());
        let input = match std::fs::read(file) {
            Ok(input) => input,
            Err(error) => {
                eprintln!("kraken: cannot read {name}: {error}");
                return USAGE_ERROR;
            }
        };
        eprintln!("{RUNNING}{name}");
        let started = Instant::now();
        IN_HARNESS.store(true, Relaxed);
        harness.run(&input);
        IN_HARNESS.store(false, Relaxed);
        eprintln!("Executed {name} in {} ms", started.elapsed().as_millis());
    }
    0
}
