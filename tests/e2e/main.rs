//! Tests of `kraken`, `kraken-cc` and the targets that they make.

mod added;
mod builds;
mod ci;
mod compatibility;
mod deduplication;
mod failures;
mod findings;
mod folder;
mod json;
mod libfuzzer;
mod logging;
mod options;
mod programs;
mod puzzles;
mod regions;
mod reports;
mod rust;
mod support;
mod sync;
mod terminal;
mod tools;
mod tutorial;
mod unattended;
mod workers;
mod wrapper;
