//! Times `kraken repro` on one seed, with and without confinement in turn.

use std::time::Instant;

use anyhow::Result;

use crate::corpus::files_in;
use crate::experiments::lab::Lab;
use crate::library::Library;
use crate::process::output_of;
use crate::report::median_and_range;
use crate::suite::Build;

pub fn measure(lab: &Lab) -> Result<String> {
    let library = Library::bundled("libpng", Build::Plain)?;
    let program = lab.build(&library)?;
    let seeds = files_in(&library.seeds)?;
    let milliseconds = |flags: &[&str]| -> Result<f64> {
        let mut command = lab.command("kraken");
        command.arg("repro").arg(&seeds[0]).arg("--target").arg(&program).args(flags);
        let start = Instant::now();
        output_of(&mut command)?;
        Ok(start.elapsed().as_secs_f64() * 1000.0)
    };
    let added = (0..lab.trials(101)).map(|_| Ok(milliseconds(&[])? - milliseconds(&["--unconfined"])?));
    Ok(format!("added milliseconds: {}\n", median_and_range(&added.collect::<Result<Vec<_>>>()?, 1)))
}
