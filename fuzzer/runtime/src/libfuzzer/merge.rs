//! `./target -merge=1 OUT IN...`: adds to OUT the inputs that bring coverage, the shortest first.
//!
//! Each is written as soon as it is chosen, so a merge that was cut short goes on when it is run again.
//! `-set_cover_merge=1` runs the inputs in the same way, to report those that fail, and only then chooses.

use std::collections::HashSet;
use std::ffi::c_int;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, bail};
use kraken_targets::inputs::corpus::name_of;
use kraken_targets::inputs::seeds;
use libafl_kraken::launcher::manager::events::LauncherEvent as Event;

use super::fuzz::{open_corpus, read_inputs};
use super::session::{Session, Shape};
use super::{Invocation, set_cover};

/// In the control file, it goes before the name of an input that failed.
const FAILED: &str = "FAILED ";

/// The control file, open for more, and the inputs that it says have failed.
fn open_control_file(path: &Path) -> Result<(File, HashSet<String>)> {
    let opened =
        File::options().create(true).append(true).open(path).and_then(|file| Ok((file, fs::read(path)?)));
    let (mut file, text) =
        opened.with_context(|| format!("cannot use the control file {}", path.display()))?;
    if text.is_empty() {
        writeln!(file, "# Kraken's merge skips these inputs, known by their SHA-1")?;
    }
    let text = String::from_utf8_lossy(&text);
    Ok((file, text.lines().filter_map(|line| Some(line.strip_prefix(FAILED)?.into())).collect()))
}

pub(super) fn run(invocation: &Invocation) -> Result<c_int> {
    let [out, others @ ..] = &invocation.flags.paths[..] else {
        bail!("-merge needs a folder to merge into")
    };
    if others.is_empty() {
        say!("INFO: Merge requires two or more corpus dirs");
        return Ok(0);
    }
    invocation.require_folder(out)?;
    let (mut corpus, mut inputs) = (open_corpus(out)?, read_inputs(out)?);
    let initial = inputs.len();
    for folder in others {
        inputs.extend(read_inputs(folder)?);
    }
    say!("MERGE-OUTER: {} files, {initial} in the initial corpus", inputs.len());
    let max_len = seeds::fit(&mut inputs, invocation.max_len, 1);
    inputs[initial..].sort_unstable_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
    let present: HashSet<String> = inputs[..initial].iter().map(|input| name_of(input)).collect();
    let (mut control, mut skipped) = match invocation.flags.path("merge_control_file") {
        Some(path) => open_control_file(path).map(|(file, failed)| (Some(file), failed))?,
        None => (None, HashSet::new()),
    };
    if !skipped.is_empty() {
        say!("MERGE-OUTER: the control file names {} inputs that failed, which are skipped", skipped.len());
    }
    // libFuzzer does not take empty files for inputs.
    inputs.retain(|input| !input.is_empty() && skipped.insert(name_of(input)));

    let is_set_cover = invocation.flags.is_on("set_cover_merge");
    let mut pinned = HashSet::new();
    let mut failed = HashSet::new();
    let (mut files, mut new_features, mut new_edges) = (0, 0, 0);
    if !inputs.is_empty() {
        let shape =
            Shape { seeds: &inputs, max_len, workers: 1, runs: Some(inputs.len() as u64), restarts: true };
        let mut session = Session::start(invocation, &shape)?;
        if !is_set_cover {
            inputs = Vec::new();
        }
        while !session.launcher.is_finished() {
            for event in session.poll()? {
                match event {
                    Event::Input { input, is_pinned: true, .. } if is_set_cover => {
                        _ = pinned.insert(input.into())
                    }
                    Event::Input { input, .. }
                        if is_set_cover || present.contains(&name_of(input.as_ref())) => {}
                    Event::Input { serial, input, edges, features, .. } => {
                        files += 1;
                        new_features += features;
                        new_edges += edges;
                        corpus.put(serial, input.into());
                    }
                    Event::Failure(failure) => {
                        if let Some(control) = &mut control {
                            writeln!(control, "{FAILED}{}", name_of(&failure.input))?;
                        }
                        failed.insert(name_of(&failure.input));
                    }
                    _ => {}
                }
            }
            corpus.flush()?;
        }
        // Failing inputs do not fail a merge.
        session.verdict = None;
        if is_set_cover {
            inputs.retain(|input| !failed.contains(&name_of(input)));
            let kept = inputs.iter().take_while(|input| present.contains(&name_of(input))).count();
            let cover = set_cover::choose(invocation.replayer()?, &inputs, kept, &pinned, || {
                session.is_asked_to_stop()
            })?;
            let cover = cover.unwrap_or_default();
            (0..).zip(&cover.inputs).for_each(|(serial, input)| corpus.put(serial, input.to_vec()));
            corpus.flush()?;
            (files, new_features, new_edges) = (cover.inputs.len(), cover.new_features, cover.new_edges);
        }
        if let Some(status) = session.cut_short()? {
            return Ok(status);
        }
    }
    say!(
        "MERGE-OUTER: {files} new files with {new_features} new features added; {new_edges} new coverage edges"
    );
    Ok(0)
}
