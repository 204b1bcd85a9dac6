//! The commands that show a whole fleet.

use std::fs;

use nix::sys::signal::Signal;

use super::{ABORT, Fleet, TRAP, ticket};
use crate::support::{FINDING, assert_has, checkout, expect, wait_until};

#[test]
fn status_findings_and_report_show_the_fleet_with_each_bug_once() {
    let fleet = Fleet::in_folder("-DGIFTS");
    let nodes @ [first, second, running] =
        &[fleet.node(&[2, ABORT]), fleet.node(&[ABORT, TRAP]), fleet.node(&[3])];
    first.visit(FINDING);
    second.visit(FINDING);
    first.visit(0);
    let (campaign, viewer) = (running.join(), fleet.node(&[]));
    wait_until("it is seen to run", || viewer.ask("status URL --json")["workers"] == 1);
    let printed = viewer.run(0, "status URL");
    assert_eq!(
        ["(running)", " running ", " ended "].map(|word| printed.matches(word).count()),
        [1, 1, 3],
        "{printed}"
    );
    let watching = std::thread::scope(|scope| {
        let watching = scope.spawn(|| viewer.run(0, "status URL --watch"));
        running.await_tickets(&[2]);
        running.await_rounds(3);
        campaign.end(Signal::SIGTERM);
        watching.join().unwrap()
    });
    assert_has(&watching, "(stopped)");

    let status = viewer.ask("status URL --json");
    assert_eq!(status["executions"], nodes.iter().map(|node| node.count("executions")).sum::<u64>());
    assert_eq!((status["findings"].count(), status["edges"].count()), (2, running.count("edges")));
    let findings = viewer.ask("findings URL --json");
    let mut hits: Vec<_> = findings.items().iter().map(|finding| finding["hits"].count()).collect();
    hits.sort_unstable();
    assert_eq!(hits, [1, 3]);
    assert!(findings[0]["reproduces"] == "always" && findings[0]["kind"] == "sigabrt", "{findings}");
    assert_eq!(fs::read(findings[0]["input"].text()).unwrap(), ticket(ABORT));
    assert_has(&viewer.run(0, "findings URL --sarif"), "tickets.c");
    assert_has(&viewer.run(FINDING, "findings URL --recheck --target target"), "0 of 2 gone");
    assert_has(&viewer.run(FINDING, "repro sigill -o URL --target target"), "the target failed: sigill");

    viewer.run(0, "report URL --target target -o page.html");
    let page = viewer.read("page.html");
    for part in [running.status()["sync"]["node"].text(), "sigill-", "ticket", "--target TARGET"] {
        assert_has(&page, part);
    }
    assert!(!page.contains("could not be measured"));
    viewer.run(0, "fuzz ./target -i URL -o work -j 1 --runs 20");
    assert_eq!(viewer.tickets(), [2, 3].into());
}

#[test]
fn a_store_decides_neither_what_is_run_nor_where_a_file_goes() {
    let fleet = Fleet::in_folder("");
    let node = fleet.node(&[ABORT]);
    node.visit(FINDING);
    for command in ["findings URL --recheck", "report URL --lcov", "repro sigabrt -o URL"] {
        assert_has(&node.run(2, command), "a store holds no target: give --target");
    }
    let header = r#"[{"id": "../../../../../escaped\u001b[2J", "details": {"kind": "<b>"}, "earlier": 0}]"#;
    fleet.home.write("batch", [header.as_bytes(), b"\n", &[0; 16]].concat());
    expect(0, &mut fleet.home.command("gzip", "batch"));
    fleet.home.write(
        "store/kraken-1/nodes/00000000000000aa/findings-0",
        fs::read(fleet.home.path("batch.gz")).unwrap(),
    );
    assert_has(&node.run(0, "findings URL"), r"escaped\u{1b}[2J");
    assert_has(&node.run(0, "report URL -o page.html"), "the page has no coverage");
    assert_eq!(expect(0, &mut node.command("find", ". -name *escaped*")), "");
    assert_eq!(
        expect(0, &mut node.command("find", "home/.cache/kraken/stores -name input")).lines().count(),
        2
    );
}

/// The fixture has a merge of two runs, a run that ended after that, and one that was killed.
#[test]
fn a_store_in_format_1_opens_whole() {
    let fleet = Fleet::in_folder("");
    let fixture = checkout().join("tests/fixtures/sync-store-1");
    expect(0, fleet.home.command("cp", "-R").arg(fixture).arg("store"));
    let node = fleet.node(&[]);
    for _ in 0..2 {
        let status = node.ask("status URL --json");
        assert!(status["nodes"][3]["host"] == "fixture" && status["findings"] == 2, "{status}");
        assert_eq!(
            (fleet.tickets(), fleet.kinds()),
            ([2, 3, 4, 5].into(), ["sigabrt", "sigill"].map(String::from).into())
        );
        assert_has(&node.run(FINDING, "repro sigabrt -o URL --target target"), "the target failed");
        assert!(!node.run(0, "merge ./target --sync URL").contains("warning"));
    }
    let untouched = Fleet::in_folder("");
    expect(
        0,
        untouched.home.command("cp", "-R").arg(checkout().join("tests/fixtures/sync-store-1")).arg("store"),
    );
    let node = untouched.node(&[]);
    let _campaign = node.join();
    node.await_tickets(&[2, 3, 4, 5]);
    node.await_rounds(2);
    assert!(!node.read("stderr").contains("warning"));
}
