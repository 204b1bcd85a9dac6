//! Programs that have a `main` of their own.

mod habits;
mod options;
mod rewinding;

use nix::sys::signal::Signal;

use crate::support::{FINDING, Sandbox, assert_has, expect, wait_until};

fn program(source: &str, flags: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.compile("kraken-cc", source, &format!("{flags} -o target"));
    sandbox
}

#[test]
fn crashes_are_found_through_a_file_and_through_stdin_and_exits_are_not_findings() {
    for options in ["--suffix dat -- @@", ""] {
        let sandbox = program("programs/program.c", "");
        let campaign = sandbox.start(&format!("-j 2 {options}"));
        wait_until("both crashes are found", || sandbox.kinds().len() >= 2);
        assert_eq!(campaign.end(Signal::SIGINT), Some(FINDING));
        assert_eq!(sandbox.kinds(), ["sigabrt", "sigsegv"]);
        wait_until("no process is left", || sandbox.processes().is_empty());
        for id in sandbox.list("work/findings") {
            assert!(sandbox.read(&format!("work/findings/{id}/input")).starts_with("magic:"));
            assert_has(&sandbox.kraken(FINDING, &format!("repro {id} -o work")), "target+0x");
        }
        sandbox.write("harmless", "odd");
        assert_has(&sandbox.kraken(0, "repro harmless -o work"), "did not fail");
    }
}

#[test]
fn an_exit_without_handlers_still_hands_over_edges_and_regions() {
    let sandbox = Sandbox::new();
    sandbox.write("a.c", "#include <stdio.h>\n#include <unistd.h>\nint main(void) { if (getchar() == 'x') puts(\"x\"); else perror(0); _exit(1); }");
    expect(0, &mut sandbox.command("kraken-cc", "a.c -o target"));
    sandbox.write("seed", "x");
    sandbox.fuzz(0, "-i seed -j 1 --runs 2");
    assert_eq!((sandbox.count("corpus"), sandbox.count("regions")), (2, 2));
}

#[test]
fn a_sanitizers_report_a_hang_and_too_much_memory_are_findings() {
    let sandbox = program("programs/program.c", "-fsanitize=address");
    for (name, seed) in [("o", "magic:o"), ("h", "passwordh"), ("m", "passwordm")] {
        sandbox.write(&format!("seeds/{name}"), seed);
    }
    sandbox.fuzz(FINDING, "-i seeds -j 1 --runs 4 --timeout 3s --rss-limit 200");
    assert_eq!(sandbox.kinds(), ["global-buffer-overflow", "out-of-memory", "timeout"]);
    assert_has(
        &sandbox.read(&format!("work/findings/{}/report.txt", sandbox.list("work/findings")[0])),
        "program.c:",
    );
}

#[test]
fn afls_macros_defer_the_start_and_keep_a_process_for_many_inputs() {
    let sandbox = program("programs/persistent.c", "-Wall -Werror").shared();
    sandbox.fuzz(0, "-j 1 --runs 2000");
    // It starts once to be inspected by the manager, once by the supervisor, and once to be fuzzed.
    assert_eq!((sandbox.counted_arrivals(), sandbox.counted_executions()), (3, 20));
    expect(
        FINDING,
        sandbox.command("kraken", "fuzz ./target -o armed --time 3m --stop-on-finding").env("ARMED", "1"),
    );
    expect(0, &mut sandbox.command("./target", ""));
}

#[test]
fn a_program_that_never_reaches_its_start_is_refused_with_its_output() {
    let sandbox = Sandbox::new();
    sandbox.write("a.cc", "#include <cstdio>\nint main(int n, char **) { if (n == 1) return std::fputs(\"usage\", stderr); __AFL_INIT(); while (__AFL_LOOP(2)) {} }");
    expect(0, &mut sandbox.command("kraken-cxx", "a.cc -o target"));
    let output = sandbox.fuzz(2, "");
    assert_has(&output, "did not get as far as main or __AFL_INIT");
    assert_has(&output, "usage");
    sandbox.fuzz(0, "--runs 10 -- @@");
}
