//! What may happen to a campaign while nobody watches. `docs/unattended.md` says what Kraken does about each.

mod coverage;
mod deaths;
pub mod disk;
mod machine;
mod mischief;
mod resuming;
mod signals;

use std::fs;
use std::sync::{OnceLock, RwLock};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::json::Json;
use crate::support::{Sandbox, expect, wait_until};

/// A SIGKILL is taken for the kernel's if that has just killed anything, so the test of that runs alone.
static KILLS: RwLock<()> = RwLock::new(());

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Form {
    Harness,
    Program,
    Persistent,
}

const BOTH: [Form; 2] = [Form::Harness, Form::Program];

/// With `programs/wayward.c` as its target, set to do `mischief`, and with a seed that has the password.
fn wayward(form: Form, mischief: &str) -> Sandbox {
    static BUILDS: [OnceLock<String>; 3] = [const { OnceLock::new() }; 3];
    let sandbox = Sandbox::new();
    let built = BUILDS[form as usize].get_or_init(|| {
        let flags = ["-fsanitize=fuzzer", "-DPROGRAM", "-DPROGRAM -DPERSISTENT"][form as usize];
        sandbox.compile("kraken-cc", "programs/wayward.c", &format!("{flags} -o target"));
        let built = format!("{}/wayward-{form:?}", env!("CARGO_TARGET_TMPDIR"));
        expect(0, sandbox.command("mv", "target").arg(&built));
        built
    });
    expect(0, sandbox.command("cp", "").args([built, "target"]));
    sandbox.write("target.options", format!("[env]\nMISCHIEF = {mischief}\n"));
    sandbox.write("seed", "password");
    println!("{form:?}: {mischief}");
    sandbox
}

/// Like [`wayward`], with the mischief on every input.
fn always(form: Form, mischief: &str) -> Sandbox {
    let sandbox = wayward(form, mischief);
    sandbox.write("target.options", sandbox.read("target.options") + "ALWAYS = 1\n");
    sandbox
}

/// The folder of the only entry of `folder`, and its `finding.json`.
#[track_caller]
fn only(sandbox: &Sandbox, folder: &str) -> (String, Json) {
    let ids = sandbox.list(&format!("work/{folder}"));
    assert_eq!(ids.len(), 1, "{folder}: {ids:?}\n{}", sandbox.read("work/log"));
    let path = format!("work/{folder}/{}", ids[0]);
    let details = Json::parse(sandbox.read(&format!("{path}/finding.json")));
    (path, details)
}

fn await_progress(sandbox: &Sandbox, executions: u64) {
    let before = sandbox.count("executions");
    wait_until("fuzzing goes on", || sandbox.count("executions") >= before + executions);
}

fn await_none_left(sandbox: &Sandbox) {
    wait_until("no process is left", || sandbox.processes().is_empty());
}

fn children(process: u32) -> Vec<u32> {
    let list = fs::read_to_string(format!("/proc/{process}/task/{process}/children")).unwrap_or_default();
    list.split_whitespace().map(|id| id.parse().unwrap()).collect()
}

/// The process and all below it, each before its children.
fn family(process: u32) -> Vec<u32> {
    [process].into_iter().chain(children(process).into_iter().flat_map(family)).collect()
}

fn send(process: u32, signal: Signal) {
    _ = kill(Pid::from_raw(process as i32), signal);
}

/// Every file of the corpus has the bytes that its name promises.
fn assert_corpus_is_whole(sandbox: &Sandbox) {
    let sums = expect(
        0,
        sandbox
            .command("sha1sum", "")
            .args(sandbox.list("work/corpus"))
            .current_dir(sandbox.path("work/corpus")),
    );
    assert!(sums.lines().all(|line| line.split_once("  ").is_some_and(|(sum, name)| sum == name)), "{sums}");
}
