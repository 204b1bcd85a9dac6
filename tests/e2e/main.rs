//! Tests of `kraken`, `kraken-cc` and the targets that they make.

mod failures;
mod folder;
mod options;
mod puzzles;
mod regions;
mod support;
mod workers;
mod wrapper;
