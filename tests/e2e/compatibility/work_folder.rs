//! The files of a work folder, and the commands that print them as JSON.

use kraken_tests::assert_as_listed;
use nix::sys::signal::Signal;

use super::{assert_read_back, await_every_value, keys};
use crate::json::Json;
use crate::support::{FINDING, Sandbox};
use crate::sync::{ABORT, ticket};

/// Returns each metric's type, and each series without its value. The path of the target is left out.
fn metrics(text: &str) -> Vec<String> {
    let line = |line: &str| match line.strip_prefix("# TYPE ") {
        Some(declaration) => declaration.into(),
        None => {
            let (series, value) = line.rsplit_once(' ').unwrap();
            assert!(value.parse::<f64>().is_ok(), "{line}");
            let (before, rest) =
                series.split_once("target=\"").unwrap_or_else(|| panic!("{line} has no target"));
            format!("{before}target{}", rest.split_once('"').unwrap().1)
        }
    };
    text.lines().filter(|line| !line.starts_with("# HELP ")).map(line).collect()
}

#[test]
fn the_keys_and_metrics_of_a_work_folder_are_as_listed() {
    let sandbox = Sandbox::with("programs/tickets.c", "");
    sandbox.write("seed", ticket(ABORT));
    let campaign = sandbox.start("-i seed -j 1 -- --argument");
    await_every_value(&sandbox);
    let (printed, written) = (sandbox.status(), Json::parse(sandbox.read("work/status.json")));
    assert_eq!(campaign.end(Signal::SIGINT), Some(FINDING));

    let strategies =
        printed["strategies"].fields().keys().map(|name| format!("status --json has the strategy {name}"));
    let finding = format!("work/findings/{}/finding.json", sandbox.list("work/findings")[0]);
    let lines = [
        keys("status --json", &printed),
        strategies.collect(),
        keys("status.json", &written),
        keys("findings --json", &sandbox.findings()),
        keys("findings --recheck --json", &sandbox.json("findings work --recheck --json")),
        keys("finding.json", &Json::parse(sandbox.read(&finding))),
        keys("stats.jsonl", &Json::parse(sandbox.read("work/stats.jsonl").lines().last().unwrap())),
    ];
    assert_as_listed("golden/work-folder-keys.txt", lines.concat());
    assert_as_listed("golden/metrics.txt", metrics(&sandbox.read("work/metrics.prom")));
}

#[test]
fn every_value_in_a_folder_of_format_1_is_read_back() {
    let sandbox = Sandbox::new().filled_from("fixtures/work-folder-1");
    let stored = |file: &str| Json::parse(sandbox.read(file));
    assert_read_back("status.json", &stored("work/status.json"), &sandbox.status(), &[]);
    // No command prints these two keys. The test of the store's fixture reads them back.
    let details = stored("work/findings/sigabrt-1ce5bcfa/finding.json");
    assert_read_back("finding.json", &details, &sandbox.findings()[0], &["build", "more"]);
}
