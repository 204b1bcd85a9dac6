//! Kraken and libFuzzer on targets in other languages than C.

mod contest;
mod rust;
mod yaml;

use anyhow::Result;

use super::lab::Lab;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Part {
    /// Panics and edges in three crates, against cargo-fuzz
    Rust,
    /// Edges in a YAML parser
    Go,
    /// Edges in a YAML parser, against Atheris
    Python,
}

impl Part {
    pub fn run(self, lab: &Lab) -> Result<String> {
        match self {
            Self::Rust => rust::measure(lab),
            Self::Go => yaml::measure_go(lab),
            Self::Python => yaml::measure_python(lab),
        }
    }
}
