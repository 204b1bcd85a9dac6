//! A campaign can be ended, killed or paused at any moment.

use std::fs;
use std::process::Stdio;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::{
    BOTH, Form, KILLS, always, assert_corpus_is_whole, await_none_left, await_progress, children, family,
    send, wayward,
};
use crate::support::{Campaign, Sandbox, assert_has, wait_until};

/// Five times what is promised.
const STOP_DEADLINE: Duration = Duration::from_secs(10);

fn await_daemon(sandbox: &Sandbox, form: Form) {
    // The supervisor and the worker, or the fork server and its child; and the daemon.
    wait_until(&format!("the {form:?} has started its daemon"), || sandbox.processes().len() >= 3);
}

#[test]
fn a_signal_ends_everything_even_in_the_middle_of_a_hang() {
    for (form, signal) in
        [(Form::Harness, Signal::SIGINT), (Form::Program, Signal::SIGTERM), (Form::Harness, Signal::SIGHUP)]
    {
        let sandbox = wayward(form, "daemon and hang");
        let campaign = sandbox.start("-i seed -j 1 --timeout 1h");
        await_daemon(&sandbox, form);
        let started = Instant::now();
        assert_eq!(campaign.end(signal), Some(0));
        assert!(started.elapsed() < STOP_DEADLINE && sandbox.processes().is_empty());
        assert_has(&sandbox.read("stderr"), "saved in work");
    }
}

#[test]
fn a_signal_to_every_process_is_no_finding() {
    for form in BOTH {
        let sandbox = wayward(form, "none");
        let campaign = sandbox.start("-j 2");
        await_progress(&sandbox, 100);
        family(campaign.0.id()).into_iter().for_each(|process| send(process, Signal::SIGTERM));
        assert_eq!(campaign.end(Signal::SIGTERM), Some(0));
    }
}

#[test]
fn a_reader_that_has_stopped_holds_nothing_up() {
    let sandbox = wayward(Form::Harness, "none");
    sandbox.write("words", "a warning for each line\n".repeat(10_000));
    let mut command = sandbox.command("kraken", "fuzz ./target -o work -j 1 --dict words");
    let campaign = Campaign(command.stderr(Stdio::piped()).spawn().unwrap());
    wait_until("finds are on disk", || sandbox.list_if_there("work/corpus").len() > 16);
    assert_eq!(campaign.end(Signal::SIGINT), Some(0));
}

#[test]
fn a_killed_manager_leaves_no_process_and_no_file() {
    for form in BOTH {
        let sandbox = wayward(form, "daemon and hang");
        let campaign = sandbox.start("-i seed -j 1 --timeout 1h");
        await_daemon(&sandbox, form);
        // Even a worker that is suspended clears up.
        family(campaign.0.id()).into_iter().skip(1).for_each(|process| send(process, Signal::SIGSTOP));
        campaign.end(Signal::SIGKILL);
        await_none_left(&sandbox);
    }
    // Under libFuzzer's flags, in a replay, and with an input file. The last of the processes is the daemon.
    for (form, name, arguments, count) in [
        (Form::Harness, "./target", "corpus", 4),
        (Form::Program, "kraken", "repro seed --target ./target -- @@", 5),
        (Form::Program, "kraken", "fuzz ./target -o work -j 1 --timeout 1h -- @@", 6),
    ] {
        let sandbox = always(form, "daemon and hang");
        ["corpus", "temporary"].iter().for_each(|folder| fs::create_dir(sandbox.path(folder)).unwrap());
        let mut command = sandbox.command(name, arguments);
        command
            .env("MISCHIEF", "daemon and hang")
            .env("ALWAYS", "1")
            .env("TMPDIR", sandbox.path("temporary"));
        let campaign = Campaign(command.stderr(Stdio::null()).spawn().unwrap());
        wait_until("there is a daemon", || family(campaign.0.id()).len() >= count);
        campaign.end(Signal::SIGKILL);
        await_none_left(&sandbox);
        wait_until("no file is left", || {
            ["temporary", "work/tmp", "corpus"].iter().all(|folder| sandbox.list_if_there(folder).is_empty())
        });
    }
}

#[test]
fn whenever_the_manager_is_killed_all_that_it_reported_is_kept() {
    for form in BOTH {
        let sandbox = always(form, "storm");
        for milliseconds in [0, 3, 10, 30, 100, 300, 520, 700, 1050] {
            let mut command = sandbox.command("kraken", "fuzz ./target -o work -j 2");
            let campaign =
                Campaign(command.stderr(fs::File::create(sandbox.path("stderr")).unwrap()).spawn().unwrap());
            std::thread::sleep(Duration::from_millis(milliseconds));
            assert_eq!(campaign.end(Signal::SIGKILL), None, "{}", sandbox.read("stderr"));
            await_none_left(&sandbox);
            for line in sandbox.read("stderr").lines() {
                let finding =
                    line.split_once("kraken repro ").map(|(_, path)| sandbox.path(path).join("input"));
                assert!(finding.is_none_or(|input| input.exists()), "{line}");
            }
        }
        let campaign = sandbox.start("-j 2");
        wait_until("there is something to lose", || {
            sandbox.count("findings") > 0 && sandbox.count("corpus") > 4
        });
        campaign.end(Signal::SIGKILL);
        assert_corpus_is_whole(&sandbox);
        let reported = sandbox.status();
        sandbox.fuzz(0, &format!("-i work/corpus -o again -j 1 --runs {}", sandbox.corpus().len()));
        let measured = sandbox.json("status again --json");
        assert!(measured["features"].count() >= reported["features"].count(), "{reported} {measured}");
        assert!(sandbox.kinds().len() as u64 >= reported["findings"].count());
    }
}

#[test]
fn a_pause_is_no_timeout() {
    for form in BOTH {
        let sandbox = always(form, "dawdle");
        let campaign = sandbox.start("-j 2 --timeout 500ms");
        // All of it, as a suspended machine is; and only the workers, for less than the manager allows them.
        for (skipped, pause) in [(0, 1500), (1, 800)] {
            await_progress(&sandbox, 20);
            let processes = &family(campaign.0.id())[skipped..];
            processes.iter().rev().for_each(|&process| send(process, Signal::SIGSTOP));
            std::thread::sleep(Duration::from_millis(pause));
            processes.iter().for_each(|&process| send(process, Signal::SIGCONT));
        }
        await_progress(&sandbox, 20);
        assert_eq!(campaign.end(Signal::SIGINT), Some(0));
        assert!(sandbox.list_if_there("work/suspects").is_empty());
    }
}

#[test]
fn a_thousand_workers_leave_the_manager_as_it_was() {
    let _shared = KILLS.read();
    let sandbox = always(Form::Harness, "dawdle");
    let campaign = sandbox.start("-j 32 --parallelism fixed --timeout 1m");
    let manager = campaign.0.id();
    let replace = |count: usize| {
        let mut ended = std::collections::HashSet::new();
        wait_until("the workers have been replaced", || {
            // One that ends before it has run anything would count as a target that cannot start.
            let has_fuzzed = |supervisor: &u32| {
                let status =
                    |child| fs::read_to_string(format!("/proc/{child}/schedstat")).unwrap_or_default();
                let turns = |child| {
                    status(child).split_whitespace().nth(2).and_then(|turns| turns.parse::<u32>().ok())
                };
                children(*supervisor).into_iter().any(|child| turns(child) > Some(8))
            };
            for supervisor in children(manager).into_iter().filter(has_fuzzed) {
                send(supervisor, Signal::SIGKILL);
                ended.insert(supervisor);
            }
            ended.len() >= count
        });
    };
    let held = || {
        let maps = fs::read_to_string(format!("/proc/{manager}/maps")).unwrap();
        let status = fs::read_to_string(format!("/proc/{manager}/status")).unwrap();
        let kib =
            status.split_whitespace().skip_while(|&word| word != "VmRSS:").nth(1).unwrap().parse().unwrap();
        [fs::read_dir(format!("/proc/{manager}/fd")).unwrap().count(), maps.matches("memfd").count(), kib]
    };
    replace(100);
    let [descriptors, segments, kib] = held();
    replace(1000);
    let after = held();
    assert!(after[0] <= descriptors + 48 && after[1] <= segments + 96 && after[2] <= kib + 8192, "{after:?}");
    assert_eq!(campaign.end(Signal::SIGINT), Some(0));
}
