//! The fuzzing of a change, on libraries under ASan.

mod bisect;
mod estimate;
mod harmless;
mod lines;
mod planted;
mod regressions;

use anyhow::Result;

use super::lab::Lab;

const LIBRARIES: &str = "libpng lua expat";
/// An input that runs for longer is a hang.
const TIMEOUT_SECONDS: u32 = 2;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Part {
    /// The time to each planted regression, with `--diff`, without, and for libFuzzer
    Regressions,
    /// Whether the bugs that `regressions` has found count as old after a harmless change
    Harmless,
    /// The states of changed lines, against llvm-cov's
    Lines,
    /// The expected time to the next edge, against the real one
    Estimate,
    /// The commit that has brought each planted regression, in a made-up history
    Bisect,
}

impl Part {
    pub fn run(self, lab: &Lab) -> Result<String> {
        match self {
            Self::Regressions => regressions::measure(lab),
            Self::Harmless => harmless::measure(lab),
            Self::Lines => lines::measure(lab),
            Self::Bisect => bisect::measure(lab),
            Self::Estimate => estimate::measure(lab),
        }
    }
}
