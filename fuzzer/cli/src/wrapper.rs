//! Finds `kraken-cc`, for the commands that build targets.

use std::path::PathBuf;

use anyhow::{Context, Result};

/// The `kraken-cc` beside this program, or else on the `PATH`.
pub(crate) fn kraken_cc() -> Result<PathBuf> {
    let (beside, path) =
        (std::env::current_exe()?.with_file_name(""), std::env::var_os("PATH").unwrap_or_default());
    let mut candidates =
        [beside].into_iter().chain(std::env::split_paths(&path)).map(|folder| folder.join("kraken-cc"));
    let found = candidates
        .find(|path| path.is_file())
        .context("kraken-cc is neither beside kraken nor on the PATH")?;
    Ok(std::path::absolute(found)?)
}
