//! The blob of a heartbeat: one bit for each region that the node is fuzzing, the lowest bit first.

/// Encodes `regions`, which are in rising order.
pub(crate) fn to_bitmap(regions: &[u32]) -> Vec<u8> {
    let mut bitmap = vec![0; regions.last().map_or(0, |&last| last as usize / 8 + 1)];
    regions.iter().for_each(|&region| bitmap[region as usize / 8] |= 1 << (region % 8));
    bitmap
}

/// Returns the regions that are set in any of `bitmaps`, in rising order.
pub(crate) fn union<'a>(bitmaps: impl IntoIterator<Item = &'a [u8]>) -> Vec<u32> {
    let mut all = Vec::new();
    for bitmap in bitmaps {
        all.resize(all.len().max(bitmap.len()), 0);
        all.iter_mut().zip(bitmap).for_each(|(all, bits)| *all |= bits);
    }
    let is_set = |region: &u32| all[*region as usize / 8] >> (region % 8) & 1 == 1;
    (0..8 * all.len() as u32).filter(is_set).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_bit_comes_first_and_bitmaps_of_any_length_are_joined() {
        assert_eq!(to_bitmap(&[0, 9]), [1, 2]);
        assert_eq!(union([&[1, 2][..], &[], &[0x81]]), [0, 7, 9]);
    }
}
