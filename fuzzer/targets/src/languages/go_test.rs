//! Go's own fuzz tests, as `kraken go` builds them. The harness in `builder/src/go/harness` reads the variables below.

use std::fs;

use anyhow::{Context, Result, bail};
use kraken_os::text::{one_line, shell_word};

use super::go::{self, Origin};
use super::{PlainRun, Profile};
use crate::inputs::seeds::read_all;
use crate::replay::Replayer;
use crate::secrets::Secrets;

/// The first line of each file in `testdata/fuzz`.
pub const HEADER: &str = "go test fuzz v1";

pub(super) const PROFILE: Profile = Profile {
    extension: None,
    plain_commands: |PlainRun { go, .. }| {
        let Some(Origin { folder, function, tags, .. }) = go else { return String::new() };
        let tags =
            if tags.is_empty() { String::new() } else { format!(" -tags {}", shell_word(tags.as_ref())) };
        let function = shell_word(function.as_ref());
        format!(
            "install -D -m 644 input {folder}/testdata/fuzz/{function}/input\ngo test{tags} -run {function}/input \"$(realpath {folder})\""
        )
    },
    recognises: |path| Origin::of(path).is_some_and(|origin| origin.is_test()),
    value_variable: Some("KRAKEN_GO_VALUE"),
    complete_seeds,
    ..go::PROFILE
};

/// Whether `input` is a file of `testdata/fuzz`.
pub(super) fn has_header(input: &[u8]) -> bool {
    input.strip_prefix("\u{feff}".as_bytes()).unwrap_or(input).starts_with(HEADER.as_bytes())
}

/// Only the running test knows the types of its arguments, and the seeds of `f.Add`.
fn complete_seeds(replayer: &Replayer, seeds: &mut Vec<Vec<u8>>) -> Result<()> {
    let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
    let (folder, given) = (scratch.path().canonicalize()?, scratch.path().join("given"));
    fs::create_dir(&given)?;
    for (index, seed) in seeds.extract_if(.., |seed| has_header(seed)).enumerate() {
        fs::write(given.join(index.to_string()), seed)?;
    }
    let replay =
        replayer.writing_to("KRAKEN_GO_SEEDS", &folder)?.run(&[], &|| false)?.context("it was cancelled")?;
    let output = Secrets::of(&replayer.target).mask(&replay.output);
    if replay.cause.is_some() {
        bail!("the test has not got as far as f.Fuzz. It printed:\n{}", output.trim_end());
    }
    let mut skipped = Vec::from_iter(output.lines().filter_map(|line| line.strip_prefix("kraken: skipped ")));
    skipped.dedup();
    skipped.iter().for_each(|reason| log::warn!("skipped {}", one_line(reason)));
    fs::remove_dir_all(given)?;
    seeds.extend(read_all(&folder)?);
    Ok(())
}
