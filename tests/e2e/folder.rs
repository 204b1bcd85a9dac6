//! The work folder, and `kraken status`.

use nix::sys::signal::Signal;

use crate::support::{Sandbox, assert_has, wait_until};

#[test]
fn a_later_run_resumes_with_the_coverage_and_the_totals() {
    let sandbox = Sandbox::with("programs/picky.c", "");
    sandbox.fuzz(0, "-j 1 --seed 1 --runs 200000");
    let (before, corpus) = (sandbox.status(), sandbox.list("work/corpus"));
    assert_eq!(corpus.len(), 16);
    // These are just enough executions to measure the corpus again.
    sandbox.fuzz(0, "-j 1 --runs 17");
    let after = sandbox.status();
    for key in ["edges", "regions", "corpus", "findings", "workers", "collisions", "contribution_ratio"] {
        assert_eq!(after[key].number(), before[key].number(), "{key}: {before} then {after}");
    }
    assert_eq!(after["executions"], 200017);
    assert_eq!(sandbox.list("work/corpus"), corpus);
    assert_has(&sandbox.kraken(0, "status work"), "executions     200017");
    // These are too few to measure it, so the status keeps the earlier figure.
    sandbox.fuzz(0, "-j 1 --runs 3");
    assert_eq!(sandbox.count("edges"), before["edges"].count());
}

#[test]
fn an_input_that_the_harness_rejects_stays_out_of_the_corpus() {
    let sandbox = Sandbox::with("programs/picky.c", "");
    sandbox.fuzz(0, "-j 1 --seed 1 --runs 200000");
    let corpus = sandbox.corpus();
    assert!(!corpus.is_empty() && corpus.iter().all(|input| input.starts_with(b"k")));
}

#[test]
fn a_folder_has_one_campaign_at_a_time_and_survives_its_killing() {
    let sandbox = Sandbox::with("programs/latecomer.c", "");
    let campaign = sandbox.start("-j 1");
    wait_until("coverage has been reported", || sandbox.count("corpus") > 16);
    assert_has(&sandbox.fuzz(1, ""), &format!("process {} is running", campaign.0.id()));
    assert_eq!(sandbox.status()["running"], true);
    campaign.end(Signal::SIGKILL);
    let reported = sandbox.status();
    assert_eq!(reported["running"], false);
    sandbox.fuzz(0, &format!("-j 1 --runs {}", sandbox.corpus().len() + 1));
    assert!(sandbox.count("edges") >= reported["edges"].count());
}

#[test]
fn a_foreign_folder_is_an_error_for_fuzz_and_status() {
    let sandbox = Sandbox::with("programs/picky.c", "");
    sandbox.write("work/thesis.txt", "");
    assert_has(&sandbox.fuzz(1, ""), "not a Kraken work folder");
    assert_has(&sandbox.kraken(2, "status work"), "not a Kraken work folder");
}
