//! Lets `tests/parsers` fuzz the parsers of a store's objects. Each function may fail, but must not panic.
//!
//! The input is an object's content before compression, because a fuzzer cannot guess gzip's checksum.

use std::collections::BTreeSet;

use anyhow::{Context, Result};

use super::envelope::{compress, unpack};
use super::findings::SharedFinding;
use super::headers::{Heartbeat, InputsHeader, MergeHeader};
use super::names::{Key, newer_format};
use super::regions;
use super::runs::{NodeStatus, total, unpack_runs};

/// The limit on an unpacked object. It is low, so that a small input can exceed it.
const MAX_LEN: usize = 1 << 20;

/// Reads `data` as the name of an object.
pub fn read_name(data: &[u8]) -> Result<()> {
    let name = String::from_utf8_lossy(data);
    newer_format([&*name]);
    let key = Key::parse(&name).context("it is no key")?;
    assert_eq!(key.to_string(), name);
    Ok(())
}

/// Reads `data` as a compressed object, and as the content of a heartbeat, a merge and a batch of inputs.
pub fn read_envelope(data: &[u8]) -> Result<()> {
    _ = unpack::<InputsHeader>(data, MAX_LEN);
    let packed = compress(data);
    _ = unpack::<InputsHeader>(&packed, MAX_LEN);
    _ = unpack::<MergeHeader>(&packed, MAX_LEN);
    let heartbeat = unpack::<Heartbeat>(&packed, MAX_LEN)?;
    regions::union(heartbeat.blobs.iter().map(Vec::as_slice));
    NodeStatus::of(&heartbeat.header.run, 0.0);
    Ok(())
}

/// Reads `data` as the content of a batch of runs, and sums the runs.
pub fn read_runs(data: &[u8]) -> Result<()> {
    let nodes: Vec<_> = unpack_runs(&compress(data))?.iter().map(|run| NodeStatus::of(run, 0.0)).collect();
    total(&nodes, BTreeSet::new());
    Ok(())
}

/// Reads `data` as the content of a batch of findings, and combines and packs them as a merge does.
pub fn read_findings(data: &[u8]) -> Result<()> {
    let mut findings = SharedFinding::unpack(&compress(data))?.into_iter();
    let mut best = findings.next().context("it has no finding")?;
    findings.for_each(|other| best.combine(other));
    let again = SharedFinding::unpack(&SharedFinding::pack(&[&best])).expect("a packed finding can be read");
    assert_eq!(again[0].len(), best.len());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_seed_gets_through_its_parser() {
        let seeds = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/parsers/seeds");
        let seed = |name| std::fs::read(format!("{seeds}/store-{name}")).unwrap();
        read_name(&seed("names")).unwrap();
        read_envelope(&seed("envelope")).unwrap();
        read_runs(&seed("runs")).unwrap();
        read_findings(&seed("findings")).unwrap();
    }
}
