//! A node whose campaign is played by the test.

use std::collections::BTreeSet;
use std::fs;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use kraken_targets::inputs::corpus::name_of;
use kraken_workdir::{Status, SyncStatus, WorkDir};
use tempfile::TempDir;

use super::fake::Bucket;
use crate::fleet::Fleet;
use crate::format::names::NodeId;
use crate::node::rounds::{Node, Registration, Step};

const INTERVAL: Duration = Duration::from_secs(10);

pub(super) fn new_id() -> NodeId {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NodeId::parse(&format!("{:016x}", NEXT.fetch_add(1, Relaxed))).unwrap()
}

pub(super) fn set(inputs: &[&str]) -> BTreeSet<String> {
    inputs.iter().map(|&input| input.into()).collect()
}

/// Returns the inputs that a command would find in the store.
pub(super) fn corpus(bucket: &Bucket) -> BTreeSet<String> {
    let inputs = Fleet::read(bucket.connect()).unwrap().into_corpus().unwrap();
    inputs.into_iter().map(|input| String::from_utf8(input).unwrap()).collect()
}

pub(super) struct TestNode {
    node: Node,
    root: TempDir,
    /// The inputs that the node has given its campaign, in order.
    pub imports: Vec<String>,
}

impl TestNode {
    /// Starts a node of `build` on a new work folder that holds `inputs`.
    pub(super) fn of_build(bucket: &Bucket, build: &str, inputs: &[&str]) -> Self {
        let root = TempDir::new().unwrap();
        fs::write(root.path().join("format"), "kraken work folder 1\n").unwrap();
        fs::create_dir(root.path().join("corpus")).unwrap();
        let node = Self::resume(bucket, build, root);
        inputs.iter().for_each(|input| node.keep(input));
        node
    }

    pub(super) fn start(bucket: &Bucket, inputs: &[&str]) -> Self {
        Self::of_build(bucket, "build", inputs)
    }

    pub(super) fn resume(bucket: &Bucket, build: &str, root: TempDir) -> Self {
        let registration = Registration::new(bucket.connect(), new_id(), build.into()).unwrap();
        let folder = WorkDir::open(root.path()).unwrap();
        let node = Node::new(registration, &folder, &Status::default(), INTERVAL).unwrap();
        Self { node, root, imports: Vec::new() }
    }

    /// Adds `input` to the corpus, as the campaign does with a new input.
    pub(super) fn keep(&self, input: &str) {
        fs::write(self.root.path().join("corpus").join(name_of(input.as_bytes())), input).unwrap();
    }

    /// Does all that is due.
    fn work(&mut self) {
        while self.node.next_step() != Step::Wait {
            self.node.take_step(self.node.next_step());
            while let Some(import) = self.node.mailbox.mail().pop_import_if(|_| true) {
                self.imports.push(String::from_utf8(import.input).unwrap());
            }
        }
    }

    pub(super) fn counts(&self) -> SyncStatus {
        self.node.mailbox.mail().counts.clone()
    }

    /// Counts the lines for the user that hold `text`.
    pub(super) fn notes_with(&self, text: &str) -> usize {
        self.node.mailbox.mail().notes.iter().filter(|note| note.contains(text)).count()
    }

    /// Ends the run, and returns its result and its work folder.
    pub(super) fn finish(self) -> (Result<()>, TempDir) {
        (self.node.finish(), self.root)
    }
}

/// Lets `nodes` run for `seconds` by the bucket's clock.
pub(super) fn run(bucket: &Bucket, seconds: u64, nodes: &mut [&mut TestNode]) {
    for _ in 0..4 * seconds {
        nodes.iter_mut().for_each(|node| node.work());
        bucket.clock.sleep(Duration::from_millis(250));
    }
}
