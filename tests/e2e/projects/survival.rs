//! A project goes on when targets break, come, go or are killed.

use std::fs;
use std::path::PathBuf;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{add_targets, each, project, start, target, words};
use crate::support::{FINDING, Sandbox, assert_has, expect, wait_until};
use crate::sync::{ABORT, ticket};
use crate::unattended::disk::{has_namespaces, small_disk};

/// The id and the program of each process of `sandbox`'s campaign.
pub(super) fn processes_in(sandbox: &Sandbox) -> Vec<(Pid, PathBuf)> {
    let folder = sandbox.path("").canonicalize().unwrap();
    let process = |entry: fs::DirEntry| {
        fs::read_link(entry.path().join("cwd")).ok().filter(|cwd| *cwd == folder)?;
        Some((
            Pid::from_raw(entry.file_name().to_str()?.parse().ok()?),
            fs::read_link(entry.path().join("exe")).ok()?,
        ))
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(process).collect()
}

fn await_progress(sandbox: &Sandbox, name: &str) {
    let executions = || sandbox.json(&format!("status work/targets/{name} --json"))["executions"].count();
    wait_until("the target has begun", || sandbox.path(&format!("work/targets/{name}/status.json")).exists());
    let before = executions();
    wait_until("the target has run more inputs", || executions() > before);
}

#[test]
fn a_target_that_cannot_be_fuzzed_is_reported_and_does_not_stop_the_others() {
    let sandbox = project("good unreadable");
    sandbox.write("out/unreadable_seed_corpus.zip", "not an archive");
    sandbox.write("out/cut", &fs::read(sandbox.path("out/good")).unwrap()[..999]);
    sandbox.build(
        "doomed.c",
        "-fsanitize=fuzzer -o out/doomed",
        "INITIALIZE { abort(); }\nHARNESS { return 0; }",
    );
    let output = sandbox.kraken(1, "fuzz out -o work -j 2 --runs 4000");
    assert_has(&output, "these could not be fuzzed: cut, doomed, unreadable");
    assert_eq!(each(&sandbox.status(), "state"), "cut=failed doomed=failed good=stopped unreadable=failed");
    assert_eq!(target(&sandbox, "good")["executions"], 1000);
    assert_has(
        &sandbox.kraken(0, "status work"),
        "cut (unknown) could not be fuzzed: out/cut is not a compiled program",
    );
    assert_has(&sandbox.kraken(0, "report work -o report.html"), "the coverage leaves out cut");
    sandbox.kraken(2, "fuzz out -o work --only cut");
}

#[test]
fn a_project_is_resumed_after_targets_are_added_removed_and_rebuilt() {
    let sandbox = project("kept removed");
    sandbox.write("seeds/removed/1", ticket(ABORT));
    sandbox.write("seeds/kept/1", ticket(2));
    sandbox.kraken(FINDING, "fuzz out -o work -i seeds --runs 200");
    let edges = target(&sandbox, "kept")["edges"].count();

    expect(0, &mut sandbox.command("mv", "out/removed out/added"));
    add_targets(&sandbox, &["out/kept"]);
    expect(0, &mut sandbox.command("mv", "seeds/removed seeds/added"));
    sandbox.write("seeds/added/1", ticket(5));
    sandbox.write("work/project.json", "{\"targ");
    let output = sandbox.kraken(0, "fuzz out -o work -i seeds/added --runs 200");
    assert_has(&output, "kept: the target has been rebuilt");
    assert_has(&output, "project.json is damaged");
    let status = sandbox.status();
    assert_eq!(each(&status, "executions"), "added=100 kept=200 removed=100");
    assert_eq!(each(&status, "state"), "added=stopped kept=stopped removed=absent");
    assert!(status["findings"] == 1 && target(&sandbox, "kept")["edges"].count() > edges, "{status}");
}

#[test]
fn a_killed_manager_is_started_again_and_a_killed_coordinator_leaves_no_process() {
    let sandbox = project("a b");
    sandbox.write("seed", ticket(ABORT));
    let campaign = start(&sandbox, "out -j 2 -i seed");
    sandbox.await_text("new finding");
    await_progress(&sandbox, "a");
    assert_has(&sandbox.kraken(1, "fuzz out -o work"), "is running in it");
    kill(Pid::from_raw(sandbox.read("work/targets/a/lock").trim().parse().unwrap()), Signal::SIGKILL)
        .unwrap();
    sandbox.await_text("a: its manager has ended");
    await_progress(&sandbox, "a");

    assert_eq!(campaign.end(Signal::SIGKILL), None);
    wait_until("every process has gone", || processes_in(&sandbox).is_empty());
    assert_eq!(each(&sandbox.status(), "state"), "a=stopped b=stopped");
    sandbox.kraken(0, "fuzz out -o work -i seed --runs 100");
    assert_eq!(sandbox.count("findings"), 1);
}

#[test]
fn a_full_disk_ends_no_target() {
    let sandbox = project("a b c");
    if !has_namespaces(&sandbox) {
        return;
    }
    let _disk = small_disk(&sandbox);
    let campaign = start(&sandbox, "out -j 1");
    await_progress(&sandbox, "a");
    let fill = || _ = sandbox.command("sh", "-c").arg("cat /dev/zero >> work/filler").output();
    wait_until("the disk is full", || {
        fill();
        sandbox.read("stderr").contains("No space left")
    });
    fs::remove_file(sandbox.path("work/filler")).unwrap();
    ["a", "b", "c"].iter().for_each(|name| await_progress(&sandbox, name));
    assert_eq!(campaign.end(Signal::SIGINT), Some(0), "{}", sandbox.read("stderr"));
}

#[test]
fn a_projects_folder_of_format_1_opens_whole() {
    let sandbox = project("first second").filled_from("fixtures/project-folder-1");
    let status = sandbox.status();
    assert_eq!((&*each(&status, "executions"), status["findings"].count()), ("first=200 second=100", 1));
    assert_eq!(words(&sandbox.findings()[0]["builds"]), "none undefined");
    sandbox.kraken(FINDING, "repro work/findings/sigabrt-503138f6 --target out");
    let output = sandbox.kraken(0, "fuzz out -o work --runs 6");
    assert!(!output.contains("damaged"), "{output}");
    assert_eq!(each(&sandbox.status(), "executions"), "first=203 second=103");
    assert_eq!(each(&sandbox.status(), "edges"), each(&status, "edges"));
}
