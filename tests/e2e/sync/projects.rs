//! A project's store, which holds a store for each target.

use kraken_s3_server::Server;

use super::{ABORT, Fleet, Node, ticket};
use crate::projects::add_targets;
use crate::support::{FINDING, assert_has};

fn project_node(fleet: &Fleet) -> Node {
    let node = fleet.node(&[]);
    add_targets(&node, &["out/first", "out/sëcond"]);
    node
}

fn shares_each_targets_inputs(fleet: &Fleet) {
    let sender = project_node(fleet);
    sender.write("seeds/first/1", ticket(3));
    sender.write("seeds/first/2", ticket(ABORT));
    sender.write("seeds/sëcond/1", ticket(ABORT));
    sender.run(FINDING, "fuzz out -i seeds -o work --runs 100 --sync URL");

    let receiver = project_node(fleet);
    receiver.run(0, "fuzz out -o work --runs 100 --sync URL --only first");
    assert_eq!(receiver.status()["targets"][0]["edges"], sender.status()["targets"][0]["edges"]);
    let status = receiver.ask("status URL --json");
    assert_eq!([status["executions"].count(), status["findings"].count()], [200, 1]);
    assert_eq!(receiver.ask("findings URL --json")[0]["targets"].items().len(), 2);
    receiver.run(FINDING, "repro sigabrt -o URL --target out/first");
    assert_has(&receiver.run(0, "report URL --target out --lcov"), "tickets.c");
    assert_has(&receiver.run(0, "merge out/first --sync URL"), "/target-first");
}

#[test]
fn nodes_share_each_targets_inputs_through_a_folder() {
    shares_each_targets_inputs(&Fleet::in_folder(""));
}

#[test]
fn nodes_share_each_targets_inputs_through_a_bucket() {
    shares_each_targets_inputs(&Fleet::on(&Server::start(), "project", ""));
}
