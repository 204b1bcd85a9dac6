//! `kraken merge --sync`.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use kraken_s3_server::Server;
use nix::sys::signal::Signal;

use super::{ABORT, Fleet, Node, TRAP, ticket};
use crate::support::{FINDING, assert_has, wait_until};

const MERGE: &str = "merge ./target --sync URL";

/// A node that gives the store `input` as it is.
fn give(fleet: &Fleet, input: &[u8]) -> Node {
    let node = fleet.node(&[]);
    node.write("seeds/input", input);
    node.run(0, "fuzz ./target -i seeds -o work -j 1 --runs 2 --sync URL");
    node
}

#[test]
fn a_merge_keeps_every_feature_finding_and_count_in_four_objects() {
    let fleet = Fleet::in_folder("");
    let early = give(&fleet, &[&ticket(2)[..], b"needless"].concat());
    give(&fleet, &ticket(2));
    [[3, ABORT], [4, ABORT], [5, TRAP]].iter().for_each(|tickets| drop(fleet.node(tickets).visit(FINDING)));
    let seen = || {
        let (status, findings) = (early.ask("status URL --json"), early.ask("findings URL --json"));
        (
            ["executions", "edges", "findings"].map(|key| status[key].count()),
            status["nodes"].items().len(),
            findings,
        )
    };
    let before = seen();
    for _ in 0..2 {
        assert_has(&early.run(0, MERGE), "kept 4 of");
        assert_eq!((fleet.objects().len(), seen()), (4, before.clone()));
    }
    // Its heartbeat has gone, and it still knows the store for its own.
    assert!(!early.visit(0).contains("sent again"));
    assert_eq!((early.tickets(), early.synced("exported")), ([2, 3, 4, 5].into(), 0));
}

#[test]
fn an_input_goes_only_when_no_build_needs_it() {
    let fleet = Fleet::in_folder("");
    let blind = fleet.node(&[2]);
    blind.compile("kraken-cc", "programs/tickets.c", "-DEVEN -fsanitize=fuzzer -o target");
    blind.visit(0);
    give(&fleet, &ticket(3));
    let seeing = give(&fleet, &[&ticket(2)[..], b"needless"].concat());
    let printed = blind.run(0, MERGE);
    assert_has(&printed, "kept 4 of 4 inputs");
    assert_has(&printed, "2 of them are kept for other builds");
    assert_has(&seeing.run(0, MERGE), "kept 3 of 4 inputs");
    assert_has(&blind.run(0, MERGE), "kept 3 of 3 inputs");
    assert_eq!(fleet.tickets(), [2, 3].into());
    assert_has(&blind.run(0, &format!("{MERGE} --only-this-build")), "kept 2 of 3 inputs");
}

#[test]
fn an_input_that_fails_on_the_merging_build_stays() {
    let fleet = Fleet::in_folder("");
    let harmless = fleet.node(&[]);
    harmless.compile("kraken-cc", "programs/picky.c", "-fsanitize=fuzzer -o target");
    harmless.write("seeds/one", [&b"k"[..], &ticket(ABORT)].concat());
    harmless.run(0, "fuzz ./target -i seeds -o work -j 1 --runs 2 --sync URL");
    let node = fleet.node(&[]);
    assert_has(
        &node.run(0, &format!("{MERGE} --only-this-build --force")),
        "1 inputs fail on this build, and are kept",
    );
    node.visit(FINDING);
}

/// Two merges run again and again, side by side, while one node finds things and another is suspended.
fn merges_while_nodes_run(fleet: &Fleet) {
    let nodes @ [finder, follower, sleeper] = &[fleet.node(&[2]), fleet.node(&[]), fleet.node(&[])];
    let campaigns = nodes.each_ref().map(|node| node.join());
    sleeper.await_tickets(&[2]);
    campaigns[2].signal(Signal::SIGSTOP);
    let (is_done, has_all) = (AtomicBool::new(false), AtomicBool::new(false));
    std::thread::scope(|scope| {
        for merger in [fleet.node(&[]), fleet.node(&[])] {
            let (is_done, has_all) = (&is_done, &has_all);
            scope.spawn(move || {
                wait_until("the merges may stop", || {
                    // One may be outrun by the other for good, and then gives up.
                    let output = merger.prepare(MERGE).output().unwrap();
                    let printed = String::from_utf8_lossy(&output.stderr);
                    assert!(output.status.success() || printed.contains("keeps changing"), "{printed}");
                    has_all.fetch_or(printed.contains("kept 6 of"), Relaxed);
                    std::thread::sleep(std::time::Duration::from_millis(300));
                    is_done.load(Relaxed)
                });
            });
        }
        for number in [3, 4, ABORT, 5, 6, 7] {
            finder.find(number);
            finder.await_rounds(1);
        }
        wait_until("a merge has taken in every find", || has_all.load(Relaxed));
        is_done.store(true, Relaxed);
    });
    campaigns[2].signal(Signal::SIGCONT);
    let all = [2, 3, 4, 5, 6, 7];
    [follower, sleeper].iter().for_each(|node| node.await_tickets(&all));
    assert_eq!(campaigns.map(|campaign| campaign.end(Signal::SIGTERM)), [FINDING, 0, 0].map(Some));
    assert_eq!((fleet.tickets(), fleet.kinds()), (all.into(), vec!["sigabrt".into()]));
    let executions: u64 = nodes.iter().map(|node| node.count("executions")).sum();
    assert_eq!(finder.ask("status URL --json")["executions"], executions);
}

#[test]
fn a_bucket_is_compacted_while_nodes_run() {
    merges_while_nodes_run(&Fleet::on(&Server::start(), "merging", "-DGIFTS"));
}
