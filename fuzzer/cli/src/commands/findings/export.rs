//! `kraken findings --export` writes the findings' inputs to a folder, to be kept as regression tests.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kraken_os::atomic_file::AtomicWriter;
use kraken_os::text::{command_line, one_line, shell_word};
use kraken_targets::inputs::stored;
use kraken_targets::languages::go::Origin;
use kraken_triage::recheck::Rechecker;
use kraken_workdir::{Finding, FindingState, Reproduces};
use libafl_kraken::arguments::split;
use log::{info, warn};

/// The most characters of a function's name in that of a file.
const MAX_FUNCTION_CHARS: usize = 60;

/// A name such as `sigfpe-in-parse_scores-5c14865d`, which is safe on every file system.
fn file_name(id: &str, function: Option<&str>) -> String {
    let plain = |text: &str| {
        let words =
            text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty());
        Vec::from_iter(words).join("-")
    };
    let (kind, hash) = id.split('.').next().and_then(|id| id.rsplit_once('-')).unwrap_or((id, ""));
    let function =
        function.and_then(|function| function.split('(').next()).map(plain).filter(|name| !name.is_empty());
    let place = function.map(|name| format!("in-{}", &name[..name.len().min(MAX_FUNCTION_CHARS)]));
    plain(&[kind, &place.unwrap_or_default(), hash].join("-"))
}

/// The folder for an input of a project's `target`, or of a Go `test`, if the user has `named` this one.
fn folder_for(named: &Path, target: Option<&str>, test: Option<&Origin>) -> PathBuf {
    const GO_SEEDS: &str = "testdata/fuzz";
    let is_in_package = named.strip_prefix(".").unwrap_or(named) == Path::new(GO_SEEDS);
    match test {
        Some(Origin { folder, function, .. }) if is_in_package => {
            Path::new(folder).join(GO_SEEDS).join(function)
        }
        Some(Origin { function, .. }) if named.ends_with(GO_SEEDS) => named.join(function),
        _ => target.map_or(named.into(), |target| named.join(target)),
    }
}

/// Writes the source of a `main` that runs exported inputs to `path`, or beside another file that is there.
pub(super) fn write_main(path: &Path) -> Result<()> {
    let folder = std::path::absolute(path)?.with_file_name("");
    let path =
        AtomicWriter { folder, mode: 0o666 }.write_beside(path, include_bytes!("regression_main.c"))?;
    info!("wrote {}, which runs them without Kraken", shell_word(&path));
    Ok(())
}

/// Writes the input of each of `findings` but the ignored ones to `folder`. A project's go into a folder for each target.
/// Of an open finding it takes the shortest input that `rechecker` sees fail.
pub(super) fn export(
    findings: &[Finding],
    mut rechecker: Option<Rechecker>,
    folder: &Path,
    is_project: bool,
) -> Result<()> {
    let wanted: Vec<&Finding> =
        findings.iter().filter(|finding| finding.record.state != FindingState::Ignored).collect();
    let mut written = 0;
    for finding in &wanted {
        let name = file_name(&finding.id, finding.details.frames.first().map(|frame| &*frame.function));
        let mut has_input = false;
        for target in finding.targets() {
            // Each harness reads its input in its own way.
            let sightings = finding.seen_in.iter().filter(|sighting| sighting.target == target);
            let own = sightings.filter_map(|sighting| Finding::open(&sighting.path));
            let own = own.min_by_key(|own| own.why_input_stays().is_some()).context("a finding has gone")?;
            if let Some(reason) = own.why_input_stays() {
                warn!("{} is not exported: {reason}", finding.id);
                continue;
            }
            let conditions = own.conditions().unwrap_or_default();
            let test = conditions.go.as_ref().filter(|origin| origin.is_test());
            let folder = folder_for(folder, is_project.then_some(target), test);
            std::fs::create_dir_all(&folder)
                .with_context(|| format!("cannot create {}", folder.display()))?;
            let writer = AtomicWriter { folder: folder.clone(), mode: 0o666 };
            let failing = rechecker
                .as_mut()
                .filter(|_| own.record.state.is_open())
                .and_then(|one| one.shortest_failing(&own));
            let mut input = failing.map_or_else(|| own.input(), Ok)?;
            if test.is_some() {
                input = rechecker.as_mut().and_then(|one| one.for_go_test(&own, &input)).with_context(|| {
                    format!("cannot export {}, since only its test can tell its values, and that does not run", finding.id)
                })?;
            }
            let path = stored::write_beside(&writer, &folder.join(&name), &input)?;
            if let words @ [_, ..] = &Vec::from_iter(split(&input).1.lines())[..] {
                info!(
                    "{name} needs the arguments {}, which are in {}",
                    command_line(words),
                    shell_word(&stored::arguments_of(&path))
                );
            }
            if let needs @ [_, ..] = &conditions.needs()[..] {
                warn!(
                    "{} shows only with these variables or files, which {name} does not hold: {}",
                    finding.id,
                    one_line(&needs.join(", "))
                );
            } else if own.details.reproduces == Some(Reproduces::Sometimes)
                || own.details.reproduces == Some(Reproduces::Never)
            {
                warn!("{} reproduces {}, so {name} may pass with the bug", finding.id, own.recurrence());
            }
            if !path.ends_with(&name) {
                info!("{name} holds another input, and stays, so this one is in {}", shell_word(&path));
            }
            has_input = true;
            if test.is_some() {
                info!("wrote {}", shell_word(&path));
            }
        }
        if !has_input {
            continue;
        }
        written += 1;
        if !finding.earlier().is_empty() {
            warn!(
                "{} needs earlier inputs in the same process, so {name} does not show it alone",
                finding.id
            );
        } else if finding.record.state.is_open() && !finding.details.minimised {
            info!("{} has not been minimised to the end: `kraken minimize` does that", finding.id);
        }
    }
    if written == 0 {
        std::fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    }
    let ignored = findings.len() - wanted.len();
    let rest = if ignored > 0 { format!(", without {ignored} that are ignored") } else { String::new() };
    info!("wrote the inputs of {written} findings to {}{rest}", shell_word(folder));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_go_test_gets_its_inputs_where_go_test_looks() {
        let form = kraken_targets::languages::go::Form::Test;
        let test = Origin { folder: "/m/p".into(), function: "FuzzA".into(), form, tags: String::new() };
        for (named, test, expected) in [
            ("./testdata/fuzz/", Some(&test), "/m/p/testdata/fuzz/FuzzA"),
            ("/copy/testdata/fuzz", Some(&test), "/copy/testdata/fuzz/FuzzA"),
            ("other", Some(&test), "other/p.FuzzA"),
            ("testdata/fuzz", None, "testdata/fuzz/p.FuzzA"),
        ] {
            assert_eq!(folder_for(named.as_ref(), Some("p.FuzzA"), test), Path::new(expected));
        }
    }

    #[test]
    fn a_name_has_the_kind_the_function_and_the_hash_and_nothing_unsafe() {
        for (id, function, expected) in [
            ("sigfpe-5c14865d", Some("parse_scores"), "sigfpe-in-parse_scores-5c14865d"),
            (
                "heap-use-after-free-1.other",
                Some("a::B<int>::~B(char const*)"),
                "heap-use-after-free-in-a-B-int-B-1",
            ),
            ("exit-1", None, "exit-1"),
            ("x/y-1", Some("../é\n"), "x-y-1"),
        ] {
            assert_eq!(file_name(id, function), expected);
        }
    }
}
