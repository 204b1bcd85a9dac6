//! The names of a store's objects.

use derive_more::Display;
use serde::{Deserialize, Serialize};

/// How the name of a store's top folder begins. The number of the format follows.
pub(crate) const FORMAT_PREFIX: &str = "kraken-";
/// How the name of a target's store begins, inside that of its project. The target's name follows.
pub(crate) const TARGET_PREFIX: &str = "target-";
const FORMAT_VERSION: u8 = 1;
/// How the name of every object begins.
pub(crate) const NODES: &str = "kraken-1/nodes/";
/// The most bytes in a batch, packed or not.
pub(crate) const MAX_BATCH_LEN: usize = 256 << 20;
/// The most bytes in any other object, packed or not.
const MAX_METADATA_LEN: usize = 16 << 20;

/// Returns the latest format among a store's top `folders`, if that is later than the one which Kraken writes.
pub(crate) fn newer_format<'a>(folders: impl IntoIterator<Item = &'a str>) -> Option<u8> {
    let versions = folders.into_iter().filter_map(|name| name.strip_prefix(FORMAT_PREFIX)?.parse().ok());
    versions.max().filter(|&version| version > FORMAT_VERSION)
}

/// The id of one run of a node, or of one merge.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display,
)]
#[display("{_0:016x}")]
#[serde(into = "String", try_from = "String")]
pub(crate) struct NodeId(pub u64);

impl NodeId {
    /// Draws an id from the kernel, because machines that are cloned from a snapshot share their time and process ids.
    pub(crate) fn random() -> std::io::Result<Self> {
        let mut bytes = [0; 8];
        std::io::Read::read_exact(&mut std::fs::File::open("/dev/urandom")?, &mut bytes)?;
        Ok(Self(u64::from_le_bytes(bytes)))
    }

    /// Reads exactly 16 lowercase hexadecimal digits.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        u64::from_str_radix(text, 16).ok().map(Self).filter(|id| id.to_string() == text)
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
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
pub(crate) enum Key {
    /// A batch of inputs.
    #[display("{NODES}{_0}/inputs-{_1}")]
    Inputs(NodeId, u32),
    /// A batch of findings.
    #[display("{NODES}{_0}/findings-{_1}")]
    Findings(NodeId, u32),
    /// A batch of the runs that a merge has read.
    #[display("{NODES}{_0}/runs-{_1}")]
    Runs(NodeId, u32),
    /// A node's heartbeat.
    #[display("{NODES}{_0}.heartbeat")]
    Heartbeat(NodeId),
    /// The object that says that a merge is complete.
    #[display("{NODES}{_0}.merge")]
    Merge(NodeId),
}

impl Key {
    /// Reads a name. It accepts only the spelling that Kraken writes.
    pub(crate) fn parse(name: &str) -> Option<Self> {
        let (node, rest) = name.strip_prefix(NODES)?.split_at_checked(16)?;
        let node = NodeId::parse(node)?;
        let (kind, number) = rest.split_once('-').unwrap_or((rest, ""));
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

    /// Returns the node or the merge that writes the object.
    pub(crate) fn node(self) -> NodeId {
        match self {
            Self::Inputs(node, _) | Self::Findings(node, _) | Self::Runs(node, _) => node,
            Self::Heartbeat(node) | Self::Merge(node) => node,
        }
    }

    /// Returns the most bytes that the object may have, packed or not.
    pub(crate) fn max_len(self) -> usize {
        if matches!(self, Self::Heartbeat(_) | Self::Merge(_)) { MAX_METADATA_LEN } else { MAX_BATCH_LEN }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_later_format_is_reported() {
        for (folders, expected) in [
            (&[][..], None),
            (&["kraken-1"], None),
            (&["kraken-3", "kraken-1", "kraken-2"], Some(3)),
            (&["kraken-old", "kraken-2024"], None),
        ] {
            assert_eq!(newer_format(folders.iter().copied()), expected, "{folders:?}");
        }
    }

    #[test]
    fn a_key_has_exactly_one_spelling() {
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
