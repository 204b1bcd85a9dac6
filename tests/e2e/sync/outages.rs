//! Stores that fail, and nodes that die.

use std::fs;

use kraken_s3_server::{SECRET, Server};
use nix::sys::signal::Signal;

use super::relay::{Mood, Relay};
use super::{ABORT, Fleet, Node, TRAP};
use crate::support::{FINDING, assert_has, wait_until};

const WARNING: &str = "warning: cannot sync with";

fn await_fuzzing(node: &Node) {
    let before = node.count("executions");
    wait_until("it has gone on fuzzing", || node.count("executions") > before + 100);
}

/// Waits until `node` has announced a finding and recorded that. After an earlier kill, its next run would announce it again.
fn await_record(node: &Node) {
    node.await_text("new finding");
    let is_told = |id: &String| !node.path(&format!("work/findings/{id}/unannounced")).exists();
    wait_until("that is on record", || node.list("work/findings").iter().all(is_told));
}

/// `switch` turns the store off and on. One node is killed in between, with finds that it could not send.
fn survives_an_outage(fleet: &Fleet, switch: &mut dyn FnMut(bool)) {
    let nodes @ [first, second, third] = &[fleet.node(&[2]), fleet.node(&[3]), fleet.node(&[])];
    let [one, two] = [first.join(), second.join()];
    [first, second].iter().for_each(|node| node.await_tickets(&[2, 3]));
    switch(false);
    [first, second].iter().for_each(|node| node.await_text(WARNING));
    assert_eq!(first.status()["running"], true);
    for (node, tickets) in [(first, [4, ABORT]), (second, [5, TRAP])] {
        tickets.iter().for_each(|&number| node.find(number));
    }
    wait_until("the status shows the outage", || first.status()["sync"]["is_reachable"] == false);
    await_record(second);
    two.end(Signal::SIGKILL);
    switch(true);
    let [two, three] = [second.join(), third.join()];
    first.await_text("the store answers again");
    nodes.iter().for_each(|node| node.await_tickets(&[2, 3, 4, 5]));
    assert_eq!([one, two, three].map(|campaign| campaign.end(Signal::SIGTERM)), [FINDING, 0, 0].map(Some));
    assert!(nodes.iter().all(|node| node.count("features") == third.count("features")));
    assert_eq!(fleet.kinds(), ["sigabrt", "sigill"]);
    assert_eq!(
        first.read("stderr").matches(WARNING).count(),
        first.read("stderr").matches("answers again").count()
    );
}

#[test]
fn nothing_is_lost_when_the_server_is_killed_and_restarted() {
    let mut server = Server::start();
    let fleet = Fleet::on(&server, "outage", "-DGIFTS");
    survives_an_outage(&fleet, &mut |is_on| if is_on { server.resume() } else { server.kill() });
}

#[test]
fn nothing_is_lost_when_the_folder_is_gone_for_a_while() {
    let fleet = Fleet::in_folder("-DGIFTS");
    let [store, other] = ["store", "other"].map(|name| fleet.home.path(name));
    fs::write(&other, "").unwrap();
    let here = nix::fcntl::AT_FDCWD;
    let swap = || nix::fcntl::renameat2(here, &store, here, &other, nix::fcntl::RenameFlags::RENAME_EXCHANGE);
    survives_an_outage(&fleet, &mut |_| swap().unwrap());
}

#[test]
fn nothing_is_lost_when_a_node_is_killed_in_an_upload() {
    let server = Server::start();
    let (fleet, relay) = (Fleet::on(&server, "kills", "-DGIFTS"), Relay::to(server.port()));
    let (victim, witness) = (Node { port: Some(relay.port), ..fleet.node(&[2]) }, fleet.node(&[]));
    let _witnessing = witness.join();
    let kill_in = |mood: Mood, known: u64, number: u64| {
        relay.set(Mood::Passing);
        let campaign = victim.join();
        witness.await_tickets(&[known]);
        relay.set(mood);
        victim.find(number);
        wait_until("the upload is cut", || relay.mood() == Mood::Deaf);
        victim.find(ABORT + number % 2);
        await_record(&victim);
        campaign.end(Signal::SIGKILL);
    };
    kill_in(Mood::CuttingBatch, 2, 3);
    assert_eq!(fleet.tickets(), [2].into());
    // The next run sends that again. It dies with a batch in the store that no heartbeat names.
    kill_in(Mood::CuttingAfterBatch, 3, 4);
    witness.await_tickets(&[2, 3, 4]);
    relay.set(Mood::Passing);
    victim.visit(0);
    assert_eq!(fleet.kinds(), ["sigabrt", "sigill"]);
    assert_eq!(witness.count("features"), victim.count("features"));
    assert!(!witness.read("stderr").contains("warning: skipped"), "{}", witness.read("stderr"));
}

#[test]
fn a_store_that_throttles_or_hangs_holds_nothing_up() {
    let server = Server::start();
    let (fleet, relay) = (Fleet::on(&server, "slow", "-DGIFTS"), Relay::to(server.port()));
    let node = Node { port: Some(relay.port), ..fleet.node(&[2]) };
    relay.set(Mood::Throttling);
    let campaign = node.join();
    node.await_text("it is throttling requests (HTTP 503 SlowDown)");
    await_fuzzing(&node);
    relay.set(Mood::Passing);
    node.await_text("the store answers again");
    node.await_rounds(2);
    relay.set(Mood::Deaf);
    node.find(3);
    await_fuzzing(&node);
    assert_eq!(campaign.end(Signal::SIGTERM), Some(1));
    assert_has(&node.read("stderr"), "1 inputs and 0 findings were not sent");
    assert!(!(node.read("stderr") + &node.read("work/log")).contains(SECRET));
    relay.set(Mood::Passing);
    node.visit(0);
    assert_eq!(fleet.tickets(), [2, 3].into());
}
