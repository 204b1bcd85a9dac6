//! A work folder opens whole: after a rebuild, after damage, and in every later version.

use std::fs;

use nix::sys::signal::Signal;

use super::{BOTH, Form, KILLS, always, await_progress, children, only, send, wayward};
use crate::support::{FINDING, Sandbox, assert_has, expect};

#[test]
fn a_rebuilt_target_is_measured_afresh() {
    let sandbox = Sandbox::with("programs/wears_out.c", "");
    sandbox.fuzz(0, "-j 1 --seed 1 --runs 5000");
    let (before, corpus) = (sandbox.count("edges"), sandbox.corpus().len());
    sandbox.compile("kraken-cc", "programs/one_bug.c", "-fsanitize=fuzzer -o target");
    // These are too few executions to measure all of the corpus.
    assert_has(&sandbox.fuzz(0, "-j 1 --runs 3"), "has been rebuilt");
    assert!(before > 30 && sandbox.count("edges") < 5 && sandbox.corpus().len() >= corpus);
}

#[test]
fn a_rebuild_during_a_run_changes_nothing_for_it() {
    let _shared = KILLS.read();
    for form in BOTH {
        let sandbox = wayward(form, "none");
        let campaign = sandbox.start("-j 1");
        await_progress(&sandbox, 100);
        expect(0, &mut sandbox.command("cp", "--remove-destination /bin/false target"));
        children(campaign.0.id()).into_iter().for_each(|supervisor| send(supervisor, Signal::SIGKILL));
        sandbox.await_text("It is no finding");
        await_progress(&sandbox, 100);
        assert_eq!(campaign.end(Signal::SIGINT), Some(0));
    }
}

#[test]
fn a_damaged_state_file_is_rebuilt_with_a_warning() {
    let sandbox = always(Form::Harness, "await go");
    sandbox.fuzz(0, "-j 1 --seed 1 --runs 50000");
    sandbox.write("go", "");
    sandbox.fuzz(FINDING, "-j 1 -i seed --stop-on-finding");
    fs::remove_file(sandbox.path("go")).unwrap();
    let measure = || sandbox.fuzz(0, &format!("-j 1 --runs {}", sandbox.corpus().len() + 1));
    measure();
    let (before, finding) = (sandbox.status(), only(&sandbox, "findings").0);
    for file in ["work/status.json", "work/format", &format!("{finding}/finding.json")] {
        let whole = fs::read(sandbox.path(file)).unwrap();
        sandbox.write(file, &whole[..whole.len() / 2]);
        assert_has(&sandbox.kraken(0, "status work"), "findings       1");
        assert_has(&measure(), &format!("warning: {file}"));
        assert!(!measure().contains("warning"));
        for key in ["edges", "features", "regions", "corpus", "findings"] {
            assert_eq!(sandbox.count(key), before[key].count(), "{key} after damage to {file}");
        }
    }
}

#[test]
fn a_folder_of_format_1_opens_whole() {
    let sandbox = wayward(Form::Harness, "two steps").filled_from("fixtures/work-folder-1");
    let files = || expect(0, &mut sandbox.command("find", "work -type f ! -name history ! -name lock"));
    let (before, status) = (files(), sandbox.status());
    assert_eq!([status["findings"].count(), status["executions"].count()], [1, 3000]);
    let (path, details) = only(&sandbox, "findings");
    sandbox.kraken(FINDING, &format!("repro {path} --target ./target"));

    sandbox.write("target.options", "[env]\nMISCHIEF = none\n");
    let runs = sandbox.corpus().len() as u64 + 1;
    let output = sandbox.fuzz(0, &format!("-j 1 --runs {runs}"));
    assert!(!output.contains("damaged"), "{output}");
    assert_eq!([sandbox.count("findings"), sandbox.count("executions")], [1, 3000 + runs]);
    assert_eq!((sandbox.count("corpus"), only(&sandbox, "findings").1), (runs - 1, details));
    assert!(sandbox.count("edges") > 16 && before.lines().all(|file| sandbox.path(file).exists()));
    assert_eq!(only(&sandbox, "suspects").1["reproduces"], "never");
}
