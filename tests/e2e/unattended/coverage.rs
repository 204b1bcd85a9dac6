//! Coverage that does not follow from the input is measured, and does not flood the corpus.

use super::{BOTH, Form, always};
use crate::support::assert_has;

#[test]
fn a_steady_target_is_wholly_stable() {
    for form in BOTH {
        let sandbox = always(form, "none");
        assert_has(&sandbox.fuzz(0, "-j 1 --seed 1 --runs 3000"), "stability      100.0%");
    }
}

#[test]
fn chance_and_state_add_few_inputs() {
    let cases = [
        (Form::Harness, "flaky", 100_000),
        (Form::Program, "flaky", 4000),
        (Form::Harness, "age", 100_000),
        (Form::Persistent, "age", 20_000),
    ];
    for (form, mischief, runs) in cases {
        let sandbox = always(form, mischief);
        sandbox.fuzz(0, &format!("-j 2 --runs {runs}"));
        let status = sandbox.status();
        assert!(status["new_inputs"].count() < 120, "{status}");
        assert!(status["stability"].number() < 0.5, "{status}");
    }
}
