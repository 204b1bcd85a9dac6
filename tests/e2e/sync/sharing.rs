//! What nodes give each other.

use std::fs;

use kraken_s3_server::Server;
use nix::sys::signal::Signal;

use super::{ABORT, Fleet, ticket};
use crate::support::{FINDING, Sandbox, assert_has, wait_until};

fn solves_the_puzzle_only_together(fleet: &Fleet) {
    let nodes = [fleet.node(&[0]), fleet.node(&[1])];
    for node in &nodes {
        node.run(0, "fuzz ./target -i seeds -o alone -j 1 --runs 500000");
    }
    let campaigns = nodes.each_ref().map(|node| node.join());
    wait_until("the puzzle is solved", || nodes.iter().any(|node| !node.kinds().is_empty()));
    let statuses = campaigns.map(|campaign| campaign.end(Signal::SIGTERM));
    assert!(statuses.contains(&Some(FINDING)), "{statuses:?}");
    assert_eq!(fleet.kinds(), ["sigabrt"]);
    assert_eq!(fleet.tickets(), [0, 1].into());
}

#[test]
fn a_puzzle_that_needs_a_seed_from_each_node_is_solved_through_a_folder() {
    solves_the_puzzle_only_together(&Fleet::in_folder(""));
}

#[test]
fn a_puzzle_that_needs_a_seed_from_each_node_is_solved_through_s3() {
    solves_the_puzzle_only_together(&Fleet::on(&Server::start(), "a/puzzle", ""));
}

#[test]
fn a_late_node_gets_everything_and_sends_none_of_it_back() {
    let fleet = Fleet::in_folder("");
    for number in 2..6 {
        // It stops before it can trim its seed.
        let early = fleet.node(&[]);
        early.write("seeds/long", [&ticket(number)[..], &[0; 300]].concat());
        early.run(0, "fuzz ./target -i seeds -o work -j 1 --runs 2 --sync URL");
        assert_eq!(
            early.synced("exported"),
            if number == 2 { 2 } else { 1 },
            "only one sends the empty input"
        );
    }
    let late = fleet.node(&[]);
    let is_short =
        |name: &String| fs::read(late.path("work/corpus").join(name)).is_ok_and(|input| input.len() < 300);
    let campaign = late.join();
    late.await_tickets(&[2, 3, 4, 5]);
    wait_until("the imports are trimmed", || late.list("work/corpus").iter().all(is_short));
    assert_eq!(campaign.end(Signal::SIGINT), Some(0));
    assert_eq!([late.synced("imported"), late.synced("exported")], [5, 0]);
    late.visit(0);
    assert_eq!([late.synced("imported"), late.synced("exported")], [5, 0]);
    assert_eq!(late.tickets(), [2, 3, 4, 5].into());
}

#[test]
fn a_resumed_folder_sends_only_what_is_new_unless_the_store_was_emptied() {
    let (fleet, batches) = (Fleet::in_folder(""), |fleet: &Fleet| {
        fleet.objects().iter().filter(|name| !name.ends_with(".heartbeat")).count()
    });
    let node = fleet.node(&[2, ABORT]);
    node.run(FINDING, "fuzz ./target -i seeds -o work -j 1 --runs 100");
    assert!(node.status()["sync"].is_null());
    node.visit(0);
    let before = batches(&fleet);
    node.visit(0);
    assert_eq!(batches(&fleet), before);
    fs::remove_dir_all(fleet.home.path("store")).unwrap();
    assert_has(&node.visit(0), "all is sent again");
    assert_eq!((fleet.tickets(), fleet.kinds()), ([2].into(), vec!["sigabrt".into()]));
}

#[test]
fn builds_share_inputs_and_only_the_same_build_shares_regions() {
    let fleet = Fleet::in_folder("-DGIFTS");
    let nodes @ [plain, _, sanitized] = &[fleet.node(&[2]), fleet.node(&[3]), fleet.node(&[4])];
    sanitized.compile("kraken-cc", "programs/tickets.c", "-DGIFTS -fsanitize=fuzzer,address -o target");
    let [_plain, twin, _sanitized] = nodes.each_ref().map(|node| node.join());
    sanitized.find(5);
    nodes.iter().for_each(|node| node.await_tickets(&[2, 3, 4, 5]));
    wait_until("regions are shared", || plain.synced("peer_regions") > 0 && sanitized.synced("peers") == 2);
    assert_eq!(sanitized.synced("peer_regions"), 0);
    twin.end(Signal::SIGTERM);
    wait_until("they are free again", || plain.synced("peer_regions") == 0 && plain.synced("peers") == 1);
}

#[test]
fn an_import_that_fails_on_this_build_is_a_finding_here() {
    let fleet = Fleet::in_folder("");
    let (harmless, other) = (fleet.node(&[]), fleet.node(&[]));
    harmless.compile("kraken-cc", "programs/picky.c", "-fsanitize=fuzzer -o target");
    harmless.write("seeds/one", [&b"k"[..], &ticket(ABORT)].concat());
    harmless.run(0, "fuzz ./target -i seeds -o work -j 1 --runs 2 --sync URL");
    other.visit(FINDING);
    assert_eq!(fleet.kinds(), ["sigabrt"]);
}

#[test]
fn a_long_import_raises_the_default_length_and_is_cut_to_a_given_one() {
    let fleet = Fleet::in_folder("-DGIFTS");
    let [first, roomy, narrow] = [(); 3].map(|()| fleet.node(&[]));
    first.write("seeds/long", [&ticket(2)[..], &[0; 5000]].concat());
    first.visit(0);
    assert!(!roomy.visit(0).contains("warning"));
    assert_has(&narrow.run(0, "fuzz ./target -o work -j 1 --runs 100 --max-len 9 --sync URL"), "cut to 9");
    assert_eq!([&roomy, &narrow].map(|node| node.corpus().iter().map(Vec::len).max()), [Some(5008), Some(9)]);
}

#[test]
fn a_program_with_its_own_main_syncs_too() {
    let fleet = Fleet::in_folder("");
    let [first, second] = [fleet.node(&[]), fleet.node(&[])];
    let build = |node: &Sandbox| node.compile("kraken-cc", "programs/program.c", "-o target");
    build(&first);
    build(&second);
    first.prepare("fuzz ./target -o work -j 1 --seed 1 --runs 300 --sync URL").output().unwrap();
    let runs = first.corpus().len() + 1;
    second.prepare(&format!("fuzz ./target -o work -j 1 --runs {runs} --sync URL")).output().unwrap();
    assert!(second.synced("kept") > 0);
    assert_eq!(second.count("edges"), first.count("edges"));
}
