//! Wrong stores, wrong keys and objects that are of no use.

use std::fs;
use std::net::TcpListener;

use kraken_s3_server::{BUCKET, KEY, READER, SECRET, Server};

use super::{Fleet, ticket};
use crate::support::{assert_has, expect};

const FUZZ: &str = "fuzz ./target -i seeds -o work -j 1 --runs 100 --sync";

#[test]
fn a_wrong_bucket_or_key_is_an_error_at_the_start_and_no_secret_gets_out() {
    let server = Server::start();
    let node = Fleet::on(&server, "keys", "").node(&[2]);
    let cases = [
        ("s3://elsewhere/keys", KEY, SECRET, "there is no such bucket"),
        ("URL", "nobody", SECRET, "the credentials are refused"),
        ("URL", KEY, "wrong-secret", "the credentials are refused"),
        ("URL", READER, SECRET, "the credentials do not allow this"),
        ("URL", KEY, "", "only one of"),
        ("s3://id:wrong-secret@fuzzing/keys", KEY, SECRET, "takes no credentials"),
    ];
    for (url, key, secret, reason) in cases {
        let mut command = node.prepare(&format!("{FUZZ} {url}"));
        let printed = expect(2, command.env("AWS_ACCESS_KEY_ID", key).env("AWS_SECRET_ACCESS_KEY", secret));
        assert_has(&printed, reason);
        assert!(!printed.contains("-secret") && !node.path("work").exists(), "{printed}");
    }
    assert_has(&node.run(2, "status URL"), "no campaign has synced with s3://fuzzing/keys");

    let mut command = node.prepare(&format!("{FUZZ} URL --unconfined"));
    expect(0, command.env("SNOOP", "1").env("AWS_SECRET_ACCESS_KEY", format!("{SECRET}\n")));
    assert_eq!(node.read("leak").matches("SNOOP=1").count(), 2, "the target has read both environments");
    expect(1, &mut node.command("grep", &format!("-r -e {SECRET} -e {KEY} leak work")));
    assert_has(&expect(0, node.prepare("status URL").env("AWS_ACCESS_KEY_ID", READER)), "ended");
}

#[test]
fn without_credentials_it_says_so_and_asks_nobody() {
    let (node, listener) = (Fleet::in_folder("").node(&[]), TcpListener::bind("127.0.0.1:0").unwrap());
    let place = listener.local_addr().unwrap().to_string();
    for (scheme, variable) in [("s3", "AWS_ACCESS_KEY_ID"), ("gs", "GOOGLE_APPLICATION_CREDENTIALS")] {
        for start in [FUZZ, "status", "merge ./target --sync"] {
            let mut command = node.prepare(&format!("{start} {scheme}://{BUCKET}"));
            let urls = ["AWS_ENDPOINT_URL", "AWS_METADATA_ENDPOINT", "GOOGLE_BASE_URL"];
            command.envs(urls.map(|name| (name, format!("http://{place}"))));
            command.envs(
                ["GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"].map(|name| (name, &place)),
            );
            assert_has(&expect(2, &mut command), &format!("there are no credentials: set {variable}"));
        }
    }
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}

#[test]
fn a_missing_parent_a_newer_format_and_a_misplaced_url_are_refused() {
    let fleet = Fleet::in_folder("");
    let node = fleet.node(&[]);
    assert_has(&node.run(2, &format!("{FUZZ} URL/unmounted/store")), "cannot create it");
    assert_has(&node.run(2, &format!("{FUZZ} store")), "give s3://BUCKET/PREFIX");
    assert_has(&node.run(2, "fuzz ./target -o URL"), "name a store with --sync");
    assert_has(&node.run(2, "merge ./target -i seeds -o URL"), "with --sync URL alone");
    assert_has(&node.run(2, "findings URL"), "No such file");
    fleet.home.write("store/kraken-2/nodes/anything", "");
    for command in [&format!("{FUZZ} URL"), "status URL", "merge ./target --sync URL"] {
        assert_has(&node.run(2, command), "it is in format 2");
    }
    assert!(fleet.home.list("store") == ["kraken-2"] && !node.path("work").exists());
}

#[test]
fn damaged_oversized_and_foreign_objects_are_skipped_with_a_warning() {
    let fleet = Fleet::in_folder("");
    (2..5).for_each(|number| drop(fleet.node(&[number]).visit(0)));
    let path = |name: &str| fleet.home.path("store/kraken-1/nodes").join(name);
    let batch =
        fs::read(path(fleet.objects().iter().find(|name| name.contains("/inputs-")).unwrap())).unwrap();
    let mut flipped = batch.clone();
    flipped[batch.len() - 6] ^= 1;
    let planted = [
        ("00000000000000aa/inputs-0", &batch[..batch.len() / 2], "it is damaged"),
        ("00000000000000aa/inputs-1", &flipped, "it is damaged"),
        ("00000000000000aa/inputs-2", b"", "it is over the limit of 256 MiB"),
        ("00000000000000aa/inputs-3", b"", "it is not a regular file"),
        ("00000000000000aa/\x1b[2J", &ticket(9), "it is not one of Kraken's objects"),
        ("notes.txt", &ticket(9), "it is not one of Kraken's objects"),
    ];
    fs::create_dir(path("00000000000000aa")).unwrap();
    planted.iter().for_each(|(name, content, _)| fs::write(path(name), content).unwrap());
    fs::File::create(path(planted[2].0)).unwrap().set_len(300 << 20).unwrap();
    fs::remove_file(path(planted[3].0)).unwrap();
    expect(0, fleet.home.command("mkfifo", "").arg(path(planted[3].0)));
    // What a node that is killed as it writes leaves behind, and a batch in the place of a heartbeat.
    fs::write(path("00000000000000aa/inputs-4#1"), &batch[..9]).unwrap();
    fs::write(path("00000000000000aa.heartbeat"), &batch).unwrap();

    let node = fleet.node(&[]);
    for printed in [node.visit(0), node.run(0, "merge ./target --sync URL")] {
        for (name, _, reason) in planted {
            let warning = format!("{} in the store: {reason}", name.replace('\x1b', "\\u{1b}"));
            assert_eq!(printed.matches(&warning).count(), 1, "{warning}: {printed}");
        }
        assert!(!printed.contains("#1"));
    }
    assert_has(&node.run(0, "status URL"), "aa.heartbeat in the store: its header is not one of Kraken's");
    assert!(planted.iter().all(|(name, ..)| path(name).exists()), "a merge deletes only what it could read");
    assert_eq!([node.tickets(), fleet.tickets()], [[2, 3, 4].into(), [2, 3, 4].into()]);
}

#[test]
fn a_listing_is_read_past_its_first_page_and_past_odd_names() {
    let server = Server::start();
    let fleet = Fleet::on(&server, "paged", "-DGIFTS");
    // These sort before every node.
    let odd = ["%01%1b[2J", "%20%26%3CKey%3E"].map(String::from);
    for name in (0..1100).map(|nth| format!("-{nth}")).chain(odd) {
        assert!(server.plant(&format!("paged/kraken-1/nodes/{name}"), b"x"));
    }
    fleet.node(&[2]).visit(0);
    let nodes @ [first, second] = &[fleet.node(&[]), fleet.node(&[])];
    let _campaigns = nodes.each_ref().map(|node| node.join());
    second.await_tickets(&[2]);
    first.find(3);
    second.await_tickets(&[3]);
    assert_has(&second.read("stderr"), "further objects in the store are skipped");
    assert!(second.read("stderr").matches("warning").count() < 30);
}
