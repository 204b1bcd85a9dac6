//! Random histories of programs whose bugs are known. `HISTORIES=FIRST..END` chooses other seeds than the usual ones.

mod fake;
mod model;
mod program;
mod real;

use std::ops::Range;

use model::World;

/// Runs each history in a world of its own, and lists all that fail.
fn check_all<W: World>(usual: Range<u64>, new_world: impl Fn() -> W) {
    let chosen = std::env::var("HISTORIES").ok().map(|range| {
        let (first, end) = range.split_once("..").expect("HISTORIES is a range");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let errors = Vec::from_iter(chosen.unwrap_or(usual).filter_map(|seed| {
        model::check(seed, &mut new_world()).inspect_err(|error| println!("{error}")).err()
    }));
    assert!(errors.is_empty(), "{} histories fail", errors.len());
}

#[test]
fn the_decisions_tell_the_truth() {
    check_all(0..2000, fake::Fake::new);
}

#[test]
fn the_programs_tell_the_truth() {
    check_all(0..4, real::Real::new);
}
