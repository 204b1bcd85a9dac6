//! Gathers what might be an input of the project's: its small files, and the string literals of its tests.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kraken_targets::credentials::file_looks_like_credential;
use kraken_targets::target_file::has_text;

use crate::literals;
use crate::names::Words;
use crate::tree::{Tree, file_name, has_extension, is_auxiliary};

/// A longer file would make a slow seed.
const MAX_LEN: usize = 256 << 10;
/// The longest file whose literals are taken.
const MAX_SOURCE_LEN: usize = 4 << 20;
/// A shorter literal is mostly a name.
const MIN_LITERAL_LEN: usize = 4;
/// The most samples that are run.
const MAX_SAMPLES: usize = 4000;
/// The extensions of a project's code, docs and build files.
const OWN_FILES: &str =
    "c cc cpp cxx h hh hpp in inc rs py pl sh bat am ac m4 mk cmake build lock po o a so la lo";

/// One possible input.
#[derive(Debug, Clone)]
pub(crate) struct Sample {
    pub bytes: Arc<[u8]>,
    /// The name of its file, or of the test that has it as a literal.
    pub name: String,
    /// Whether its place suggests that it is meant as an input.
    pub is_likely: bool,
}

/// A project's samples. Kinds take turns, so any number from the start is a varied choice.
#[derive(Debug, Default)]
pub(crate) struct Samples {
    pub all: Vec<Sample>,
    /// The likely samples that look like credentials, each by its file.
    pub withheld: BTreeSet<PathBuf>,
    /// How many have been left out since there are too many.
    pub surplus: usize,
}

/// Orders the samples of these `kinds`, so that the kinds take turns. An unlikely sample waits for three more turns.
fn in_turns(kinds: BTreeMap<String, Vec<Sample>>) -> Vec<Sample> {
    let mut all = Vec::new();
    for mut samples in kinds.into_values() {
        // The shortest are often broken on purpose, and the longest are slow. So the middle goes first.
        samples.sort_by_key(|sample| (!sample.is_likely, (sample.bytes.len().max(1).ilog2()).abs_diff(9)));
        let turn =
            |(nth, sample): (usize, Sample)| (if sample.is_likely { nth } else { 4 * nth + 3 }, sample);
        all.extend(samples.into_iter().enumerate().map(turn));
    }
    all.sort_by_key(|(turn, _)| *turn);
    all.into_iter().map(|(_, sample)| sample).collect()
}

impl Samples {
    pub(crate) fn gather(tree: &Tree) -> Self {
        let mut samples = Self::default();
        let mut kinds = BTreeMap::<String, Vec<Sample>>::new();
        let mut seen = HashSet::new();
        let mut add = |path: &Path, kind: String, sample: Sample| {
            if file_looks_like_credential(path, &sample.bytes) {
                samples.withheld.extend(sample.is_likely.then(|| path.into()));
            } else if (1..=MAX_LEN).contains(&sample.bytes.len()) && seen.insert(sample.bytes.clone()) {
                kinds.entry(kind).or_default().push(sample);
            }
        };
        for path in &tree.files {
            let file = tree.root.join(path);
            let is_source = has_extension(path, "c cc cpp cxx rs");
            let is_small = file
                .metadata()
                .is_ok_and(|file| file.len() <= if is_source { MAX_SOURCE_LEN } else { MAX_LEN } as u64);
            let Some(bytes) = is_small.then(|| std::fs::read(file).ok()).flatten() else { continue };
            let is_test = is_auxiliary(path) || has_text(&bytes, "#[test]");
            if is_test && is_source {
                let name = path.file_stem().unwrap_or_default().to_string_lossy();
                for literal in
                    literals::in_source(&bytes).into_iter().filter(|text| text.len() >= MIN_LITERAL_LEN)
                {
                    // Messages and names begin with a letter, and most formats with something else.
                    let kind = if literal[0].is_ascii_alphanumeric() { 'a' } else { literal[0].into() };
                    let sample = Sample { bytes: literal.into(), name: name.clone().into(), is_likely: true };
                    add(
                        path,
                        format!("literal {}", if kind.is_ascii_graphic() { kind } else { ' ' }),
                        sample,
                    );
                }
            }
            let is_data = is_test
                || bytes.contains(&0)
                || Words::of(&path.to_string_lossy()).has("data image asset input seed");
            let is_likely = is_data && !has_extension(path, OWN_FILES);
            let kind = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
            add(path, kind, Sample { bytes: bytes.into(), name: file_name(path), is_likely });
        }
        samples.all = in_turns(kinds);
        samples.surplus = samples.all.len().saturating_sub(MAX_SAMPLES);
        samples.all.truncate(MAX_SAMPLES);
        samples
    }

    /// The first `count`, on which a target is tried to see whether it is worth more.
    pub(crate) fn probes(&self, count: usize) -> Vec<Arc<[u8]>> {
        self.all.iter().take(count).map(|sample| sample.bytes.clone()).collect()
    }
}

#[test]
fn only_what_the_project_would_publish_is_taken_and_kinds_take_turns() {
    let folder = tempfile::tempdir().unwrap();
    for (path, content) in [
        (".gitignore", "*.log\n"),
        (".hidden/a.png", "hidden"),
        ("run.log", "ignored"),
        ("tests/a.png", "first"),
        ("tests/b.png", "again"),
        ("tests/c.gif", "other"),
        ("tests/server.key", "key"),
        ("tests/t.c", r#"f("{1, 2}", "x", "password = hunter22");"#),
    ] {
        std::fs::create_dir_all(folder.path().join(path).with_file_name("")).unwrap();
        std::fs::write(folder.path().join(path), content).unwrap();
    }
    std::os::unix::fs::symlink("../run.log", folder.path().join("tests/link.png")).unwrap();
    let Samples { all, withheld, .. } = Samples::gather(&Tree::read(folder.path()).unwrap());
    let texts = Vec::from_iter(all.iter().map(|sample| str::from_utf8(&sample.bytes).unwrap()));
    assert_eq!((texts, withheld.len()), (vec!["other", "{1, 2}", "first", "again"], 2));
}
