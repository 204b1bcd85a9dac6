//! The names of a store's objects, and their headers.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt;
use std::ops::Range;

use kraken_os::text::one_line;
use serde::{Deserialize, Serialize};

use super::runs::Run;
use crate::store::{Depth, Listed, Store, StoreError};

const FAMILY: &str = "kraken-";
const VERSION: u64 = 1;
pub(crate) const NODES: &str = "kraken-1/nodes/";
/// The most bytes in a batch, and in any other object, packed or not.
pub(crate) const MAX_BATCH_LEN: usize = 256 << 20;
const MAX_NOTICE_LEN: usize = 16 << 20;
const MAX_WARNINGS: usize = 20;

/// Refuses a store that a later version has written to.
pub(crate) fn check_format(store: &Store) -> Result<(), StoreError> {
    let listed = store.list_all(FAMILY, Depth::Shallow)?;
    let folders = listed.iter().filter(|entry| entry.is_folder);
    match folders.filter_map(|entry| entry.name.strip_prefix(FAMILY)?.parse::<u8>().ok()).max() {
        Some(version) if u64::from(version) > VERSION => Err(StoreError::Refused(format!(
            "it is in format {version}, which this version of Kraken does not know; it was left as it is"
        ))),
        _ => Ok(()),
    }
}

/// One run of a node, or one merge.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct NodeId(u64);

impl NodeId {
    /// From the kernel, since a machine that is cloned from a snapshot has the same time and process ids.
    pub(crate) fn random() -> std::io::Result<Self> {
        let mut bytes = [0; 8];
        std::io::Read::read_exact(&mut std::fs::File::open("/dev/urandom")?, &mut bytes)?;
        Ok(Self(u64::from_le_bytes(bytes)))
    }

    pub(crate) fn seed(self) -> u64 {
        self.0
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        u64::from_str_radix(text, 16).ok().map(Self).filter(|id| id.to_string() == text)
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:016x}", self.0)
    }
}

impl From<NodeId> for String {
    fn from(id: NodeId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for NodeId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text).ok_or("a node's id has 16 hexadecimal digits")
    }
}

/// An object's name. Batches of each kind are numbered from 0.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Key {
    Inputs(NodeId, u32),
    Findings(NodeId, u32),
    Runs(NodeId, u32),
    Heartbeat(NodeId),
    Merge(NodeId),
}

impl Key {
    fn parse(name: &str) -> Option<Self> {
        let (node, rest) = name.strip_prefix(NODES)?.split_at_checked(16)?;
        let (node, (kind, number)) = (NodeId::parse(node)?, rest.split_once('-').unwrap_or((rest, "")));
        let key = match (kind, number.parse().ok().filter(|&number| number < u32::MAX)) {
            ("/inputs", Some(number)) => Self::Inputs(node, number),
            ("/findings", Some(number)) => Self::Findings(node, number),
            ("/runs", Some(number)) => Self::Runs(node, number),
            (".heartbeat", _) => Self::Heartbeat(node),
            (".merge", _) => Self::Merge(node),
            _ => return None,
        };
        (key.to_string() == name).then_some(key)
    }

    pub(crate) fn node(self) -> NodeId {
        match self {
            Self::Inputs(node, _) | Self::Findings(node, _) | Self::Runs(node, _) => node,
            Self::Heartbeat(node) | Self::Merge(node) => node,
        }
    }

    pub(crate) fn max_len(self) -> usize {
        if matches!(self, Self::Heartbeat(_) | Self::Merge(_)) { MAX_NOTICE_LEN } else { MAX_BATCH_LEN }
    }

    /// As [`Store::get`] takes it.
    pub(crate) fn request(&self) -> (String, usize) {
        (self.to_string(), self.max_len())
    }
}

impl fmt::Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{NODES}{}", self.node())?;
        match self {
            Self::Inputs(_, number) => write!(out, "/inputs-{number}"),
            Self::Findings(_, number) => write!(out, "/findings-{number}"),
            Self::Runs(_, number) => write!(out, "/runs-{number}"),
            Self::Heartbeat(_) => write!(out, ".heartbeat"),
            Self::Merge(_) => write!(out, ".merge"),
        }
    }
}

/// One of Kraken's objects in a listing.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ListedKey {
    pub key: Key,
    pub version: u64,
    pub modified: i64,
}

/// Warns once of each object that is passed over, and of no more than a screenful.
#[derive(Debug, Default)]
pub(crate) struct Skipped {
    names: HashSet<String>,
    pub warnings: Vec<String>,
}

impl Skipped {
    pub(crate) fn add(&mut self, name: &impl ToString, reason: &impl fmt::Display) {
        if self.names.len() <= MAX_WARNINGS && self.names.insert(name.to_string()) {
            self.warnings.push(match self.names.len() {
                ..=MAX_WARNINGS => {
                    one_line(&format!("skipped {} in the store: {reason:#}", name.to_string()))
                }
                _ => "further objects in the store are skipped without a word".into(),
            });
        }
    }

    /// The objects in `listing` that have one of Kraken's names.
    pub(crate) fn sift(&mut self, listing: Vec<Listed>) -> Vec<ListedKey> {
        let entry = |Listed { name, version, modified, is_folder }| {
            let key = Key::parse(&name);
            if key.is_none() && !is_folder {
                self.add(&name, &"it is not one of Kraken's objects");
            }
            key.map(|key| ListedKey { key, version, modified })
        };
        listing.into_iter().filter_map(entry).collect()
    }
}

/// The header of a batch of inputs. Each blob is one input.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Inputs {
    /// The builds that have a say in which inputs of the store are needed.
    pub builds: BTreeSet<String>,
    /// Those whose merges have found these inputs needless.
    #[serde(default)]
    pub needless_for: BTreeSet<String>,
}

/// The only object that is written more than once. Its blob has a bit for each region that the node is on.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Heartbeat {
    /// The batches of inputs that the node has written.
    pub batches: u32,
    /// Batches of other nodes that have lately brought it something new.
    pub helped: Vec<(NodeId, u32)>,
    pub run: Run,
}

/// Says that a merge has written all its batches.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Merge {
    /// Its batches of inputs.
    pub batches: u32,
    /// The batches of inputs that those stand for.
    pub covers: BTreeMap<NodeId, Vec<Range<u32>>>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_keys_own_spelling_is_taken_for_it() {
        let node = NodeId(0xab);
        for key in [
            Key::Inputs(node, 10),
            Key::Findings(node, 0),
            Key::Runs(node, 1),
            Key::Heartbeat(node),
            Key::Merge(node),
        ] {
            assert_eq!(Key::parse(&key.to_string()), Some(key));
        }
        for name in
            ["00000000000000AB.merge", "00000000000000ab/inputs-01", "00000000000000ab.merge-1", "ü", ""]
        {
            assert_eq!(Key::parse(&format!("{NODES}{name}")), None, "{name}");
        }
    }
}
