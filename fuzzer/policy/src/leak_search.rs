//! Decides which kept blocks are worth a search for leaks. A *site* is the stack at which a block was allocated.

/// A site gets a search for each of its first blocks, and then whenever their number has doubled.
const EAGER_SEARCHES: u32 = 8;
/// After this many searches in vain, a process searches only by the clock.
const MAX_VAIN_SEARCHES: u32 = 100;

/// Whether a site is worth a search, now that `count` inputs have kept a block from it.
pub fn is_due(count: u32, vain_searches: u32) -> bool {
    vain_searches < MAX_VAIN_SEARCHES && (count <= EAGER_SEARCHES || count.is_power_of_two())
}

/// Returns the index of each node that is a root: one that no other leads to, or one of a cycle that none leads to.
/// `children` has the nodes that each one points to.
pub fn roots(children: &[Vec<usize>]) -> Vec<usize> {
    let mut has_parent = vec![false; children.len()];
    children.iter().flatten().for_each(|&child| has_parent[child] = true);
    let (pointed_to, others): (Vec<usize>, Vec<usize>) =
        (0..children.len()).partition(|&node| has_parent[node]);
    let mut is_reached = vec![false; children.len()];
    let is_root = |&node: &usize| {
        let is_root = !is_reached[node];
        let mut pending = vec![node];
        while let Some(node) = pending.pop() {
            if !std::mem::replace(&mut is_reached[node], true) {
                pending.extend(&children[node]);
            }
        }
        is_root
    };
    others.into_iter().chain(pointed_to).filter(is_root).collect()
}

/// What follows once an input that has kept memory has been run again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// It was only the first use of something, so the blocks need not be listed any longer.
    StopListing,
    /// All that it has kept is known to leak, and has been hidden.
    Nothing,
    /// The sanitizer is to search.
    Search,
}

/// Decides that, from whether the first run's blocks were listed, and from what the second run has kept.
pub fn after_second_run(was_listing: bool, has_kept_again: bool, has_unknown_site: bool) -> Step {
    match (was_listing, has_kept_again) {
        (false, false) => Step::StopListing,
        (true, _) if !has_unknown_site => Step::Nothing,
        // Blocks that were not listed cannot be hidden, even if another worker has reported their leak.
        _ => Step::Search,
    }
}

/// Returns those of `sites` that `is_known` to leak neither alone nor together, sorted.
pub fn unknown_among(mut sites: Vec<u64>, is_known: impl Fn(&[u64]) -> bool) -> Vec<u64> {
    sites.sort_unstable();
    sites.dedup();
    sites.retain(|&site| !is_known(&[site]));
    if is_known(&sites) { Vec::new() } else { sites }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_is_left_out_only_for_a_first_use_or_for_leaks_that_are_hidden() {
        for (was_listing, has_kept_again, has_unknown_site, expected) in [
            (false, false, false, Step::StopListing),
            (false, true, false, Step::Search),
            (true, true, false, Step::Nothing),
            (true, false, true, Step::Search),
        ] {
            assert_eq!(after_second_run(was_listing, has_kept_again, has_unknown_site), expected);
        }
    }

    #[test]
    fn sites_that_have_only_leaked_together_are_known_only_together() {
        let is_known = |sites: &[u64]| matches!(sites, [1] | [2, 3]);
        for (sites, expected) in
            [(&[1, 1][..], &[][..]), (&[3, 1, 2], &[]), (&[2], &[2]), (&[4, 3, 2], &[2, 3, 4])]
        {
            assert_eq!(unknown_among(sites.into(), is_known), expected, "{sites:?}");
        }
    }

    #[test]
    fn a_site_is_searched_for_less_and_less_often() {
        assert_eq!(
            Vec::from_iter((1..100).filter(|&count| is_due(count, 0))),
            [1, 2, 3, 4, 5, 6, 7, 8, 16, 32, 64]
        );
        assert!(!is_due(1, MAX_VAIN_SEARCHES));
    }

    #[test]
    fn a_root_is_a_block_that_no_other_leads_to_or_one_of_a_cycle() {
        let table: [(&[&[usize]], &[usize]); 5] = [
            (&[&[], &[]], &[0, 1]),
            (&[&[], &[0, 2], &[]], &[1]),
            (&[&[0]], &[0]),
            (&[&[1], &[0], &[]], &[2, 0]),
            (&[&[1], &[0], &[1]], &[2]),
        ];
        for (children, expected) in table {
            assert_eq!(
                roots(&Vec::from_iter(children.iter().map(|nodes| nodes.to_vec()))),
                expected,
                "{children:?}"
            );
        }
    }
}
