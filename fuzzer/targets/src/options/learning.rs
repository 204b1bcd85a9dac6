//! Finds a program's options and their values: from its calls of `getopt`, from its `--help`, and from its comparisons.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use libafl_kraken::arguments::{join, lines_of};
use libafl_kraken::comparisons::ComparisonLog;
use libafl_kraken::mutators::options::{ProgramOption, ValuePlace};
use log::warn;

use super::comparisons::{PROBE, wanted_for};
use super::help;
use crate::ReportStyle;
use crate::forkserver::CoverageRunner;
use crate::replay::Replayer;

/// The most time for the search for values, which runs the program once for each option.
const VALUE_TIME: Duration = Duration::from_secs(10);

/// The forms of one option, under each of its names.
type Entry = Vec<ProgramOption>;

fn forms(name: &str, places: &[ValuePlace]) -> Entry {
    let form = |&place: &ValuePlace| {
        let sign =
            if place == ValuePlace::Attached && name.len() > 2 && !name.ends_with('=') { "=" } else { "" };
        ProgramOption { name: format!("{name}{sign}"), place, values: Vec::new() }
    };
    places.iter().map(form).collect()
}

/// Reads the list that `kraken_note_option` has made in the shim.
fn from_getopt(list: &str) -> Vec<Entry> {
    use ValuePlace::{Attached, Next, Nowhere};
    let notes = list.split('\0').filter_map(|note| Some((note.get(..1)?, note.get(1..2)?, note.get(2..)?)));
    let notes = Vec::from_iter(notes.filter(|(.., name)| name.bytes().all(|byte| byte.is_ascii_graphic())));
    let entry = |&(value, letter, name): &(&str, &str, &str)| {
        let places: &[_] = match value {
            "1" => &[Next],
            "2" => &[Nowhere, Attached],
            _ => &[Nowhere],
        };
        let has_letter = letter != " " && notes.contains(&(value, letter, ""));
        let names =
            [has_letter.then(|| format!("-{letter}")), (!name.is_empty()).then(|| format!("--{name}"))];
        names.iter().flatten().flat_map(|name| forms(name, places)).collect()
    };
    notes.iter().map(entry).collect()
}

/// The entry for a `name` of which nothing else is known.
fn from_comparison(name: &str) -> Entry {
    use ValuePlace::{Attached, Next, Nowhere};
    match name {
        _ if name.ends_with('=') => forms(name, &[Attached]),
        _ if name.len() == 2 => forms(name, &[Nowhere, Attached, Next]),
        _ => forms(name, &[Nowhere, Next]),
    }
}

fn bare(option: &ProgramOption) -> &str {
    option.name.trim_end_matches('=')
}

/// Makes one list of the entries from some `sources`. The first that names an option says how it is written, and each adds values.
fn merge(sources: &[Vec<Entry>]) -> Vec<ProgramOption> {
    let mut values = BTreeMap::<&str, BTreeSet<&String>>::new();
    let mut written = BTreeSet::new();
    for source in sources {
        let known = BTreeSet::from_iter(values.keys().copied());
        for entry in source {
            for option in entry {
                written.extend((!known.contains(bare(option))).then_some((
                    bare(option),
                    &option.name,
                    option.place,
                )));
                values.entry(bare(option)).or_default().extend(entry.iter().flat_map(|alias| &alias.values));
            }
        }
    }
    let option = |(bare, name, place): (&str, &String, ValuePlace)| {
        let values = values[bare].iter().filter(|_| place != ValuePlace::Nowhere).map(|&value| value.clone());
        ProgramOption { name: name.clone(), place, values: values.collect() }
    };
    written.into_iter().map(option).collect()
}

/// Runs the program on `file` with `words`, of which the last ends in the probe. Returns what that should have been.
fn probe(runner: &mut CoverageRunner, file: &[u8], words: &[String]) -> Result<Vec<String>> {
    let mut log = ComparisonLog::new();
    runner.run(&join(file, &lines_of(words)), Some(&mut log))?;
    Ok(wanted_for(&words[words.len() - 1], log.iter().map(|(_, operands)| operands)))
}

/// What the program compares an unknown option with, if that follows `words`.
fn compared_after(runner: &mut CoverageRunner, words: &[String]) -> Result<BTreeSet<String>> {
    let mut compared = BTreeSet::new();
    for dashes in ["-", "--"] {
        compared.extend(probe(runner, &[], &[words, &[format!("{dashes}{PROBE}")]].concat())?);
    }
    Ok(compared)
}

/// Returns the options of the program of `replayer`, which is run on `sample` for their values. The other names of a forbidden
/// option become forbidden too.
pub fn learn(replayer: &mut Replayer, sample: &[u8]) -> Result<Vec<ProgramOption>> {
    let name = replayer.target.file.display().to_string();
    let mut runner = replayer.serve()?;
    let mut compared = compared_after(&mut runner, &[])?;
    ensure!(
        runner.takes_arguments(),
        "the options of {name} cannot be fuzzed, since it is static, or reads its arguments only once for __AFL_INIT or __AFL_LOOP"
    );
    compared.retain(|word| {
        word.starts_with('-') && word.trim_start_matches('-').starts_with(|c: char| c.is_ascii_alphanumeric())
    });
    let printed = |word: &str| {
        let replayer = Replayer { reports: ReportStyle::Raw, ..replayer.clone() };
        replayer.run(&join(&[], &lines_of(&[word])), &|| false).ok().flatten().map(|replay| replay.output)
    };
    let sources = [
        from_getopt(&runner.noted_options()),
        ["--help", "-h"].into_iter().filter_map(printed).flat_map(|text| help::parse(&text)).collect(),
        compared.iter().map(|name| from_comparison(name)).collect(),
    ];
    let mut options = merge(&sources);
    let fuzzing = replayer.target.options.as_mut().context("its options are not fuzzed")?;
    let is_named = |forbidden: &String, entry: &Entry| entry.iter().any(|option| bare(option) == forbidden);
    for forbidden in fuzzing.forbidden.clone() {
        let entries = Vec::from_iter(sources.iter().flatten().filter(|entry| is_named(&forbidden, entry)));
        if entries.is_empty() {
            warn!("{forbidden} is forbidden, but {name} is not known to have that option");
        }
        fuzzing.forbidden.extend(entries.into_iter().flatten().map(|option| bare(option).into()));
    }
    fuzzing.forbidden.sort();
    fuzzing.forbidden.dedup();
    options.retain(|option| !fuzzing.forbids(&option.name));

    let started = Instant::now();
    // The probe's own sign must not be compared for another reason.
    let sample =
        Vec::from_iter(sample.iter().map(|&byte| if byte == PROBE.as_bytes()[0] { b' ' } else { byte }));
    let is_exact =
        |option: &ProgramOption| sources[0].iter().flatten().any(|exact| exact.name == option.name);
    for option in &mut options {
        if started.elapsed() > VALUE_TIME {
            warn!("{name} is slow, so no values were sought for its options from {} on", option.name);
            break;
        }
        if option.place == ValuePlace::Nowhere {
            // Without its value, an option would take the next argument for that, which may be the user's.
            if compared.is_empty()
                || is_exact(option)
                || !compared_after(&mut runner, &option.words(""))?.is_disjoint(&compared)
            {
                continue;
            }
            option.place = ValuePlace::Next;
        }
        let before = if option.place == ValuePlace::Attached { &*option.name } else { "" };
        let wanted = probe(&mut runner, &sample, &option.words(PROBE))?;
        let values = wanted.iter().filter_map(|word| word.strip_prefix(before));
        let values = values.filter(|value| !value.is_empty() && !value.starts_with('-')).map(String::from);
        option.values = Vec::from_iter(BTreeSet::from_iter(values.chain(option.values.clone())));
    }
    // Of two forms that have become equal, the one with more values stays.
    options.sort_by_key(|option| (option.name.clone(), option.place, usize::MAX - option.values.len()));
    options.dedup_by_key(|option| (option.name.clone(), option.place));
    Ok(options)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn getopt_says_how_an_option_is_written_and_the_help_adds_values() {
        let sources = [
            from_getopt("1m\x002c\x001mmode\x000xlong\x00"),
            help::parse("  --mode=fast\n  -q\n"),
            ["-q", "--new", "--size="].map(from_comparison).into(),
        ];
        let words =
            merge(&sources).into_iter().map(|option| option.words(&option.values.join(",")).join("_"));
        assert_eq!(Vec::from_iter(words).join(" "), "--long --mode_fast --new --new_ --size= -c -c -m_ -q");
    }
}
