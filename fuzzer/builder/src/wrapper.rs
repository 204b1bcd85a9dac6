//! Finds `kraken-cc`, for the commands that build targets.

use std::path::PathBuf;

use anyhow::{Context, Result};

/// The `kraken-cc` beside this program, or else on the `PATH`.
pub fn kraken_cc() -> Result<PathBuf> {
    let found = which::which(std::env::current_exe()?.with_file_name("kraken-cc"))
        .or_else(|_| which::which("kraken-cc"));
    Ok(std::path::absolute(found.context("kraken-cc is neither beside kraken nor on the PATH")?)?)
}
