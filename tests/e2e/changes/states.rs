//! Findings that are fixed, come back, are set aside, and become regression tests.

use super::{build, each, seeded};
use crate::support::{FINDING, Sandbox, assert_has, expect};

#[test]
fn a_finding_is_fixed_on_a_new_build_and_fails_the_run_when_it_comes_back() {
    for (path, named) in [("target", "./target"), ("out/a", "out")] {
        let sandbox = seeded();
        let fuzz = |status, more: &str| sandbox.kraken(status, &format!("fuzz {named} -o work -j 1 {more}"));
        build(&sandbox, path, "-DFIRST -DSECOND");
        fuzz(FINDING, "-i seeds --runs 3");
        assert_eq!(each(&sandbox, "state"), "sigabrt=open sigsegv=open");
        assert_has(&fuzz(FINDING, "--runs 1 --fail-on any"), "2 findings are open");

        build(&sandbox, path, "-DSECOND");
        assert_has(&fuzz(0, "--runs 1"), "fixed: sigabrt-");
        assert_eq!(each(&sandbox, "state"), "sigabrt=fixed sigsegv=open");
        assert_eq!(each(&sandbox, "size"), "sigabrt=3 sigsegv=3");
        assert!(!sandbox.kraken(0, "findings work --sarif").contains("sigabrt"));

        sandbox.kraken(0, "findings work --ignore sigsegv --reason later");
        fuzz(0, "-i seeds --runs 9 --fail-on any");
        assert_eq!(each(&sandbox, "reason"), "sigabrt=null sigsegv=later");

        build(&sandbox, path, "-DFIRST -DSECOND");
        assert_has(&fuzz(FINDING, "--runs 1"), "regressed");
        assert_eq!(each(&sandbox, "state"), "sigabrt=regressed sigsegv=ignored");
        fuzz(0, "--runs 1");
        sandbox.kraken(0, "findings work --reopen sigsegv");
        assert_eq!(each(&sandbox, "state"), "sigabrt=regressed sigsegv=open");
    }
}

#[test]
fn states_travel_through_a_store() {
    let sandbox = seeded();
    let store = format!("file://{}", sandbox.path("store").display()).replace(' ', "%20");
    let in_store = || {
        let findings = sandbox.json(&format!("findings {store} --json"));
        let mut states =
            Vec::from_iter(findings.items().iter().map(|finding| finding["state"].text().to_owned()));
        states.sort();
        states.join(" ")
    };
    build(&sandbox, "target", "-DFIRST -DSECOND");
    sandbox.run_seeds(FINDING, &format!("--sync {store}"));
    build(&sandbox, "target", "-DSECOND");
    sandbox.run_seeds(0, &format!("--sync {store}"));
    assert_eq!(in_store(), "fixed open");

    sandbox.kraken(0, &format!("findings {store} --ignore sigsegv"));
    assert_eq!(in_store(), "fixed ignored");
    let campaign = sandbox.start(&format!("-j 1 --sync {store} --sync-interval 200ms"));
    crate::support::wait_until("the node has the state", || {
        each(&sandbox, "state") == "sigabrt=fixed sigsegv=ignored"
    });
    assert_eq!(campaign.end(nix::sys::signal::Signal::SIGINT), Some(0));
}

#[test]
fn exported_inputs_are_a_regression_test() {
    for (path, named, folder) in [("target", "./target", "kept"), ("out/a", "out", "kept/a")] {
        let sandbox = seeded();
        build(&sandbox, path, "-DFIRST -DSECOND");
        sandbox.kraken(FINDING, &format!("fuzz {named} -o work -j 1 -i seeds --runs 3"));
        sandbox.kraken(0, "findings work --export kept");
        let names = sandbox.list(folder);
        assert!(
            names[0].starts_with("sigabrt-in-first-") && names[1].starts_with("sigsegv-in-second-"),
            "{names:?}"
        );
        for (bugs, status, count) in [("-DFIRST -DSECOND", FINDING, 2), ("-DSECOND", FINDING, 1), ("", 0, 0)]
        {
            build(&sandbox, path, bugs);
            let output = sandbox.kraken(status, &format!("repro kept --target {named}"));
            assert_has(&output, &format!("{count} of 2 inputs fail"));
        }
        assert_has(&sandbox.kraken(2, "repro kept --target ./missing"), "missing");
    }
}

#[test]
fn gdb_stops_in_the_targets_own_frame() {
    let sandbox: Sandbox = seeded();
    if sandbox.command("gdb", "-batch -ex python").output().is_ok_and(|result| result.status.success()) {
        build(&sandbox, "target", "-DFIRST");
        sandbox.run_seeds(FINDING, "");
        sandbox.write("commands", "echo selected:\nframe\nkill\nquit\n");
        let mut command = sandbox.command("kraken", "repro sigabrt -o work --gdb");
        let output = expect(0, command.stdin(std::fs::File::open(sandbox.path("commands")).unwrap()));
        assert_has(output.split_once("selected:").unwrap().1.lines().next().unwrap(), "first ()");
    } else {
        crate::support::report_skip("there is no gdb with Python");
    }
}

#[test]
fn a_fix_in_a_library_is_seen_and_a_base_that_shares_the_library_proves_nothing() {
    let sandbox = seeded();
    let library = |body: &str| {
        sandbox.build("l.c", "-shared -fPIC -o library.so", &format!("void parse(int first) {{ {body} }}"))
    };
    library("if (first == 'o') abort();");
    for name in ["target", "base"] {
        let harness = "void parse(int); HARNESS { if (size) parse(*data); return 0; }";
        sandbox.build("h.c", &format!("-fsanitize=fuzzer ./library.so -o {name}"), harness);
    }
    assert_has(&sandbox.run_seeds(FINDING, "--base ./base"), "the base runs the target's own");
    library("sink = first;");
    assert_has(&sandbox.run_seeds(0, "--fail-on any"), "fixed: sigabrt");
}
