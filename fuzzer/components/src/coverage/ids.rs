//! Compact sets of feature or region numbers.

use std::marker::PhantomData;

use kraken_policy::feature::Feature;
use serde::{Deserialize, Serialize};

/// A sorted set of numbers. It stores the differences between them as LEB128, which takes about a byte each.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct IdSet<T = u32>(#[serde(with = "serde_bytes")] Box<[u8]>, PhantomData<T>);

/// A set of features.
pub type FeatureSet = IdSet<Feature>;

impl<T> Default for IdSet<T> {
    fn default() -> Self {
        Self(Box::default(), PhantomData)
    }
}

impl<T: From<u32> + PartialEq> IdSet<T> {
    /// The numbers in order. Damaged contents give wrong numbers, never a panic.
    pub fn iter(&self) -> impl Iterator<Item = T> + '_ {
        let mut bytes = self.0.iter();
        let mut last = 0u32;
        std::iter::from_fn(move || {
            let mut shift = 0u32;
            loop {
                let byte = *bytes.next()?;
                last = last.wrapping_add(u32::from(byte & 0x7f).wrapping_shl(shift));
                if byte < 0x80 {
                    return Some(last.into());
                }
                shift = shift.wrapping_add(7);
            }
        })
    }

    /// Whether there are no numbers.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether `other` is a subset of this set.
    pub(crate) fn contains_all(&self, other: &Self) -> bool {
        let mut ours = self.iter();
        other.iter().all(|id| ours.any(|our| our == id))
    }
}

/// The numbers must come in rising order.
impl<T: Into<u32>> FromIterator<T> for IdSet<T> {
    fn from_iter<I: IntoIterator<Item = T>>(ids: I) -> Self {
        let mut bytes = Vec::new();
        let mut last = 0;
        ids.into_iter().map(T::into).for_each(|id| {
            let mut gap = id.wrapping_sub(std::mem::replace(&mut last, id));
            while gap >= 0x80 {
                bytes.push(gap as u8 | 0x80);
                gap >>= 7;
            }
            bytes.push(gap as u8);
        });
        Self(bytes.into(), PhantomData)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_come_back_as_they_went_in() {
        let ids = [0, 1, 128, 255, 20_000, 3_000_000, u32::MAX];
        assert!(IdSet::from_iter(ids).iter().eq(ids));
    }

    #[test]
    fn subsets_are_recognised() {
        let all = IdSet::from_iter([1u32, 5, 900]);
        assert!(all.contains_all(&IdSet::from_iter([1, 900])));
        assert!(!all.contains_all(&IdSet::from_iter([1, 6])));
    }
}
