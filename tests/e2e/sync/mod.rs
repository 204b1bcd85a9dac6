//! `--sync`: several campaigns on one store, in a folder or on an S3 server that the test starts.

mod cluster;
mod commands;
mod compatibility;
mod merging;
mod outages;
mod projects;
mod refusals;
mod relay;
mod sharing;

use std::collections::BTreeSet;
use std::ops::Deref;
use std::process::Command;

use kraken_s3_server::{BUCKET, Server};

use crate::json::Json;
use crate::support::{Campaign, Sandbox, expect, wait_until};

/// The tickets that are bugs.
pub const ABORT: u64 = 14;
const TRAP: u64 = 15;

/// As in `programs/tickets.c`.
pub fn ticket(number: u64) -> [u8; 8] {
    (number + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15).to_le_bytes()
}

fn tickets_in(inputs: &[Vec<u8>]) -> BTreeSet<u64> {
    (0..16).filter(|&number| inputs.iter().any(|input| input.starts_with(&ticket(number)))).collect()
}

/// A store, and a build of `programs/tickets.c` for its nodes.
struct Fleet {
    /// It has the target, and a store that is a folder is `store` in it.
    home: Sandbox,
    url: String,
    port: Option<u16>,
}

impl Fleet {
    fn in_folder(flags: &str) -> Self {
        let home = Sandbox::with("programs/tickets.c", flags);
        Self { url: format!("file://{}", home.path("store").display()).replace(' ', "%20"), home, port: None }
    }

    fn on(server: &Server, prefix: &str, flags: &str) -> Self {
        Self { url: format!("s3://{BUCKET}/{prefix}"), port: Some(server.port()), ..Self::in_folder(flags) }
    }

    /// A machine with `tickets` for its seeds.
    fn node(&self, tickets: &[u64]) -> Node {
        let node = Node { sandbox: Sandbox::new(), url: self.url.clone(), port: self.port };
        expect(0, node.command("cp", "-t .").arg(self.home.path("target")));
        std::fs::create_dir(node.path("seeds")).unwrap();
        tickets.iter().for_each(|&number| node.write(&format!("seeds/{number}"), ticket(number)));
        node
    }

    /// The tickets in the store's corpus.
    fn tickets(&self) -> BTreeSet<u64> {
        let reader = self.node(&[]);
        reader.run(0, "merge ./target -i URL -o work/corpus");
        reader.tickets()
    }

    /// The kinds of the store's findings, sorted.
    fn kinds(&self) -> Vec<String> {
        let findings = self.node(&[]).ask("findings URL --json");
        let kinds = findings.items().iter().map(|finding| finding["kind"].text().into());
        BTreeSet::from_iter(kinds).into_iter().collect()
    }

    /// The names in the store, if that is a folder.
    fn objects(&self) -> Vec<String> {
        let names = expect(0, &mut self.home.command("find", "store/kraken-1/nodes -type f -printf %P\\n"));
        names.lines().map(String::from).collect()
    }
}

struct Node {
    sandbox: Sandbox,
    url: String,
    port: Option<u16>,
}

impl Deref for Node {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Node {
    /// `URL` in `arguments` is the store's. It has none of the user's credentials or proxies.
    fn prepare(&self, arguments: &str) -> Command {
        let mut command = self.command("kraken", &arguments.replace("URL", &self.url));
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", self.path("home"));
        command.envs(self.port.into_iter().flat_map(Server::variables));
        command
    }

    #[track_caller]
    fn run(&self, status: i32, arguments: &str) -> String {
        expect(status, &mut self.prepare(arguments))
    }

    #[track_caller]
    fn ask(&self, arguments: &str) -> Json {
        let output = self.prepare(arguments).output().unwrap();
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
    }

    /// Runs its seeds and what the store has, and leaves.
    #[track_caller]
    fn visit(&self, status: i32) -> String {
        self.run(status, "fuzz ./target -i seeds -o work -j 1 --runs 100 --sync URL")
    }

    fn join(&self) -> Campaign {
        // The target must see a gift that comes later.
        let arguments =
            "fuzz ./target -i seeds -o work -j 1 --sync URL --sync-interval 300ms --allow-write .";
        self.launch(&mut self.prepare(arguments))
    }

    fn tickets(&self) -> BTreeSet<u64> {
        let files = self.list("work/corpus").into_iter().map(|name| self.path("work/corpus").join(name));
        tickets_in(&files.flat_map(std::fs::read).collect::<Vec<_>>())
    }

    #[track_caller]
    fn await_tickets(&self, tickets: &[u64]) {
        let has_all = || self.tickets().is_superset(&tickets.iter().copied().collect());
        wait_until(&format!("a node has the tickets {tickets:?}"), has_all);
    }

    /// Has a running node that was built with `GIFTS` find a ticket.
    fn find(&self, number: u64) {
        let findings = self.kinds().len();
        self.write("gift", ticket(number));
        wait_until("the gift is found", || self.tickets().contains(&number) || self.kinds().len() > findings);
        std::fs::remove_file(self.path("gift")).unwrap();
    }

    /// One of the counts under `sync`.
    fn synced(&self, key: &str) -> u64 {
        self.status()["sync"][key].count()
    }

    fn await_rounds(&self, rounds: u64) {
        let before = self.synced("rounds");
        wait_until("it has synced again", || self.synced("rounds") >= before + rounds);
    }
}
