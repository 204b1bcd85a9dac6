//! Panics in the old releases of some crates, and edges in the current ones, against the programs of cargo-fuzz.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::contest;
use crate::bugs::replay::Replayer;
use crate::crates;
use crate::engines::{Contender, Engine};
use crate::experiments::lab::Lab;
use crate::library::{Library, Measure};
use crate::options::checkout;
use crate::process::output_of;
use crate::schedule::Entry;
use crate::suite::Build;

const JUDGE: &str = "cargo-fuzz";
/// The name, the engine and the options of each build. The first decides which seeds fail.
const BUILDS: [(&str, Engine, &[&str]); 5] = [
    ("cargo-fuzz-address", Engine::Libfuzzer, &[]),
    ("kraken-address", Engine::Kraken, &["--sanitizer", "address"]),
    ("kraken-address-no-plugin", Engine::Kraken, &["--sanitizer", "address", "--no-regions"]),
    (JUDGE, Engine::Libfuzzer, &["--sanitizer", "none"]),
    ("kraken-no-plugin", Engine::Kraken, &["--no-regions"]),
];

pub fn measure(lab: &Lab) -> Result<String> {
    let mut entries = Vec::new();
    for (release, measure) in [(Build::Old, Measure::KnownBugs), (Build::Current, Measure::Coverage)] {
        for name in lab.libraries("goblin image tiff") {
            let library = Library::bundled(name, Build::Old)?.built_as(release).with_samples(&lab.folder)?;
            let first = entries.len();
            for (contender, engine, options) in BUILDS {
                let contender = Contender::called(contender, engine);
                let program = build(lab, &library, &contender, options)?;
                let library =
                    Library { name: format!("{}-{name}", release.name()), measure, ..library.clone() };
                entries.push(Entry { library, contender, program });
            }
            Replayer::new(&lab.tools, entries[first].program.clone()).remove_failing(&library.seeds)?;
        }
    }
    contest::hold(lab, &entries, JUDGE, lab.trials(3), lab.time(30))
}

/// Builds by `cargo fuzz build` or by `kraken cargo`, as a user would.
fn build(lab: &Lab, library: &Library, contender: &Contender, options: &[&str]) -> Result<PathBuf> {
    eprintln!("Building the {} {} for {}", library.build.name(), library.name, contender.name);
    let target_dir = crates::target_dir(&lab.tools, &contender.name, library);
    let run = |command: &mut Command| {
        command.arg(&library.name).arg("--fuzz-dir").arg(crates::project(library)).args(options);
        output_of(command.env("CARGO_TARGET_DIR", &target_dir).current_dir(checkout().join("bench/compare")))
    };
    if contender.is_peer() {
        run(Command::new("cargo").args(["fuzz", "build"]).env("RUSTC_BOOTSTRAP", "1"))?;
        crates::program(&target_dir, library)
    } else {
        Ok(run(lab.command("kraken").args(["cargo", "--build-only"]))?.trim().into())
    }
}
