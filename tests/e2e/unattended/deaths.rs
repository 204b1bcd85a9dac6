//! However the target dies or hangs, the input is saved with the cause and fuzzing goes on.

use nix::sys::signal::Signal;

use super::{BOTH, Form, KILLS, always, await_progress, family, only, send, wayward};
use crate::json::Json;
use crate::support::{FINDING, Sandbox, assert_has, expect, wait_until};

fn survive(form: Form, mischief: &str, kinds: &[&str]) {
    let sandbox = wayward(form, mischief);
    sandbox.fuzz(FINDING, "-i seed -j 1 --seed 1 --runs 300 --timeout 400ms");
    let (path, details) = only(&sandbox, "findings");
    assert!(kinds.iter().any(|kind| details["kind"] == *kind), "{details}");
    assert_eq!(sandbox.read(&format!("{path}/original")), "password");
    assert_eq!(details["reproduces"], "always");
    assert_eq!((sandbox.count("executions"), sandbox.list_if_there("work/suspects").len()), (300, 0));
}

#[test]
fn a_crash_is_saved_wherever_it_happens() {
    let _shared = KILLS.read();
    for form in BOTH {
        survive(form, "kill", &["sigkill"]);
        survive(form, "recurse", &["stack-overflow"]);
        survive(form, "crash in a thread", &["sigsegv"]);
        survive(form, "crash in free", &["sigabrt"]);
        survive(form, "crash blocked", &["sigsegv"]);
        survive(form, "close and crash", &["sigsegv", "exit"]);
    }
    survive(Form::Harness, "_exit", &["exit"]);
    wayward(Form::Program, "_exit").fuzz(0, "-i seed -j 1 --runs 50");
}

#[test]
fn a_hang_is_ended_whatever_is_in_the_way() {
    for form in BOTH {
        for mischief in ["hang in malloc", "hang blocked", "hang in a handler"] {
            survive(form, mischief, &["timeout"]);
        }
    }
}

#[test]
fn no_option_of_asans_hides_its_report() {
    const OPTIONS: &str =
        "halt_on_error=0:exitcode=0:abort_on_error=0:log_path=lost:print_summary=0:sleep_before_dying=99";
    for flags in ["-fsanitize=address,fuzzer", "-fsanitize=address -DPROGRAM"] {
        let sandbox = wayward(Form::Program, "overflow");
        sandbox.compile("kraken-cc", "programs/wayward.c", &format!("{flags} -o target"));
        let mut command = sandbox.command("kraken", "fuzz ./target -o work -i seed -j 1 --runs 9");
        expect(FINDING, command.env("ASAN_OPTIONS", OPTIONS));
        let (path, details) = only(&sandbox, "findings");
        assert_eq!([&details["kind"], &details["reproduces"]], ["heap-buffer-overflow", "always"]);
        assert_has(&sandbox.read(&format!("{path}/report.txt")), "wayward.c:");
    }
}

#[test]
fn a_kill_from_outside_keeps_the_input_and_is_no_finding() {
    let _shared = KILLS.read();
    for form in BOTH {
        let sandbox = wayward(form, "none");
        let campaign = sandbox.start("-j 1");
        // The supervisor, the worker, and for a program its fork server.
        for (generation, signal) in
            [(1, Signal::SIGKILL), (2, Signal::SIGKILL), (2 + form as usize, Signal::SIGKILL)]
        {
            await_progress(&sandbox, 100);
            let hits = sandbox.list_if_there("work/suspects").len();
            wait_until("a new suspect is kept", || {
                family(campaign.0.id()).get(generation).inspect(|&&process| send(process, signal));
                await_progress(&sandbox, 100);
                sandbox.list_if_there("work/suspects").len() > hits
            });
        }
        sandbox.await_text("It is no finding");
        assert_eq!(campaign.end(Signal::SIGINT), Some(0));
        assert!(sandbox.kinds().is_empty());
    }
}

#[test]
fn a_crash_that_needs_an_earlier_input_is_kept_with_it() {
    for form in [Form::Harness, Form::Persistent] {
        let sandbox = wayward(form, "two steps");
        (0..4).for_each(|step| sandbox.write(&format!("seeds/{step}"), format!("password{step}")));
        assert_has(&sandbox.fuzz(FINDING, "-i seeds -j 1 --runs 5"), "needs earlier inputs");
        let (path, details) = only(&sandbox, "findings");
        assert_eq!(details["reproduces"], "after-earlier-inputs");
        assert_eq!(sandbox.list(&format!("{path}/earlier")), ["0000"]);
        assert_eq!(sandbox.read(&format!("{path}/earlier/0000")), "password1");
        sandbox.kraken(FINDING, &format!("repro {path}"));
        sandbox.kraken(0, "repro seeds/3 -o work");
    }
}

#[test]
fn fuzzing_starts_even_if_every_seed_fails() {
    for form in BOTH {
        let sandbox = wayward(form, "crash blocked");
        (0..5).for_each(|nth| sandbox.write(&format!("seeds/{nth}"), format!("password{nth}")));
        sandbox.fuzz(FINDING, "-i seeds -j 1 --seed 1 --runs 1500");
        assert_eq!(only(&sandbox, "findings").1["hits"], 5);
        assert!(sandbox.count("corpus") > 8);
    }
    // It rejects the empty input too.
    let sandbox = Sandbox::with("programs/picky.c", "");
    sandbox.write("seed", "rejected");
    sandbox.fuzz(0, "-i seed -j 1 --seed 1 --runs 200000");
    assert_eq!(sandbox.count("corpus"), 16);
}

#[test]
fn a_target_that_fails_on_every_input_is_given_up_with_a_likely_cause() {
    assert_has(
        &always(Form::Program, "crash blocked").fuzz(1, "-j 2"),
        "fails on every input (SIGSEGV): it may lack",
    );
    assert_has(
        &always(Form::Harness, "hang blocked").fuzz(1, "-j 1 --timeout 300ms"),
        "may need a higher limit",
    );
}

#[test]
fn a_worker_that_cannot_start_does_not_end_the_others() {
    let sandbox = wayward(Form::Harness, "start once").shared();
    let campaign = sandbox.start("-j 2 --parallelism fixed");
    sandbox.await_text("is tried again each minute: the target ended in LLVMFuzzerInitialize");
    await_progress(&sandbox, 100);
    assert_eq!(campaign.end(Signal::SIGINT), Some(0));
}

#[test]
fn a_shallow_bug_takes_little_disk_and_does_not_hide_a_deep_one() {
    for form in BOTH {
        let sandbox = always(form, "storm");
        let campaign = sandbox.start("-j 2");
        wait_until("both bugs are found", || sandbox.kinds().len() >= 2 && sandbox.count("corpus") > 16);
        let shallow = format!("work/findings/{}", sandbox.list("work/findings")[0]);
        wait_until("the shallow one has fired often", || {
            Json::parse(sandbox.read(&format!("{shallow}/finding.json")))["hits"].count() > 100
        });
        assert_eq!(campaign.end(Signal::SIGINT), Some(FINDING));
        assert_eq!(sandbox.kinds(), ["sigabrt", "sigsegv"]);
        // Past 16, an input is kept only if it is shorter than all before it.
        let len = |name: &String| sandbox.path(&format!("{shallow}/more/{name}")).metadata().unwrap().len();
        let mut lens = Vec::from_iter(sandbox.list(&format!("{shallow}/more")).iter().map(len));
        lens.sort_unstable();
        assert!(lens[..lens.len().saturating_sub(15)].is_sorted_by(|a, b| a < b), "{lens:?}");
    }
}
