//! Measures the lines that a corpus reaches, with `go test -cover`.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use kraken_coverage::{SourceFiles, file_of_function, read_source};
use kraken_targets::facts::BuildFacts;
use kraken_targets::languages::go::{Form, Origin};
use kraken_targets::replay::Replayer;
use kraken_targets::{Kind, Target};
use regex::Regex;

use super::tests;
use super::tool::{Go, Overlay, output_of};

/// So many inputs are run by one process, which may take 30 seconds for them.
const BATCH_LEN: usize = 500;

/// A line and a column, both counted from 1.
type Position = (u32, usize);
/// For each file of a profile, by its import path: whether each block has run, by its start and its end.
type Profile = BTreeMap<String, BTreeMap<[Position; 2], bool>>;

/// Adds the `text` of one run's profile to `profile`.
fn read_profile(text: &str, profile: &mut Profile) {
    static BLOCK: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?m)^(.*):([0-9]+)\.([0-9]+),([0-9]+)\.([0-9]+) [1-9][0-9]* ([0-9]+)$")
            .expect("the pattern is valid")
    });
    for (_, [file, first, start, last, end, count]) in BLOCK.captures_iter(text).map(|block| block.extract())
    {
        let position = |line: &str, column: &str| (line.parse().unwrap_or(0), column.parse().unwrap_or(0));
        *profile
            .entry(file.into())
            .or_default()
            .entry([position(first, start), position(last, end)])
            .or_default() |= count != "0";
    }
}

/// The numbers of the `lines` on which the block from `start` to `end` has more than brackets and comments.
fn lines_with_code(lines: &[&str], [start, end]: [Position; 2]) -> Vec<u32> {
    let mut is_in_comment = false;
    let has_code = |&number: &u32| {
        let line = lines.get((number as usize).wrapping_sub(1)).copied().unwrap_or_default();
        let to = if number == end.0 { end.1.saturating_sub(1).min(line.len()) } else { line.len() };
        let part =
            line.get(if number == start.0 { start.1.saturating_sub(1) } else { 0 }..to).unwrap_or(line);
        let part = part.trim_matches(|c: char| c.is_whitespace() || "{}(),".contains(c));
        let is_comment = is_in_comment || part.starts_with("/*");
        is_in_comment = is_comment && !part.contains("*/");
        !is_comment && !part.is_empty() && !part.starts_with("//") && part != "else"
    };
    (start.0..=end.0.min(lines.len() as u32)).filter(has_code).collect()
}

/// The first line and the name of each declaration in these `lines` that can hold code.
fn declarations(lines: &[&str]) -> BTreeMap<u32, String> {
    static DECLARATION: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(?:func +(?:\((?:\w+ +)?\*?(\w+)[^)]*\) *)?|var +)(\w*)").expect("the pattern is valid")
    });
    let declaration = |(number, line): (u32, &&str)| {
        let parts = DECLARATION.captures(line)?;
        let name = Vec::from_iter(parts.iter().skip(1).flatten().map(|part| part.as_str())).join(".");
        Some((number, if name.is_empty() { "var".into() } else { name }))
    };
    (1..).zip(lines).filter_map(declaration).collect()
}

/// What `target` was made from. Of an archive that the user has built, only the debugging information tells.
fn origin_of(target: &Target) -> Result<Origin> {
    const EXPORT: &str = "LLVMFuzzerTestOneInput";
    if let Some(origin) = &target.facts.go {
        return Ok(origin.clone());
    }
    let file = file_of_function(&target.pinned, &format!("main.{EXPORT}"))
        .context("it has no debugging information")?;
    let file = (target.facts.language.find_source)(&file).unwrap_or(file.into());
    ensure!(file.is_file(), "the source of its harness, {}, is gone", file.display());
    let settings =
        output_of(Command::new("go").args(["version", "-m"]).arg(target.program())).unwrap_or_default();
    let settings = String::from_utf8_lossy(&settings);
    let tags = settings.lines().find_map(|line| line.strip_prefix("\tbuild\t-tags=")).unwrap_or_default();
    Ok(Origin {
        folder: file.with_file_name("").display().to_string(),
        function: EXPORT.into(),
        form: Form::Export,
        tags: Vec::from_iter(tags.split(',').filter(|tag| *tag != "libfuzzer")).join(","),
    })
}

/// Runs the `inputs` with `replayer`, whose target works in `folder`, and adds to `profile`. Returns how many fail.
fn run(replayer: &Replayer, folder: &Path, inputs: &[Vec<u8>], profile: &mut Profile) -> Result<usize> {
    _ = fs::remove_file(folder.join("profile"));
    let corpus = tempfile::tempdir_in(folder)?;
    (0..)
        .zip(inputs)
        .try_for_each(|(index, input)| fs::write(corpus.path().join(index.to_string()), input))?;
    replayer.writing_to("KRAKEN_GO_CORPUS", corpus.path())?.run(&[], &|| false)?;
    match (fs::read_to_string(folder.join("profile")), inputs.len()) {
        (Ok(text), _) => {
            read_profile(&text, profile);
            Ok(0)
        }
        (Err(_), len @ ..2) => Ok(len),
        (Err(_), len) => {
            inputs.chunks(len.div_ceil(2)).map(|half| run(replayer, folder, half, profile)).sum()
        }
    }
}

/// Builds the test of the target of `replayer` again with coverage, from the sources as they are now, and runs it on `corpus`.
pub(crate) fn measure(replayer: &Replayer, corpus: &[Vec<u8>]) -> Result<SourceFiles> {
    let origin = origin_of(&replayer.target)?;
    ensure!(Path::new(&origin.folder).is_dir(), "its sources in {} are gone", origin.folder);
    let go = Go::new(origin.folder.as_ref(), Some(&origin.tags))?;
    let package = go.package(".")?;
    let mut covered = tests::dependencies(&go, &package)?;
    covered.retain(|one| {
        !one.standard && one.for_test.is_empty() && !one.import_path.ends_with(".test")
            || one.import_path == package.import_path
    });
    let mut folders =
        HashMap::<String, PathBuf>::from_iter(covered.into_iter().map(|one| (one.import_path, one.dir)));
    folders.insert(package.import_path.clone(), package.dir.clone());

    let mut overlay = Overlay::new()?;
    let scratch = overlay.scratch.path().canonicalize()?;
    let mut command = go.command("test", false);
    command
        .arg(format!("-coverpkg={}", Vec::from_iter(folders.keys().cloned()).join(",")))
        .arg("-o")
        .arg(scratch.join("tests"));
    tests::add_harness(&mut command, &mut overlay, &package, &origin)?;
    output_of(&mut command)?;

    let mut replayer = replayer.clone();
    replayer.target.folder = replayer.target.own_folder().map(|folder| folder.into());
    let tests =
        Target { facts: BuildFacts::default(), ..Target::new(&scratch.join("tests"), Kind::Program)? };
    let mut replayer = replayer.for_build(&tests);
    replayer.target.arguments =
        vec![format!("-test.coverprofile={}", scratch.join("profile").display()).into()];
    replayer.target.variables.push(("KRAKEN_GO_TEST".into(), origin.function));
    replayer.target.permissions.writable.push(scratch.clone().into());
    let mut profile = Profile::new();
    run(&replayer, &scratch, &[], &mut profile)?;
    ensure!(!profile.is_empty(), "its test writes no profile under `go test -cover`");
    let failures: usize = corpus
        .chunks(BATCH_LEN)
        .map(|batch| run(&replayer, &scratch, batch, &mut profile))
        .sum::<Result<_>>()?;
    tests.close();
    if failures > 0 {
        log::warn!(
            "{failures} inputs of the corpus fail under `go test -cover`, and their Go lines are not counted"
        );
    }

    let mut files = SourceFiles::default();
    for (name, blocks) in profile {
        let path = name.rsplit_once('/').and_then(|(package, file)| Some(folders.get(package)?.join(file)));
        let path = path.map_or(name, |path| path.display().to_string());
        let source = read_source(&path).unwrap_or_default();
        let lines = Vec::from_iter(source.lines());
        let declarations = declarations(&lines);
        for (block, has_run) in blocks {
            let function =
                declarations.range(..=block[0].0).next_back().map(|(line, name)| (*line, name.clone()));
            let counts = lines_with_code(&lines, block).into_iter().map(|line| (line, has_run.into()));
            files.add_function(&path, function.unwrap_or_default(), counts);
        }
    }
    Ok(files)
}

/// Reads `text` both as a profile and as the source that it describes.
#[cfg(feature = "self-fuzzing")]
pub fn read_as_profile(text: &str) {
    let (lines, mut profile) = (Vec::from_iter(text.lines()), Profile::new());
    read_profile(text, &mut profile);
    let blocks = profile.values().flat_map(BTreeMap::keys);
    let numbers = blocks.flat_map(|block| lines_with_code(&lines, *block));
    assert!(
        numbers.chain(declarations(&lines).into_keys()).all(|line| (1..=lines.len() as u32).contains(&line))
    );
}

#[test]
fn a_block_has_only_the_lines_on_which_it_has_code() {
    let source = "func (p *T[K]) f(a int) {\n\tif a > 0 { // why\n\t\t/* one\n two */\n\t\tg(\n\t\t\ta,\n\t\t)\n\t} else { h() }\n}\nvar v = 1";
    let lines = Vec::from_iter(source.lines());
    let mut profile = Profile::new();
    read_profile(
        "mode: set\nm/a.go:1.25,2.11 1 1\nm/a.go:2.11,8.3 1 0\nm/a.go:8.8,8.16 1 0\nm/a.go:9.1,9.2 0 0\n",
        &mut profile,
    );
    read_profile("m/a.go:1.25,2.11 1 0\nm/a.go:8.8,8.16 1 1\n", &mut profile);
    let blocks = profile["m/a.go"].iter().map(|(block, has_run)| (lines_with_code(&lines, *block), *has_run));
    assert_eq!(Vec::from_iter(blocks), [(vec![2], true), (vec![5, 6], false), (vec![8], true)]);
    assert_eq!(declarations(&lines), [(1, "T.f".into()), (10, "v".into())].into());
}
