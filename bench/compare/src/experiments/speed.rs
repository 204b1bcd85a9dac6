//! Compares the speed of two builds of Kraken on the same inputs.
//!
//! Both run a whole campaign, but with `programs/pool.c` for a mutator, which hands them the same files in turn.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::lab::{CORES, Lab};
use super::run::Plan;
use crate::corpus::files_in;
use crate::engines::{Contender, Engine};
use crate::library::{Library, programs};
use crate::process::{first_cpus, output_of};
use crate::report::table;
use crate::samples::make_once;
use crate::schedule::both;
use crate::statistics::Estimate;
use crate::suite::Build;

/// The pool is this many inputs from a repeatable campaign of the second number of executions.
const POOL_LEN: usize = 400;
const POOL_RUNS: u32 = 300_000;

/// Returns the folder of the inputs for `library`. It is made only once.
fn pool(lab: &Lab, library: &Library, program: &Path) -> Result<PathBuf> {
    let folder = lab.folder.join("pools").join(&library.name);
    make_once(&folder, |partial| {
        let plan = Plan::new(lab, "pool", program, 1).option("-i", &library.seeds).option("--seed", "1");
        let plan = plan.options("--dict", &library.dictionary).option("--runs", POOL_RUNS.to_string());
        // The files are named by their hashes, so the first are a random sample.
        let corpus = files_in(&plan.run()?.work.join("corpus"))?;
        let copy = |(nth, file): (usize, &PathBuf)| fs::copy(file, partial.join(nth.to_string())).map(drop);
        Ok(corpus.iter().take(POOL_LEN).enumerate().try_for_each(copy)?)
    })?;
    Ok(folder)
}

/// Returns the executions of this build over those of the `other`, without a sanitizer and with ASan.
pub fn measure(lab: &Lab, other: &Contender) -> Result<String> {
    let mutator = lab.folder.join("pool.so");
    let mut compile = Command::new(lab.tools.llvm("clang"));
    output_of(compile.args(["-O2", "-shared", "-fPIC", "-o"]).arg(&mutator).arg(programs().join("pool.c")))?;
    let cpus = first_cpus(CORES)?;
    let mut rows = Vec::new();
    for name in lab.libraries("libpng lua sqlite freetype expat libwebp") {
        let mut row = vec![name.to_owned()];
        for build in [Build::Typical, Build::TypicalSanitized] {
            let library = Library::bundled(name, build)?.with_samples(&lab.options.dir())?;
            let mut sides = [Contender::plain(Engine::Kraken), other.clone()];
            let programs = [sides[0].build(&lab.tools, &library)?, sides[1].build(&lab.tools, &library)?];
            let library = &Library { seeds: pool(lab, &library, &programs[0])?, ..library };
            // With a seed, nothing is cut short or avoided. Leaks are looked for, as they are by default.
            for side in &mut sides {
                side.arguments.push("--seed=1".into());
                side.environment = vec![
                    ("LD_PRELOAD", mutator.clone().into()),
                    ("POOL", library.seeds.clone().into()),
                    ("ASAN_OPTIONS", "".into()),
                ];
            }
            let executions = |side: usize, trial: usize| {
                let cpu = cpus[(side + trial) % CORES];
                let pinned = lab.run_pinned(library, &sides[side], &programs[side], cpu, lab.time(4));
                pinned.map(|pinned| pinned.trial.executions as f64)
            };
            let effect = |trial| {
                both(|| executions(0, trial), || executions(1, trial)).map(|(own, other)| (own / other).ln())
            };
            let effects = (0..lab.trials(6) as usize).map(effect).collect::<Result<Vec<_>>>()?;
            row.push(Estimate::in_words(&effects));
        }
        rows.push(row);
    }
    Ok(table(&["library", "no sanitizer", "ASan"], rows))
}
