//! Measures the lines that a corpus reaches, with the hook through which Python's coverage tools see them.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::BufReader;

use anyhow::{Context, Result, ensure};
use kraken_coverage::{CoverageMeter, SourceFiles};
use serde::Deserialize;

/// The hook makes an input up to so many times slower.
const SLOWDOWN: u32 = 20;

/// What `lines.py` writes: the lines of a function, or those of a file that one input has reached.
#[derive(Debug, Deserialize)]
struct Record {
    file: String,
    function: Option<(u32, String)>,
    lines: Vec<u32>,
}

/// Runs `corpus` on the target of `meter`, which is made of a script.
pub(crate) fn measure(meter: CoverageMeter, corpus: &[Vec<u8>]) -> Result<SourceFiles> {
    let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
    let tracer = folder.path().join("lines.py");
    fs::write(&tracer, include_str!("lines.py"))?;
    let mut replayer = meter.replayer.writing_to("KRAKEN_PYTHON_LINES", folder.path())?;
    replayer.limits.timeout = replayer.limits.timeout.saturating_mul(SLOWDOWN);
    CoverageMeter { replayer: &replayer, ..meter }.measure(corpus, |_, _| ())?;
    fs::remove_file(tracer)?;

    let mut functions = BTreeMap::new();
    let mut inputs = HashMap::<String, HashMap<u32, u64>>::new();
    for entry in fs::read_dir(&folder)? {
        let records = serde_json::Deserializer::from_reader(BufReader::new(File::open(entry?.path())?));
        // A process may have been ended within its last record.
        for Record { file, function, lines } in records.into_iter().map_while(Result::ok) {
            if let Some(function) = function {
                functions.insert((file, function), lines);
            } else {
                let counts = inputs.entry(file).or_default();
                lines.into_iter().for_each(|line| *counts.entry(line).or_default() += 1);
            }
        }
    }
    ensure!(!functions.is_empty(), "the target has recorded none: build it again");
    let mut files = SourceFiles::default();
    for ((file, function), lines) in functions {
        let count =
            |line| (line, inputs.get(&file).and_then(|counts| counts.get(&line)).copied().unwrap_or(0));
        files.add_function(&file, function, lines.into_iter().map(count));
    }
    Ok(files)
}
