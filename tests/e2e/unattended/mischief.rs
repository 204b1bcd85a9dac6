//! What a target does to its surroundings does not end the campaign, and is cleared up.

use std::fs;
use std::os::unix::fs::MetadataExt;

use nix::sys::signal::Signal;

use super::{BOTH, Form, KILLS, always, await_progress, children, family, only, wayward};
use crate::support::{FINDING, Sandbox, assert_has, expect, program, wait_until};

#[test]
fn forks_signals_and_descriptors_are_no_findings() {
    for form in BOTH {
        for mischief in ["fork and return", "daemons", "signal the parent", "change directory", "close"] {
            let sandbox = always(form, mischief);
            sandbox.fuzz(0, "-j 1 --seed 1 --runs 400 --timeout 20s");
            assert_eq!((sandbox.count("executions"), sandbox.list_if_there("work/suspects").len()), (400, 0));
            assert!(sandbox.processes().is_empty());
        }
    }
}

#[test]
fn children_do_not_pile_up() {
    for (form, mischief) in
        [(Form::Harness, "zombies"), (Form::Persistent, "zombies"), (Form::Program, "daemons")]
    {
        let sandbox = always(form, mischief);
        let campaign = sandbox.start("-j 1 --timeout 20s");
        await_progress(&sandbox, 1000);
        wait_until("most are gone", || {
            family(campaign.0.id()).len() < sandbox.count("executions") as usize / 3
        });
        assert_eq!(campaign.end(Signal::SIGINT), Some(0));
        assert!(sandbox.processes().is_empty());
    }
}

#[test]
fn a_worker_that_leaks_descriptors_is_renewed_before_it_runs_out() {
    let sandbox = always(Form::Harness, "leak descriptors");
    let mut command = sandbox.command("prlimit", "--nofile=3000");
    command
        .arg(program("kraken"))
        .args("fuzz ./target -o work -j 1 --runs 3500 --max-len 2 --timeout 20s".split(' '));
    expect(0, &mut command);
}

#[test]
fn a_flood_of_output_is_not_kept() {
    for form in BOTH {
        let sandbox = always(form, "flood");
        let campaign = sandbox.start("-j 1 --timeout 20s");
        await_progress(&sandbox, 500);
        let output = format!("/proc/{}/fd/2", children(campaign.0.id())[0]);
        wait_until("little of it is held", || {
            fs::metadata(&output).is_ok_and(|file| 512 * file.blocks() < file.len() / 8)
        });
        assert_eq!(campaign.end(Signal::SIGINT), Some(0));
        assert!(sandbox.read("work/log").len() + sandbox.read("stderr").len() < 10_000);
    }
}

#[test]
fn killing_or_stopping_the_parent_is_survived() {
    let _shared = KILLS.read();
    for (form, mischief, kind) in [
        (Form::Harness, "kill the parent", "sigkill"),
        (Form::Program, "kill the parent", "sigkill"),
        (Form::Harness, "stop the parent", "sigabrt"),
    ] {
        let sandbox = wayward(form, mischief);
        sandbox.fuzz(FINDING, "-i seed -j 1 --runs 300");
        assert_eq!((sandbox.kinds(), sandbox.count("executions")), (vec![kind.into()], 300));
        assert!(sandbox.processes().is_empty(), "its daemon is left");
    }
    // The fork server is continued, and the input is no timeout.
    wayward(Form::Program, "stop the parent once").fuzz(0, "-i seed -j 1 --runs 2");
}

fn assert_covered(sandbox: &Sandbox, runs: u64) {
    assert!(sandbox.count("corpus") > 16 && sandbox.count("edges") < 200, "{}", sandbox.status());
    assert!((runs..runs + 5000).contains(&sandbox.count("executions")), "{}", sandbox.status());
}

#[test]
fn a_write_over_shared_memory_costs_only_the_worker() {
    let sandbox = wayward(Form::Harness, "scribble");
    sandbox.fuzz(FINDING, "-i seed -j 2 --runs 50000");
    let (path, details) = only(&sandbox, "findings");
    assert_eq!(
        (details["kind"].text(), &*sandbox.read(&format!("{path}/original"))),
        ("wild-write", "password")
    );
    assert_covered(&sandbox, 50000);

    // Which input did this can only be guessed.
    let sandbox = wayward(Form::Harness, "scribble and crash");
    assert_has(&sandbox.fuzz(0, "-i seed -j 1 --runs 100000"), "a worker ended (wild-write)");

    let sandbox = wayward(Form::Program, "scribble");
    sandbox.fuzz(0, "-i seed -j 1 --seed 1 --runs 3000");
    assert_covered(&sandbox, 3000);
}

#[test]
fn a_damaged_channel_is_not_read() {
    let sandbox = wayward(Form::Harness, "force");
    let output = sandbox
        .command("kraken", "fuzz ./target -o work -i seed -j 1 --seed 1 --runs 50000")
        .output()
        .unwrap();
    assert_has(&String::from_utf8_lossy(&output.stderr), "wrote over its channel");
    assert!(matches!(output.status.code(), Some(0 | FINDING)));
    assert_covered(&sandbox, 50000);
}
