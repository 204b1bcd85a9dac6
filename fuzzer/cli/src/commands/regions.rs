//! `kraken regions` lists the regions that the compiler plugin has marked in a target.

use std::io::{BufWriter, Write, stdout};
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use kraken_os::text::printable;
use kraken_targets::target_file;
use kraken_targets::usage_error::UsageError;

use crate::outcome::Outcome;

/// The ELF section in which `region-pass/src/MarkRegions.cpp` writes a function, a file and a line for each region.
const SECTION: &str = "kraken_regions";

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Example:
  kraken regions ./target")]
/// The options of `kraken regions`.
pub(crate) struct Options {
    /// A program, shared library or object file built with kraken-cc; with -g it has line numbers
    target: PathBuf,
}

/// Prints one line for each region, sorted by file and line.
pub(crate) fn run(options: &Options) -> Result<Outcome> {
    let names = target_file::sections(&options.target, SECTION).map_err(UsageError)?;
    let names = String::from_utf8_lossy(&names);
    let fields: Vec<&str> = names.split_terminator('\0').collect();
    let mut regions: Vec<(&str, u32, &str)> = fields
        .as_chunks()
        .0
        .iter()
        .map(|&[function, file, line]| (file, line.parse().unwrap_or(0), function))
        .collect();
    if regions.is_empty() && target_file::sections(&options.target, "__sancov_cntrs")?.is_empty() {
        let name = options.target.display();
        return Err(UsageError(anyhow!("{name} is not instrumented: build it with kraken-cc")).into());
    }
    regions.sort_unstable();
    let mut out = BufWriter::new(stdout());
    for &(file, line, function) in &regions {
        let line = if line == 0 { "?".into() } else { line.to_string() };
        writeln!(out, "{}:{line}\t{}", printable(file), printable(function))?;
    }
    out.flush()?;
    eprintln!("{} regions", regions.len());
    Ok(Outcome::Clean)
}
