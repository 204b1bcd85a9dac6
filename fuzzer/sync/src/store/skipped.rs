//! Tells Kraken's objects from others in a listing, and collects the warnings about objects that are skipped.

use std::collections::HashSet;
use std::fmt;

use kraken_os::text::one_line;

use super::interface::Listed;
use crate::format::names::Key;

/// The most objects that are named in warnings.
const MAX_WARNINGS: usize = 20;

/// One of Kraken's objects in a listing.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ListedKey {
    /// The object's name.
    pub key: Key,
    /// See [`Listed::version`].
    pub version: u64,
    /// See [`Listed::modified`].
    pub modified: i64,
}

/// The objects that have been skipped. Each gets one warning, up to [`MAX_WARNINGS`].
#[derive(Debug, Default)]
pub(crate) struct Skipped {
    names: HashSet<String>,
    /// The warnings that the user has not been shown yet.
    pub warnings: Vec<String>,
}

impl Skipped {
    /// Records that the object called `name` is skipped.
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

    /// Returns the objects in `listing` that have one of Kraken's names, and skips the others.
    pub(crate) fn filter_keys(&mut self, listing: Vec<Listed>) -> Vec<ListedKey> {
        let parse = |Listed { name, version, modified, is_folder }| {
            let key = Key::parse(&name);
            if key.is_none() && !is_folder {
                self.add(&name, &"it is not one of Kraken's objects");
            }
            key.map(|key| ListedKey { key, version, modified })
        };
        listing.into_iter().filter_map(parse).collect()
    }
}
