//! Tests of `kraken`, `kraken-cc` and the targets that they make.

mod builds;
mod failures;
mod folder;
mod libfuzzer;
mod options;
mod programs;
mod puzzles;
mod regions;
mod rust;
mod support;
mod unattended;
mod workers;
mod wrapper;
