//! `signatures.json` in a finding's folder: the signatures that the finding groups, and the inputs that show each.

use std::path::Path;

use anyhow::{Context, Result};
use kraken_os::atomic_file::AtomicWriter;
use kraken_targets::inputs::stored;
use serde::{Deserialize, Serialize};

use crate::{Finding, Signature};

pub(super) const FILE: &str = "signatures.json";
/// The name of a finding's own input.
pub const MAIN_INPUT: &str = "input";

/// One signature of a finding.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct KeptSignature {
    /// The signature, as it was last shown.
    pub signature: Signature,
    /// The build that showed it so. It is empty once its inputs have been run on a later one without showing it.
    pub build: String,
    /// The paths of its inputs within the finding's folder.
    pub inputs: Vec<String>,
    /// Whether a later build is without it.
    pub is_gone: bool,
    /// Whether it is a leak that has so far only come together with the finding's first.
    pub is_companion: bool,
    /// Whether it was ignored before signatures were kept, and so for any caller.
    pub is_for_all_callers: bool,
}

impl KeptSignature {
    /// The signature with which a finding begins on this `build`.
    pub fn first(signature: Signature, build: &str) -> Self {
        Self {
            signature,
            build: build.into(),
            inputs: vec![MAIN_INPUT.into(), "original".into()],
            ..Self::default()
        }
    }

    /// Whether `shown` is another bug, though an input of this has led to a place like its own. Only what the last build has shown can be
    /// followed through an edit of its line or a change of its callers.
    pub fn is_replaced_by(&self, shown: &Signature) -> bool {
        self.build.is_empty()
            && (self.signature.has_text_of(shown) == Some(false) || !self.signature.has_callers_of(shown))
    }

    /// Reads those of the finding in `folder`, if it has them whole.
    pub(super) fn read(folder: &Path) -> Option<Vec<Self>> {
        let all: Vec<Self> = serde_json::from_slice(&std::fs::read(folder.join(FILE)).ok()?).ok()?;
        (!all.is_empty()).then(|| Self::checked(all))
    }

    /// Makes `all` name no other files than inputs. They may come from anyone who can write to a store.
    pub fn checked(mut all: Vec<Self>) -> Vec<Self> {
        let is_input = |name: &String| {
            let later = name.strip_prefix("more/");
            [MAIN_INPUT, "original"].contains(&&**name) || later.is_some_and(|name| !name.contains('/'))
        };
        all.iter_mut().for_each(|kept| kept.inputs.retain(is_input));
        all
    }

    /// Makes `all` those of the finding in `folder`.
    pub fn save(all: &[Self], folder: &Path) -> Result<()> {
        AtomicWriter { folder: folder.into(), mode: 0o600 }
            .write(&folder.join(FILE), &serde_json::to_vec(all)?)
    }
}

impl Finding {
    /// Its first signature, which its own input shows.
    pub fn signature(&self) -> &Signature {
        &self.signatures[0].signature
    }

    /// Reads the input that has this path within its folder.
    pub fn read_input(&self, name: &str) -> Result<Vec<u8>> {
        let path = self.path.join(name);
        stored::read(&path).with_context(|| format!("cannot read {}", path.display()))
    }

    /// The paths and the contents of the inputs of `kept` that are there, the shortest first. Equal inputs come once.
    pub fn inputs_of(&self, kept: &KeptSignature) -> Vec<(String, Vec<u8>)> {
        let read = |name: &String| Some((name.clone(), self.read_input(name).ok()?));
        let mut inputs = Vec::from_iter(kept.inputs.iter().filter_map(read));
        inputs.sort_by(|(a_name, a), (b_name, b)| (a.len(), a, a_name).cmp(&(b.len(), b, b_name)));
        inputs.dedup_by(|(_, a), (_, b)| a == b);
        inputs
    }
}
