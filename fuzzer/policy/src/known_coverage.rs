//! Decides whether a build reaches so much less with a corpus than it is known to, that its view must not shrink the corpus.

/// The same build may lack this part of the known edges, for those that need the state which other inputs leave.
const SAME_BUILD_SLACK: f64 = 0.1;
/// Another build may lack this part, since its sanitizers and its code differ.
const OTHER_BUILD_SLACK: f64 = 0.3;

/// What a corpus reaches on one build.
#[derive(Debug, Clone, Copy)]
pub struct Reach {
    /// The edges that it reaches.
    pub edges: u64,
    /// All the edges of the build.
    pub total_edges: u64,
}

/// What a campaign has reached.
#[derive(Debug, Clone, Copy)]
pub struct KnownReach {
    /// Its coverage.
    pub reach: Reach,
    /// The share of those edges that every run of an input takes.
    pub stability: f64,
    /// Whether it ran the build that is being judged.
    pub is_same_build: bool,
}

impl KnownReach {
    /// Returns whether `now` is much less. Another build must be so both in its number of edges and in their share.
    pub fn is_far_above(self, now: Reach) -> bool {
        let share = |reach: Reach| reach.edges as f64 / reach.total_edges.max(1) as f64;
        let slack = if self.is_same_build { SAME_BUILD_SLACK } else { OTHER_BUILD_SLACK };
        let least = (1.0 - slack) * self.stability;
        (now.edges as f64) < (least * self.reach.edges as f64).floor()
            && (self.is_same_build || share(now) < least * share(self.reach))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_build_and_a_flaky_one_may_lack_more() {
        for (is_same_build, stability, edges, total_edges, expected) in [
            (true, 1.0, 900, 2000, false),
            (true, 1.0, 899, 2000, true),
            (true, 0.5, 450, 2000, false),
            (false, 1.0, 700, 2000, false),
            (false, 1.0, 699, 2000, true),
            (false, 1.0, 500, 1000, false),
            (false, 1.0, 1000, 9000, false),
        ] {
            let known =
                KnownReach { reach: Reach { edges: 1000, total_edges: 2000 }, stability, is_same_build };
            assert_eq!(
                known.is_far_above(Reach { edges, total_edges }),
                expected,
                "{edges} of {total_edges}"
            );
        }
    }
}
