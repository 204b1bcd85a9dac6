//! Runs the inputs that `kraken` hands to a harness outside a campaign. They come on standard input.

use std::ffi::c_int;
use std::fs::File;
use std::io::{Read, Seek};
use std::os::fd::AsFd;

use anyhow::{Context, Result};
use kraken_campaign::worker::Harness;
use kraken_targets::replay;
use libafl_kraken::launcher::failure::Sequence;

use crate::harness::fault::tell;
use crate::harness::{LibFuzzerHarness, shim};

/// Runs a whole sequence.
pub(crate) fn replay(mut harness: LibFuzzerHarness) -> Result<c_int> {
    let mut sequence = Sequence::default();
    std::io::stdin().read_to_end(&mut sequence.0).context("cannot read the input")?;
    harness.before_check = Box::new(|| tell(replay::CHECKING));
    harness.initialise();
    let mut inputs = sequence.iter().peekable();
    while let Some(input) = inputs.next() {
        if inputs.peek().is_none() {
            tell(replay::RUNNING);
            harness.run(input);
        } else {
            harness.run_unchecked(input);
        }
    }
    Ok(replay::PASSED)
}

/// Works as a persistent program does, in a child of the fork server. The first pass only initialises it.
pub(crate) fn serve(mut harness: LibFuzzerHarness) -> Result<c_int> {
    let (mut file, mut input) = (File::from(std::io::stdin().as_fd().try_clone_to_owned()?), Vec::new());
    shim::await_input();
    harness.initialise();
    while shim::await_input() {
        input.clear();
        file.rewind().and_then(|()| file.read_to_end(&mut input)).context("cannot read the input")?;
        if !harness.run(&input) {
            shim::clear_counters();
        }
    }
    Ok(0)
}
