//! A Go archive, built as OSS-Fuzz builds it.

use nix::sys::signal::Signal;

use super::named_places;
use crate::support::{FINDING, Sandbox, assert_has, expect, wait_until};

const INSTRUMENTED: &str = "-tags=libfuzzer -gcflags=all=-d=libfuzzer";

fn build(sandbox: &Sandbox, go_flags: &str, link_flags: &str) {
    let mut go = sandbox.command("go", &format!("build -buildmode=c-archive {go_flags} -o harness.a ."));
    expect(0, go.env("CGO_ENABLED", "1"));
    expect(0, &mut sandbox.command("kraken-cxx", &format!("{link_flags} harness.a -o target")));
}

fn with_harness(link_flags: &str) -> Sandbox {
    let sandbox = Sandbox::new().filled_from("programs/go");
    build(&sandbox, INSTRUMENTED, link_flags);
    sandbox
}

/// Go's runtime keeps a run from repeating under `--seed`, so no fixed number of executions is sure to be enough.
fn fuzz_until_three_findings(sandbox: &Sandbox) {
    let campaign = sandbox.start("-j 1");
    wait_until("there are three findings", || sandbox.list("work/findings").len() >= 3);
    assert_eq!(campaign.end(Signal::SIGINT), Some(FINDING));
}

#[test]
fn comparisons_are_solved_and_each_panic_is_a_finding_that_keeps_its_id() {
    let sandbox = with_harness("-fsanitize=fuzzer");
    fuzz_until_three_findings(&sandbox);
    assert_eq!(
        named_places(&sandbox),
        ["panic main.parse explicit", "panic main.parse index", "panic main.parse nil"]
    );
    let listed = sandbox.kraken(0, "findings work");
    assert_has(&listed, ": a planted panic\n");
    assert_has(&listed, "runtime error: index out of range");
    let ids = sandbox.list("work/findings");
    assert_has(&sandbox.kraken(FINDING, &format!("repro {} -o work", ids[0])), "main.parse(");
    sandbox.kraken(0, "merge ./target -i work/corpus -o merged");
    assert!(sandbox.list("merged").len() >= 2);
    assert_has(&sandbox.kraken(0, "report work --lcov"), "\nFNDA:1,parse\n");

    sandbox.write("main.go", sandbox.read("main.go").replace("\nfunc parse", "\n\n\nfunc parse"));
    build(&sandbox, INSTRUMENTED, "-fsanitize=fuzzer");
    std::fs::remove_dir_all(sandbox.path("work")).unwrap();
    fuzz_until_three_findings(&sandbox);
    assert_eq!(sandbox.list("work/findings"), ids);
}

#[test]
fn every_way_to_fail_has_its_place() {
    // The engine comes before the archive here, as in OSS-Fuzz's script.
    for link_flags in ["-fsanitize=fuzzer", "-fsanitize=address -lFuzzingEngine"] {
        let sandbox = with_harness(link_flags);
        sandbox.seed(&["library", "long", "goroutine", "again", "unlock", "spin", "wait", "direct"]);
        expect(
            FINDING,
            sandbox.command("kraken", "fuzz ./target -o work -i seeds -j 1 --runs 9").env("OBEY", "1"),
        );
        let expected = [
            "fatal-error main.obey unlock",
            "panic main.obey again",
            "panic main.obey library",
            "panic main.obey long",
            "panic main.obey.func1 goroutine",
            "timeout main.LLVMFuzzerTestOneInput direct",
            "timeout main.spin",
            "timeout main.wait",
        ];
        assert_eq!(named_places(&sandbox), expected, "{link_flags}");
        for finding in sandbox.findings().items().iter().filter(|finding| finding["kind"].text() == "timeout")
        {
            assert_has(&finding["frames"].to_string(), "main.LLVMFuzzerTestOneInput");
        }
    }
}

#[test]
fn libfuzzers_flags_work_and_a_slow_start_is_no_timeout() {
    let sandbox = with_harness("-fsanitize=fuzzer");
    for flags in ["", "-fork=2"] {
        let output =
            expect(FINDING, &mut sandbox.command("./target", &format!("{flags} -max_total_time=170")));
        assert_has(&output, "\npanic: ");
        assert_has(&output, "Test unit written to");
    }
    expect(
        0,
        sandbox.command("kraken", "fuzz ./target -o work -j 1 --runs 1 --timeout 1s").env("SLOW_START", "1"),
    );
}

#[test]
fn an_archive_without_counters_is_refused_with_the_flags_that_it_lacks() {
    let sandbox = Sandbox::new().filled_from("programs/go");
    build(&sandbox, "", "-fsanitize=fuzzer");
    assert_has(&sandbox.fuzz(2, ""), INSTRUMENTED);
}

#[test]
fn under_trimpath_sarif_has_the_path_in_the_repository_and_go_tests_seeds_are_named() {
    let sandbox = Sandbox::new().filled_from("programs/go");
    build(&sandbox, &format!("-trimpath {INSTRUMENTED}"), "-fsanitize=fuzzer");
    sandbox.seed(&["long", "go test fuzz v1\n[]byte(\"a\")\n"]);
    let output = expect(
        FINDING,
        sandbox.command("kraken", "fuzz ./target -o work -i seeds -j 1 --runs 3").env("OBEY", "1"),
    );
    assert_has(&output, "1 seeds have the format of go test");
    let sarif = sandbox.json("findings work --sarif");
    assert_eq!(
        sarif["runs"][0]["results"][0]["locations"][0]["physicalLocation"]["artifactLocation"]["uri"].text(),
        "main.go"
    );
}
