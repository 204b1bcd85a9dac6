//! `-fork` and `-jobs`, where Kraken is to do better than libFuzzer. The sandbox's path has a space and an ë.

use crate::support::{FINDING, Sandbox, assert_has, expect};

/// Fuzzes from a seed that fails, with every path absolute.
fn run(sandbox: &Sandbox, fault: char, status: i32, flags: &str) -> String {
    sandbox.write("the seeds/one", format!("password{fault}"));
    let mut command = sandbox.command("./target", &format!("-create_missing_dirs=1 {flags}"));
    command.arg(format!("-artifact_prefix={}/", sandbox.path(&format!("out {fault}")).display()));
    let output = expect(status, command.args(["new ünits", "the seeds"].map(|name| sandbox.path(name))));
    assert!(sandbox.processes().is_empty());
    output
}

#[test]
fn an_abort_leaves_its_input_and_its_report_even_with_closed_streams() {
    let sandbox = Sandbox::with("programs/faults.c", "");
    let output = run(&sandbox, 'a', FINDING, "-fork=2 -close_fd_mask=3");
    assert_has(&output, "ERROR: libFuzzer: deadly signal");
    assert_has(&output, "in LLVMFuzzerTestOneInput");
    assert!(!output.contains("last words"));
    let (above, _) = output.split_once("in LLVMFuzzerTestOneInput").unwrap();
    assert!(above.contains(" in fuzzer::") && !above.contains(" in kraken"), "{output}");
    assert_eq!(sandbox.read(&format!("out a/{}", sandbox.list("out a")[0])), "passworda");
}

#[test]
fn a_timeout_in_a_worker_is_saved_and_decides_the_status_though_the_run_goes_on() {
    let sandbox = Sandbox::with("programs/faults.c", "");
    let output = run(&sandbox, 'h', 70, "-fork=2 -timeout=1 -runs=50000");
    assert_has(&output, "Done 50000 runs");
    assert_has(&output, "ERROR: libFuzzer: timeout after");
    assert_has(&output, "Test unit written to");
    assert_has(&sandbox.list("out h")[0], "timeout-");
    assert!(sandbox.list("new ünits").len() > 10);
    assert!(!run(&sandbox, 'h', 70, "-fork=2 -timeout=1 -ignore_timeouts=0").contains("Done"));
    assert_has(&run(&sandbox, 'a', FINDING, "-fork=2 -ignore_crashes=1 -runs=50000"), "Done 50000 runs");
}

#[test]
fn a_timeout_that_was_passed_over_does_not_hide_a_later_crash() {
    let sandbox = Sandbox::with("programs/faults.c", "");
    sandbox.write("seeds/hang", "passwordh");
    sandbox.write("seeds/crash", "passworda, which runs later");
    let output = expect(
        FINDING,
        &mut sandbox.command("./target", "-fork=1 -timeout=1 -exact_artifact_path=exact seeds"),
    );
    assert_has(&output, "going on after the timeout saved as timeout-");
    assert_eq!(
        (output.matches("Test unit written to").count(), output.matches("ERROR: libFuzzer").count()),
        (1, 1)
    );
    assert!(sandbox.read("exact").starts_with("passworda"));
}

#[test]
fn jobs_share_one_campaign_and_end_with_the_findings_status() {
    let sandbox = Sandbox::with("programs/faults.c", "");
    run(&sandbox, 'a', FINDING, "-jobs=2 -workers=2");
    let sandbox = Sandbox::with("programs/picky.c", "");
    assert_has(
        &expect(0, &mut sandbox.command("./target", "-jobs=3 -workers=2 -runs=1000")),
        "Done 3000 runs",
    );
    let sandbox = Sandbox::with("puzzles/constant32.c", "");
    expect(FINDING, &mut sandbox.command("./target", "-jobs=2 -workers=2 -max_total_time=170"));
}
