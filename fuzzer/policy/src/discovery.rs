//! Estimates how long a campaign will take to its next new edge.
//!
//! The rate of discoveries falls about as 1/t. If each counts with (t/T)ᵖ at the age T, their sum is then T × rate / p.

use serde::{Deserialize, Serialize};

/// The power p.
const FORGETTING: i32 = 2;

/// A campaign's recent discoveries. Edges that come together count as one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Discoveries {
    /// The seconds for which this build has been fuzzed.
    age: f64,
    /// Their number, in which the earlier ones count for less.
    recent: f64,
}

impl Discoveries {
    /// Adds so many `seconds` of fuzzing, which `has_found` an edge or not.
    pub fn record(&mut self, seconds: f64, has_found: bool) {
        let age = self.age + seconds.max(0.0);
        let kept = if age > 0.0 { (self.age / age).powi(FORGETTING) } else { 1.0 };
        *self = Self { age, recent: self.recent * kept + f64::from(u8::from(has_found)) };
    }

    /// The expected seconds to the next one. After a long time without any, that is as long again as the campaign's age.
    pub fn expected_wait(&self) -> Option<f64> {
        Some(self.age / (f64::from(FORGETTING) * self.recent + 1.0))
            .filter(|wait| wait.is_normal() && *wait > 0.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_is_near_the_present_gap_and_grows_while_nothing_is_found() {
        let falling =
            |second: u32| (50.0 * f64::from(second + 1).ln()) as u32 > (50.0 * f64::from(second).ln()) as u32;
        let cases: [(&dyn Fn(u32) -> bool, _); 3] = [
            (&falling, 18.0..22.0),
            (&|second| second % 10 == 0, 10.0..16.0),
            (&|second| second < 5, 990.0..1000.0),
        ];
        for (has_found, expected) in cases {
            let mut discoveries = Discoveries::default();
            assert_eq!(discoveries.expected_wait(), None);
            (1..=1000).for_each(|second| discoveries.record(1.0, has_found(second)));
            assert!(expected.contains(&discoveries.expected_wait().unwrap()), "{discoveries:?}");
        }
    }
}
