//! How the cores and the inputs are shared among the targets.

use nix::sys::signal::Signal;

use super::survival::processes_in;
use super::{project, start, target};
use crate::support::{FINDING, Sandbox, wait_until};
use crate::sync::ticket;

#[test]
fn many_targets_take_turns_on_few_cores_and_only_a_few_of_those_that_wait_have_processes() {
    let sandbox = project("a b c d e f g h i j");
    let campaign = start(&sandbox, "out -j 1 --time 20s");
    let mut most_targets = 0;
    wait_until("every target has run", || {
        let mut files = Vec::from_iter(processes_in(&sandbox).into_iter().map(|(_, file)| file));
        files.retain(|file| file.starts_with(sandbox.path("out")));
        files.sort();
        files.dedup();
        most_targets = files.len().max(most_targets);
        let status = sandbox.status();
        !status["running"].to_string().contains("true")
            || status["targets"].items().iter().filter(|target| target["executions"].count() > 0).count()
                == 10
    });
    assert_eq!(campaign.end(Signal::SIGINT), Some(0));
    let status = sandbox.status();
    // One runs and four wait. The rest allows for those that are ending.
    assert!((2..=8).contains(&most_targets), "{most_targets}");
    assert!(status["worker_seconds"].number() <= 1.3 * status["seconds"].number(), "{status}");
    assert!(status["targets"].items().len() >= 5, "{status}");
}

#[test]
fn a_target_that_keeps_finding_edges_gets_more_time_than_one_that_has_run_dry() {
    let sandbox = project("dry");
    // It is slow, and a hash of the input chooses among its many edges.
    let cases: String = (0..2000)
        .map(|case| format!("case {case}: sink = {case}; kept = 0; sink = sink * {case}; break;\n"))
        .collect();
    let source = format!(
        "HARNESS {{ unsigned hash = 0; while (size--) hash = hash * 31 + data[size]; usleep(10000); switch (hash % 2000) {{ {cases} }} return 0; }}"
    );
    sandbox.build("rich.c", "-O0 -fsanitize=fuzzer -o out/rich", &source);
    let campaign = start(&sandbox, "out -j 1");
    let seconds = |name| target(&sandbox, name)["worker_seconds"].number();
    wait_until("twelve seconds have been shared", || sandbox.status()["worker_seconds"].number() > 12.0);
    assert_eq!(campaign.end(Signal::SIGINT), Some(0));
    assert!(seconds("dry") > 0.0 && seconds("rich") > 1.5 * seconds("dry"), "{}", sandbox.status());
}

#[test]
fn an_input_of_one_target_is_tried_on_another() {
    let sandbox: Sandbox = project("source");
    let source =
        "__attribute__((no_sanitize(\"coverage\"), noinline)) int has_key(const uint8_t *data, size_t size) {
                    return size >= 8 && *(uint64_t *)data * 0xf1de83e19937733du == 4;
                  }
                  HARNESS { if (has_key(data, size)) abort(); if (size) sink = 1; return 0; }";
    sandbox.build("other.c", "-fsanitize=fuzzer -o out/other", source);
    sandbox.write("seeds/source/1", ticket(3));
    sandbox.kraken(FINDING, "fuzz out -o work -i seeds -j 1 --time 3m --stop-on-finding");
    assert_eq!(target(&sandbox, "other")["findings"], 1);
}
