//! The bugs of `programs/planted.c`. Each leaves a file when it is first reached, and the target lives on,
//! so that one trial times them all and no engine's way of restarting counts.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::Result;

use crate::corpus::{files_in, written_after};

const SOURCE: &str = include_str!("../../programs/planted.c");

/// The bugs, in the order of their source.
pub fn names() -> impl Iterator<Item = &'static str> {
    SOURCE.split("BUG(\"").skip(1).filter_map(|rest| rest.split('"').next())
}

/// The seconds until each bug that a trial in `folder` reached within its `time`.
pub fn found_in(folder: &Path, started: SystemTime, time: Duration) -> Result<BTreeMap<String, f64>> {
    let mut bugs = BTreeMap::new();
    for file in files_in(folder)?.iter().filter(|file| file.extension() == Some("bug".as_ref())) {
        let after = written_after(file, started)?;
        if after <= time {
            bugs.insert(file.file_stem().unwrap_or_default().display().to_string(), after.as_secs_f64());
        }
    }
    Ok(bugs)
}

#[test]
fn a_bug_counts_if_it_is_reached_in_time() -> Result<()> {
    let (folder, started) = (tempfile::tempdir()?, SystemTime::UNIX_EPOCH);
    for (name, second) in [("early.bug", 2), ("late.bug", 11), ("engine.log", 1)] {
        std::fs::File::create(folder.path().join(name))?
            .set_modified(started + Duration::from_secs(second))?;
    }
    assert_eq!(found_in(folder.path(), started, Duration::from_secs(10))?, [("early".into(), 2.0)].into());
    Ok(())
}
