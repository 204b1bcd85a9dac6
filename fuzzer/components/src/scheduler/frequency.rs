//! Counts how many inputs reach each edge, or each region.

use std::ops::RangeInclusive;

/// The number of inputs for each edge or region, by its number.
#[derive(Debug, Default)]
pub(super) struct Frequencies(Vec<u32>);

impl Frequencies {
    pub(super) fn of(&self, id: usize) -> u32 {
        self.0.get(id).copied().unwrap_or(0)
    }

    /// Counts an input that reaches `ids`, and returns the one that the fewest inputs reach. If the input
    /// replaces another, `is_new` is false, and only `ids` that nothing had reached are counted.
    pub(super) fn add_input(&mut self, ids: impl Iterator<Item = usize>, is_new: bool) -> Option<u32> {
        let count = |id: usize| {
            if id >= self.0.len() {
                self.0.resize(id + 1, 0);
            }
            self.0[id] += u32::from(is_new || self.0[id] == 0);
            (self.0[id], id as u32)
        };
        ids.map(count).min().map(|(_, id)| id)
    }

    /// Returns the share of the edges or regions at `offsets` from `id` that no input reaches. The compiler
    /// numbers them in the order of the code, so these are mostly in the same function as `id`.
    pub(super) fn unreached_near(&self, id: u32, offsets: RangeInclusive<isize>) -> f64 {
        let near = offsets.clone().filter_map(|offset| (id as usize).checked_add_signed(offset));
        // Numbers past the highest that is reached may not exist.
        near.filter(|&near| self.0.get(near) == Some(&0)).count() as f64 / offsets.count() as f64
    }
}
