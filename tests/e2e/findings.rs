//! `kraken findings`, `repro` and `minimize`, and what a campaign keeps of each bug.

use std::fs;
use std::process::Stdio;

use nix::sys::signal::Signal;

use crate::json::Json;
use crate::support::{FINDING, Sandbox, assert_has, expect, wait_until};

/// An input on which the tutorial divides by zero, after two records that do not matter.
const NO_SCORES: &[u8] = b"NOTE\x02T\x02hiB\x05a b cS\x04\xa7\xe5\x03\x5c";
/// The same input without those records.
const SHORTEST: &[u8] = b"NOTE\x02S\x04\xa7\xe5\x03\x5c";
/// An input on which the tutorial overflows a buffer on the stack.
const LONG_TITLE: &[u8] = b"NOTE\x01T\x10sixteen bytes!!!";

/// A sandbox in which a campaign on the tutorial has made findings of `inputs`.
fn with_findings(inputs: &[&[u8]]) -> Sandbox {
    let sandbox = Sandbox::with_tutorial();
    inputs.iter().enumerate().for_each(|(nth, input)| sandbox.write(&format!("crashes/{nth}"), input));
    sandbox.fuzz(FINDING, &format!("-i crashes -j 1 --runs {}", inputs.len() + 1));
    sandbox
}

fn of_kind<'a>(findings: &'a Json, kind: &str) -> &'a Json {
    findings.items().iter().find(|finding| finding["kind"] == kind).unwrap()
}

#[test]
fn a_finding_is_announced_with_its_place_and_minimised_while_the_campaign_runs() {
    let sandbox = Sandbox::with("programs/faults.c", "");
    sandbox.write("seed", "passwords and much that does not matter");
    let campaign = sandbox.start("-i seed -j 1");
    sandbox.await_text("new finding: sigsegv in LLVMFuzzerTestOneInput at ");
    assert_has(&sandbox.read("stderr"), "faults.c:48\n  see it with: kraken repro work/findings/sigsegv-");
    let path = format!("work/findings/{}", sandbox.list("work/findings")[0]);
    wait_until("it is minimised", || sandbox.read(&format!("{path}/input")) == "passwords");
    assert_eq!(campaign.end(Signal::SIGINT), Some(FINDING));
    assert_eq!(sandbox.read(&format!("{path}/original")), sandbox.read("seed"));
    let finding = of_kind(&sandbox.findings(), "sigsegv").clone();
    assert_eq!((finding["reproduces"].text(), finding["size"].count()), ("always", 9));
}

#[test]
fn a_recheck_says_which_findings_a_fix_has_removed() {
    let sandbox = with_findings(&[SHORTEST, LONG_TITLE]);
    assert_has(&sandbox.kraken(0, "findings work"), "always      parse_scores at parser.c:29");
    assert_has(&sandbox.kraken(FINDING, "findings work --recheck"), "0 of 2 gone");
    let edit = |from: &str, to: &str| {
        sandbox.write("parser.c", sandbox.read("parser.c").replace(from, to));
        sandbox.build_tutorial();
        sandbox.json("findings work --recheck --json")
    };
    let states = |findings: Json| {
        ["sigfpe", "stack-buffer-overflow"].map(|kind| of_kind(&findings, kind)["recheck"].clone())
    };
    assert_eq!(states(edit("len < sizeof key", "len <= sizeof key")), ["gone", "present"]);
    assert_eq!(sandbox.json("findings work --recheck --sarif")["runs"][0]["results"].items().len(), 1);
    assert_eq!(states(edit("note->title[len] = '\\0';", "")), ["gone", "gone"]);
    assert_has(&sandbox.kraken(0, "findings work --recheck"), "2 of 2 gone");
}

#[test]
fn sarif_has_the_place_within_the_project() {
    let log = with_findings(&[NO_SCORES]).json("findings work --sarif");
    let (run, result) = (&log["runs"][0], &log["runs"][0]["results"][0]);
    assert_eq!(
        [&log["version"], &result["ruleId"], &run["tool"]["driver"]["rules"][0]["id"]],
        ["2.1.0", "sigfpe", "sigfpe"]
    );
    let place = &result["locations"][0]["physicalLocation"];
    assert_eq!(
        (place["artifactLocation"]["uri"].text(), place["region"]["startLine"].count()),
        ("parser.c", 29)
    );
    assert_eq!(result["stacks"][0]["frames"].items().len(), 3);
}

#[test]
fn minimize_keeps_the_bug_and_the_file_that_it_was_given() {
    let sandbox = Sandbox::with_tutorial();
    sandbox.write("crash", NO_SCORES);
    assert_has(&sandbox.kraken(0, "minimize crash --target ./target"), "22 bytes are now 11 in crash.min");
    assert_eq!(
        [NO_SCORES, SHORTEST],
        ["crash", "crash.min"].map(|name| fs::read(sandbox.path(name)).unwrap())
    );
    sandbox.write("fine", "NOTE");
    assert_has(&sandbox.kraken(1, "minimize fine --target ./target"), "does not fail");
    assert_has(&sandbox.kraken(2, "minimize crash --target ./target --output no/such"), "cannot be a file");
}

#[test]
fn a_plain_program_has_names_and_lines_too() {
    let sandbox = Sandbox::new();
    sandbox.write("a.c", "#include <stdio.h>\nstatic int divide(int by) {\n  return 7 / by;\n}\nint main(void) { return divide(getchar() - '!'); }");
    expect(0, &mut sandbox.command("kraken-cc", "-g a.c -o target"));
    sandbox.write("seed", "!!");
    assert_has(&sandbox.fuzz(FINDING, "-i seed -j 1 --runs 2"), "a.c:3");
    assert_has(&sandbox.kraken(FINDING, "repro sigfpe -o work"), " in divide ");
    assert_has(&debugger_session(&sandbox, "--gdb"), "divide (by=0)");
}

/// Runs `kraken repro` with the debugger's `flag`, and returns the session, in which a backtrace is asked for.
fn debugger_session(sandbox: &Sandbox, flag: &str) -> String {
    sandbox.write("commands", "bt\nkill\nquit\n");
    let mut command = sandbox.command("kraken", &format!("repro sigfpe -o work {flag}"));
    expect(0, command.stdin(Stdio::from(fs::File::open(sandbox.path("commands")).unwrap())))
}

#[test]
fn both_debuggers_stop_at_the_failure() {
    let sandbox = with_findings(&[SHORTEST]);
    for flag in ["--gdb", "--lldb"] {
        let session = debugger_session(&sandbox, flag);
        ["SIGFPE", "parser.c:29"].iter().for_each(|part| assert_has(&session, part));
    }
}
