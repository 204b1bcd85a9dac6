//! The JSON keys in a store's objects, and in what the commands print of a store.

use std::fs;
use std::path::Path;

use kraken_tests::assert_as_listed;
use nix::sys::signal::Signal;

use super::{ABORT, Fleet};
use crate::compatibility::{assert_read_back, await_every_value, keys};
use crate::json::Json;
use crate::support::{FINDING, checkout, expect};

/// One of a store's objects, unpacked as `docs/store.md` describes.
struct Object {
    header: Json,
    blobs: Vec<Vec<u8>>,
}

impl Object {
    fn read(fleet: &Fleet, name: &str) -> Self {
        let file = fs::File::open(fleet.home.path("store/kraken-1/nodes").join(name)).unwrap();
        let output = fleet.home.command("gzip", "-d").stdin(file).output().unwrap();
        assert!(output.status.success(), "{name}: {output:?}");
        let end = output.stdout.iter().position(|&byte| byte == b'\n').unwrap();
        let mut rest = &output.stdout[end + 1..];
        let mut blobs = Vec::new();
        while let Some((len, after)) = rest.split_first_chunk() {
            let (blob, next) = after.split_at(u32::from_le_bytes(*len) as usize);
            blobs.push(blob.to_vec());
            rest = next;
        }
        Self { header: Json::parse(&output.stdout[..end]), blobs }
    }

    /// Returns the last object of a kind, such as `heartbeat` or `inputs`, in the order of names.
    fn last(fleet: &Fleet, kind: &str) -> Self {
        let name = fleet.objects().into_iter().filter(|name| name.contains(kind)).max();
        Self::read(fleet, &name.unwrap_or_else(|| panic!("the store has no {kind}")))
    }
}

#[test]
fn the_keys_of_a_store_are_as_listed() {
    let fleet = Fleet::in_folder("");
    let node = fleet.node(&[2, ABORT]);
    let campaign = node.join();
    await_every_value(&node);
    node.await_rounds(2);
    assert_eq!(campaign.end(Signal::SIGINT), Some(FINDING));
    let mut lines = vec![
        keys("status --json", &node.status()),
        keys("status URL --json", &node.ask("status URL --json")),
        keys("findings URL --json", &node.ask("findings URL --json")),
        keys("heartbeat", &Object::last(&fleet, "heartbeat").header),
    ];
    node.run(0, "merge ./target --sync URL");
    lines.extend(
        ["findings", "inputs", "merge", "runs"].map(|kind| keys(kind, &Object::last(&fleet, kind).header)),
    );
    lines.push(keys("blob of runs", &Json::parse(&Object::last(&fleet, "runs").blobs[0])));
    assert_as_listed("golden/store-keys.txt", lines.concat());
}

fn with_id<'a>(list: &'a Json, id: &Json) -> &'a Json {
    list.items().iter().find(|item| item["id"] == *id).unwrap_or_else(|| panic!("{id} is not in {list}"))
}

#[test]
fn every_value_in_a_store_of_format_1_is_read_back() {
    let fleet = Fleet::in_folder("");
    expect(
        0,
        fleet.home.command("cp", "-R").arg(checkout().join("tests/fixtures/sync-store-1")).arg("store"),
    );
    let viewer = fleet.node(&[]);
    let read = |name| Object::read(&fleet, name);

    let heartbeats = ["598a9992e97cbd61.heartbeat", "c2822774ba97d875.heartbeat"];
    let mut runs = heartbeats.map(|name| read(name).header["run"].clone()).to_vec();
    runs.extend(read("d7250c907e5653fd/runs-0").blobs.iter().map(Json::parse));
    let status = viewer.ask("status URL --json");
    assert_eq!((runs.len(), status["nodes"].items().len()), (4, 4));
    for run in &runs {
        let node = with_id(&status["nodes"], &run["node"]);
        assert_eq!([&node["host"], &node["build"]], [&run["host"], &run["build"]]);
        assert_eq!(run["has_ended"], node["state"] == "ended");
        // Whether a node is running follows from the age of its heartbeat.
        assert_read_back("status", &run["status"], &node["status"], &["running"]);
    }

    let findings = viewer.ask("findings URL --json");
    for batch in ["c2822774ba97d875/findings-1", "d7250c907e5653fd/findings-0"] {
        let Object { header, blobs } = read(batch);
        let (id, details) = (&header[0]["id"], &header[0]["details"]);
        let printed = with_id(&findings, id);
        let hits = runs.iter().filter_map(|run| run["hits"].fields().get(id.text())).map(Json::count);
        assert_eq!(printed["hits"].count(), hits.sum::<u64>());
        assert_read_back(batch, details, printed, &["build", "hits", "minimised", "more"]);
        // The command writes a copy of the finding, which also has the keys that it does not print.
        let input = Path::new(printed["input"].text());
        let copy = Json::parse(fs::read(input.with_file_name("finding.json")).unwrap());
        assert_read_back(batch, details, &copy, &["hits"]);
        assert_eq!(fs::read(input).unwrap(), blobs[0]);
    }
}
