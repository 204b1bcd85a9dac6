//! The inputs that the suites other than `small` start from.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::corpus::{Input, files_in};
use crate::library::Library;
use crate::options::{Options, checkout};
use crate::process::output_of;
use crate::results::{empty_folder, remove_folder};

/// Makes `folder` by calling `fill`, unless it exists. It appears whole or not at all.
pub fn make_once(folder: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    if !folder.exists() {
        let partial = folder.with_extension("partial");
        empty_folder(&partial)?;
        fill(&partial)?;
        fs::rename(partial, folder)?;
    }
    Ok(())
}

/// Returns the folder that has the sample files of `library` in `seeds`, and its dictionary in `dict`.
pub fn fetch(dir: &Path, library: &Library) -> Result<PathBuf> {
    let name = &library.name;
    let folder = dir.join("samples").join(library.build.name()).join(name);
    let script = checkout().join("bench/compare/samples.sh");
    make_once(&folder, |partial| output_of(Command::new(script).arg(name).arg(partial)).map(drop))?;
    Ok(folder)
}

/// The folder of what the `realistic` trials on the library `name` have found.
fn corpora(options: &Options, name: &str) -> PathBuf {
    options.dir().join("corpora").join(name)
}

/// Keeps the `inputs` of a `realistic` trial for the `saturated` suite, in place of the contender's earlier ones.
pub fn keep_corpus(options: &Options, name: &str, contender: &str, inputs: &[Input]) -> Result<()> {
    let folder = corpora(options, name).join(format!("{contender}-{}s", options.time().as_secs()));
    remove_folder(&folder)?;
    make_once(&folder, |partial| {
        let link = |(nth, input): (usize, &Input)| fs::hard_link(&input.path, partial.join(nth.to_string()));
        Ok(inputs.iter().enumerate().try_for_each(link)?)
    })
}

/// The folder of the merged corpora of the library `name`.
pub fn saturated(options: &Options, name: &str) -> PathBuf {
    options.dir().join("saturated").join(name)
}

/// The same folder, for those that cannot merge it themselves.
pub fn existing_saturated(options: &Options, name: &str) -> Result<PathBuf> {
    let folder = saturated(options, name);
    ensure!(
        folder.is_dir(),
        "{name} has no saturated corpus: run --suite realistic, and then --suite saturated"
    );
    Ok(folder)
}

/// Merges the corpora with the library's `libfuzzer` build. It does so only once, so that later trials stay comparable.
pub fn merge(options: &Options, name: &str, libfuzzer: &Path) -> Result<()> {
    make_once(&saturated(options, name), |partial| {
        let corpora = corpora(options, name);
        ensure!(corpora.is_dir(), "no corpora of {name} have been kept: run --suite realistic first");
        eprintln!("Merging the corpora of {name}");
        // libFuzzer leaves the inputs that fail in its working folder.
        let scratch = tempfile::tempdir()?;
        let mut command = Command::new(libfuzzer);
        command.args(["-merge=1", "-timeout=1"]).arg(partial).arg(corpora).current_dir(scratch.path());
        output_of(command.env("ASAN_OPTIONS", "symbolize=0:detect_leaks=0"))?;
        ensure!(!files_in(partial)?.is_empty(), "the merge of {name} kept nothing");
        Ok(())
    })
}
