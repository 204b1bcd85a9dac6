//! Which roles the workers take, and what is reported of them.

use crate::support::{FINDING, Sandbox, assert_has, checkout, wait_until};

const ROLES: [&str; 2] = ["plain", "subset"];

/// A target whose coverage is complete after a few inputs.
fn small_target() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.build(
        "target.c",
        "-fsanitize=fuzzer",
        "HARNESS { if (size > 2 && data[1] == 7) sink = 1; return 0; }",
    );
    sandbox
}

fn roles_with_time(sandbox: &Sandbox) -> Vec<&'static str> {
    let status: serde_json::Value = serde_json::from_str(&sandbox.kraken(0, "status work --json")).unwrap();
    ROLES.into_iter().filter(|role| status["roles"][role]["executions"].as_u64() > Some(0)).collect()
}

#[test]
fn one_worker_starts_plain_and_takes_all_roles_once_that_finds_nothing() {
    let sandbox = small_target();
    sandbox.fuzz(0, "-j 1 --seed 1 --runs 50000");
    assert_eq!(roles_with_time(&sandbox), ["plain"]);
    sandbox.fuzz(0, "-j 1 --seed 1 --runs 2000000");
    assert_eq!(roles_with_time(&sandbox), ROLES);
    assert_has(&sandbox.kraken(0, "status work"), "% +0 edges");
    sandbox.kraken(0, "report work -o report.html");
    assert_has(&sandbox.read("report.html"), "<b>subset</b>");

    let executions = || sandbox.status()["roles"]["subset"]["executions"].count();
    let before = executions();
    sandbox.fuzz(0, "-j 1 --seed 1 --runs 50000");
    assert!(executions() > before, "a resumed campaign starts with the shares that it had");
}

#[test]
fn the_plain_role_keeps_its_time_while_an_annotation_shows_progress() {
    let sandbox = Sandbox::new();
    let header = checkout().join("include/kraken.h");
    let harness = "HARNESS {
        uint32_t hash = 0;
        for (size_t i = 0; i < size; i++) hash = hash * 16777619 + data[i];
        KRAKEN_STATE(hash * (uint32_t)(hash % 2003 == 7));
        return 0; }";
    sandbox.build("target.c", "-fsanitize=fuzzer", &format!("#include {header:?}\n{harness}"));
    sandbox.fuzz(0, "-j 1 --seed 1 --runs 1000000");
    assert_eq!(roles_with_time(&sandbox), ["plain"]);
}

#[test]
fn the_paper_modes_have_only_the_plain_role() {
    let sandbox = small_target();
    for mode in ["--selection", "--parallelism"] {
        sandbox.fuzz(0, &format!("-j 1 --seed 1 --runs 1000000 {mode} paper"));
        assert_eq!(roles_with_time(&sandbox), ["plain"]);
    }
    assert_has(&sandbox.fuzz(2, "--roles plain,sideways"), "sideways");
}

#[test]
fn several_workers_have_different_roles_at_once() {
    let sandbox = small_target();
    let _campaign = sandbox.start("-j 3 --parallelism fixed");
    wait_until("a later worker has left the plain role to the first", || {
        let status: serde_json::Value = serde_json::from_str(&sandbox.read("work/status.json")).unwrap();
        let role = |worker: usize| status["worker_details"][worker]["role"].as_str();
        role(0) == Some("plain") && role(2).is_some_and(|role| role != "plain")
    });
}

#[test]
fn a_subset_outlasts_crashes_and_sends_only_what_is_new_to_the_campaign() {
    let sandbox = Sandbox::with_tutorial();
    sandbox.fuzz(FINDING, "-j 1 --seed 1 --runs 1000000 --roles subset");
    let status = sandbox.status();
    assert_eq!(status["findings"].count(), 3, "the tutorial has three bugs");
    assert!(status["roles"]["subset"]["findings"].count() > 0);
    assert_eq!(status["collisions"].count(), 0);
    assert!(status["corpus"].count() <= status["features"].count());
    sandbox.kraken(0, "merge ./target -i work -o merged");
    sandbox.kraken(
        0,
        &format!("fuzz ./target -i merged -o again -j 1 --runs {}", sandbox.list("merged").len() + 1),
    );
    assert_eq!(sandbox.json("status again --json")["edges"].count(), status["edges"].count());
}
