//! A failure is saved, and the campaign goes on.

use crate::support::{FINDING, Sandbox, assert_has, expect};

#[test]
fn a_planted_overrun_is_found_under_asan_and_replays() {
    let sandbox = Sandbox::with("programs/overrun.c", "-fsanitize=address");
    let output = sandbox.fuzz(FINDING, "--stop-on-finding");
    let [id] = &sandbox.list("work/findings")[..] else { panic!("not one finding:\n{output}") };
    assert_has(&output, &format!("kraken repro work/findings/{id}"));
    assert!(sandbox.read(&format!("work/findings/{id}/input")).starts_with('!'));
    assert_has(&sandbox.read(&format!("work/findings/{id}/report.txt")), "overrun.c:6");
    for finding in
        [format!("{id} -o work"), format!("work/findings/{id}"), format!("work/findings/{id}/input")]
    {
        assert_has(&sandbox.kraken(FINDING, &format!("repro {finding}")), "heap-buffer-overflow");
    }
    sandbox.write("harmless", "?");
    assert_has(&sandbox.kraken(0, "repro harmless --target ./target"), "did not fail");
    assert_has(&sandbox.kraken(2, "repro nothing -o work"), "neither a file nor a finding");

    // The same bug again is counted, and is no new finding.
    sandbox.fuzz(0, &format!("-i work/findings/{id}/input --runs 100"));
    assert_eq!(sandbox.count("findings"), 1);
}

/// Fuzzes `programs/faults.c` from one seed that fails. Returns the finding's report.
fn survive(fault: char, kind: &str, flags: &str, options: &str) -> String {
    let sandbox = Sandbox::with("programs/faults.c", flags);
    sandbox.write("seed", format!("password{fault}"));
    sandbox.fuzz(FINDING, &format!("-i seed -j 1 --seed 1 --runs 50000 {options}"));
    let [id] = &sandbox.list("work/findings")[..] else { panic!("not one finding") };
    assert!(id.starts_with(kind), "{id} is not {kind}");
    assert_eq!(sandbox.read(&format!("work/findings/{id}/input")), sandbox.read("seed"));
    assert_eq!(sandbox.count("executions"), 50000);
    assert!(sandbox.count("corpus") > 16, "fuzzing did not go on");
    assert_has(&sandbox.kraken(FINDING, &format!("repro {id} -o work")), &format!("failed: {kind}"));
    sandbox.read(&format!("work/findings/{id}/report.txt"))
}

#[test]
fn an_abort_keeps_its_report_time_as_text() {
    assert_has(&survive('a', "sigabrt", "", ""), r"last words \u{1b}[2J");
}

#[test]
fn a_segmentation_fault_has_a_stack_without_a_sanitizer() {
    assert_has(&survive('s', "sigsegv", "", ""), "in LLVMFuzzerTestOneInput");
}

#[test]
fn an_exit_is_a_finding() {
    survive('e', "exit", "", "");
}

#[test]
fn a_hang_is_a_finding() {
    assert_has(&survive('h', "timeout", "", "--timeout 500ms"), "in hang");
}

#[test]
fn too_much_memory_is_a_finding() {
    survive('m', "out-of-memory", "", "--rss-limit 200 --timeout 60s");
}

#[test]
fn undefined_behaviour_is_a_finding_under_ubsan() {
    assert_has(&survive('u', "undefined-behavior", "-fsanitize=undefined", ""), "signed integer overflow");
}

#[test]
fn a_leak_a_huge_allocation_and_a_write_to_the_input_are_findings() {
    assert_has(&survive('l', "leak", "-fsanitize=address", ""), "in misuse_memory");
    assert_has(&survive('b', "out-of-memory", "-fsanitize=address", "--rss-limit 250"), "malloc(314572800)");
    survive('w', "overwrites-const-input", "", "");
}

#[test]
fn asans_options_do_not_change_ubsans() {
    let sandbox = Sandbox::with("programs/faults.c", "-fsanitize=address,undefined");
    sandbox.write("seed", "passwordu");
    let mut command = sandbox.command("kraken", "fuzz ./target -o work -i seed -j 1 --runs 2");
    expect(FINDING, command.env("ASAN_OPTIONS", "halt_on_error=1"));
}

#[test]
fn the_check_for_leaks_is_not_the_inputs_time() {
    let sandbox = Sandbox::new();
    sandbox.write("a.c", "#include <stdlib.h>\n#include <unistd.h>\nvoid *volatile kept; int runs;
        int LLVMFuzzerTestOneInput(const char *data, long size) { if (runs++ == 0) kept = malloc(1); else sleep(3); return 0; }");
    expect(0, &mut sandbox.command("kraken-cc", "-fsanitize=fuzzer,address a.c -o target"));
    sandbox.fuzz(0, "-j 1 --runs 1 --timeout 1s");
}

#[test]
fn msan_finds_the_planted_read_and_nothing_else() {
    assert_has(&survive('i', "use-of-uninitialized-value", "-fsanitize=memory", ""), "in misuse_memory");
}

#[test]
fn a_target_that_cannot_work_stops_the_campaign_with_its_output() {
    let sandbox = Sandbox::with("programs/doomed.c", "");
    let output = expect(1, sandbox.command("kraken", "fuzz ./target -o work").env("DOOMED_AT_START", "1"));
    assert_has(&output, "ended in LLVMFuzzerInitialize (exit status 1). It printed:\nno configuration");
    assert_has(&sandbox.fuzz(1, ""), "fails on every input");
    assert_eq!(sandbox.count("findings"), 1);
}
